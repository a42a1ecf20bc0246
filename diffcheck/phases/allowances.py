"""Looks for a mistake that hides inside an allowance.

No rounding can exceed the looser contract's tolerance, but a mistake grows with the right values.
So the error is raised against that tolerance, at the sizes where the stricter one was broken. And
where a long sum makes that tolerance say nothing, the sum is given fewer terms.
"""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from ..dtypes import is_16_bit
from ..engine.search import FollowUp, Search
from ..faults import Kind
from ..generate.case import Case
from ..generate.variations import mutated, needles, redrawn
from ..limits import CHEAP_COST
from ..model import Executor, Step, Verdict
from ..model.events import Note
from ..oracle.contract import OWN_TIES, Contract
from ..oracle.diagnosis import share_of_tolerance
from ..settings import Settings
from ..triage.inquiry import Finding

_SWALLOWS = (
    "it returns a number where the right result is NaN, which passes by default. To make that "
    'fail, add nonfinite="strict" to the options of its check'
)
_STEPS = 160
_PATTERNS = ("integers", "counts", "normal")  # whole numbers leave a sum nothing to round
_SHORT = 32  # terms, on which any accumulator is sharp


class SwallowedNan(FollowUp):
    """Notes a number in place of the spec's NaN, which by default is allowed."""

    _looks = 3  # each evaluates the spec again

    def after(self, search: Search, step: Step, verdict: Verdict) -> None:
        pairs = zip(verdict.expectation.outputs, verdict.outputs, strict=True)
        if not self._looks or verdict.contract.strict:
            return
        if any(
            (nan := np.isnan(e.value)).any() and not np.isnan(got[nan]).all() for e, got in pairs
        ):
            self._looks -= 1
            strict = dataclasses.replace(verdict.contract, strict=True)
            if _fails_under(search.executor, strict, verdict):
                self._looks = 0
                search.emit(Note(_SWALLOWS))


class InsideAnAllowance(FollowUp):
    """The first pass that needs what the kernel declares may owe that to a mistake."""

    def __init__(self, executor: Executor, settings: Settings) -> None:
        contract = executor.contract
        strictest = dataclasses.replace(contract, allow=contract.allow & {OWN_TIES}, scoped=())
        allows = contract != strictest and not (contract.tolerance or settings.sanitize)
        self._strictest = strictest if allows else None

    def after(self, search: Search, step: Step, verdict: Verdict) -> None:
        is_due = search.given is None and not verdict.expectation.is_plain
        strictest = self._strictest if is_due else None
        if strictest and _fails_under(search.executor, strictest, verdict):
            self._strictest = None
            _probe(search, verdict.contract, [verdict.case])


class InsideAnImprecision(FollowUp):
    follows_any = True
    _probed: Finding | None = None

    def after(self, search: Search, step: Step, verdict: Verdict) -> None:
        finding, contract = search.triage.imprecision, search.triage.contract
        if finding and contract and finding is not self._probed:
            self._probed = finding
            _probe(search, contract, [finding.shrunk.case, finding.original.case])


class Overflow(FollowUp):
    """A narrow accumulator leaves an overflow unjudged, but its user should hear of one."""

    def after(self, search: Search, step: Step, verdict: Verdict) -> None:
        triage, case = search.triage, verdict.case
        if verdict.contract != triage.contract or triage.overflow or triage.known.around(case):
            return
        pairs = zip(verdict.expectation.outputs, verdict.outputs, strict=True)
        if any((np.isfinite(e.value) & ~np.isfinite(got)).any() for e, got in pairs):
            strict = search.executor.run(case)
            if strict.fault and strict.fault.kind == Kind.NON_FINITE:
                triage.pursue(Finding.of(strict), as_overflow=True)


class LongSums(FollowUp):
    """Under a 16-bit accumulator, one case of few terms for each doubling of each axis."""

    def __init__(self, executor: Executor, settings: Settings) -> None:
        self._seen: set[tuple[str, int]] = set()

    def after(self, search: Search, step: Step, verdict: Verdict) -> None:
        case, domain = verdict.case, search.executor.domain
        is_narrow = search.given is None and is_16_bit(verdict.contract.accumulate)
        if is_narrow and all(case.sizes.values()):
            for axis, size in case.sizes.items():
                if size > _SHORT and (band := (axis, (size - 1).bit_length())) not in self._seen:
                    self._seen.add(band)
                    search.run(Step.of("magnified", needles(domain, case, axis)))


def _fails_under(executor: Executor, contract: Contract, verdict: Verdict) -> bool:
    expectation = executor.oracle.expect(verdict.case, contract)
    return executor.oracle.judge(expectation, verdict.outputs).fault is not None


def _probe(search: Search, contract: Contract, cases: Sequence[Case]) -> None:
    if (suspect := _failing_under(search, contract, cases)) is not None:
        search.run(Step.of("magnified", suspect))


def _failing_under(search: Search, contract: Contract, cases: Sequence[Case]) -> Case | None:
    """A case like one of `cases` that fails even under `contract`."""
    rng, executor, domain = np.random.default_rng(0), search.executor, search.executor.domain
    small = [case for case in cases if domain.cost(case.sizes) <= CHEAP_COST]
    pairs = enumerate(itertools.product(_PATTERNS, cases))
    starts = [*cases, *(redrawn(domain, case, n, pattern) for n, (pattern, case) in pairs)]
    best, height = (small or cases)[0], -1.0
    for step in range(_STEPS if small else len(starts)):
        if step < len(starts):
            case = starts[step]
        elif step % 4:
            case = mutated(domain, best, rng)
        else:
            case = redrawn(domain, small[step // 4 % len(small)], step)
        if search.triage.is_open(case):
            verdict = executor.run(case, contract)
            if verdict.fault is not None:
                return case
            if verdict.passed and domain.cost(case.sizes) <= CHEAP_COST:
                share = share_of_tolerance(verdict.expectation, verdict.outputs)
                best, height = (case, share) if share > height else (best, height)
    return None
