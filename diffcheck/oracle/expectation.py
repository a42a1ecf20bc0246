"""What a kernel should give on a case, and how nearly. The rest of diffcheck asks only here."""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import is_

import numpy as np

from ..errors import SpecError
from ..inputs.case import Case
from ..inputs.domain import show_sizes
from ..inputs.operator import Operator
from .agreement import ANY_FINITE, Expected, disagreeing
from .bound.evaluation import evaluate
from .choices import Choices, Followed, follow
from .contract import Arithmetic, Contract
from .hidden_choices import refuting, suspect_row
from .replay.for_specs import SpecReplay


@dataclass(frozen=True)
class Expectation:
    outputs: list[Expected]
    several: bool  # the spec returns a tuple
    arithmetic: Arithmetic
    # `outputs`, with a finite result demanded where the tolerance is lost. It may rerun the spec.
    tightened: Callable[[], list[Expected]]
    # Samples on until a kernel's outputs are explained or cannot be, and updates `outputs`.
    settle: Callable[[Sequence[np.ndarray] | None, bool], object] = lambda outputs, hurried: None
    # If there are ties, every right result meets one of these. `outputs` is for one way alone.
    # Given a kernel's wrong outputs, they are narrow enough to refuse those.
    any_choice: Callable[[Sequence[np.ndarray] | None], list[list[Expected]]] = lambda outputs: []

    @property
    def contract(self) -> Contract:
        return self.arithmetic.contract


def expect(operator: Operator, case: Case, contract: Contract) -> Expectation:
    if contract.scoped:
        return _by_output(operator, case, contract)
    if (own := operator.expectation(case, contract)) is not None:
        return own
    arithmetic = Arithmetic(contract)
    outputs, several = evaluate(operator, case, arithmetic)
    if contract.tolerance is not None:
        return Expectation(outputs, several, arithmetic, lambda: outputs)
    if arithmetic.selects:
        return _with_choices(operator, case, Expectation(outputs, several, arithmetic, list))
    if arithmetic.met_a_step and not arithmetic.undecided:
        _narrow_steps(operator, case, contract, outputs)
    replay = SpecReplay(operator, case, arithmetic, outputs)

    @functools.cache
    def tightened() -> list[Expected]:
        replay.settle(None)
        return _tightened(operator, case, contract, outputs)

    return Expectation(outputs, several, arithmetic, tightened, replay.settle)


def _by_output(operator: Operator, case: Case, contract: Contract) -> Expectation:
    """Each output from an expectation under its own allowances."""
    under = functools.cache(functools.partial(expect, operator, case))
    base = under(contract.for_output("*"))
    own = [under(contract.for_output(expected.name)) for expected in base.outputs]
    arithmetic = copy.copy(base.arithmetic)
    arithmetic.contract = contract

    def gathered(part: Callable[[Expectation], list[Expected]]) -> list[Expected]:
        return [part(each)[place] for place, each in enumerate(own)]

    def settle(got: Sequence[np.ndarray] | None, hurried: bool) -> None:
        for each in {id(each): each for each in own}.values():
            each.settle(got, hurried)
        outputs[:] = gathered(lambda each: each.outputs)

    def any_choice(got: Sequence[np.ndarray] | None) -> list[list[Expected]]:
        ways = [each.any_choice(got) or [each.outputs] for each in own] * arithmetic.selects
        return [
            [each[way % len(each)][place] for place, each in enumerate(ways)]
            for way in range(max(map(len, ways), default=0))
        ]

    outputs = gathered(lambda each: each.outputs)
    tightened = functools.partial(gathered, lambda each: each.tightened())
    return Expectation(outputs, base.several, arithmetic, tightened, settle, any_choice)


def _with_choices(operator: Operator, case: Case, own: Expectation) -> Expectation:
    """`own` is for the choices that the spec itself makes."""
    outputs, arithmetic, contract = own.outputs, own.arithmetic, own.contract
    nominal, last = list(outputs), arithmetic

    def under(choices: Choices) -> list[Expected]:
        nonlocal last
        last = Arithmetic(contract)
        last.choices = choices
        return evaluate(operator, case, last)[0]

    def ways(followed: Followed, got: Sequence[np.ndarray] | None) -> list[Followed]:
        """Each way of breaking some hidden tie, if none of them gives that result."""
        if got is None or not (suspect := suspect_row(under, followed.choices, got)):
            return []
        return refuting(suspect, under, followed.choices, got)

    def settle(got: Sequence[np.ndarray] | None, hurried: bool) -> None:
        if got is not None and (followed := follow(under, contract, got)):
            outputs[:], arithmetic.broke_a_tie = followed.outputs, followed.broke_a_tie
            arithmetic.met_a_tie = last.met_a_tie
            refuted = ways(followed, got)
            arithmetic.tried_each_way = bool(refuted)
            outputs[:] = refuted[0].outputs if refuted else outputs

    def tightened() -> list[Expected]:
        is_nominal = all(map(is_, outputs, nominal))
        return _tightened(operator, case, contract, outputs) if is_nominal else outputs

    def any_choice(got: Sequence[np.ndarray] | None) -> list[list[Expected]]:
        followed = follow(under, contract, got)
        return [way.any_choice for way in ways(followed, got) or [followed]] if followed else []

    return Expectation(outputs, own.several, arithmetic, tightened, settle, any_choice)


def _narrow_steps(
    operator: Operator, case: Case, contract: Contract, outputs: list[Expected]
) -> None:
    """Bounds each output by a second evaluation, in which the roundings in doubt fall otherwise."""
    arithmetic = Arithmetic(contract)
    arithmetic.leaning = True
    try:
        others, _ = evaluate(operator, case, arithmetic)
    except SpecError:
        return  # as where the other value is an index out of range
    for place, (own, other) in enumerate(zip(outputs, others, strict=True)):
        if own.value.shape == other.value.shape:
            judged = np.isfinite(own.tolerance) & (
                np.abs(other.value * 1.0) + other.tolerance < own.largest
            )
            reach = np.where(judged, other.tolerance, np.inf)
            low, high = other.value - reach, other.value + reach
            for ends in filter(None, (own.bounds, other.bounds)):
                low, high = np.fmax(low, ends[0]), np.fmin(high, ends[1])
            outputs[place] = own._replace(bounds=(low, high))


def _tightened(
    operator: Operator, case: Case, contract: Contract, outputs: list[Expected]
) -> list[Expected]:
    lost = [np.isinf(e.tolerance) & np.isfinite(e.value) for e in outputs]
    if not any(mask.any() for mask in lost):
        return outputs
    ranged, _ = evaluate(operator, case, Arithmetic(contract, range_only=True))
    tightened = []
    for expected, mask, reach in zip(outputs, lost, ranged, strict=True):
        finite = mask & (np.abs(reach.value * 1.0) + reach.tolerance < reach.largest / 2)
        tolerance = np.where(finite & (reach.largest < np.inf), ANY_FINITE, expected.tolerance)
        tightened.append(expected._replace(tolerance=tolerance))
    return tightened


def require_faithful(operator: Operator, case: Case, expectation: Expectation) -> None:
    """Before a kernel is blamed: the spec, run on plain arrays, must meet its own expectation."""
    if operator.convention is not None:
        return  # a reference's own result has been one of the replay's samples
    plains = expect(operator, case, replace(expectation.contract, tolerance=(0.0, 0.0))).outputs
    pairs = zip(expectation.outputs, plains, strict=True)
    if expectation.arithmetic.selects and all(a.value.shape == b.value.shape for a, b in pairs):
        expectation = expect(operator, case, expectation.contract)  # not the kernel's choices
        expectation.settle([plain.value for plain in plains], False)
    for tracked, plain in zip(expectation.outputs, plains, strict=True):
        tracked = tracked._replace(untouched=None)
        if (
            tracked.value.shape != plain.value.shape
            or (disagreeing(tracked, plain.value) & np.isfinite(tracked.tolerance)).any()
        ):
            raise SpecError(
                f"the spec of {operator.name} gives another {tracked.name} on plain arrays than on "
                f"tracked ones, at {show_sizes(case.sizes)}. It may be random, or use numpy in a "
                "way that is tracked wrongly. Pass tolerance=(rtol, atol) to check without tracking"
            )
