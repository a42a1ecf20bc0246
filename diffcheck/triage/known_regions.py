"""Tells the failures that a kernel declares as known from those that it does not."""

from ..declare.known import Known
from ..faults import WRONG_NUMBERS, Kind
from ..generate.case import Case
from ..model import Executor, Verdict
from .inquiry import Finding, Inquiry
from .passes import Stage, investigate
from .rounding import is_explained

_SHRINK_SECONDS = 3.0
_LEAST_EVIDENCE = 10  # passes in a region before it is called stale
# What a wrong number may turn out to be, once it has been looked into.
_DIAGNOSES = (Kind.PRECISION, Kind.OUT_OF_BOUNDS, Kind.NONDETERMINISTIC, Kind.STATEFUL)


class KnownRegions:
    def __init__(self, executor: Executor, shrink_seconds: float) -> None:
        self._executor = executor
        self._seconds = min(_SHRINK_SECONDS, shrink_seconds)
        self.reproduced: dict[Known, Finding] = {}
        self._passes = dict.fromkeys(executor.kernel.known, 0)

    def around(self, case: Case) -> list[Known]:
        starred = self._executor.operator.starred
        return [known for known in self._passes if known.covers(case, starred)]

    def settles(self, regions: list[Known]) -> bool:
        """Whether nothing new could be found there."""
        return any(known in self.reproduced and known.kinds is None for known in regions)

    def note_pass(self, regions: list[Known]) -> None:
        for known in regions:
            self._passes[known] += 1

    def claims(self, failure: Finding, regions: list[Known]) -> bool:
        """Whether its fault is one of those that `regions` declare."""
        verdict, kind = failure.shrunk, failure.fault.kind
        for known in regions:
            seen = self.reproduced.get(known)
            if seen and (known.admits(kind) or self._repeats(seen, verdict)):
                return True
            if known.admits(kind) or (kind in WRONG_NUMBERS and any(map(known.admits, _DIAGNOSES))):
                finding = self._investigate(failure, known, regions)
                if known.admits(kind) or known.admits(finding.kind):
                    self.reproduced[known] = finding
                    return True
        return False

    def _repeats(self, seen: Finding, verdict: Verdict) -> bool:
        if seen.loosening is not None:
            return is_explained(self._executor, verdict, seen.loosening)
        return verdict.fault is not None and verdict.fault.kind == seen.fault.kind

    def _investigate(self, failure: Finding, known: Known, regions: list[Known]) -> Finding:
        def stays(case: Case) -> bool:
            # In a further region, that one's fault could take this one's place.
            now = self.around(case)
            return known in now and set(now) <= set(regions)

        earlier = [] if known.kinds is None else list(self._executor.earlier)
        inquiry = Inquiry(self._executor, failure.copy(), self._seconds, stays, earlier=earlier)
        finding = investigate(inquiry, Stage.SHRINK)
        return finding if known.admits(finding.fault.kind) else investigate(inquiry, Stage.EXPLAIN)

    def stale(self) -> list[str]:
        return [
            f"a known failure no longer reproduces: {known.reason} "
            f"(all {passes} cases in its region passed)"
            for known, passes in self._passes.items()
            if known not in self.reproduced and passes >= _LEAST_EVIDENCE
        ]
