"""What a kernel should give on a case, and how nearly. The rest of diffcheck asks only here."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import SpecError
from ..inputs.case import Case
from ..inputs.domain import show_sizes
from ..inputs.operator import Operator
from .agreement import ANY_FINITE, Expected, disagreeing
from .bound.evaluation import evaluate
from .contract import Arithmetic, Contract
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

    @property
    def contract(self) -> Contract:
        return self.arithmetic.contract


def expect(operator: Operator, case: Case, contract: Contract) -> Expectation:
    if (own := operator.expectation(case, contract)) is not None:
        return own
    arithmetic = Arithmetic(contract)
    outputs, several = evaluate(operator, case, arithmetic)
    if contract.tolerance is not None:
        return Expectation(outputs, several, arithmetic, lambda: outputs)
    replay = SpecReplay(operator, case, arithmetic, outputs)

    @functools.cache
    def tightened() -> list[Expected]:
        replay.settle(None)
        return _tightened(operator, case, contract, outputs)

    return Expectation(outputs, several, arithmetic, tightened, replay.settle)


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
    contract = replace(expectation.arithmetic.contract, tolerance=(0.0, 0.0))
    for tracked, plain in zip(
        expectation.outputs, expect(operator, case, contract).outputs, strict=True
    ):
        if tracked.value.shape != plain.value.shape or disagreeing(tracked, plain.value).any():
            raise SpecError(
                f"the spec of {operator.name} gives another {tracked.name} on plain arrays than on "
                f"tracked ones, at {show_sizes(case.sizes)}. It may be random, or use numpy in a "
                "way that is tracked wrongly. Pass tolerance=(rtol, atol) to check without tracking"
            )
