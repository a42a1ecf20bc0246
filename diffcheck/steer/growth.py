"""Guesses how a number in the kernel's code grows with the sizes: as a product of some, mostly."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..generate.arguments import Sizes

_MOST_FACTORS = 5
_MOST_SAMPLES = 12
_EXACT = 1e-9
_COARSE = 3  # a smaller count may have been rounded up from anything


class Growth(NamedTuple):
    powers: dict[str, int]
    exact: bool

    def scaled(self, value: float, before: Sizes, after: Sizes) -> float:
        """What a number that was `value` at `before` should be at `after`."""
        if not self.powers:
            return value
        above = math.prod((after if p > 0 else before)[a] ** abs(p) for a, p in self.powers.items())
        below = math.prod((before if p > 0 else after)[a] ** abs(p) for a, p in self.powers.items())
        quotient = value * above / below
        return quotient if isinstance(value, float) else round(quotient)


def fitted(samples: Sequence[tuple[Sizes, float]]) -> Growth:
    """The simplest product that best explains `samples`, which all have the same axes."""
    values = {value for _, value in samples}
    usable = sorted((s for s in samples if 0 < s[1] < math.inf), key=lambda sample: -sample[1])
    is_constant = len(values) == 1 and len(samples) > _MOST_SAMPLES // 2
    if not usable or type(usable[0][1]) is bool or is_constant:
        return Growth({}, len(values) == 1)
    axes = list(usable[0][0])
    logs = np.log([[*sizes.values(), value] for sizes, value in usable], dtype=float)
    candidates = _candidates(len(axes))
    rests = logs[:, -1:] - logs[:, :-1] @ candidates.T
    spreads = rests.std(axis=0)
    if not (exact := bool(spreads.min() < _EXACT)):
        fine = sum(value >= _COARSE for _, value in usable)
        spreads = rests[: min(max(fine, 4), _MOST_SAMPLES)].std(axis=0)
    # Where few samples leave it open, a bare product is likelier than one with a factor.
    doubts = np.abs(candidates).sum(axis=1) + (candidates < 0).sum(axis=1)
    doubts = doubts + 2.5 * (np.abs(rests[0]) > _EXACT)
    best = candidates[np.argmin(spreads * (1e6 if exact else 50) + doubts)]
    return Growth({axis: int(p) for axis, p in zip(axes, best, strict=True) if p}, exact)


@functools.cache
def _candidates(count: int) -> np.ndarray:
    """Products of a few axes, of which one may be squared or up to two divide."""
    rows = []
    for factors in range(min(count, _MOST_FACTORS if count < 8 else 3) + 1):
        for places in itertools.combinations(range(count), factors):
            for powers in itertools.product((1, -1, 2), repeat=factors):
                if powers.count(-1) + 2 * powers.count(2) <= 2:
                    rows.append(row := [0] * count)
                    for place, power in zip(places, powers, strict=True):
                        row[place] = power
    return np.array(rows, float).reshape(len(rows), count)
