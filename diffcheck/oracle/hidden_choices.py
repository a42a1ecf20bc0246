"""Convicts a result that no way of breaking a tie gives, where no output shows the choice.

A row with few ways is fixed to each in turn, while every other tie stays open. So the verdict
assumes nothing about which elements depend on which row: that is guessed only to pick the row.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .agreement import Expected, disagreeing
from .choices import Choices, Evaluate, Followed, Pin, Site, follow

_MOST_WAYS = 12  # of one row
_MOST_ROWS = 32
_MOST_KEYS = 2**14
_NEAR = 8  # tolerances, as those of a glance are not settled


class Suspect(NamedTuple):
    site: int
    row: int
    orders: list[np.ndarray]  # all that are right


def suspect_row(glance: Evaluate, choices: Choices, got: Sequence[np.ndarray]) -> Suspect | None:
    """A row whose part of the result looks wrong whichever way its tie falls."""
    for number, site in enumerate(choices.sites):
        if number in choices.forced or site.is_fixed_if_hidden or site.keys.size > _MOST_KEYS:
            continue
        rows, way = dict(itertools.islice(_rows_with_few_ways(site), _MOST_ROWS)), 0
        while rows:
            order = site.order.copy()
            for row, orders in rows.items():
                order[row] = orders[way]
            outputs = glance(Choices(choices.contract, {**choices.forced, number: order}))
            far, way = _far_rows(site, outputs, got), way + 1
            rows = {row: orders for row, orders in rows.items() if far[row]}
            if spent := [row for row, orders in rows.items() if len(orders) == way]:
                return Suspect(number, spent[0], rows[spent[0]])
    return None


def refuting(
    suspect: Suspect, evaluate: Evaluate, choices: Choices, got: Sequence[np.ndarray]
) -> list[Followed]:
    """What each way gives, the nearest to `got` first. Nothing if one of them explains it."""
    ways: list[tuple[int, Followed]] = []
    for order in suspect.orders:
        followed = follow(evaluate, choices.contract, got, Pin(suspect.site, suspect.row, order))
        assert followed is not None
        wrong = sum(int(disagreeing(*pair).sum()) for pair in _forward(followed.outputs, got))
        if not wrong:
            return []
        ways.append((wrong, followed))
    return [followed for _, followed in sorted(ways, key=lambda way: way[0])]


def _forward(
    outputs: list[Expected], got: Sequence[np.ndarray]
) -> Iterator[tuple[Expected, np.ndarray]]:
    """A gradient may rightly be shared among equal keys, which no one choice does."""
    for expected, array in zip(outputs, got, strict=True):
        if expected.value.shape == array.shape and not expected.name.startswith("grad_"):
            yield expected, array


def _far_rows(site: Site, outputs: list[Expected], got: Sequence[np.ndarray]) -> np.ndarray:
    far = np.zeros(len(site.order), bool)
    for expected, array in _forward(outputs, got):
        tolerance = np.asarray(expected.tolerance * _NEAR)
        wrong = disagreeing(expected._replace(tolerance=tolerance, in_bulk=False), array)
        far |= site.any_by_row(wrong)
    return far


def _rows_with_few_ways(site: Site) -> Iterator[tuple[int, list[np.ndarray]]]:
    groups, given = site.groups(by_keys_alone=True), set(site.ranks.tolist())
    tied = site.doubt(by_keys_alone=True)[:, site.ranks].sum(axis=1)
    judged = ~np.isnan(site.ends()[0][:, 0])
    for row in np.flatnonzero((tied > 0) & (tied <= _MOST_WAYS) & judged):
        starts, lengths = np.unique(groups[row], return_counts=True)
        spans = (range(a, a + n) for a, n in zip(starts, lengths, strict=True) if n > 1)
        runs = [(span, [rank for rank in span if rank in given]) for span in spans]
        runs = [(span, shown) for span, shown in runs if shown]
        if math.prod(math.perm(len(span), len(shown)) for span, shown in runs) <= _MOST_WAYS:
            yield int(row), list(_orders(site.order[row], runs))


def _orders(own: np.ndarray, runs: list[tuple[range, list[int]]]) -> Iterator[np.ndarray]:
    """`runs` has the ranks that may trade places, each with those that the selection gives."""
    for picks in itertools.product(*(itertools.permutations(a, len(b)) for a, b in runs)):
        order = own.copy()
        for (span, shown), picked in zip(runs, picks, strict=True):
            order[shown] = own[list(picked)]
            order[[r for r in span if r not in shown]] = own[[r for r in span if r not in picked]]
        yield order
