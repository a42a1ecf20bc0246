"""Events in the results of many calls, and how often they occur. Reproducers carry a copy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Cells(NamedTuple):
    """Elements of one output, each with an interval that it may lie in."""

    place: int
    positions: np.ndarray  # flat
    low: np.ndarray
    high: np.ndarray
    slack: np.ndarray  # how far rounding may move each
    ranks: np.ndarray | None = None  # for a sampler: its tokens stand for their ranks in a row

    def values(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        """By call. Each of `outputs` has a first axis for those."""
        drawn = outputs[self.place]
        return ranked(drawn.reshape(len(drawn), -1), self.ranks)[:, self.positions]

    def hold(self, outputs: Sequence[np.ndarray], doubt: int) -> np.ndarray:
        """What rounding leaves in doubt counts if `doubt` is 1, and does not if it is -1."""
        values, slack = self.values(outputs).astype(np.float64), doubt * self.slack
        return np.asarray((values >= self.low - slack) & (values <= self.high + slack))


def ranked(tokens: np.ndarray, ranks: np.ndarray | None) -> np.ndarray:
    """A token that does not exist comes last."""
    if ranks is None:
        return tokens
    rows, count = ranks.shape
    exists = (tokens >= 0) & (tokens < count)
    row = np.arange(tokens.shape[1]) // (tokens.shape[1] // rows)
    return np.where(exists, ranks[row, np.where(exists, tokens, 0)], count)


class Event(NamedTuple):
    """That a cell holds. With `second`, that its partner does too, `lag` calls later."""

    first: Cells
    second: Cells | None = None
    lag: int = 0
    equal: bool = False  # or else that the two have one value

    def frequencies(self, outputs: Sequence[np.ndarray], doubt: int = 0) -> np.ndarray:
        """For each call, or each pair of calls. No two of them share a call."""
        calls = np.arange(len(outputs[0]) - self.lag)
        calls = calls[calls // self.lag % 2 == 0] if self.lag else calls
        if self.second is None:
            return np.asarray(self.first.hold(outputs, doubt).mean(1))
        sides = (self.first, self.second)
        first, second = (x.values(outputs) if self.equal else x.hold(outputs, doubt) for x in sides)
        first, second = first[calls], second[calls + self.lag]
        return np.asarray((first == second if self.equal else first & second).mean(1))


class FrequencyLimit(NamedTuple):
    event: Event
    words: str  # the event, as a clause
    expected: float  # its frequency in the reference's results
    limit: float  # on one side of that

    def problem(self, calls: Sequence[Sequence[np.ndarray]]) -> str | None:
        """Each of `calls` is a series."""
        sign = 1 if self.limit > self.expected else -1
        seen = np.concatenate([self.event.frequencies(outputs, -sign) for outputs in calls]).mean()
        if sign * (seen - self.limit) <= 0:
            return None
        return told(self.words, float(seen), self.expected)


def told(words: str, seen: float, expected: float) -> str:
    shares = [f"{100 * share:.3g}%" for share in (seen, expected)]
    if shares[0] == shares[1]:
        shares = [f"{100 * share:.5g}%" for share in (seen, expected)]
    return f"{words}, {shares[0]} of the time against the reference's {shares[1]}"


class NotAllAlike(NamedTuple):
    """The last of the calls are replays of a graph on one input."""

    replays: int

    def problem(self, calls: Sequence[Sequence[np.ndarray]]) -> str | None:
        results = {b"".join(x.tobytes() for x in outputs) for outputs in calls[-self.replays :]}
        if len(results) > 1:
            return None
        return f"{self.replays} replays of a CUDA graph all made the same random draws"
