"""What one search has found, and what becomes of each further failure."""

from collections.abc import Callable

from ..faults import WRONG_NUMBERS, Kind, Trigger
from ..inputs.case import Case
from ..oracle.contract import Contract
from ..oracle.diagnosis import Loosening
from ..oracle.expectation import require_faithful
from .autotune.blame import with_plainest_tuning
from .convincing import CONVINCING, strength
from .explanation import explain
from .investigation import Finding, Investigation
from .known_regions import KnownRegions
from .rounding import advice
from .several.regions import Survey, family_of
from .several.register import Register
from .several.sightings import Sighting
from .trial import Attempt, Trial, with_launches

_SHARPENING_SECONDS = 2.0


class Findings:
    def __init__(
        self,
        trial: Trial,
        known: KnownRegions,
        shrink_seconds: float,
        progress: Callable[[str], None],
        goes_on: bool,
    ) -> None:
        self._trial, self._known = trial, known
        self._seconds, self._progress = shrink_seconds, progress
        self.register = Register(trial, goes_on)
        self._goes_on = goes_on
        self.large: list[Finding] = []  # those that do not shrink to an ordinary size
        self.imprecision: Finding | None = None
        self.overflow: Finding | None = None  # an infinity that the imprecision leads to
        self.count = 0  # of failures, repeats included
        self._strengthened: list[Finding] = []

    @property
    def faults(self) -> list[Finding]:
        return [*(entry.finding for entry in self.register.entries), *self.large]

    @property
    def is_final(self) -> bool:
        unfenced = any(not (finding.trigger and self._goes_on) for finding in self.large)
        return unfenced or self.register.is_stuck

    @property
    def loosening(self) -> Loosening | None:
        return self.imprecision.loosening if self.imprecision else None

    @property
    def contract(self) -> Contract | None:
        """Once an imprecision is on record, the search is for what it does not explain."""
        return self.loosening.contract if self.loosening else None

    def add_large(self, finding: Finding, is_ordinary: bool) -> None:
        """Two sizes that fail alike are taken for one fault."""
        self.count += 1
        finding.shrunk = with_launches(finding.shrunk, self._trial.tuning)
        finding.trigger = [] if is_ordinary or finding.flaky else [Trigger.SHAPE]
        if not any(family_of(other.fault) == family_of(finding.fault) for other in self.large):
            self.large.append(finding)

    def pursue(self, attempt: Attempt, as_overflow: bool, sharpen: bool) -> Finding | None:
        """Returns the finding, unless the failure is one that is on record.

        To `sharpen` such a one is to shrink it all the same, so that a fence can be drawn by it.
        """
        attempt = with_plainest_tuning(self._trial, attempt)
        with self._trial.forcing(attempt.case.tuning):
            return self._pursue(attempt, as_overflow, sharpen)

    def _pursue(self, attempt: Attempt, as_overflow: bool, sharpen: bool) -> Finding | None:
        register, self.count = self.register, self.count + 1
        sightings = [len(entry.sightings) for entry in register.entries]
        new = attempt if as_overflow else register.unexplained(attempt)
        if new is not None and register.is_full and not as_overflow:
            register.put_down(new)
        elif new is not None and (new := self._confirmed(new)):
            return self._investigate(new, as_overflow)
        for entry, before in zip(register.entries, sightings, strict=True):
            if len(entry.sightings) > before and sharpen:
                shrunk = self._inquiry(attempt, min(self._seconds, _SHARPENING_SECONDS)).run([])
                domain = self._trial.implementation.domain
                entry.sightings.append(Sighting.of(domain, shrunk.shrunk.case))
            elif len(entry.sightings) > before:
                self._strengthen(entry.finding, attempt)
        return None

    def _confirmed(self, attempt: Attempt) -> Attempt | None:
        """What looks like a fault on record is judged in a hurry, which blames nothing anew."""
        attempt = self._trial.confirmed(attempt) if self.register.covers(attempt) else attempt
        return attempt if attempt.fault else None

    def _outside_known(self, kind: Kind) -> Callable[[Case], bool]:
        return lambda case: not any(known.admits(kind) for known in self._known.around(case))

    def _inquiry(self, attempt: Attempt, seconds: float, is_new: bool = False) -> Investigation:
        assert attempt.fault is not None
        return Investigation(
            self._trial,
            attempt,
            attempt.expectation.contract,
            self._outside_known(attempt.fault.kind),
            seconds,
            self._progress,
            self.register.covers if is_new else lambda attempt: False,
        )

    def _investigate(self, attempt: Attempt, as_overflow: bool) -> Finding:
        assert attempt.fault is not None
        trial, kind = self._trial, attempt.fault.kind
        if kind in (*WRONG_NUMBERS, Kind.SHAPE):
            require_faithful(trial.operator, attempt.case, attempt.expectation)
        inquiry, finished = self._inquiry(attempt, self._seconds, is_new=True), False
        try:
            found = inquiry.run(list(trial.earlier))
            explain(trial, found, self._outside_known(kind), inquiry.convince)
            finished = True
        finally:
            finding = inquiry.finding
            if finding.kind == Kind.PRECISION:
                self.imprecision = finding
            elif as_overflow:
                self.overflow = finding
            else:
                self.register.enter(finding, may_map=finished)
        if finding is self.imprecision or finding is self.overflow:
            domain = trial.implementation.domain
            finding.trigger = Survey(trial, domain, finding.shrunk).find_trigger().trigger
        return finding

    def _strengthen(self, finding: Finding, attempt: Attempt) -> None:
        """A later case may show plainly what the first showed by a hair."""
        is_plainer = strength(finding.shrunk) < CONVINCING <= strength(attempt) < float("inf")
        is_first = not any(finding is other for other in self._strengthened)
        if is_plainer and is_first and (attempt := self._trial.confirmed(attempt)).fault:
            self._strengthened.append(finding)
            inquiry = self._inquiry(attempt, self._seconds)
            stronger = inquiry.run([])
            explain(self._trial, stronger, convince=inquiry.convince)
            if stronger.kind == finding.kind and strength(stronger.shrunk) >= CONVINCING:
                vars(finding).update(vars(stronger), trigger=finding.trigger)

    def to_report(self, ran_to_its_end: bool) -> list[Finding]:
        faults, imprecision = self.faults, self.imprecision
        if imprecision and any(_is_within(f.shrunk.case, imprecision.shrunk.case) for f in faults):
            return faults  # where a worse fault is already at work, rounding need not be
        if imprecision and imprecision.loosening and ran_to_its_end and not faults:
            # Only now is it known that the option would hide nothing that this search found.
            case = imprecision.shrunk.case
            imprecision.hints[1:] = advice(self._trial, case, imprecision.loosening)
        return [*faults, *filter(None, (imprecision, self.overflow))]


def _is_within(small: Case, large: Case) -> bool:
    return all(size <= large.sizes.get(axis, 1) for axis, size in small.sizes.items())
