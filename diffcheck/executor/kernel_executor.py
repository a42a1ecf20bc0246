"""Runs a case: it calls the kernel within its time limit, and has the oracle judge the result."""

import contextlib
import copy
import functools
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..errors import DiffcheckError, OutsideDomain
from ..faults import Fault, Kind
from ..generate.case import Case, Tuning
from ..generate.domain import Domain
from ..model import Executor, Prefetch, Problem, Watch
from ..model.events import Listener, Note
from ..model.executor import Made
from ..model.verdict import Verdict, difference
from ..oracle.agreement import as_held
from ..oracle.contract import Contract
from ..oracle.expectation import Expectation
from ..oracle.judge import first_mismatch
from ..oracle.screened.far_off import is_far_off
from ..run.guarded_call import Call, Outcome
from ..run.limits import COLD_SECONDS, free_device_memory
from ..run.worker import Request
from .caller import Caller, can_start_early
from .calls import describe_call, needs_expectation
from .expectations import Expectations
from .loaded import LoadedKernel
from .prefetch import Lookahead
from .refusals import Refusals
from .slow_sizes import SlowSizes

_OTHER_TIES = 'it orders equal keys otherwise than the spec, which allow=["-ties"] forbids'
_FAR_OFF = Fault(Kind.VALUE, "its result is far from the plain one")


class KernelExecutor(Executor):
    def __init__(self, problem: Problem, loaded: LoadedKernel, dtype: str, emit: Listener) -> None:
        super().__init__(problem, loaded.declared, dtype, emit)
        self.loaded, self.earlier, self.isolated = loaded, loaded.earlier, loaded.runner.isolated
        self._expectations = Expectations(self.kernel.device)
        self._refusals = Refusals(problem, self.kernel, self.restart, loaded.runner.refusals)
        self._slow = SlowSizes(self.domain)
        self._caller = Caller(loaded, self._expectations)

    def run(self, case: Case, *more: Any, **options: Any) -> Verdict:
        verdict = super().run(case, *more, **options)
        self.loaded.has_failed |= verdict.fault is not None
        return verdict

    def _run(
        self, case: Case, contract: Contract, repeats: int, provisional: bool, watch: Watch | None
    ) -> Verdict:
        if watch is not None:
            expectation = self._expectations.get(self.oracle, case, contract)
            outcome = self._caller.call(self, case, expectation, False, watch=watch)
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
        return verdict

    @property
    def has_autotuner(self) -> bool:  # type: ignore[override]
        return self.loaded.has_autotuner

    def call(self, case: Case, **changes: Any) -> Made:
        expectation = None
        if needs_expectation(self):
            expectation = self._expectations.get(self.oracle, case, self.contract_for(case))
            self._expectations.keep(expectation)
        return self._caller.made(self, case, expectation, **changes)

    def describe(self, verdict: Verdict) -> Call:
        return describe_call(self, verdict.case, verdict.expectation)

    def judged(self, case: Case, contract: Contract, outcome: Outcome) -> Verdict:
        expectation = self._expectations.get(self.oracle, case, contract)
        verdict = self._judged(case, expectation, _unpacked(outcome, expectation), False)
        self._expectations.keep(verdict.expectation)
        return verdict

    def predecessor(self) -> "KernelExecutor":
        other = copy.copy(self)
        other.loaded = self.loaded.predecessor()
        other.kernel, other._caller = (
            other.loaded.declared,
            Caller(other.loaded, self._expectations),
        )
        return other

    def may_vary(self, case: Case, calls: int) -> bool:
        if time.monotonic() >= self.stops_at or not can_start_early(self, case):
            return True
        try:
            outcome = self._caller.call(
                self, self.operator.completed(case), None, True, repeats=calls
            )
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
        return Lookahead(self, self.loaded, self._expectations, self._caller, domain)

    def compile_ahead(self, batches: Sequence[tuple[Case, list[Tuning]]]) -> None:
        for case, tunings in batches:
            for tuning in tunings:
                self.loaded.compiling.ahead_of(self, replace(case, tuning=tuning))

    def _begin_the_next(self) -> None:
        """Has the kernel work on the next case, while this one is judged."""
        if (following := self._caller.take_following()) is None:
            return
        case, repeats = following
        if not can_start_early(self, case) or self._slow.rules_out(case):
            return
        with contextlib.suppress(DiffcheckError):  # it will say so again when its turn comes
            if self.operator.accepts(case):
                self._caller.begin(self, self.operator.completed(case), repeats)

    def _repeated(self, case: Case, contract: Contract, repeats: int, provisional: bool) -> Verdict:
        expecting = functools.cache(lambda: self._expectations.get(self.oracle, case, contract))
        order = (kept := self.loaded.kept).order_for(self, case, contract)
        call = functools.partial(self._caller.call, self, case, kept_results=order)
        if order == "compare":
            outcome = self._until_it_differs(case, repeats)
            if outcome.is_as_kept and outcome.has_only_outputs:
                return kept.verdict_on(case, outcome)
        elif can_start_early(self, case):
            outcome = call(None, provisional, meanwhile=expecting, repeats=repeats)
        else:
            outcome = call(expecting(), provisional, repeats=repeats)
        verdict = self._judged_each(case, expecting(), outcome, repeats, provisional)
        if order == "replace":
            kept.note(verdict)
        return verdict

    def _until_it_differs(self, case: Case, repeats: int) -> Outcome:
        """The first outcome that is not just the kept results, or else the last."""
        while True:
            outcome = self._caller.call(
                self, case, None, False, repeats=repeats, kept_results="compare"
            )
            repeats -= outcome.calls
            if outcome.is_as_kept and outcome.last:
                return outcome.last
            if repeats <= 0 or not (outcome.is_as_kept and outcome.has_only_outputs):
                return outcome

    def _judged_each(
        self,
        case: Case,
        expectation: Expectation,
        outcome: Outcome,
        repeats: int,
        provisional: bool,
    ) -> Verdict:
        """The first call, and each repeat that differs from it. It makes those that are left."""
        again, left = outcome.last, repeats - outcome.calls
        if outcome.has_only_outputs and not (again or left):
            self._begin_the_next()
        outcome = _unpacked(outcome, expectation)
        first = self._judged(case, expectation, outcome, provisional)
        if first.expectation.screened is None:  # it has the samples that the first call needed
            expectation = first.expectation
        while first.passed and (again or left > 0):
            if again is None:
                again, left = self._caller.call(self, case, expectation, provisional), left - 1
            later, again = _unpacked(again, expectation), None
            changed = difference(expectation, outcome.outputs, later.outputs)
            if changed or not later.has_only_outputs:
                verdict = self._judged(case, expectation, later, provisional)
                # Other bits are a fault only on request, as a correct kernel may sum by atomics.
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
        seen["calls_operators"] = bool(outcome.operators)
        again = functools.partial(self._caller.call, self, case, expectation, provisional=False)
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
        elif provisional and not self.settles and (rough := first_mismatch(expectation, outputs)):
            fault = rough
        elif not self.settles and self._is_large_and_far_off(expectation, outputs):
            fault, seen["provisional"] = _FAR_OFF, True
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

    def _is_large_and_far_off(self, plain: Expectation, outputs: Sequence[Any]) -> bool:
        return plain.screened is not None and is_far_off(plain, outputs, self.operator.vanishing)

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
                if self._caller.call(self, case, expectation, provisional=False).fault:
                    return None
            return (time.monotonic() - started) / limit

        reason = self._slow.explains(verdict.case, share_of_limit)
        if reason:
            self.loaded.timeouts.has_hung = False
            self.emit(Note(f"{reason}, so the search left that out"))
        return reason


def _unpacked(outcome: Outcome, expectation: Expectation) -> Outcome:
    if outcome.fault or outcome.refusal is not None:
        return outcome
    try:
        return outcome._replace(outputs=as_held(expectation.outputs, outcome.outputs))
    except ValueError as error:
        return outcome._replace(fault=Fault(Kind.DTYPE, str(error)))
