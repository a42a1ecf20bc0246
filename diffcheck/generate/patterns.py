"""Value patterns. A small recipe describes one row of values, and numpy expands it.

Hypothesis's own arrays would not do. They hold few distinct values, cannot be dense at a kernel's
sizes, and have no bfloat16.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .choices import Chooser, SeededChooser, Table

Rng = np.random.Generator
Shape = tuple[int, int]  # rows, and the length of each

# Products of two such values, and long sums of those, stay within float32.
VALUE_LIMIT = 1e15
# A logit times log2(e) stays within float32.
LOGIT_LIMIT = 1e38
KINDS_OF_ROW = 6  # in an array whose rows differ
_BLOCK = 4093  # a prime, so that no tile or stride lines up with it
_POOL = 2**17  # normal draws, of which the blocks of large arrays are cut
_PLACES = 1021  # rows, after which the places of planted values repeat; a prime too
_PATTERN_LIMIT = 1e4  # no pattern exceeds this plus the length of its rows


class RowPattern(NamedTuple):
    pattern: str
    scale: float
    offset: float
    special: str


class Values(NamedTuple):
    row: RowPattern
    varied: bool  # whether further rows get recipes of their own
    seed: int

    @classmethod
    def plain(cls, pattern: str, seed: int, scale: float = 1.0) -> "Values":
        """One pattern in every row, with no offset and no special value."""
        return cls(RowPattern(pattern, scale, 0.0, "none"), False, seed)


def normal(rng: Rng, shape: tuple[int, ...], decades: tuple[int, int] | None = None) -> np.ndarray:
    """Normal draws, perhaps spread over decades. They are slow, so a large array reuses some."""
    size = math.prod(shape)
    if size <= 2 * _BLOCK:
        return _fresh_normal(rng, size, decades).reshape(shape)
    pool, blocks = _normal_pool(decades), np.empty((-(-size // _BLOCK), _BLOCK))
    draws = rng.random((len(blocks), 3)).tolist()
    for block, (place, gain, sign) in zip(blocks, draws, strict=True):
        # A factor for each block keeps elements distinct, so that a wrong index still shows.
        start, factor = int(place * (_POOL - _BLOCK)), math.copysign(0.8 + 0.4 * gain, sign - 0.5)
        np.multiply(pool[start : start + _BLOCK], factor, out=block)
    return blocks.ravel()[:size].reshape(shape)


def _fresh_normal(rng: Rng, count: int, decades: tuple[int, int] | None) -> np.ndarray:
    values = rng.standard_normal(count)
    if decades is not None:
        values *= 10 ** rng.uniform(*decades, count)
    return values


@functools.cache
def _normal_pool(decades: tuple[int, int] | None) -> np.ndarray:
    return _fresh_normal(np.random.default_rng(0), _POOL, decades)


def _steps(rng: Rng, shape: Shape) -> np.ndarray:
    run = rng.integers(1, max(shape[1] // 2, 1) + 1)
    levels = rng.standard_normal((shape[0], shape[1] // run + 1)) * 4
    return np.repeat(levels, run, axis=1)[:, : shape[1]] + 0.1 * rng.random(shape)


def _ramp(rng: Rng, shape: Shape, slope: float) -> np.ndarray:
    return np.arange(shape[1]) * slope * rng.uniform(0.5, 1.5, (shape[0], 1))


PATTERNS: dict[str, Callable[[Rng, Shape], np.ndarray]] = {
    "zeros": lambda rng, shape: np.zeros(shape),
    "ones": lambda rng, shape: np.ones(shape),
    "normal": normal,
    "uniform": lambda rng, shape: rng.random(shape),
    "flat": lambda rng, shape: np.ones(shape) * rng.uniform(-2, 2, (shape[0], 1)),
    "integers": lambda rng, shape: rng.integers(-4, 5, shape).astype(float),
    "counts": lambda rng, shape: rng.integers(1, 4, shape).astype(float),
    "rising": lambda rng, shape: _ramp(rng, shape, 4 / max(shape[1], 1)),
    "falling": lambda rng, shape: _ramp(rng, shape, -4 / max(shape[1], 1)),
    "steep": lambda rng, shape: _ramp(rng, shape, 0.125 if rng.random() < 0.7 else -0.125),
    "steps": _steps,
    "alternating": lambda rng, shape: (-1.0) ** np.arange(shape[1]) + 0.01 * rng.random(shape),
    "magnitudes": lambda rng, shape: normal(rng, shape, decades=(-5, 3)),
    "sparse": lambda rng, shape: normal(rng, shape) * (rng.random(shape) < 0.1),
}


class Tables(NamedTuple):
    pattern: Table[str]
    scale: Table[float]
    offset: Table[float]
    special: Table[str]


def _both_signs(weights: dict[float, int]) -> dict[float, int]:
    return {sign * size: weight for size, weight in weights.items() for sign in (1, -1)}


_COMMON = {"zeros": 2, "ones": 2, "normal": 26, "uniform": 8, "flat": 8, "integers": 6}
_COMMON |= {"rising": 7, "falling": 3, "steps": 6, "alternating": 2, "magnitudes": 5, "sparse": 3}
_RUNS = ("first", "last", "middle", "all but one", "scattered", "all")

# exp overflows float16 past 11, float32 past 88 and float64 past 709, and underflows float32
# below -104. Beyond those lie the usual stand-ins for -inf: -1e4, -5e4, -1e9, -1e20 and -1e30.
_LOGIT_OFFSETS = {6.0: 4, 20.0: 6, 95.0: 4, 130.0: 7, 1e3: 6, 1.2e4: 4, 6e4: 4}
_LOGIT_OFFSETS |= {1e6: 2, 1e8: 1, 1e10: 2, 1e22: 1, 1e32: 1, LOGIT_LIMIT: 1}
LOGITS = Tables(
    Table(_COMMON | {"steep": 6}),
    Table({1.0: 40, 0.01: 4, 0.1: 7, 3.0: 16, 10.0: 12, 30.0: 7, 100.0: 5, 1e3: 3, 1e6: 1}),
    Table({0.0: 110} | _both_signs(_LOGIT_OFFSETS)),
    Table(
        {"none": 36, "spike": 24, "masked first": 10}
        | {f"masked {run}": 4 for run in _RUNS[1:]}
        | {"masked all": 6, "nan": 3, "inf": 2}
    ),
)
_VALUE_SCALES = {1.0: 120, 0.1: 8, 1e-2: 8, 1e-3: 8, 4.0: 12, 16.0: 8, 100.0: 10, 1e3: 8, 2e4: 8}
_VALUE_SCALES |= {1e-5: 5, 1e-7: 2, 1e-12: 1, 1e6: 3, 1e10: 2, VALUE_LIMIT: 1}
VALUES = Tables(
    Table(_COMMON | {"ones": 7, "integers": 10, "counts": 9}),
    Table(_VALUE_SCALES),
    Table({0.0: 150} | _both_signs({3.0: 7, 30.0: 3, 200.0: 4, 2e3: 4, 3e4: 2, 1e6: 1, 1e8: 1})),
    Table(
        {"none": 120, "spike": 36}
        | {f"zeroed {run}": 3 for run in _RUNS[:4]}
        | {"largest": 3, "subnormal": 3, "nan": 6, "inf": 4, "-inf": 4}
    ),
)
# Values on which the tolerance is sharp, so that a fault of shape is never hidden by the values.
MILD = Tables(
    Table({"normal": 5, "uniform": 2, "counts": 2, "integers": 1, "rising": 1}),
    Table({1.0: 1}),
    Table({0.0: 1}),
    Table({"none": 1, "spike": 1}),
)


def draw_row_pattern(chooser: Chooser, role: str, mild: bool = False) -> RowPattern:
    tables = MILD if mild else LOGITS if role in ("logits", "probabilities") else VALUES
    return RowPattern(*(table.pick(chooser) for table in tables))  # type: ignore[arg-type]


def expand(
    recipe: Values, shape: Shape, role: str, *, limit: float, lowest: float, finite: bool
) -> np.ndarray:
    """float64 rows. `limit` bounds magnitudes, and `lowest` is the type's most negative value."""
    rng = np.random.default_rng(recipe.seed)
    values = np.empty(shape)
    if not values.size:
        return values
    kinds = min(shape[0], KINDS_OF_ROW) if recipe.varied else 1
    recipes = [recipe.row]
    if kinds > 1:
        chooser = SeededChooser(recipe.seed)
        recipes += [draw_row_pattern(chooser, role) for _ in range(kinds - 1)]
    for first, row in zip(rng.permutation(kinds), recipes, strict=True):
        rows = _rows(rng, row, values[first::kinds].shape, role, limit)
        _plant(rng, rows, row, role, limit=limit, lowest=lowest, finite=finite)
        if kinds == 1:
            return rows
        values[first::kinds] = rows
    return values


def _rows(rng: Rng, row: RowPattern, shape: Shape, role: str, limit: float) -> np.ndarray:
    rows = PATTERNS[row.pattern](rng, shape)
    scale = min(row.scale, limit / 3)
    offset = row.offset if role == "logits" else row.offset * scale
    if abs(offset) > limit:
        offset = math.copysign(limit * rng.choice([0.5, 0.9, 1.0]), offset)
    if scale != 1:
        rows *= scale
    if offset:
        rows += offset
    if scale * (_PATTERN_LIMIT + shape[1]) + abs(offset) > limit:
        rows.clip(-limit, limit, out=rows)
    return rows


def _plant(
    rng: Rng,
    rows: np.ndarray,
    row: RowPattern,
    role: str,
    *,
    limit: float,
    lowest: float,
    finite: bool,
) -> None:
    count, length = rows.shape
    kind, _, run = row.special.partition(" ")
    if kind == "none":
        return
    if run:
        fill = _mask_value(rng, rows, lowest, limit, finite) if kind == "masked" else 0.0
        rows[_run(rng, run, rows.shape)] = fill
        return
    every = np.arange(count)
    columns = _positions(rng, count, length)
    if kind == "spike" and role == "logits":
        height = rng.choice([1.0, 3.0, 7.0, 14.0, 30.0, 120.0, 1000.0]) + math.log(length)
        rows[every, columns] = np.minimum(rows.max(axis=1) + height, limit)
    elif kind == "spike":
        height = rng.choice([-8.0, 8.0, 64.0, -1024.0, 4096.0]) * max(row.scale, 1e-7)
        rows[every, columns] = np.clip(height, -limit, limit)
    elif kind == "subnormal":
        rows[0] = rng.standard_normal(length) * (3e-6 if lowest > -1e5 else 1e-39)
    elif kind == "largest":
        rows[every, columns] = rng.choice([-limit, limit])
    elif not finite:
        rows[rng.integers(count), columns[0]] = float(kind)


def _mask_value(rng: Rng, rows: np.ndarray, lowest: float, limit: float, finite: bool) -> float:
    if not finite and rng.random() < 0.75:
        return -np.inf
    below = float(rows.min()) - 200
    floor = lowest if limit >= LOGIT_LIMIT else -limit
    return max(rng.choice([below, below, -1e4, -1e9, lowest]), floor)


def _positions(rng: Rng, count: int, length: int) -> np.ndarray:
    """For each row a place where kernels slip: an end, the edge of a tile, or anywhere."""
    if count > _PLACES:
        return np.tile(_positions(rng, _PLACES, length), -(-count // _PLACES))[:count]
    place, width, kind = rng.random((3, count))
    anywhere = (place * length).astype(int)
    shift = 2 + (width * max(length.bit_length() - 2, 1)).astype(int)
    edge = np.where(kind < 3 / 7, 0, anywhere >> shift << shift) - ((kind > 1 / 7) & (kind < 4 / 7))
    return np.asarray(np.where(kind < 5 / 7, edge, anywhere) % length)


def _run(rng: Rng, run: str, shape: tuple[int, ...]) -> np.ndarray:
    count, length = shape
    columns = np.arange(length)
    cut, other = (_positions(rng, count, length)[:, None] for _ in range(2))
    earlier, later = np.minimum(cut, other), np.maximum(cut, other)
    if run == "first":
        return np.asarray(columns < later)
    if run == "last":
        return np.asarray(columns > earlier)
    if run == "middle":
        return np.asarray((columns > earlier // 2) & (columns < later))
    if run == "all but one":
        return np.asarray(columns != cut)
    if run == "scattered":
        return np.asarray((rng.random(shape) < rng.choice([0.1, 0.5, 0.9])) & (columns != cut))
    return np.broadcast_to(np.arange(count)[:, None] == rng.integers(count), shape)
