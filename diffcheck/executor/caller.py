"""Calls the kernel on a case within its time limit, and learns from each call."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from ..faults import Kind
from ..generate.case import Case
from ..generate.repeated import Repeated, compact
from ..model import Executor, Watch
from ..model.events import Note
from ..model.executor import Made
from ..oracle.expectation import Expectation
from ..run.deadline import require_time
from ..run.guarded_call import Call, Keeping, Outcome
from ..run.limits import COLD_SECONDS
from ..run.repeated_input import RepeatedInput
from ..run.runner import Meanwhile, Waiting
from .calls import describe_call, needs_expectation
from .expectations import Expectations
from .loaded import LoadedKernel

_SLOWER = 300  # than the plain result of a large case, before a kernel is taken for hung


class _Timed(NamedTuple):
    case: Case
    call: Call
    limit: Callable[[], float]
    is_cold: bool
    started: float


def can_start_early(executor: Executor, case: Case) -> bool:
    """Whether the kernel can run while the spec does.

    The spec gives the shapes of `out`, and may reject empty input. On a case past the budget it
    would leave the worker's memory unwatched for too long.
    """
    domain = executor.domain
    is_modest = domain.cost(case.sizes) <= domain.budget
    return is_modest and not (needs_expectation(executor) or 0 in case.sizes.values())


class Caller:
    def __init__(self, loaded: LoadedKernel, expectations: Expectations) -> None:
        self._loaded, self._expectations = loaded, expectations
        self._begun: tuple[_Timed, Waiting] | None = None
        # Gives the next case and its repeats, if that may be begun.
        self.following: Callable[[], tuple[Case, int] | None] = lambda: None

    def take_following(self) -> tuple[Case, int] | None:
        following, self.following = self.following, lambda: None
        return following()

    def begin(self, executor: Executor, case: Case, repeats: int) -> None:
        """The next case's call. Its outcome is kept for its turn, should others come between."""
        timed = self._timed(executor, case, None, False, None, repeats)
        self._begun = timed, self._loaded.runner.begin(timed.call, timed.limit)

    def call(
        self,
        executor: Executor,
        case: Case,
        expectation: Expectation | None,
        provisional: bool,
        meanwhile: Meanwhile = None,
        watch: Watch | None = None,
        repeats: int = 1,
        kept_results: Keeping = "leave",
    ) -> Outcome:
        require_time()
        outcome = None
        if self._begun and self._begun[0].case is case and expectation is None:
            (timed, wait), self._begun = self._begun, None
            outcome = wait(meanwhile)
        if outcome is None:
            timed = self._timed(executor, case, expectation, provisional, watch, repeats)
            call = timed.call._replace(kept_results=kept_results)
            outcome = self._loaded.runner.run(call, timed.limit, meanwhile)
        self._learn(executor, timed, outcome)
        return outcome

    def made(
        self, executor: Executor, case: Case, expectation: Expectation | None, **changes: Any
    ) -> Made:
        """One of a property's calls, whose time says nothing of a plain call's."""
        require_time()
        timed = self._timed(executor, case, expectation, False, None, 1)
        call = timed.call._replace(traced=False, more_warps_past=None, **changes)
        outcome = self._loaded.runner.run(call, lambda: timed.limit() + COLD_SECONDS)
        if outcome.note:
            executor.emit(Note(outcome.note))
        return Made(describe_call(executor, case, expectation)._replace(**changes), outcome)

    def _timed(
        self,
        executor: Executor,
        case: Case,
        expectation: Expectation | None,
        provisional: bool,
        watch: Watch | None,
        repeats: int,
    ) -> _Timed:
        loaded, call = self._loaded, describe_call(executor, case, expectation)
        on_device = {
            name: RepeatedInput(source.shape, source.block)
            for name, array in call.arguments.items()
            if isinstance(source := compact(array), Repeated)
            if executor.kernel.adapter.fills_on_device and name not in call.layouts
        }
        least = self._least_seconds(executor, case, provisional)
        call = call._replace(
            arguments={**call.arguments, **on_device},
            traced=executor.traces,
            repeats=repeats,
            repeating_seconds=max(call.repeating_seconds, least / 4),
            locks=loaded.compiling.locks,
            more_warps_past=None if watch else loaded.blocks.limit(executor, case),
            watches_launches=watch is Watch.ARRAYS,
            skips_launches=watch is Watch.CONFIGS,
        )
        loaded.runner.start()
        # Small calls say little of a large one, and the other way round.
        cost = 1 if executor.domain.is_large(case.sizes) else executor.domain.cost(case.sizes)
        is_cold = loaded.runner.calls == 0

        def limit() -> float:
            return max(loaded.timeouts.limit(cost, is_cold, provisional), least)

        return _Timed(case, call, limit, is_cold, time.monotonic())

    def _learn(self, executor: Executor, timed: _Timed, outcome: Outcome) -> None:
        loaded, sizes, seconds = self._loaded, timed.case.sizes, time.monotonic() - timed.started
        if outcome.fault and outcome.fault.kind == Kind.TIMEOUT:
            loaded.timeouts.has_hung = True
        elif not executor.domain.is_large(sizes):
            loaded.timeouts.record(executor.domain.cost(sizes), seconds, timed.is_cold)
        loaded.has_autotuner |= outcome.is_autotuned
        loaded.blocks.note(timed.case, timed.call, outcome)
        loaded.compiling.note(loaded.runner, outcome, seconds)
        if outcome.note:
            executor.emit(Note(outcome.note))

    def _least_seconds(self, executor: Executor, case: Case, provisional: bool) -> float:
        if executor.kernel.timeout:
            return 0.0
        if executor.domain.is_large(case.sizes):  # it may also compile anew
            on_host = not executor.problem.oracle.is_on_device
            return 2 * COLD_SECONDS + (_SLOWER * self._expectations.seconds if on_host else 0)
        # The real tuner launches many times, and the interpreter is slow with small tiles.
        launches = max(map(len, case.tuning.values()), default=0)
        is_slow = launches > (0 if executor.kernel.device == "cpu" else 1)
        is_impatient = provisional and self._loaded.timeouts.has_hung
        return COLD_SECONDS * launches if is_slow and not is_impatient else 0.0
