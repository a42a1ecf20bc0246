"""Finds the integers of an example that cut an axis into segments, and scalars that sum them up."""

import difflib
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..generate import segments
from ..oracle.replay.recording import Segments

COUNTS = re.compile("len|count|cnt|size|num|per_", re.IGNORECASE)
OFFSETS = re.compile(r"(^|_)cu_|cum|ptr|offs|start_loc|starts|ends|bound", re.IGNORECASE)

_LONGEST = re.compile("max|longest", re.IGNORECASE)
_OF_LENGTHS = re.compile("len|seq|token|query|context|_[mqk]$", re.IGNORECASE)
_TOTAL = re.compile("total|sum|tokens", re.IGNORECASE)
_GIVEN_AS = {"starts": "starts", "offsets": "bounds", "ends": "ends", "sizes": "lengths"}

Totals = Callable[[Mapping[str, Any]], list[float] | None]  # of the results, with those changes


class Segmentation(NamedTuple):
    given_as: str
    total: int
    padded: bool = False

    def lengths(self, array: np.ndarray) -> np.ndarray:
        return np.diff(segments.bounds_of(array, self.given_as, self.total))


def as_taken(array: np.ndarray, taken: Segments | None) -> Segmentation | None:
    """By the operation that the reference gives it to, such as embedding_bag."""
    given_as = taken and _GIVEN_AS.get(taken.kind)
    if not taken or not given_as or array.ndim != 1:
        return None
    end = segments.bounds_of(array, given_as, taken.total)[-1]
    return Segmentation(given_as, taken.total, bool(end < taken.total))


def segmentation_of(
    name: str, array: np.ndarray, sizes: Collection[int], totals: Totals
) -> Segmentation | None:
    """`sizes` are those of the other arrays' axes."""
    if array.dtype.kind not in "iu" or array.ndim != 1 or array.min() < 0:
        return None
    values = array.astype(np.int64)
    steps, last, is_named = np.diff(values), int(values[-1]), bool(OFFSETS.search(name))
    rises = bool((steps >= 0).all())
    if rises and array.size > 1 and not values[0] and (is_named or (steps > 1).any()):
        if last in sizes:
            return Segmentation("bounds", last)
        if is_named:
            return _ending_early(name, array, sizes, totals) or _of_no_axis(name, array, totals)
    if rises and is_named and last in sizes:
        return Segmentation("ends", last)
    total = int(values.sum())
    if total > 1 and total in sizes and (COUNTS.search(name) or "split" in name):
        # Lengths into a padded axis may add up to some size by chance, but can each be longer.
        is_free = array.size > 1 and _counts_past(name, array, totals)
        return None if is_free else Segmentation("lengths", total)
    return None


def _counts_past(name: str, array: np.ndarray, totals: Totals) -> bool:
    """Whether the reference reads on where the lengths add up to more than the example's."""
    results = []
    for more in (1, 2):
        longer = array.copy()
        longer[-1] += more
        results.append(totals({name: longer}))
    usual = totals({})
    if None in results or usual in results or results[0] == results[1]:
        return False
    # A mean over a segment that is cut short changes too. A segment also moves those after it.
    shifted, both = array.copy(), array.copy()
    shifted[0] += 1
    both[[0, -1]] += 1
    first, together = totals({name: shifted}), totals({name: both})
    if first is None or together is None or usual is None or results[0] is None:
        return False
    return bool(np.allclose(np.add(first, results[0]), np.add(usual, together), rtol=1e-9))


def _ending_early(
    name: str, array: np.ndarray, sizes: Collection[int], totals: Totals
) -> Segmentation | None:
    """Either the starts of segments, or bounds with padding after the last."""

    def ending_at(end: int) -> list[float] | None:
        return totals({name: np.append(array[:-1], end).astype(array.dtype)})

    for size in sorted(size for size in sizes if size > array[-1]):
        whole, usual = ending_at(size), totals({})
        is_read = whole is not None and whole != ending_at(size - 1)
        if not is_read or ending_at(size + 1) not in (None, whole):
            continue
        further = totals({name: np.append(array, size).astype(array.dtype)})
        if usual is not None and further is not None and np.allclose(further, usual, rtol=1e-9):
            return Segmentation("starts", size)
        return Segmentation("bounds", size, padded=True)
    return None


def _of_no_axis(name: str, array: np.ndarray, totals: Totals) -> Segmentation | None:
    """Bounds of an axis that only the result has."""
    usual = totals({})
    others = (np.append(array[:-1], array[-1] + more).astype(array.dtype) for more in (1, -1))
    is_read = any(totals({name: other}) not in (None, usual) for other in others)
    return Segmentation("bounds", int(array[-1])) if is_read else None


def looks_like_offsets(name: str, array: np.ndarray) -> bool:
    is_rising = array.ndim == 1 and array.size > 1 and bool((np.diff(array) >= 0).all())
    return is_rising and array[0] == 0 < array[-1] and bool(OFFSETS.search(name))


class Summary(NamedTuple):
    """A scalar that follows from the lengths in an array."""

    source: str
    given_as: str
    kind: str  # "the longest", "at least the longest" or "the sum"

    def of(self, array: np.ndarray, total: int, present: int = 0) -> int:
        lengths = np.diff(segments.bounds_of(array, self.given_as, total))
        if self.kind == "the sum":
            return int(lengths.sum())
        least = present if self.kind == "at least the longest" else 0
        return int(lengths.max(initial=least))


def summary_of(
    name: str,
    value: int,
    vectors: Mapping[str, np.ndarray],
    found: Mapping[str, Segmentation],
    is_unused: Callable[[], bool],
    is_an_axis: bool,
) -> Summary | None:
    """`vectors` are the integer arrays of one axis, and `found` those that are segmentations."""
    options = []
    for source, array in vectors.items():
        if source not in found and not COUNTS.search(source):
            continue
        own = found.get(source, Segmentation("lengths", 0))
        lengths = own.lengths(array)
        longest = int(lengths.max())
        if value == longest and (_LONGEST.search(name) or (value > 4 and is_unused())):
            options.append(Summary(source, own.given_as, "the longest"))
        elif value > longest and _LONGEST.search(name) and _OF_LENGTHS.search(name):
            options.append(Summary(source, own.given_as, "at least the longest"))
        elif value == lengths.sum() and not is_an_axis and (own.total or _TOTAL.search(name)):
            options.append(Summary(source, own.given_as, "the sum"))

    def fit(option: Summary) -> tuple[bool, float]:
        likeness = difflib.SequenceMatcher(None, name, option.source).ratio()
        return option.kind != "at least the longest", likeness

    return max(options, key=fit, default=None)
