"""What every oracle does: it says what to expect on a case, and judges a result by that."""

import abc
from collections.abc import Callable, Sequence

import numpy as np

from ..generate.arguments import Sizes
from ..generate.case import Case
from ..generate.operator import Operator
from ..run.series import Series
from .contract import Contract
from .expectation import Expectation, Judgement, Positions, Standalone

_TRACKED_BYTES = 56  # for each element of a spec's arguments and results, with its temporaries


class Oracle(abc.ABC):
    is_remote = False  # it has a worker of its own, which takes questions in their order
    is_on_device = False  # and there it computes on the kernel's device
    takes_positions = False
    screens = False  # it passes its own plain result, which is far cheaper than an expectation

    def __init__(self, operator: Operator) -> None:
        self.operator = operator

    @staticmethod
    def suits(operator: Operator) -> bool:
        return True

    @abc.abstractmethod
    def expect(
        self, case: Case, contract: Contract, positions: Positions | None = None
    ) -> Expectation:
        """Raises OutsideDomain for a case that has no answer."""

    @abc.abstractmethod
    def judge(
        self, expectation: Expectation, outputs: Sequence[np.ndarray], provisional: bool = False
    ) -> Judgement:
        """A `provisional` fault may rest on fewer samples, so it has to be judged again."""

    def standalone(self, expectation: Expectation, outputs: Sequence[np.ndarray]) -> Standalone:
        """Narrow enough to refuse `outputs`, if those were found wrong."""
        return Standalone(expectation.outputs)

    def vouch(self, expectation: Expectation) -> None:  # noqa: B027
        """Called before a kernel is blamed. Raises SpecError if the oracle itself is in doubt."""

    def prepare(self, case: Case, contract: Contract, plain: bool) -> None:  # noqa: B027
        """Says that a case will be asked for soon: its `plain` result, or its expectation."""

    def prepared_plain(self, case: Case) -> list[np.ndarray] | None:
        """Once, if that is what was prepared."""
        return None

    # For an operator that is random:

    def pinned(self, pin: int | None) -> "Oracle":
        """With every draw at its lowest for 0, at its highest for 1, and else from a fixed seed."""
        raise NotImplementedError

    def series(self, case: Case, seed: int, series: Series) -> Callable[[], list[np.ndarray]]:
        """What waits for its plain results in many calls, with real draws."""
        raise NotImplementedError

    # What it takes to screen a large case:

    def plain(self, case: Case) -> list[np.ndarray]:
        """A quick result with no tolerance."""
        raise NotImplementedError

    def other_side(self) -> "Oracle | None":
        """Where an element has two possible values, the oracle whose `plain` gives the second."""
        return None

    def plain_bytes(self, sizes: Sizes) -> int | None:
        """The memory that `plain` takes, if that is known without a run."""
        return None

    def bytes_to_judge(self, sizes: Sizes, inputs: int, outputs: int) -> int:
        """`inputs` and `outputs` count elements."""
        return _TRACKED_BYTES * (inputs + outputs)

    def free_memory(self) -> None:  # noqa: B027
        """Drops whatever it keeps only to save time."""
