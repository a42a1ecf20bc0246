"""Ways to look at many results of a random kernel, each as a table of calls by elements."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..dtypes import ALL_FLOATS, is_float, limits, widen
from ..generate.case import Case
from ..oracle.frequencies import Cells, ranked
from ..oracle.judge import element

_ROUNDINGS = 4  # units, for a first look with no tolerance


@dataclasses.dataclass(eq=False)
class View:
    """One output, with an interval for each element that it lies in some of the time."""

    name: str
    place: int
    shape: tuple[int, ...]
    drawn: tuple[np.ndarray, np.ndarray]  # the kernel's results and the reference's
    low: np.ndarray
    high: np.ndarray
    slack: np.ndarray
    words: str  # for lying in the interval, as a predicate
    counts: np.ndarray | None = None  # where not every element does
    is_discrete: bool = False  # its values are tokens
    ranks: np.ndarray | None = None
    ranked_by: str = ""
    leads: bool = True  # or else it is a further view of the output, and only its frequencies count

    @functools.cached_property
    def hits(self) -> tuple[np.ndarray, np.ndarray]:
        """What rounding leaves in doubt counts for the side that has fewer."""
        kernel, reference = ((x >= self.low) & (x <= self.high) for x in self.drawn)
        if self.slack.any():
            edges = (np.where(np.isfinite(edge), edge, np.nan) for edge in (self.low, self.high))
            near = [np.abs(x - edge) <= self.slack for edge in edges for x in self.drawn]
            is_blurred = functools.reduce(np.logical_or, near).mean(0) > 0.25
            self.counts = ~is_blurred if self.counts is None else self.counts & ~is_blurred
        counts = True if self.counts is None else self.counts
        return kernel & counts, reference & counts

    @functools.cached_property
    def pooled(self) -> np.ndarray:
        """Each element's frequency, on both sides together."""
        kernel, reference = (hits.sum(0, np.int32) for hits in self.hits)
        return np.asarray((kernel + reference) / (2 * len(self.hits[0])))

    @functools.cached_property
    def positions(self) -> np.ndarray:
        count = self.hits[0].shape[1]
        return np.arange(count) if self.counts is None else np.flatnonzero(self.counts)

    def has_hits_of(self, other: "View") -> bool:
        is_alike = other.leads and self.shape == other.shape and not self.is_discrete
        return is_alike and all(map(np.array_equal, self.hits, other.hits))

    def cells(self, positions: np.ndarray, flipped: np.ndarray | bool = False) -> Cells:
        """`flipped` ones stand for the other side of their edge."""
        low, high = self.low[positions], self.high[positions]
        edge = np.where(np.isfinite(low), low, high)
        is_upper = np.isfinite(low) != flipped
        if np.any(flipped):
            low, high = np.where(is_upper, edge, -np.inf), np.where(is_upper, np.inf, edge)
        return Cells(self.place, positions, low, high, self.slack[positions], self.ranks)

    def between(self, positions: np.ndarray, low: object, high: object) -> Cells:
        least, most = (np.broadcast_to(np.asarray(x, float), positions.shape) for x in (low, high))
        return Cells(self.place, positions, least, most, np.zeros(len(positions)), self.ranks)

    def element(self, position: int) -> str:
        return element(self.name, [int(n) for n in np.unravel_index(position, self.shape)])


@dataclasses.dataclass(frozen=True)
class Ends:
    """An output with every draw at its lowest and at its highest."""

    name: str
    low: np.ndarray
    high: np.ndarray
    tolerance: np.ndarray | None  # None for a first look
    is_open: bool


def views_of(
    case: Case, ends: Sequence[Ends], kernel: Sequence[np.ndarray], reference: Sequence[np.ndarray]
) -> list[View]:
    views: list[View] = []
    for place, (own, *drawn) in enumerate(zip(ends, kernel, reference, strict=True)):
        if not own.low.size:
            continue
        dtype = drawn[0].dtype
        first, second = (_flat(x) for x in drawn)
        nothing = np.zeros(own.low.size)
        blank = View(own.name, place, own.low.shape, (first, second), nothing, nothing, nothing, "")
        if not own.is_open:
            views += _two_valued(blank, own, dtype)
        elif is_float(dtype):
            views += _continuous(blank, own, dtype)
        else:
            views += _discrete(blank, case)
    return views


def _flat(drawn: np.ndarray) -> np.ndarray:
    flat = drawn.reshape(len(drawn), -1)
    if flat.dtype.name in ALL_FLOATS:
        return flat.astype(np.promote_types(np.float32, flat.dtype if flat.itemsize > 2 else "f4"))
    return flat.astype(np.int64)


def _above(view: View, edge: np.ndarray, is_upper: np.ndarray | bool, **fields: object) -> View:
    low, high = np.where(is_upper, edge, -np.inf), np.where(is_upper, np.inf, edge)
    return dataclasses.replace(view, low=low, high=high, **fields)  # type: ignore[arg-type]


def _two_valued(blank: View, ends: Ends, dtype: np.dtype) -> Iterator[View]:
    low, high = (x.astype(np.float64).reshape(-1) for x in (ends.low, ends.high))
    counts = np.isfinite(low - high) & (low != high)
    if ends.tolerance is not None:
        # Two neighbours in the output's type are told apart, though their tolerances touch.
        is_exact = (low.astype(dtype) == low) & (high.astype(dtype) == high)
        counts &= is_exact | (np.abs(low - high) > 2 * ends.tolerance.reshape(-1))
    if not counts.any():
        return
    kept, other = sorted((low, high), key=lambda x: -np.abs(x[counts]).sum())
    view, edge = dataclasses.replace(blank, counts=counts), (low + high) / 2
    is_upper, higher = other > kept, "takes the higher of its two possible values"
    if not other[counts].any():
        yield _above(view, edge, is_upper, words="is 0")
    elif is_upper[counts].all() or not is_upper[counts].any():
        yield _above(view, edge, True, words=higher)
    else:
        at = int(counts.argmax())
        such_as = f"for {view.element(at)}, {other[at]:.6g} and not {kept[at]:.6g}"
        words = f"takes one of its two values ({such_as})"
        yield _above(view, edge, is_upper, words=words)
        yield _above(view, edge, True, words=higher, leads=False)


def _continuous(blank: View, ends: Ends, dtype: np.dtype) -> Iterator[View]:
    both = np.concatenate(blank.drawn)
    is_finite = np.isfinite(both)
    if not is_finite.all():
        most = np.full(both.shape[1], np.finfo(np.float64).max)
        yield dataclasses.replace(blank, low=-most, high=most, words="is finite", leads=False)
        both = np.where(is_finite, both, 0)
    mean, spread = both.mean(0, np.float64), both.std(0, np.float64)
    slack = _ROUNDINGS * limits(dtype.name).unit * np.abs(both).max(0).astype(np.float64)
    slack = slack if ends.tolerance is None else slack + 2 * ends.tolerance.reshape(-1)
    view = dataclasses.replace(blank, slack=slack)
    # A dropped term moves an element toward its value with all of them dropped.
    is_upper = np.nan_to_num(widen(ends.high) - widen(ends.low)).reshape(-1) >= 0
    yield _above(view, mean, is_upper, words="lies on a given side of its mean")
    words = "lies within one standard deviation of its mean"
    yield dataclasses.replace(view, low=mean - spread, high=mean + spread, words=words, leads=False)


def _discrete(blank: View, case: Case) -> Iterator[View]:
    def above_the_mean(view: View, words: str) -> View:
        edge = np.floor((view.drawn[0].mean(0) + view.drawn[1].mean(0)) / 2) + 0.5
        return _above(view, edge, True, words=words, is_discrete=True)

    if found := table_of(case, blank.shape, blank.drawn[1]):
        name, table = found
        ranks = np.argsort(np.argsort(-table, axis=1, kind="stable"), axis=1).astype(np.int32)
        first, second = (ranked(x, ranks) for x in blank.drawn)
        view = dataclasses.replace(blank, drawn=(first, second), ranks=ranks, ranked_by=name)
        yield above_the_mean(view, f"is among its less likely tokens by {name}")
    yield above_the_mean(blank, "lies above its mean")


def table_of(
    case: Case, shape: tuple[int, ...], tokens: np.ndarray | None = None
) -> tuple[str, np.ndarray] | None:
    """The input whose rows an output of that shape may be drawn from, as logits or as weights."""
    floats = [(n, a) for n, a in case.arrays.items() if is_float(a.dtype) and a.ndim and a.size]
    for name, array in sorted(floats, key=lambda pair: -pair[1].size):
        rows = array.size // array.shape[-1]
        fits = math.prod(shape) % rows == 0 and (
            rows == 1 or shape[: array.ndim - 1] == array.shape[:-1]
        )
        if fits and (tokens is None or 0 <= tokens.min() <= tokens.max() < array.shape[-1]):
            return name, widen(array).astype(np.float64).reshape(rows, -1)
    return None
