"""What one search has found, and what becomes of each further failure."""

import contextlib
import math
from collections.abc import Callable, Iterator

from ..faults import WRONG_NUMBERS, Fault, Kind
from ..generate.case import Case
from ..generate.domain import Domain
from ..limits import CONVINCING
from ..model import AtSizes, Executor, TimeIsUp, Verdict
from ..model.events import Failed, Note, Shrunk
from ..model.property import Property
from ..oracle.contract import Contract
from ..oracle.diagnosis import Loosening
from ..results import NO_CAUSE
from ..run.deadline import OutOfBudget
from .amplify import strength
from .autotune import with_plainest_tuning
from .buckets import Buckets, Occurrence
from .confirm import in_full
from .inquiry import Finding, Inquiry
from .known_regions import KnownRegions
from .passes import Stage, investigate
from .regions import Survey
from .rounding import advice

_SHARPENING_SECONDS = 2.0


class Triage:
    def __init__(
        self,
        executor: Executor,
        shrink_seconds: float,
        goes_on: bool,
        is_news: Callable[[Fault], bool] = lambda fault: True,
        explain_seconds: float = math.inf,
    ) -> None:
        """Unless it `goes_on`, the first fault is final."""
        self._executor, self._seconds, self._is_news = executor, shrink_seconds, is_news
        self._explain_seconds, self._goes_on = explain_seconds, goes_on
        self.known = KnownRegions(executor, shrink_seconds)
        self.buckets = Buckets(executor.domain, goes_on)
        self.imprecision: Finding | None = None
        self.overflow: Finding | None = None  # an infinity that the imprecision leads to
        self.apart: list[tuple[Domain, Finding]] = []  # found after a pass, each in its domain
        self.broken: list[Finding] = []  # one for each property that does not hold
        self.count = 0  # of failures, repeats included
        self._narrowing: list[Finding] = []  # one that Ctrl-C may cut short
        self._strengthened: list[Finding] = []

    @property
    def faults(self) -> list[Finding]:
        return [*(bucket.finding for bucket in self.buckets.all), *self._narrowing]

    @property
    def is_final(self) -> bool:
        return self.buckets.is_stuck or (bool(self.broken) and not self._goes_on)

    def has_broken(self, own: Property) -> bool:
        return any(each.shrunk.case.property_name in own.names for each in self.broken)

    @property
    def failed_apart(self) -> bool:
        return any(finding.guess is None for _, finding in self.apart)

    @property
    def loosening(self) -> Loosening | None:
        return self.imprecision.loosening if self.imprecision else None

    @property
    def contract(self) -> Contract | None:
        """Once an imprecision is on record, the search is for what it does not explain."""
        return self.loosening.contract if self.loosening else None

    def passes_over(self, case: Case, is_recheck: bool) -> bool:
        """Whether it could only show a fault that is on record."""
        is_settled = self.known.settles(self.known.around(case))
        return is_settled or (not is_recheck and self.buckets.passes_over(case))

    def may_be_on_record(self, case: Case) -> bool:
        """If so, a provisional verdict may be enough."""
        return bool(self.buckets.all) and self.is_open(case)

    def is_open(self, case: Case) -> bool:
        """Whether it lies outside all that the kernel declares as known."""
        return not self.known.around(case)

    def settled(self, verdict: Verdict) -> Verdict:
        """Judged in full, unless it looks like a fault on record, or will be put down to one."""
        buckets = self.buckets
        is_enough = not verdict.provisional or buckets.is_full
        is_enough = is_enough or buckets.covers(verdict) or buckets.would_absorb(verdict.case)
        return verdict if is_enough else in_full(self._executor, verdict)

    def note_pass(self, verdict: Verdict) -> None:
        self.known.note_pass(self.known.around(verdict.case))
        self.buckets.note_pass(verdict)

    def take(self, verdict: Verdict, at_sizes: AtSizes | None, sharpen: bool) -> None:
        """To `sharpen` a failure that is on record is to shrink it, for a tighter restriction."""
        finding, regions = Finding.of(verdict, at_sizes), self.known.around(verdict.case)
        if not self._is_news(finding.fault):
            return
        self._narrowing = [finding]
        stays = self._inquiry(finding, lambda case: self.known.around(case) == regions)
        investigate(stays, Stage.NARROW)
        self._narrowing = []
        if self.known.claims(finding, regions):
            return
        if verdict.case.property_name:
            self._executor.emit(Failed(verdict))
            self.broken.append(finding)
            self._executor.emit(Shrunk(investigate(self._inquiry(finding), Stage.SHRINK).shrunk))
        else:
            self.pursue(finding, sharpen=sharpen)

    def pursue(self, finding: Finding, as_overflow: bool = False, sharpen: bool = False) -> None:
        self._executor.emit(Failed(finding.shrunk))
        self.count += 1
        finding.go_on_from(verdict := with_plainest_tuning(self._executor, finding.shrunk))
        executor, buckets = self._executor.using(tuning=verdict.case.tuning), self.buckets
        occurrences = [len(bucket.occurrences) for bucket in buckets.all]
        new = verdict if as_overflow else buckets.unexplained(executor, verdict)
        if new is not None and buckets.is_full and not as_overflow:
            buckets.put_down(new)
        elif new is not None and (new := in_full(executor, new)).fault:
            finding.go_on_from(new)
            return self._investigate(finding, as_overflow)
        for bucket, before in zip(buckets.all, occurrences, strict=True):
            if len(bucket.occurrences) > before and sharpen:
                inquiry = self._inquiry(finding)
                inquiry.seconds = min(self._seconds, _SHARPENING_SECONDS)
                shrunk = investigate(inquiry, Stage.SHRINK).shrunk
                bucket.occurrences.append(Occurrence.of(executor.domain, shrunk.case))
            elif len(bucket.occurrences) > before:
                self._strengthen(bucket.finding, verdict)

    def set_apart(
        self, executor: Executor, verdict: Verdict, within: Callable[[Case], bool]
    ) -> Finding:
        """Shrinks a mismatch that was found after a pass, in `executor`'s own domain."""

        def is_inside(case: Case) -> bool:
            return self.is_open(case) and within(case)

        inquiry = Inquiry(executor, Finding.of(verdict), self._seconds, is_inside)
        return investigate(inquiry, Stage.NARROW, Stage.SHRINK)

    def to_report(self, ran_to_its_end: bool) -> list[Finding]:
        faults, imprecision = self.faults, self.imprecision
        if imprecision and any(_is_within(f.shrunk.case, imprecision.shrunk.case) for f in faults):
            return [
                *faults,
                *self.broken,
            ]  # where a worse fault is already at work, rounding need not be
        if imprecision and imprecision.loosening and ran_to_its_end and not faults:
            # Only now is it known that the option would hide nothing that this search found.
            case = imprecision.shrunk.case
            imprecision.hints[1:] = advice(self._executor, case, imprecision.loosening)
        return [*faults, *filter(None, (imprecision, self.overflow)), *self.broken]

    def _inquiry(
        self, finding: Finding, within: Callable[[Case], bool] | None = None, is_new: bool = False
    ) -> Inquiry:
        kind = finding.kind

        def is_not_known(case: Case) -> bool:
            return not any(known.admits(kind) for known in self.known.around(case))

        given = self._executor, finding, self._seconds, within or is_not_known
        if is_new:
            return Inquiry(*given, self.buckets.covers, list(self._executor.earlier))
        return Inquiry(*given)

    def _investigate(self, finding: Finding, as_overflow: bool) -> None:
        if finding.kind in (*WRONG_NUMBERS, Kind.SHAPE):
            self._executor.oracle.vouch(finding.shrunk.expectation)
        inquiry, finished = self._inquiry(finding, is_new=True), False
        with self._within_its_time(inquiry):
            try:
                investigate(inquiry, Stage.SHRINK)
                self._executor.emit(Shrunk(finding.shrunk))
                self._explained(inquiry)
                finished = True
            finally:
                if finding.kind == Kind.PRECISION:
                    self.imprecision = finding
                elif as_overflow:
                    self.overflow = finding
                else:
                    self.buckets.enter(inquiry.executor, finding, may_map=finished)
            if finding is self.imprecision or finding is self.overflow:
                finding.trigger = Survey(inquiry.executor, finding.shrunk).find_trigger().trigger

    def _explained(self, inquiry: Inquiry) -> Finding:
        """Raises TimeIsUp after `explain_seconds`."""
        inquiry.executor = inquiry.executor.using(seconds=self._explain_seconds)
        return investigate(inquiry, Stage.EXPLAIN)

    @contextlib.contextmanager
    def _within_its_time(self, inquiry: Inquiry) -> Iterator[None]:
        try:
            yield
        except (TimeIsUp, OutOfBudget) as error:
            finding = inquiry.finding
            if inquiry.may_be_rounding and finding.kind in (Kind.VALUE, Kind.LAW):
                finding.hints = finding.hints or [NO_CAUSE]
            if isinstance(error, OutOfBudget):
                raise
            limit = f"{self._explain_seconds:g} s (explain_seconds)"
            self._executor.emit(Note(f"explaining a fault was stopped after {limit}"))

    def _strengthen(self, finding: Finding, verdict: Verdict) -> None:
        """A later case may show plainly what the first showed by a hair."""
        is_plainer = strength(finding.shrunk) < CONVINCING <= strength(verdict) < float("inf")
        if not is_plainer or finding in self._strengthened:
            return
        if (verdict := in_full(self._executor, verdict)).fault:
            self._strengthened.append(finding)
            inquiry = self._inquiry(Finding.of(verdict))
            investigate(inquiry, Stage.SHRINK)
            try:
                stronger = self._explained(inquiry)
            except TimeIsUp:
                return
            if stronger.kind == finding.kind and strength(stronger.shrunk) >= CONVINCING:
                vars(finding).update(vars(stronger), trigger=finding.trigger)


def _is_within(small: Case, large: Case) -> bool:
    return all(size <= large.sizes.get(axis, 1) for axis, size in small.sizes.items())
