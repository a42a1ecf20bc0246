"""The oracle for a torch, JAX or numpy reference: its steps, replayed with rounding noise."""

from collections.abc import Callable

import numpy as np

from ..generate.arguments import Sizes, dimensions
from ..generate.case import Case
from ..generate.operator import Operator
from ..oracle.contract import Contract
from ..oracle.estimating import Estimate, EstimatingOracle, by_output
from ..oracle.expectation import Positions
from ..run.series import Series
from .operator import ReferenceOperator

_GIVEN_BYTES = 24  # for each element of the arguments
# For each element of the largest array that the reference makes:
_PLAIN_BYTES = 24
_REPLAYED_BYTES = {False: 80, True: 112}  # by whether it has gradients


class ReferenceOracle(EstimatingOracle):
    """It need not vouch for itself, as the reference's own result is one of its samples."""

    operator: ReferenceOperator
    is_remote = takes_positions = True

    def __init__(self, operator: Operator) -> None:
        super().__init__(operator)
        self.is_on_device = not self.operator.replays_on_host
        self.screens = self.operator.is_cheap_to_call

    @staticmethod
    def suits(operator: Operator) -> bool:
        return isinstance(operator, ReferenceOperator)

    def estimate(self, case: Case, contract: Contract, positions: Positions | None) -> Estimate:
        return by_output(lambda own: self.operator.estimate(case, own, positions), contract)

    def prepare(self, case: Case, contract: Contract, plain: bool) -> None:
        self.operator.prepare(case, contract, plain)

    def prepared_plain(self, case: Case) -> list[np.ndarray] | None:
        return self.operator.prepared_plain(case)

    def plain(self, case: Case) -> list[np.ndarray]:
        return self.operator.plain_outputs(case)

    def pinned(self, pin: int | None) -> "ReferenceOracle":
        return ReferenceOracle(self.operator.pinned(pin))

    def series(self, case: Case, seed: int, series: Series) -> Callable[[], list[np.ndarray]]:
        return self.operator.series(case, seed, series)

    def plain_bytes(self, sizes: Sizes) -> int:
        return _PLAIN_BYTES * self.operator.footprint(dimensions(sizes))

    def bytes_to_judge(self, sizes: Sizes, inputs: int, outputs: int) -> int:
        each = _REPLAYED_BYTES[bool(self.operator.convention.upstream)]
        return each * self.operator.footprint(dimensions(sizes)) + _GIVEN_BYTES * inputs

    def free_memory(self) -> None:
        self.operator.free_memory()
