"""One search. Every case that counts goes through `Search.run`."""

import copy
import enum
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ..errors import SpecError
from ..generate.case import Case
from ..generate.domain import Domain
from ..model import Executor, Step, Verdict
from ..model.events import Event, PassedOver, Probed, Progress, Ran
from ..settings import Settings
from ..store.case_file import Saved
from ..triage.far_off import settle_far_off
from ..triage.findings import Triage
from .coverage import Coverage


class When(enum.Enum):
    ALWAYS = enum.auto()
    SEARCHING = enum.auto()  # not in a replay of given cases
    AFTER_A_PASS = enum.auto()  # in a search with no sanitizer, while nothing has failed


class Phase(NamedTuple):
    run: Callable[["Search"], None]
    when: When = When.SEARCHING


class FollowUp:
    """Sees each verdict, its own too, and may run further cases. One is made for each search."""

    follows_any = False  # or only a pass on a case that is not large

    def __init__(self, executor: Executor, settings: Settings) -> None:
        pass

    def after(self, search: "Search", step: Step, verdict: Verdict) -> None:
        raise NotImplementedError


class _Over(Exception):
    """No further case could tell anything, so whichever phase is running ends."""


class Search:
    def __init__(
        self,
        executor: Executor,
        settings: Settings,
        triage: Triage,
        follow_ups: Iterable[type[FollowUp]] = (),
        given: Sequence[Saved] | None = None,
    ) -> None:
        """With `given` it is a replay of those cases."""
        self.executor, self.settings, self.triage, self.given = executor, settings, triage, given
        self.domain = executor.domain  # that cases are drawn from, which a phase may narrow
        self.coverage = Coverage(self.domain, executor.problem.listed if given is None else ())
        self.is_recheck = False
        self._follow_ups = [each(executor, settings) for each in follow_ups]
        self._failures_before = 0

    def recheck(self, domain: Domain, settings: Settings) -> "Search":
        """A second search, of a part of the domain, which any failure ends."""
        second = copy.copy(self)
        second.domain, second.settings, second.coverage = domain, settings, Coverage(domain, ())
        second.is_recheck, second._failures_before = True, self.triage.count
        return second

    @property
    def has_failed(self) -> bool:
        return self.triage.count > self._failures_before

    def emit(self, event: Event) -> None:
        self.coverage.add(event)
        self.executor.emit(event)

    def run_phases(self, phases: Iterable[Phase]) -> bool:
        """Returns whether it ran to its end."""
        try:
            for phase in phases:
                if self._is_due(phase.when):
                    phase.run(self)
        except _Over:
            return False
        return True

    def run(self, step: Step, case: Case | None = None) -> Verdict | None:
        """`case` is the step's, if that has been built. Returns None if it is passed over."""
        case = case or step.build()
        if case.property_name:
            return self._run_property(case)
        if (verdict := self._verdict(step, case)) is None:
            return None
        self.emit(Ran(step, verdict))
        if verdict.fault is not None:
            self.executor = self.executor.using(traces=True)  # its lines tell faults apart
            self.triage.take(verdict, step.at_sizes, self.is_recheck)
        elif verdict.passed:
            self.triage.note_pass(verdict)
        is_large = self.executor.domain.is_large(case.sizes)
        if not (verdict.invalid or is_large):
            self.executor.earlier.append(step.build)
        for follow_up in self._follow_ups:
            self._stop_if_over()
            if follow_up.follows_any or (verdict.passed and not is_large):
                follow_up.after(self, step, verdict)
        self._stop_if_over()
        self.emit(Progress(self._progress()))
        return verdict

    def _run_property(self, case: Case) -> Verdict | None:
        """It adds nothing to the coverage of the domain, and nothing follows from it."""
        if self.triage.passes_over(case, self.is_recheck):
            return None
        verdict = self.executor.run(case, self.triage.contract)
        if verdict.fault is not None:
            self.emit(Probed(verdict))
            self.triage.take(verdict, None, self.is_recheck)
            self._stop_if_over()
        return verdict

    def _verdict(self, step: Step, case: Case) -> Verdict | None:
        executor, triage = self.executor, self.triage
        if triage.passes_over(case, self.is_recheck):
            self.emit(PassedOver(case))
            return None
        provisional = triage.may_be_on_record(case)
        is_large = executor.domain.is_large(case.sizes)
        is_absorbed = provisional and triage.buckets.would_absorb(case)
        if is_absorbed or (is_large and triage.is_open(case)):
            executor = executor.using(settles=False)
        try:
            verdict = executor.run(
                case, triage.contract, repeats=step.repeats, provisional=provisional
            )
        except SpecError as error:
            if 0 in case.sizes.values() and step.recipe and error.__cause__ is not None:
                return None  # the spec has no answer for empty input, so nor need the kernel
            raise
        if is_large and verdict.provisional:
            return settle_far_off(self.executor, verdict, step.at_sizes, triage.is_open)
        return triage.settled(verdict)

    def _stop_if_over(self) -> None:
        if self.triage.is_final or (self.is_recheck and self.has_failed):
            raise _Over

    def _is_due(self, when: When) -> bool:
        is_clean = not (self.settings.sanitize or self.triage.count or self.triage.failed_apart)
        return when is When.ALWAYS or (self.given is None and (when is When.SEARCHING or is_clean))

    def _progress(self) -> str:
        count, bound = self.coverage.examples, self.settings.examples
        if self.is_recheck:
            return f"it has a fault; looking for options that avoid it: {count} cases"
        # Rare branches, listed values and configs get cases beyond the count.
        return f"{count} of {bound} cases" if bound and count <= bound else f"{count} cases"
