"""Looks for a mistake that hides inside an allowance.

No rounding can exceed the looser contract's tolerance, but a mistake grows with the right values.
So the error is raised against that tolerance, at the sizes where the stricter one was broken.
"""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from ..inputs.case import Case
from ..oracle.contract import Contract
from ..oracle.diagnosis import share_of_tolerance
from .probes import LARGE, mutated, redrawn
from .trial import Trial

_STEPS = 160
_PATTERNS = ("integers", "counts", "normal")  # whole numbers leave a sum nothing to round


def beyond(
    contract: Contract, trial: Trial, cases: Sequence[Case], within: Callable[[Case], bool]
) -> Case | None:
    """A case like one of `cases` that fails even under `contract`."""
    rng, domain = np.random.default_rng(0), trial.implementation.domain
    small = [case for case in cases if domain.cost(case.sizes) <= LARGE]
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
        if trial.operator.accepts(case) and within(case):
            attempt = trial.attempt(case, contract)
            if attempt.fault is not None:
                return case
            if attempt.passed and domain.cost(case.sizes) <= LARGE:
                share = share_of_tolerance(attempt.expectation, attempt.outputs)
                best, height = (case, share) if share > height else (best, height)
    return None
