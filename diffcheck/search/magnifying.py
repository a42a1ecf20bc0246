"""Looks for a mistake that hides inside an allowance.

No rounding can exceed the looser contract's tolerance, but a mistake grows with the right values.
So the error is raised against that tolerance, at the sizes where the stricter one was broken. And
where a long sum makes that tolerance say nothing, the sum is given fewer terms.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..dtypes import is_16_bit
from ..inputs.case import Case
from ..inputs.domain import Domain
from ..oracle.contract import Contract
from ..oracle.diagnosis import share_of_tolerance
from .probes import LARGE, mutated, needles, redrawn
from .trial import Trial

_STEPS = 160
_PATTERNS = ("integers", "counts", "normal")  # whole numbers leave a sum nothing to round
_SHORT = 32  # terms, on which any accumulator is sharp


class LongSums:
    """Under a 16-bit accumulator, one case of few terms for each doubling of each axis."""

    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._seen: set[tuple[str, int]] = set()

    def after(self, case: Case, contract: Contract) -> Iterator[Case]:
        if is_16_bit(contract.accumulate) and all(case.sizes.values()):
            for axis, size in case.sizes.items():
                if size > _SHORT and (band := (axis, (size - 1).bit_length())) not in self._seen:
                    self._seen.add(band)
                    yield needles(self._domain, case, axis)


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
