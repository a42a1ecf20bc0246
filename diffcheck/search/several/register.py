"""The distinct faults of one search. It puts each further failure down to one of them, or not."""

from collections.abc import Iterator

from ...faults import Kind
from ...inputs.case import Case
from ...reading.tracing import Line
from ..investigation import Finding
from ..trial import Attempt, Trial
from . import needs
from .regions import Region, Survey, family_of
from .sightings import Entry, Sighting

_MOST_INQUIRIES = 8
_ENOUGH_SIGHTINGS = 16  # after which the like of them is passed over
_COSTLY = (Kind.CRASH, Kind.TIMEOUT)


class Register:
    def __init__(self, trial: Trial, goes_on: bool) -> None:
        self._trial, self._domain = trial, trial.implementation.domain
        self._goes_on, self._inquiries = goes_on, 0
        self._sound_lines: set[Line] = set()
        self.entries: list[Entry] = []

    @property
    def is_stuck(self) -> bool:
        """Whether no further case could tell anything, or none is wanted."""
        unfenced = (
            not entry.regions or not all(region.trigger for region in entry.regions)
            for entry in self.entries
        )
        return any(unfenced) or (bool(self.entries) and not self._goes_on)

    @property
    def is_full(self) -> bool:
        return self._inquiries >= _MOST_INQUIRIES

    def note_pass(self, attempt: Attempt) -> None:
        self._sound_lines |= attempt.trace.lines if attempt.trace else set()

    def enter(self, finding: Finding, may_map: bool = True) -> None:
        self._inquiries += 1
        entry = Entry(finding, [], [Sighting.of(self._domain, finding.shrunk.case)])
        self.entries.append(entry)  # first, so that Ctrl-C loses nothing
        if not may_map or finding.flaky or finding.primers:
            return
        survey = Survey(self._trial, self._domain, finding.shrunk)
        region = survey.find_trigger()
        finding.trigger, region.is_minimal = region.trigger, finding.minimal
        if self._goes_on and region.trigger:
            survey.map_out()
        entry.regions.append(region)
        if same := next(
            (e for e, own in self._regions() if e is not entry and own.is_like(region)), None
        ):
            self.entries.remove(entry)
            same.regions.append(region)
            same.sightings += entry.sightings
            if len(finding.trigger) < len(same.finding.trigger):
                same.finding = finding

    def foresees(self, case: Case, by_sizes_alone: bool = False) -> Entry | None:
        """A fault that the case is likely to show, told without running it."""
        regions = (pair for pair in self._regions() if not (by_sizes_alone and pair[1].needs))
        found = (entry for entry, region in regions if self._fits(region, case, by_sizes=True))
        return next(found, None)

    def passes_over(self, case: Case) -> bool:
        entry = self.foresees(case)
        if entry is None:
            return False
        if entry.regions[0].family[0] in _COSTLY:
            return True
        # Where its lines tell it apart, another branch may lie among the same sizes.
        return len(entry.sightings) > _ENOUGH_SIGHTINGS and not entry.regions[0].lines

    def covers(self, attempt: Attempt) -> bool:
        """Whether its failure may be one that is on record, told without a further run."""
        return any(self._fits(r, attempt.case, by_sizes=False) for _, r in self._suspects(attempt))

    def unexplained(self, attempt: Attempt) -> Attempt | None:
        """The failure without whatever the faults on record need, if it outlasts that."""
        given, undone = attempt, set[needs.Need]()
        for entry, region in list(self._regions()):
            if not any(region is suspect for _, suspect in self._suspects(attempt)):
                continue
            plainer = [need.undone(self._domain, attempt.case) for need in region.needs]
            if None in plainer or undone.intersection(region.needs[:1]):
                continue
            undone.update(region.needs[:1])
            rest = self._outlasting(attempt, plainer[0]) if plainer and plainer[0] else None
            if rest is None:
                entry.sightings.append(Sighting.of(self._domain, attempt.case))
                return None
            attempt = rest
        attempt = attempt if attempt is given else self._trial.confirmed(attempt)
        return attempt if attempt.fault else given

    def put_down(self, attempt: Attempt) -> None:
        """With no inquiry left, it at least keeps the case out of what is said to hold."""
        assert attempt.fault is not None
        alike = (e for e, region in self._regions() if region.family == family_of(attempt.fault))
        next(alike, self.entries[-1]).sightings.append(Sighting.of(self._domain, attempt.case))

    def _outlasting(self, attempt: Attempt, case: Case) -> Attempt | None:
        if not self._trial.operator.accepts(case):
            return None
        again = self._trial.attempt(case, attempt.expectation.contract, hurried=True)
        return again if again.fault else None

    def _regions(self) -> Iterator[tuple[Entry, Region]]:
        return ((entry, region) for entry in self.entries for region in entry.regions)

    def _suspects(self, attempt: Attempt) -> Iterator[tuple[Entry, Region]]:
        """Those whose kind, lines and sizes the attempt has."""
        for entry, region in self._regions():
            if attempt.fault is None or family_of(attempt.fault) != region.family:
                continue
            traced = attempt.trace is not None and bool(region.lines)
            if attempt.trace and traced and not region.lines <= attempt.trace.lines:
                continue
            never_sound = traced and not region.lines <= self._sound_lines
            if never_sound or region.has_sizes(attempt.case.sizes):
                yield entry, region

    def _fits(self, region: Region, case: Case, by_sizes: bool) -> bool:
        if needs.PATTERN in region.needs or (by_sizes and not region.has_sizes(case.sizes)):
            return False
        return all(need.undone(self._domain, case) is not None for need in region.needs)
