"""Contents of the integer and boolean arguments."""

import math

import numpy as np

from .arguments import Array, Indices, Lengths, Offsets, Sizes
from .choices import Table
from .patterns import Rng

_SEGMENTS = {"even": 3, "random": 5, "hub": 3, "one segment": 1}
_SEGMENTS |= {"empty first": 2, "empty last": 2, "empty middle": 2, "mostly empty": 2}
_INDICES = Table(
    {"ascending": 2, "shuffled": 6, "random": 4, "last": 1, "descending": 2, "skewed": 3}
)
_LENGTHS = Table({"longest": 2, "random": 4, "boundaries": 6, "some empty": 3})
_PLAIN = Table({"random": 4, "low": 1, "high": 1, "runs": 2})
_SMALL_INTEGER = 127
_WORDS = 2**20
INTEGER_LIMIT = math.isqrt(2**31)  # past int16, yet a spec's product of two stays within int32


def patterns_for(form: Array) -> Table[str]:
    if isinstance(form, Offsets):
        return Table(_SEGMENTS)
    if isinstance(form, Indices):
        return _INDICES
    return _LENGTHS if isinstance(form, Lengths) else _PLAIN


def expand_structure(
    form: Array, pattern: str, rng: Rng, sizes: Sizes, max_abs: float = math.inf
) -> np.ndarray:
    shape = form.shape(sizes)
    count = int(np.prod(shape))
    if isinstance(form, Offsets):
        flat = form.of_lengths(_segment_lengths(form, pattern, rng, sizes))
    elif isinstance(form, Indices):
        flat = _indices(pattern, rng, count, max(sizes[form.into], 1))
        if form.pad is not None:
            flat = np.where(_padding(rng, count), form.pad, flat)
    elif isinstance(form, Lengths):
        flat = _lengths(pattern, rng, count, form.longest(sizes), sizes)
    else:
        wide = rng.random() < 0.5
        low, high = integer_range(form, max_abs if wide else _SMALL_INTEGER)
        flat = _plain(low, high, pattern, rng, count)
    return form.repair(flat.reshape(shape), sizes).astype(form.dtype)


def _segment_lengths(form: Offsets, pattern: str, rng: Rng, sizes: Sizes) -> np.ndarray:
    count, least = sizes[form.count], int(not form.empty)
    spare = max(sizes[form.total] - least * count, 0)
    if form.padded and rng.random() < 0.75:
        spare = int(rng.integers(spare // 2, spare + 1))
    return np.diff(_offsets(pattern, rng, count, spare)) + least


def _offsets(pattern: str, rng: Rng, count: int, total: int) -> np.ndarray:
    if pattern == "even" or count < 2:
        return np.arange(count + 1) * total // max(count, 1)
    shares = rng.random(count) + 0.05
    if pattern == "hub":
        shares[rng.choice([0, count - 1, int(rng.integers(count))])] = 10 * count
    elif pattern == "one segment":
        shares = (np.arange(count) == rng.integers(count)).astype(float)
    elif pattern == "mostly empty":
        shares *= (rng.random(count) < 0.3) | (np.arange(count) == rng.integers(count))
    elif pattern != "random":
        run = rng.choice([1, int(rng.integers(1, count))])
        start = {"empty first": 0, "empty last": count - run}.get(pattern, (count - run + 1) // 2)
        shares[start : start + run] = 0
    return np.concatenate([[0], np.cumsum(rng.multinomial(total, shares / shares.sum()))])


def _indices(pattern: str, rng: Rng, count: int, limit: int) -> np.ndarray:
    if pattern == "last":
        return np.full(count, limit - 1)
    if pattern in ("ascending", "descending"):
        order = np.resize(np.arange(limit)[-max(count, 1) :], count)
        return order if pattern == "ascending" else order[::-1]
    if pattern == "shuffled":
        indices = np.resize(rng.permutation(limit), count)
    else:
        indices = rng.integers(limit, size=count)
    if pattern == "skewed":  # as a router is: a few get most, and some get none
        indices = rng.permutation(limit)[(rng.random(count) ** 4 * 0.7 * limit).astype(int)]
    if count and limit - 1 not in indices:
        indices[rng.integers(count)] = limit - 1  # the one that a narrow index type loses first
    return indices


def _padding(rng: Rng, count: int) -> np.ndarray:
    """None, some, a run at either end, or all."""
    kind, places = rng.random(), np.arange(count)
    if kind < 0.3:
        cut = rng.integers(count + 1)
        return np.asarray(places >= cut if kind < 0.2 else places < cut)
    return rng.random(count) < rng.choice([0, 0, 0, 0.1, 0.3, 0.3, 0.5, 1])


def _lengths(pattern: str, rng: Rng, count: int, longest: int, sizes: Sizes) -> np.ndarray:
    lengths = rng.integers(min(1, longest), longest + 1, size=count)
    if pattern == "longest":
        lengths[:] = longest
    elif pattern == "some empty":
        lengths[rng.random(count) < 0.4] = 0
    elif pattern == "boundaries":
        # The factors of the limit, such as a page size, are the likeliest tiles.
        tiles = [size for size in sizes.values() if size and longest % size == 0]
        tile = rng.choice([*tiles, *tiles, 16, 64], size=count)
        lengths = -(-lengths // tile) * tile + rng.integers(-1, 2, size=count)
    return lengths


def integer_range(form: Array, max_abs: float) -> tuple[int, int]:
    """The least and the greatest value that is drawn for an array of plain integers."""
    if form.dtype == "bool":
        return 0, 1
    info, reach = np.iinfo(str(form.dtype)), int(np.clip(max_abs, _SMALL_INTEGER, INTEGER_LIMIT))
    above = max(int(form.low or 0), 0) + reach
    high = min(info.max, above) if form.high is None else int(form.high)
    below = min(high, 0) - reach - (reach == _SMALL_INTEGER)
    return max(info.min, below) if form.low is None else int(form.low), high


def _plain(low: int, high: int, pattern: str, rng: Rng, count: int) -> np.ndarray:
    if pattern == "random":
        return rng.integers(low, high, size=count, endpoint=True)
    if pattern == "runs":
        run = rng.integers(1, count + 2)
        values = rng.integers(low, high, count // run + 1, endpoint=True)
        if high - low > _WORDS:  # of packed bits, whose fast paths are for all or none
            plain = np.clip(rng.choice([0, -1], len(values)), low, high)
            values = np.where(rng.random(len(values)) < 0.7, plain, values)
        return np.repeat(values, run)[:count]
    return np.full(count, low if pattern == "low" else high)
