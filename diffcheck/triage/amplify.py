"""Makes a counterexample's error large, so that nobody can take it for rounding."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from ..faults import Kind
from ..generate.case import Case
from ..generate.domain import Domain
from ..generate.expansion import with_values
from ..generate.variations import floats_of, mutated, redrawn
from ..limits import CHEAP_COST
from ..model import Verdict
from .inquiry import Inquiry
from .rounding import is_explained
from .shrink import reduce

CONVINCING = 10  # times the tolerance
_PATTERNS = ("integers", "counts", "ones", "normal")
_STEPS, _STEPS_WHEN_SLOW = 64, 8


def strength(verdict: Verdict) -> float:
    """Only a wrong value can be marginal."""
    fault = verdict.fault
    return (fault.ratio or math.inf) if fault and fault.kind == Kind.VALUE else math.inf


def amplify(inquiry: Inquiry) -> None:
    """Raises a marginal error, at the price of simple values and only then of a small size."""
    finding, domain, before = inquiry.finding, inquiry.domain, inquiry.finding.shrunk
    if strength(before) >= CONVINCING or inquiry.is_met_again:
        return

    def has_its_cause(verdict: Verdict) -> bool:
        cause = finding.loosening
        return cause is None or is_explained(inquiry.executor, verdict, cause)

    def failing(case: Case, least: float) -> Verdict | None:
        verdict = inquiry.within(case) and inquiry.if_alike(inquiry.run(case, provisional=True))
        return (
            verdict if verdict and strength(verdict) >= least and has_its_cause(verdict) else None
        )

    start = _amplified(domain, before, failing)
    if start is before and finding.original is not before and has_its_cause(finding.original):
        start = _amplified(domain, finding.original, failing)
    if strength(start) < CONVINCING:
        return
    finding.shrunk = start
    reduce(inquiry, lambda case: failing(case, CONVINCING))
    confirmed = inquiry.if_alike(inquiry.run_fresh(finding.shrunk.case))
    finding.shrunk = confirmed if confirmed and strength(confirmed) > strength(before) else before


def _amplified(
    domain: Domain, start: Verdict, failing: Callable[[Case, float], Verdict | None]
) -> Verdict:
    """The first convincing failure at the sizes of `start`, or else `start` itself."""
    cost = domain.cost(start.case.sizes)
    if cost > domain.budget:  # each try would take seconds
        return start
    best, rng = start, np.random.default_rng(0)
    simple = _simple_changes(domain, start.case)
    for step in range(_STEPS if cost <= CHEAP_COST else _STEPS_WHEN_SLOW):
        if strength(best) >= CONVINCING:
            break
        case = next(simple, None) or (
            mutated(domain, best.case, rng) if step % 3 else redrawn(domain, start.case, step)
        )
        verdict = failing(case, strength(best))
        best = verdict if verdict and strength(verdict) > strength(best) else best
    return best if strength(best) >= CONVINCING else start


def _simple_changes(domain: Domain, case: Case) -> Iterator[Case]:
    arrays = floats_of(domain, case)
    for factor in (10.0, 0.1, 1000.0, 0.001):
        yield with_values(domain, case, {name: array * factor for name, array in arrays.items()})
    for seed, pattern in enumerate(_PATTERNS):
        yield redrawn(domain, case, seed, pattern)
