"""Has idle cores fill Triton's disk cache, ahead of the cases that will need it."""

import contextlib

from ..errors import DiffcheckError
from ..generate.case import Case
from ..model import Executor
from ..run.cores import all_cores, own_cores, sharing
from ..run.guarded_call import Outcome
from ..run.runner import Runner, sendable
from ..run.scout import Scout
from .calls import describe_call
from .long_blocks import LongBlocks

_FEWEST_CORES, _MOST_COMPILERS = 3, 14
_BORROWED, _MANY_CORES = 4, 8
_COMPILING_SECONDS = 0.08  # to load a binary from the cache takes far less


class Compiling:
    """It only saves time. Whatever goes wrong here will happen again when the case has its turn."""

    def __init__(self, is_allowed: bool, blocks: LongBlocks) -> None:
        self._blocks = blocks
        self._is_allowed = is_allowed
        self._scout: Scout | None = None

    @property
    def is_needed(self) -> bool:
        return self._scout is not None

    @property
    def locks(self) -> str | None:
        return self._scout.locks if self._scout else None

    def note(self, runner: Runner, outcome: Outcome, seconds: float) -> None:
        """It starts with the first call that seems to have compiled."""
        has_compiled = seconds > _COMPILING_SECONDS and not outcome.binaries <= runner.binaries
        runner.binaries |= outcome.binaries
        if has_compiled and self._is_allowed and self._scout is None:
            with contextlib.suppress(OSError):  # no memory or no process to spare
                self._scout = runner.scout(count) if (count := _compilers(outcome)) else None

    def ahead_of(self, executor: Executor, case: Case) -> None:
        if self._scout is None or executor.domain.is_large(case.sizes):
            return
        with contextlib.suppress(DiffcheckError):
            case = executor.operator.completed(case)
            is_shaped = executor.kernel.takes_out
            expectation = executor.oracle.expect(case, executor.contract) if is_shaped else None
            call = describe_call(executor, case, expectation)
            limit = self._blocks.limit(executor, case)
            self._scout.look_at(sendable(call._replace(more_warps_past=limit)))

    def stop(self) -> None:
        scout, self._scout = self._scout, None
        if scout is not None:
            scout.stop()


def _compilers(outcome: Outcome) -> int:
    """Among many checks an autotuned kernel's ends last, so it borrows the others' idle time."""
    if own_cores() >= _FEWEST_CORES:
        return min(own_cores() - 1, _MOST_COMPILERS)
    is_autotuned = any(launch.listed[1:] for launch in outcome.launches)
    return _BORROWED if is_autotuned and all_cores() >= max(_MANY_CORES, sharing()) else 0
