"""Compares every element of an output with a plain result. It ranks them, and blames none."""

from typing import NamedTuple

import numpy as np

from ...generate.layouts import bits
from ...run.cores import own_cores
from ..plain import as_floats
from .threads import on_threads

_BLOCK = 4096
_CHUNK = 256 * _BLOCK  # with less, many threads mostly wait for the interpreter


class Suspects(NamedTuple):
    """The element of each block that departs furthest, for its own size and its neighbours'."""

    positions: np.ndarray  # flat
    departures: np.ndarray

    def worst(self, count: int) -> np.ndarray:
        order = np.argsort(-self.departures, kind="stable")[:count]
        return np.asarray(self.positions[order[self.departures[order] > 0]])


def suspects_in(got: np.ndarray, plain: np.ndarray, largest: float) -> Suspects:
    """`largest` is that of the output's type, past which an infinity is right."""
    got, plain = got.reshape(-1), plain.reshape(-1)
    blocks = -(-got.size // _BLOCK)
    found = Suspects(np.zeros(blocks, np.int64), np.zeros(blocks))

    def screen(start: int) -> None:
        ours, theirs = got[start : start + _CHUNK], plain[start : start + _CHUNK]
        first = start // _BLOCK
        if ours.dtype == theirs.dtype and np.array_equal(bits(ours), bits(theirs)):
            starts = np.arange(start, start + ours.size, _BLOCK)
            found.positions[first : first + len(starts)] = starts
            return
        error, size = _errors(ours, theirs, largest)
        if short := -error.size % _BLOCK:
            error, size = np.pad(error, (0, short)), np.pad(size, (0, short), mode="wrap")
        error, size = error.reshape(-1, _BLOCK), size.reshape(-1, _BLOCK)
        size += size.mean(axis=1, keepdims=True) + 1e-30
        error /= size
        rows, worst = np.arange(len(error)), error.argmax(axis=1)
        own = slice(first, first + len(rows))
        found.positions[own] = start + rows * _BLOCK + worst
        found.departures[own] = np.nan_to_num(error[rows, worst], nan=np.inf)

    on_threads(screen, range(0, got.size, _CHUNK), own_cores())
    return found


def departing(got: np.ndarray, plain: np.ndarray, largest: float, limit: float) -> np.ndarray:
    """Where the two are further apart than `limit`."""
    mask, flat_got, flat_plain = np.empty(got.size, bool), got.reshape(-1), plain.reshape(-1)

    def compare(start: int) -> None:
        own = slice(start, start + _CHUNK)
        error = _errors(flat_got[own], flat_plain[own], largest)[0]
        mask[own] = (error > limit) | np.isinf(error)

    on_threads(compare, range(0, got.size, _CHUNK), own_cores())
    return mask.reshape(got.shape)


def nearer(got: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each element, the one of two possible values that is nearer to `got`."""
    found, flat = first.flatten(), [x.reshape(-1) for x in (got, first, second)]

    def choose(start: int) -> None:
        ours, one, other = (x[start : start + _CHUNK] for x in flat)
        is_other = _errors(ours, other, np.inf)[0] < _errors(ours, one, np.inf)[0]
        found[start : start + _CHUNK][is_other] = other[is_other]

    on_threads(choose, range(0, got.size, _CHUNK), own_cores())
    return found.reshape(first.shape)


def _errors(got: np.ndarray, plain: np.ndarray, largest: float) -> tuple[np.ndarray, np.ndarray]:
    """The distances, which are infinite for a stray NaN, and the plain magnitudes."""
    is_wide = got.itemsize == 8 or (got.dtype.kind in "iu" and got.itemsize == 4)
    got, plain = (as_floats(x, "float64" if is_wide else "float32") for x in (got, plain))
    error, size = got - plain, np.abs(plain)
    np.abs(error, out=error)
    if not error.max() < np.inf:
        open_ = ~(size < min(largest, float(np.finfo(size.dtype).max)))
        error[np.isnan(error)] = np.inf
        error[open_ & (np.isnan(plain) | (np.isinf(got) & (got * plain > 0)))] = size[open_] = 0
    return error, size
