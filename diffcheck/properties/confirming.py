"""Tests one suspect on results that had no part in choosing it."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..oracle.frequencies import Event

Draw = Callable[[int], Sequence[np.ndarray] | None]  # the outputs of about so many further calls

# By their product, a correct kernel fails in at most 1 of 400,000 checks.
FALSE_ALARM, LOOKS, MOST_SUSPECTS = 1e-9, 5, 500
FEWEST = 64  # pairs of frequencies. With under 39 the statistic cannot reach the level.
# A sum of symmetric terms over their norm has at most this multiple of the normal tail, whatever
# their distribution (Bentkus and Dzindzalieva, "A tight Gaussian bound for weighted sums of
# Rademacher random variables").
_TAIL = 3.18
_PROMISING = 1.5  # below it, further looks are not worth their time


class Confirmed(NamedTuple):
    seen: float
    expected: float
    calls: int


def false_alarm(differences: np.ndarray) -> float:
    """How likely a mean so far above 0 is at most, if each is as likely to have the other sign."""
    from scipy import stats

    return _TAIL * float(stats.norm.sf(_statistic(differences)))


def _statistic(differences: np.ndarray) -> float:
    return float(differences.sum() / max(math.sqrt(differences @ differences), 1e-300))


def confirmed(
    event: Event, sign: int, slack: float, kernel: Draw, reference: Draw, first: int
) -> Confirmed | None:
    """Whether the kernel has it more often by over `slack`, or less often for a `sign` of -1.

    The first look is at `first` calls, and each further one at twice as many.
    """
    seen, expected, calls = np.zeros(0), np.zeros(0), 0
    for look in range(LOOKS):
        wanted = max(first // (2 if event.lag else 1), FEWEST) * 2**look
        while len(seen) < wanted:
            if (
                drawn := kernel((wanted - len(seen)) * (2 if event.lag else 1) + 2 * event.lag)
            ) is None:
                return None
            if (others := reference(len(drawn[0]))) is None:
                return None
            own, theirs = event.frequencies(drawn, -sign), event.frequencies(others, sign)
            if not (count := min(len(own), len(theirs))):
                return None
            seen, expected = np.append(seen, own[:count]), np.append(expected, theirs[:count])
            calls += len(drawn[0])
        differences = sign * (seen - expected) - slack
        if _statistic(differences) < _PROMISING * 2 ** (look / 2) - 0.5:
            return None
        if false_alarm(differences) < FALSE_ALARM:
            return Confirmed(float(seen.mean()), float(expected.mean()), calls)
    return None
