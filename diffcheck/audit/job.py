"""One solution to audit, as it is handed to another process. This file needs no torch."""

import contextlib
import math
from typing import NamedTuple

from ..results import Result, Status
from ..settings import Settings
from .pairing import Pair

STAGES = ("the problem's own input", "other values", "other shapes", "other constructor arguments")


class Job(NamedTuple):
    pair: Pair
    settings: Settings  # with a `deadline`, all of the audit ends by then
    dtype: str | None = None
    device: str | None = None
    room: int | None = None  # bytes; by default this process's share of what is free

    @property
    def deadline(self) -> float:
        return math.inf if self.settings.deadline is None else self.settings.deadline

    @property
    def is_autotuned(self) -> bool:
        """Such a one takes longest, so a campaign begins with those."""
        with contextlib.suppress(OSError):  # its audit will tell of that
            return b"autotune" in self.pair.solution.read_bytes()
        return False

    def unstarted(self) -> Result:
        pair, seed = self.pair, self.settings.seed
        files = {"solution": str(pair.solution), "problem": pair.problem and str(pair.problem)}
        names = pair.problem_name, pair.name, "torch", "cpu", self.dtype or "example"
        return Result(*names, Status.INCONCLUSIVE, "no case was run", seed=seed, audit=files)


def out_of_time(result: Result, stages: tuple[str, ...] = STAGES) -> Result:
    """With what it did not reach. A fault that was found by then still fails it."""
    said = f"time ran out, so these were not judged: {'; '.join(stages)}"
    result.audit, result.cut_short = {**(result.audit or {}), "not_reached": list(stages)}, True
    if result.failures:
        result.status, result.reason = Status.FAILED, None
        result.notes = [*result.notes, said]
    else:
        result.status, result.reason, result.grade = Status.INCONCLUSIVE, said, None
    return result
