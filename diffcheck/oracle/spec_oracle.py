"""The oracle for a numpy spec: an error bound, and a replay where that says too little."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import is_

import numpy as np

from ..errors import SpecError
from ..generate.case import Case
from ..generate.domain import show_sizes
from ..generate.operator import Operator
from ..run.series import Series, next_seeds
from . import numpy_draws
from .agreement import ANY_FINITE, Expected, disagreeing
from .bound.evaluation import evaluate
from .choices import Choices, Followed, follow
from .contract import Arithmetic, Contract
from .estimating import Estimate, EstimatingOracle, by_output
from .expectation import Expectation, Positions
from .hidden_choices import refuting, suspect_row
from .plain import plain_outputs
from .replay.for_specs import SpecReplay


class SpecOracle(EstimatingOracle):
    def estimate(self, case: Case, contract: Contract, positions: Positions | None) -> Estimate:
        return by_output(functools.partial(_estimate, self.operator, case), contract)

    def plain(self, case: Case) -> list[np.ndarray]:
        return plain_outputs(self.operator, case)

    def pinned(self, pin: int | None) -> "SpecOracle":
        return SpecOracle(self.operator.with_spec(numpy_draws.pinned(self.operator.spec, pin)))

    def series(self, case: Case, seed: int, series: Series) -> Callable[[], list[np.ndarray]]:
        return functools.partial(self._drawn, case, seed, series)

    def _drawn(self, case: Case, seed: int, series: Series) -> list[np.ndarray]:
        numpy_draws.seed_generators(self.operator.spec, seed)
        drawn = []
        for turn in range(series.calls):
            seeds = next_seeds(case.arguments, series.seeds, seed, turn)
            drawn.append(self.plain(replace(case, arguments={**case.arguments, **seeds})))
        return [np.stack(each) for each in zip(*drawn, strict=True)]

    def vouch(self, expectation: Expectation) -> None:
        """The spec, run on plain arrays, must meet its own expectation."""
        case, contract, tracked = expectation.case, expectation.contract, expectation.outputs
        plains = self.expect(case, replace(contract, tolerance=(0.0, 0.0))).outputs
        pairs = zip(tracked, plains, strict=True)
        if expectation.arithmetic.selects and all(a.shape == b.shape for a, b in pairs):
            own = self.estimate(case, contract, None)  # not for the kernel's choices
            own.settle([plain.value for plain in plains], False)
            tracked = tuple(own.outputs)
        for each, plain in zip(tracked, plains, strict=True):
            each = each._replace(untouched=None)
            is_judged = np.isfinite(each.tolerance)
            if each.shape != plain.shape or (disagreeing(each, plain.value) & is_judged).any():
                raise SpecError(
                    f"the spec of {self.operator.name} gives another {each.name} on plain arrays "
                    f"than on tracked ones, at {show_sizes(case.sizes)}. It may keep state, or use "
                    "numpy in a way that is tracked wrongly. Pass tolerance=(rtol, atol) to check "
                    "without tracking"
                )


def _estimate(operator: Operator, case: Case, contract: Contract) -> Estimate:
    arithmetic = Arithmetic(contract)
    outputs, several = evaluate(operator, case, arithmetic)
    if contract.tolerance is not None:
        return Estimate(outputs, several, arithmetic, lambda: outputs)
    if arithmetic.selects:
        return _with_choices(operator, case, Estimate(outputs, several, arithmetic, list))
    if arithmetic.met_a_step and not arithmetic.undecided:
        _narrow_steps(operator, case, contract, outputs)
    replay = SpecReplay(operator, case, arithmetic, outputs)

    @functools.cache
    def tightened() -> list[Expected]:
        replay.settle(None)
        return _tightened(operator, case, contract, outputs)

    return Estimate(outputs, several, arithmetic, tightened, replay.settle)


def _with_choices(operator: Operator, case: Case, own: Estimate) -> Estimate:
    """`own` is for the choices that the spec itself makes."""
    outputs, arithmetic, contract = own.outputs, own.arithmetic, own.arithmetic.contract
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

    def settle(got: Sequence[np.ndarray] | None, provisional: bool) -> None:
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

    return Estimate(outputs, own.several, arithmetic, tightened, settle, any_choice)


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
            fits = np.abs(other.value * 1.0) + other.tolerance < own.largest
            reach = np.where(np.isfinite(own.tolerance) & fits, other.tolerance, np.inf)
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
