"""Launches a long Triton block with more warps, on which it compiles in a second and not in thirty.

The source and the block are the same, and so is what a correct kernel computes. The user's own
cases are launched as written, as is any block of their length, and any case that does not pass.
"""

from collections.abc import Callable

from ..faults import Kind
from ..generate.case import Case
from ..model import Executor, Verdict
from ..model.events import Note
from ..run.guarded_call import Call, Outcome

_LONG = 8192  # elements
_NOTE = (
    "blocks of more than {:,} elements were launched with more warps, to compile sooner; "
    "a size in at= is launched as written"
)


class LongBlocks:
    def __init__(self, is_allowed: bool) -> None:
        self._is_allowed = is_allowed
        self._longest: int | None = None  # that is launched as written; None until one is seen
        self._was_changed = self._is_confirming = False

    def limit(self, executor: Executor, case: Case) -> int | None:
        """For `Call.more_warps_past`."""
        return None if self._is_confirming or case.sizes in executor.required else self._longest

    def note(self, case: Case, call: Call, outcome: Outcome) -> None:
        if outcome.has_more_warps:
            self._was_changed = True
        elif outcome.longest_block and self._is_allowed:
            self._longest = max(self._longest or _LONG, outcome.longest_block)
        elif outcome.fault and outcome.fault.kind in (Kind.CRASH, Kind.TIMEOUT):
            # A worker that has died tells nothing of its launches.
            limit = call.more_warps_past
            self._was_changed |= limit is not None and case.elements > limit

    def confirmed(self, executor: Executor, run: Callable[[], Verdict]) -> Verdict:
        self._was_changed = False
        verdict = run()
        if not self._was_changed:
            return verdict
        if verdict.passed:
            executor.emit(Note(_NOTE.format(self._longest)))
            return verdict
        self._is_confirming = True
        try:
            return run()
        finally:
            self._is_confirming = False
