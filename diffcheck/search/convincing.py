"""Makes a counterexample's error large, so that nobody can take it for rounding."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from ..faults import Kind
from ..inputs.case import Case
from ..inputs.domain import Domain
from ..inputs.expansion import with_values
from .probes import LARGE, floats_of, mutated, redrawn
from .trial import Attempt

CONVINCING = 10  # times the tolerance
_PATTERNS = ("integers", "counts", "ones", "normal")
_STEPS, _STEPS_WHEN_LARGE = 64, 8


def strength(attempt: Attempt) -> float:
    """Only a wrong value can be marginal."""
    fault = attempt.fault
    return (fault.ratio or math.inf) if fault and fault.kind == Kind.VALUE else math.inf


def magnified(domain: Domain, start: Attempt, failing: Callable[[Case], Attempt | None]) -> Attempt:
    """The first convincing failure at the sizes of `start`, or else `start` itself."""
    cost = domain.cost(start.case.sizes)
    if cost > domain.budget:  # each try would take seconds
        return start
    best, rng = start, np.random.default_rng(0)
    simple = _simple_changes(domain, start.case)
    for step in range(_STEPS if cost <= LARGE else _STEPS_WHEN_LARGE):
        if strength(best) >= CONVINCING:
            break
        case = next(simple, None) or (
            mutated(domain, best.case, rng) if step % 3 else redrawn(domain, start.case, step)
        )
        attempt = failing(case) if domain.operator.accepts(case) else None
        best = attempt if attempt and strength(attempt) > strength(best) else best
    return best if strength(best) >= CONVINCING else start


def _simple_changes(domain: Domain, case: Case) -> Iterator[Case]:
    arrays = floats_of(domain, case)
    for factor in (10.0, 0.1, 1000.0, 0.001):
        yield with_values(domain, case, {name: array * factor for name, array in arrays.items()})
    for seed, pattern in enumerate(_PATTERNS):
        yield redrawn(domain, case, seed, pattern)
