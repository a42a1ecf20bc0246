"""Runs a case: it calls the kernel within its time limit, and has the oracle judge the result."""

import functools
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..errors import OutsideDomain
from ..faults import Fault, Kind
from ..generate.case import Case, Tuning
from ..generate.domain import Domain
from ..generate.repeated import Repeated, compact
from ..model import Executor, Prefetch, Problem, Watch
from ..model.events import Listener, Note
from ..model.verdict import Verdict, difference
from ..oracle.agreement import as_held
from ..oracle.contract import Contract
from ..oracle.expectation import Expectation
from ..run.deadline import require_time
from ..run.guarded_call import Outcome
from ..run.limits import COLD_SECONDS, free_device_memory
from ..run.repeated_input import RepeatedInput
from ..run.runner import Meanwhile
from ..run.worker import Request
from .calls import describe_call
from .expectations import Expectations
from .loaded import LoadedKernel
from .prefetch import Lookahead
from .refusals import Refusals
from .slow_sizes import SlowSizes

_SLOWER = 300  # than the plain result of a large case, before a kernel is taken for hung
_OTHER_TIES = 'it orders equal keys otherwise than the spec, which allow=["-ties"] forbids'


class KernelExecutor(Executor):
    def __init__(self, problem: Problem, loaded: LoadedKernel, dtype: str, emit: Listener) -> None:
        super().__init__(problem, loaded.declared, dtype, emit)
        self.loaded, self.earlier, self.isolated = loaded, loaded.earlier, loaded.runner.isolated
        self._expectations = Expectations(self.kernel.device)
        self._refusals = Refusals(problem, self.kernel, self.restart, loaded.runner.refusals)
        self._slow = SlowSizes(self.domain)

    def _run(
        self, case: Case, contract: Contract, repeats: int, provisional: bool, watch: Watch | None
    ) -> Verdict:
        if watch is not None:
            expectation = self._expectations.get(self.oracle, case, contract)
            outcome = self._call(case, expectation, False, watch=watch)
            return Verdict(case, expectation, outcome.outputs, launches=outcome.launches)
        if not self._is_required(case) and (reason := self._slow.rules_out(case)):
            return Verdict.refused(case, contract, reason)
        run = functools.partial(self._repeated, case, contract, repeats, provisional)
        verdict = self.loaded.blocks.confirmed(self, run)
        if verdict.fault and (reason := self.operator.sets_aside(case)):
            raise OutsideDomain(reason)
        if not (provisional or self._is_required(case)) and (reason := self._too_slow(verdict)):
            return Verdict.refused(case, contract, reason)
        self._expectations.keep(verdict.expectation)
        self.loaded.has_failed |= verdict.fault is not None
        return verdict

    @property
    def has_autotuner(self) -> bool:  # type: ignore[override]
        return self.loaded.has_autotuner

    def may_vary(self, case: Case, calls: int) -> bool:
        if time.monotonic() >= self.stops_at or not self._can_start_early(case):
            return True
        try:
            outcome = self._call(self.operator.completed(case), None, True, repeats=calls)
        except OutsideDomain:
            return False
        return bool(outcome.outputs) and (outcome.last is not None or outcome.calls < calls)

    def restart(self) -> None:
        self.loaded.runner.stop()

    def free_on_device(self) -> float:
        if self.kernel.device == "cpu":
            return math.inf
        request = Request(free_device_memory, (self.kernel.adapter, self.kernel.device))
        free = self.loaded.runner.submit(request, COLD_SECONDS, 0)()
        return free if isinstance(free, int) else math.inf

    def prefetch(self, domain: Domain) -> Prefetch:
        return Lookahead(self, self.loaded, self._expectations, domain)

    def compile_ahead(self, batches: Sequence[tuple[Case, list[Tuning]]]) -> None:
        for case, tunings in batches:
            for tuning in tunings:
                self.loaded.compiling.ahead_of(self, replace(case, tuning=tuning))

    def _repeated(self, case: Case, contract: Contract, repeats: int, provisional: bool) -> Verdict:
        expecting = functools.cache(lambda: self._expectations.get(self.oracle, case, contract))
        if self._can_start_early(case):
            outcome = self._call(case, None, provisional, meanwhile=expecting, repeats=repeats)
        else:
            outcome = self._call(case, expecting(), provisional, repeats=repeats)
        expectation, again, left = expecting(), outcome.last, repeats - outcome.calls
        outcome = _unpacked(outcome, expectation)
        first = self._judged(case, expectation, outcome, provisional)
        if first.expectation.screened is None:  # it has the samples that the first call needed
            expectation = first.expectation
        while first.passed and (again or left > 0):
            if again is None:
                again, left = self._call(case, expectation, provisional), left - 1
            later, again = _unpacked(again, expectation), None
            changed = difference(expectation, outcome.outputs, later.outputs)
            if changed or not later.has_only_outputs:
                verdict = self._judged(case, expectation, later, provisional)
                if verdict.passed and self.kernel.deterministic:
                    verdict = replace(verdict, fault=changed)
                if not verdict.passed:
                    return replace(verdict, trace=verdict.trace or first.trace)
                if verdict.expectation.screened is None:
                    expectation = verdict.expectation
        return first

    def _judged(
        self, case: Case, expectation: Expectation, outcome: Outcome, provisional: bool
    ) -> Verdict:
        fault, outputs, refusal = outcome.fault, outcome.outputs, outcome.refusal
        seen: dict[str, Any] = {"provisional": provisional, "trace": outcome.trace}
        seen |= {"launches": outcome.launches, "binaries": outcome.binaries}
        again = functools.partial(self._call, case, expectation, provisional=False)
        if expectation.is_plain:
            if outcome.has_only_outputs and self._expectations.screen.passes(expectation, outputs):
                return Verdict(case, expectation, outputs, **seen)
            expectation = self.oracle.expect(case, expectation.contract)
        if fault and self._refusals.is_limit(fault, case, again, self._is_required(case)):
            refusal = fault.message.removeprefix("raised ")
            fault, outputs = None, []
        if refusal is not None and self.domain.is_large(case.sizes):
            expectation = Expectation.empty(case, expectation.contract)
        elif fault is not None or refusal is not None:
            expectation = self.oracle.abridged(expectation)
            outputs = outputs if expectation.screened is None else []
        else:
            fault, judged_by, outputs = self.oracle.judge(expectation, outputs, provisional)
            if fault is None and outcome.returned:
                returned = as_held(expectation.outputs, list(outcome.returned))
                second = self.oracle.judge(expectation, returned, provisional)
                if second.fault:
                    message = f"it fills out rightly, but in what it returns {second.fault.message}"
                    fault, judged_by, outputs = replace(second.fault, message=message), *second[1:]
            expectation = judged_by
            if expectation.arithmetic.broke_a_tie:
                self.emit(Note(_OTHER_TIES))
        return Verdict(case, expectation, outputs, fault, refusal, **seen)

    def _is_required(self, case: Case) -> bool:
        return case.sizes in self.required and self.domain.is_large(case.sizes)

    def _too_slow(self, verdict: Verdict) -> str | None:
        if verdict.fault is None or verdict.fault.kind != Kind.TIMEOUT:
            return None

        def share_of_limit(case: Case) -> float | None:
            case = self.operator.completed(case)
            expectation = self.oracle.expect(case, self.contract_for(case))
            limit = self.loaded.timeouts.limit(self.domain.cost(case.sizes), False, False)
            for _ in range(2):  # a fresh worker's first call says little
                started = time.monotonic()
                if self._call(case, expectation, provisional=False).fault:
                    return None
            return (time.monotonic() - started) / limit

        reason = self._slow.explains(verdict.case, share_of_limit)
        if reason:
            self.loaded.timeouts.has_hung = False
            self.emit(Note(f"{reason}, so the search left that out"))
        return reason

    def _can_start_early(self, case: Case) -> bool:
        """Whether the kernel can run while the spec does.

        The spec gives the shapes of `out`, and may reject empty input. On a case past the budget
        it would leave the worker's memory unwatched for too long.
        """
        is_shaped = self.kernel.takes_out or self.kernel.inplace or self.operator.mutates
        is_modest = self.domain.cost(case.sizes) <= self.domain.budget
        return is_modest and not (is_shaped or 0 in case.sizes.values())

    def _call(
        self,
        case: Case,
        expectation: Expectation | None,
        provisional: bool,
        meanwhile: Meanwhile = None,
        watch: Watch | None = None,
        repeats: int = 1,
    ) -> Outcome:
        require_time()
        loaded, call = self.loaded, describe_call(self, case, expectation)
        is_large = self.domain.is_large(case.sizes)
        on_device = {
            name: RepeatedInput(source.shape, source.block)
            for name, array in call.arguments.items()
            if isinstance(source := compact(array), Repeated)
            if self.kernel.adapter.fills_on_device and name not in call.layouts
        }
        call = call._replace(
            arguments={**call.arguments, **on_device},
            traced=self.traces,
            repeats=repeats,
            locks=loaded.compiling.locks,
            more_warps_past=None if watch else loaded.blocks.limit(self, case),
            watches_launches=watch is Watch.ARRAYS,
            skips_launches=watch is Watch.CONFIGS,
        )
        loaded.runner.start()
        # Small calls say little of a large one, and the other way round.
        cost, cold = 1 if is_large else self.domain.cost(case.sizes), loaded.runner.calls == 0
        least, started = self._least_seconds(case, provisional), time.monotonic()

        def limit() -> float:
            return max(loaded.timeouts.limit(cost, cold, provisional), least)

        outcome = loaded.runner.run(call, limit, meanwhile)
        seconds = time.monotonic() - started
        if outcome.fault and outcome.fault.kind == Kind.TIMEOUT:
            loaded.timeouts.has_hung = True
        elif not is_large:
            loaded.timeouts.record(cost, seconds, cold)
        loaded.has_autotuner |= any(launch.config for launch in outcome.launches)
        loaded.blocks.note(case, call, outcome)
        loaded.compiling.note(loaded.runner, outcome, seconds)
        if outcome.note:
            self.emit(Note(outcome.note))
        return outcome

    def _least_seconds(self, case: Case, provisional: bool) -> float:
        if self.kernel.timeout:
            return 0.0
        if self.domain.is_large(case.sizes):  # it may also compile anew
            on_host = not self.problem.oracle.is_on_device
            return 2 * COLD_SECONDS + (_SLOWER * self._expectations.seconds if on_host else 0)
        # The real tuner launches many times, and the interpreter is slow with small tiles.
        launches = max(map(len, case.tuning.values()), default=0)
        is_slow = launches > (0 if self.kernel.device == "cpu" else 1)
        is_impatient = provisional and self.loaded.timeouts.has_hung
        return COLD_SECONDS * launches if is_slow and not is_impatient else 0.0


def _unpacked(outcome: Outcome, expectation: Expectation) -> Outcome:
    if outcome.fault or outcome.refusal is not None:
        return outcome
    try:
        return outcome._replace(outputs=as_held(expectation.outputs, outcome.outputs))
    except ValueError as error:
        return outcome._replace(fault=Fault(Kind.DTYPE, str(error)))
