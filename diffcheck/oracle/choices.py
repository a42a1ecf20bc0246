"""Selections (argmax, top-k, argsort), in which a tie may fall either way.

A result is first held to the spec's own choice. If it differs, the spec is evaluated with every tie
in doubt. An output that shows a selection's indices is then tested against the keys, and the spec
runs once more with the kernel's choice. A choice that no output shows leaves its effects open,
but see hidden_choices.py.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .agreement import Expected, Ranking, completed
from .contract import OWN_TIES, Contract


class Selecting(NamedTuple):
    """What an operation does with its keys."""

    axis: int | None  # None for all of them at once
    descending: bool
    first: int = 0  # the rank of the first index that it gives
    ordered: bool = True  # whether those come best first
    stable: bool = False  # it promises an order for equal keys


class Pin(NamedTuple):
    """One row of one selection, whose tie is taken to fall one way."""

    site: int
    row: int
    order: np.ndarray


class Site:
    """One selection of one evaluation, as rows of keys."""

    def __init__(
        self, how: Selecting, keys: np.ndarray, own: np.ndarray, contract: Contract
    ) -> None:
        """`own` are the indices that the operation itself gives."""
        self.how, self._contract, self._shape = how, contract, own.shape
        self._axis = None if how.axis is None or not keys.ndim else how.axis % keys.ndim
        self._lead = [n for axis, n in enumerate(keys.shape) if self._axis not in (None, axis)]
        self._whole = keys.dtype.kind in "biu"
        self.keys, picks = self.comparable(keys, own), self._picks(keys, own)
        self.reach = np.zeros(self.keys.shape)
        self._pinned: int | None = None
        self._groups: dict[bool, np.ndarray] = {}
        self._lost = np.isnan(self.rows(keys)).any(axis=1, keepdims=True) & (not contract.strict)
        self.ranks = how.first + np.arange(picks.shape[1])
        order = np.argsort(-self.keys, axis=1, kind="stable")
        ranking = Ranking(self.keys, self.keys, order, self.ranks, picks, True)
        self.order = completed(ranking, picks)[0]

    def comparable(self, keys: np.ndarray, own: np.ndarray) -> np.ndarray:
        """As rows of numbers, of which the largest wins."""
        if self._whole:  # float64 would round large integers together
            keys = np.unique(keys, return_inverse=True)[1].reshape(keys.shape)
        rows = self.rows(keys).astype(np.float64) * (1 if self.how.descending else -1)
        nan = np.isnan(rows)
        nan_wins = np.take_along_axis(nan, self._picks(keys, own)[:, :1], 1) & (self.how.first == 0)
        return np.where(nan, np.where(nan_wins, np.inf, -np.inf), rows)

    def _picks(self, keys: np.ndarray, own: np.ndarray) -> np.ndarray:
        return self.rows(own if own.ndim == keys.ndim else np.expand_dims(own, self._axis or 0))

    def fits(self, how: Selecting, keys: np.ndarray) -> bool:
        return how == self.how and self.rows(keys).shape == self.keys.shape

    def rows(self, array: np.ndarray) -> np.ndarray:
        moved = array.reshape(-1) if self._axis is None else np.moveaxis(array, self._axis, -1)
        return moved.reshape(-1, moved.shape[-1])

    def shaped(self, by_rank: np.ndarray) -> np.ndarray:
        """Of something for each row and rank, what stands for the operation's own result."""
        given = by_rank[:, self.ranks].reshape(*self._lead, len(self.ranks))
        return np.moveaxis(given, -1, self._axis or 0).reshape(self._shape).copy()

    def any_by_row(self, marks: np.ndarray) -> np.ndarray:
        """Of a mask over an output, as far as its shape tells which row each element is of."""
        count, axis = len(self.order), self._axis or 0
        if marks.ndim > axis and [*marks.shape[:axis], *marks.shape[axis + 1 :]] == self._lead:
            marks = np.moveaxis(marks, axis, -1)
        elif count not in np.cumprod([1, *marks.shape]):
            return np.zeros(count, bool)
        return np.asarray(marks.reshape(count, -1).any(axis=1))

    def pin(self, row: int, order: np.ndarray) -> None:
        if row < len(self.order) and order.shape == self.order[row].shape:
            self._pinned, self.order[row], self._groups = row, order, {}

    def widen(self, error: np.ndarray) -> None:
        self.reach = np.maximum(self.reach, np.where(np.isnan(error), np.inf, error))
        self._groups = {}

    def lose(self, rows: np.ndarray) -> None:
        """Those rows' keys depend on an earlier choice that is not known."""
        if (rows & ~self._lost).any():
            self._lost, self._groups = self._lost | rows, {}

    @property
    def exact(self) -> bool:
        return not self.reach.any()

    @property
    def is_fixed_if_hidden(self) -> bool:
        """A stable sort of integers is there for its order among equal ones."""
        return self._whole and self.how.stable and len(self.ranks) > 1

    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most that each key may be. NaN in a row that is not judged."""
        keys = self.keys
        if self.exact and OWN_TIES in self._contract.allow:
            keys = -np.argsort(self.order, axis=1).astype(np.float64)
        low, high = (
            np.where(np.isinf(self.reach), s * np.inf, keys + s * self.reach) for s in (-1, 1)
        )
        if (row := self._pinned) is not None:
            low[row] = high[row] = -np.argsort(self.order[row])
        return np.where(self._lost, np.nan, low), np.where(self._lost, np.nan, high)

    def groups(self, by_keys_alone: bool = False) -> np.ndarray:
        """For each row and rank, the first rank of the run of keys that may trade places."""
        if by_keys_alone not in self._groups:
            self._groups[by_keys_alone] = self._runs(by_keys_alone)
        return self._groups[by_keys_alone]

    def _runs(self, by_keys_alone: bool) -> np.ndarray:
        low, high = (np.take_along_axis(end, self.order, 1) for end in self.ends())
        later = np.maximum.accumulate(high[:, ::-1], axis=1)[:, ::-1]
        starts = np.ones(low.shape, bool)
        starts[:, 1:] = np.minimum.accumulate(low, axis=1)[:, :-1] > later[:, 1:]
        if not (self.how.ordered or by_keys_alone):
            starts[:, self.ranks[1:]] = False
        return np.maximum.accumulate(np.where(starts, np.arange(low.shape[1]), 0), axis=1)

    def doubt(self, by_keys_alone: bool = False) -> np.ndarray:
        """For each row and rank, whether another index may stand there."""
        groups = self.groups(by_keys_alone)
        joined = groups[:, 1:] == groups[:, :-1]
        return np.pad(joined, [(0, 0), (1, 0)]) | np.pad(joined, [(0, 0), (0, 1)])


class Choices:
    """The selections of one evaluation, by their turn. `forced` has whole orders for some."""

    def __init__(
        self,
        contract: Contract,
        forced: Mapping[int, np.ndarray] | None = None,
        pin: Pin | None = None,
    ) -> None:
        self.contract, self.forced, self._pin = contract, dict(forced or {}), pin
        self.sites: list[Site] = []

    def add(self, site: Site) -> None:
        if self._pin is not None and self._pin.site == len(self.sites):
            site.pin(self._pin.row, self._pin.order)
        self.sites.append(site)

    def order(self, number: int) -> np.ndarray:
        own = self.sites[number].order
        forced = self.forced.get(number)
        return own if forced is None or forced.shape != own.shape else forced

    def open_rows(self, number: int) -> np.ndarray:
        """Where the choice at that site is not known, as a column."""
        site = self.sites[number]
        if number in self.forced:
            return np.isnan(site.ends()[0][:, :1])
        return np.full((len(site.order), 1), not site.is_fixed_if_hidden)


class Followed(NamedTuple):
    outputs: list[Expected]  # for the kernel's own choice
    any_choice: list[Expected]
    choices: Choices  # those behind `outputs`
    broke_a_tie: bool = False  # of equal keys, where the spec promises an order


Evaluate = Callable[[Choices], list[Expected]]


def follow(
    evaluate: Evaluate, contract: Contract, got: Sequence[np.ndarray] | None, pin: Pin | None = None
) -> Followed | None:
    """None if nothing is tied or pinned."""
    choices = Choices(contract, pin=pin)
    outputs, sites = evaluate(choices), choices.sites
    if pin is None and not any(site.doubt()[:, site.ranks].any() for site in sites):
        return None
    shown, ranked = list(_shown(sites, outputs)), list(outputs)
    for _, place, ranking in shown:
        ranked[place] = outputs[place]._replace(ranking=ranking, bounds=None)
    if got is None or not shown:
        return Followed(ranked, ranked, choices)
    forced: dict[int, np.ndarray] = {}
    taken, broke = [], False
    for numbers, place, ranking in sorted(shown, key=lambda each: each[2].ranks.size):
        picks = got[place].reshape(-1)[ranking.places]
        order, judged = _nearest_order(ranking, picks)
        ends = np.cumsum([len(sites[number].order) for number in numbers])[:-1]
        forced |= dict(zip(numbers, np.split(order, ends), strict=True))
        taken.append((place, ranking, picks, judged))
        promised = sites[numbers[0]].how.stable and sites[numbers[0]].exact
        broke |= promised and bool((order != ranking.order)[judged].any())
    final = evaluate(kernels := Choices(contract, forced, pin))
    for place, ranking, picks, judged in taken:
        if final[place].value.shape != outputs[place].value.shape or (
            (final[place].value.reshape(-1)[ranking.places] != picks)[judged].any()
        ):
            return Followed(outputs, outputs, choices)  # it only looked like those indices
    return Followed(final, ranked, kernels, broke)


def _nearest_order(ranking: Ranking, picks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row a right order, and whether that is the one that the kernel gave."""
    order, wrong = completed(ranking, picks)
    right = np.asarray(~wrong.any(axis=1) & ~np.isnan(ranking.low[:, 0]))
    # The spec may go on to sort its indices, so the right set in another order may yet be right.
    in_set = ~completed(ranking._replace(ordered=False), picks)[1].any(axis=1, keepdims=True)
    in_set &= ~np.isnan(ranking.low[:, :1])
    rank_of, ranks = np.argsort(ranking.order, axis=1), np.sort(ranking.ranks)
    by_key = np.sort(np.take_along_axis(rank_of, order[:, ranks], 1), axis=1)
    resorted = order.copy()
    resorted[:, ranks] = np.take_along_axis(ranking.order, by_key, 1)
    return np.where(right[:, None], order, np.where(in_set, resorted, ranking.order)), right


def _shown(sites: list[Site], outputs: list[Expected]) -> Iterator[tuple[list[int], int, Ranking]]:
    """Each output that holds some ranks of one site, or of a loop's sites one after another."""
    alike = defaultdict(list)
    for number, site in enumerate(sites):
        alike[site.how, site.order.shape[1], len(site.ranks)].append(number)
    candidates = [[number] for number in reversed(range(len(sites)))]
    candidates += [numbers for numbers in alike.values() if len(numbers) > 1]
    for place, expected in enumerate(outputs):
        if expected.value.dtype.kind in "iu" and expected.value.size:
            for numbers in candidates:
                if ranking := _ranking(sites, expected.value, numbers):
                    yield numbers, place, ranking
                    break


def _ranking(sites: list[Site], value: np.ndarray, numbers: list[int]) -> Ranking | None:
    own = [sites[number] for number in numbers]
    count, length = sum(len(site.order) for site in own), own[0].order.shape[1]
    if value.size % count or value.size > count * len(own[0].ranks):
        return None
    if not 0 <= value.min() <= value.max() < length:
        return None
    order, flat = np.concatenate([site.order for site in own]), np.arange(value.size)
    rank_of, width = np.argsort(order, axis=1), value.size // count
    axes = [axis for axis, size in enumerate(value.shape) if size == width][::-1]
    layouts = [np.moveaxis(flat.reshape(value.shape), axis, -1) for axis in axes]
    for places in (layout.reshape(count, width) for layout in (flat, *layouts)):
        ranks = np.take_along_axis(rank_of, value.reshape(-1)[places].astype(np.int64), 1)
        is_prefix = len(np.unique(ranks[0])) == width and np.isin(ranks[0], own[0].ranks).all()
        if is_prefix and (ranks == ranks[0]).all():
            low, high = map(np.concatenate, zip(*(site.ends() for site in own), strict=True))
            return Ranking(low, high, order, ranks[0], places, own[0].how.ordered)
    return None
