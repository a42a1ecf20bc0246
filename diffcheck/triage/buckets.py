"""The distinct faults of one search. It puts each further failure down to one of them, or not."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..faults import Kind
from ..generate.arguments import Sizes
from ..generate.case import Case
from ..generate.domain import Domain
from ..introspect.tracing import Line
from ..model import Executor, Verdict
from . import needs
from .confirm import in_full
from .inquiry import Finding
from .regions import Region, Survey, family_of

_MOST_INQUIRIES = 8
_ENOUGH_OCCURRENCES = 16  # after which the like of them is passed over
_OFTEN = 3
_COSTLY = (Kind.CRASH, Kind.TIMEOUT)


class Occurrence(NamedTuple):
    """As much of a failing case as it takes to tell whether some options would exclude it."""

    sizes: Sizes
    layouts: set[str]
    options: dict[str, Any]  # scalars and config
    peak: float  # infinite if some value is not finite
    in_place: bool

    @classmethod
    def of(cls, domain: Domain, case: Case) -> "Occurrence":
        arrays = [case.arguments[name] for name in needs.drawn_names(domain)]
        peaks = (needs.peak_of(a) if np.isfinite(a).all() else math.inf for a in arrays)
        options = {**case.scalars, **case.config}
        layouts = set(case.layouts.values())
        return cls(case.sizes, layouts, options, max(peaks, default=0.0), case.in_place)


@dataclass(eq=False)
class Bucket:
    finding: Finding
    regions: list[Region]  # none where it cannot be mapped out, as for a flaky one
    occurrences: list[Occurrence] = field(default_factory=list)


class Buckets:
    def __init__(self, domain: Domain, goes_on: bool) -> None:
        self._domain = domain
        self._goes_on, self._inquiries = goes_on, 0
        self._sound_lines: set[Line] = set()
        self.all: list[Bucket] = []

    @property
    def is_stuck(self) -> bool:
        """Whether no further case could tell anything, or none is wanted."""
        is_bounded = all(b.regions and all(r.trigger for r in b.regions) for b in self.all)
        return not is_bounded or (bool(self.all) and not self._goes_on)

    @property
    def is_full(self) -> bool:
        return self._inquiries >= _MOST_INQUIRIES

    def note_pass(self, verdict: Verdict) -> None:
        self._sound_lines |= verdict.trace.lines if verdict.trace else set()

    def enter(self, executor: Executor, finding: Finding, may_map: bool = True) -> None:
        self._inquiries += 1
        bucket = Bucket(finding, [], [Occurrence.of(self._domain, finding.shrunk.case)])
        self.all.append(bucket)  # first, so that Ctrl-C loses nothing
        if not may_map or finding.flaky or finding.primers:
            return
        if self._domain.is_large(finding.shrunk.case.sizes):
            region = Region.of_large(finding, executor.problem.example)
            finding.trigger = region.trigger
        else:
            survey = Survey(executor, finding.shrunk)
            region = survey.find_trigger()
            finding.trigger, region.is_minimal = region.trigger, finding.minimal
            if self._goes_on and region.trigger:
                survey.map_out()
        bucket.regions.append(region)
        alike = (e for e, own in self._regions() if e is not bucket and own.is_like(region))
        if same := next(alike, None):
            self.all.remove(bucket)
            same.regions.append(region)
            same.occurrences += bucket.occurrences
            if len(finding.trigger) < len(same.finding.trigger):
                same.finding = finding

    def foresees_by_sizes(self, sizes: Sizes) -> bool:
        """Whether any case of those sizes is likely to show a fault on record."""
        return any(not region.needs and region.has_sizes(sizes) for _, region in self._regions())

    def passes_over(self, case: Case) -> bool:
        """Whether it is likely to show a fault that is costly, or has been seen often enough."""
        fitting = (e for e, own in self._regions() if self._fits(own, case, by_sizes=True))
        if (bucket := next(fitting, None)) is None:
            return False
        if bucket.regions[0].family[0] in _COSTLY:
            return True
        # Where its lines tell it apart, another branch may lie among the same sizes.
        return len(bucket.occurrences) > _ENOUGH_OCCURRENCES and not bucket.regions[0].lines

    def covers(self, verdict: Verdict) -> bool:
        """Whether its failure may be one that is on record, told without a further run."""
        return any(self._fits(r, verdict.case, by_sizes=False) for _, r in self._suspects(verdict))

    def would_absorb(self, case: Case) -> bool:
        """Whether any wrong number there would be put down to a fault that has often been met.

        So it is with one that needs values of no known kind, unless normal values fail too.
        """
        return any(
            region.needs == [needs.PATTERN] and len(bucket.occurrences) > _OFTEN
            for bucket, region in self._regions()
            if region.family[0] == Kind.VALUE and not region.lines and region.has_sizes(case.sizes)
        )

    def unexplained(self, executor: Executor, verdict: Verdict) -> Verdict | None:
        """The failure without whatever the faults on record need, if it outlasts that."""
        given, undone = verdict, set[needs.Need]()
        for bucket, region in list(self._regions()):
            if not any(region is suspect for _, suspect in self._suspects(verdict)):
                continue
            plainer = [self._undone(need, verdict.case) for need in region.needs]
            if None in plainer or undone.intersection(region.needs[:1]):
                continue
            undone.update(region.needs[:1])
            case = plainer[0] if plainer else None
            rest = executor.run(case, verdict.contract, provisional=True) if case else None
            if rest is None or rest.fault is None:
                bucket.occurrences.append(Occurrence.of(self._domain, verdict.case))
                return None
            verdict = rest
        verdict = verdict if verdict is given or self.is_full else in_full(executor, verdict)
        return verdict if verdict.fault else given

    def put_down(self, verdict: Verdict) -> None:
        """With no inquiry left, it at least keeps the case out of what is said to hold."""
        assert verdict.fault is not None
        alike = (e for e, region in self._regions() if region.family == family_of(verdict.fault))
        next(alike, self.all[-1]).occurrences.append(Occurrence.of(self._domain, verdict.case))

    def _regions(self) -> Iterator[tuple[Bucket, Region]]:
        return ((bucket, region) for bucket in self.all for region in bucket.regions)

    def _suspects(self, verdict: Verdict) -> Iterator[tuple[Bucket, Region]]:
        """Those whose kind, lines and sizes the verdict has."""
        for bucket, region in self._regions():
            if verdict.fault is None or family_of(verdict.fault) != region.family:
                continue
            traced = verdict.trace is not None and bool(region.lines)
            if verdict.trace and traced and not region.lines <= verdict.trace.lines:
                continue
            never_sound = traced and not region.lines <= self._sound_lines
            if never_sound or region.has_sizes(verdict.case.sizes):
                yield bucket, region

    def _fits(self, region: Region, case: Case, by_sizes: bool) -> bool:
        if needs.PATTERN in region.needs or (by_sizes and not region.has_sizes(case.sizes)):
            return False
        return all(self._undone(need, case) is not None for need in region.needs)

    def _undone(self, need: needs.Need, case: Case) -> Case | None:
        return None if self._domain.is_large(case.sizes) else need.undone(self._domain, case)
