"""What a kernel should give on a case, and how nearly. The rest of diffcheck asks only here."""

from dataclasses import dataclass, replace

from ..errors import SpecError
from ..inputs.case import Case
from ..inputs.domain import show_sizes
from ..inputs.operator import Operator
from .agreement import Expected, disagreeing
from .bound.evaluation import evaluate
from .contract import Arithmetic, Contract


@dataclass(frozen=True)
class Expectation:
    outputs: list[Expected]
    several: bool  # the spec returns a tuple
    arithmetic: Arithmetic

    @property
    def contract(self) -> Contract:
        return self.arithmetic.contract


def expect(operator: Operator, case: Case, contract: Contract) -> Expectation:
    arithmetic = Arithmetic(contract)
    outputs, several = evaluate(operator, case, arithmetic)
    return Expectation(outputs, several, arithmetic)


def require_faithful(operator: Operator, case: Case, expectation: Expectation) -> None:
    """Before a kernel is blamed: the spec, run on plain arrays, must meet its own expectation."""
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
