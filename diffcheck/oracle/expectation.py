"""What a kernel should give on a case, and how nearly."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..faults import Fault
from ..generate.case import Case
from .agreement import Expected
from .contract import Arithmetic, Contract

# For each output: flat positions, or None for all.
Positions = Sequence[np.ndarray | None]


@dataclass(frozen=True, eq=False)
class Expectation:
    """Plain data that nothing changes, so it can be cached or sent to another process."""

    case: Case
    outputs: tuple[Expected, ...]
    several: bool  # the spec returns a tuple
    arithmetic: Arithmetic
    is_refined: bool = False  # by further samples, which some result called for
    positions: Positions | None = None  # that were asked for, in a part of a large case
    screened: str | None = None  # for a large case: what was only screened, once it is judged
    is_plain: bool = False  # only the reference's own result, which passes nothing but itself

    @classmethod
    def empty(cls, case: Case, contract: Contract) -> "Expectation":
        return cls(case, (), False, Arithmetic(contract))

    @property
    def contract(self) -> Contract:
        return self.arithmetic.contract


class Judgement(NamedTuple):
    fault: Fault | None
    expectation: Expectation  # that the fault or the pass rests on
    outputs: list[np.ndarray]  # as much of them as it covers


class Standalone(NamedTuple):
    """All that a reproducer needs in order to judge without an oracle."""

    outputs: Sequence[Expected]
    # If there are ties, every right result meets one of these. `outputs` is for one way alone.
    any_choice: Sequence[Sequence[Expected]] = ()
