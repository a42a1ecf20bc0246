"""logsumexp and cumsum."""

from collections.abc import Callable
from enum import Enum, auto

import numpy as np

from .paths import cdiv, load, logsumexp_rows, quiet, steps, store, tiles_of
from .witnesses import BF16, entry, normal, with_columns


class Strategy(Enum):
    WARP = auto()
    BLOCK = auto()
    TWO_STAGE = auto()


STAGE_ONE_CHUNK = 1536
STAGE_TWO_LANES = 32


def choose_strategy(rows: int, n: int) -> Strategy:
    if n <= 1024:
        return Strategy.WARP
    return Strategy.TWO_STAGE if rows > 1 and n // rows >= 7000 else Strategy.BLOCK


@quiet
def two_stage_logsumexp(x: np.ndarray, fixed: bool = False) -> np.ndarray:
    if choose_strategy(*x.shape) is not Strategy.TWO_STAGE:
        return store(logsumexp_rows(x), x)
    partials = logsumexp_rows(tiles_of(x, STAGE_ONE_CHUNK, -np.inf))
    return store(logsumexp_rows(partials if fixed else partials[:, :STAGE_TWO_LANES]), x)


MAX_GRID_Y = 65535


@quiet
def folded_grid_logsumexp(x: np.ndarray, fixed: bool = False) -> np.ndarray:
    rows, n = x.shape
    out = logsumexp_rows(x)
    rows_per_block = 32 if n <= 4 else 1
    blocks = cdiv(rows, rows_per_block)
    if blocks > MAX_GRID_Y:
        grid_z = cdiv(blocks, MAX_GRID_Y)
        grid_y = cdiv(blocks, grid_z) if fixed else blocks // grid_z
        out[grid_y * grid_z * rows_per_block :] = 0
    return store(out, x)


@quiet
def paired_logsumexp(x: np.ndarray, fixed: bool = False) -> np.ndarray:
    rows, n = x.shape
    if x.itemsize != 2 or rows % 6 or not 150 <= n <= 900:
        return store(logsumexp_rows(x), x)
    # Lanes load two halves at a time, and clamp the address to stay inside the row.
    column = np.arange(2 * cdiv(n, 2))
    pairs = load(x)[:, np.minimum(column, n - 1)]
    if fixed:
        pairs[:, n:] = -np.inf
    return store(logsumexp_rows(pairs), x)


def _scan(x: np.ndarray) -> np.ndarray:
    return np.cumsum(load(x), axis=-1)


def _tiled_scan(x: np.ndarray, tile: int, reach: int | None) -> np.ndarray:
    """Each tile adds the totals of the `reach` tiles before it, or of them all."""
    local = np.cumsum(tiles_of(x, tile, 0.0), axis=-1)
    rows, tiles, _ = local.shape
    carry = np.zeros((rows, tiles))
    carry[:, 1:] = np.cumsum(local[:, :-1, -1], axis=-1)
    if reach is not None and tiles > reach:
        carry[:, reach + 1 :] -= carry[:, 1:-reach].copy()
    return (local + carry[..., None]).reshape(rows, tiles * tile)[:, : x.shape[1]]


def make_lookback_scan(threads: int, items: int, window: int) -> Callable[..., np.ndarray]:
    tile = threads * items

    @quiet
    def lookback_cumsum(x: np.ndarray, fixed: bool = False) -> np.ndarray:
        rows, n = x.shape
        # One row goes to the device-wide scan, and many rows get a block each.
        if 1 < rows < 14 and n > 2 * tile:
            return store(_tiled_scan(x, tile, None if fixed else window), x)
        return store(_scan(x), x)

    return lookback_cumsum


FRAGMENT = 16


@quiet
def tensor_core_cumsum(x: np.ndarray, fixed: bool = False) -> np.ndarray:
    rows, n = x.shape
    if x.itemsize == 2 and n % FRAGMENT == 0 and n > 0 and rows >= 5 * FRAGMENT:
        return store(_tiled_scan(x, FRAGMENT**2, None if fixed else 1), x)
    return store(_scan(x), x)


@quiet
def flipped_cumsum(x: np.ndarray, fixed: bool = False, copy_limit: int = 45_000) -> np.ndarray:
    if steps(x)[1] != -1 or x.size <= copy_limit:
        return store(_scan(x), x)
    # Too large to copy, so the kernel is given the ascending memory and a direction.
    memory = x[:, ::-1]
    scanned = _scan(memory[:, ::-1])[:, ::-1] if fixed else _scan(memory)
    return store(scanned[:, ::-1], x)


ENTRIES = [
    entry(
        "two_stage_logsumexp",
        "logsumexp",
        two_stage_logsumexp,
        "stage two reads one warp of partials: rows > 1, n // rows >= 7000, n > 49152",
        lambda: (normal(2, 70000),),
    ),
    entry(
        "folded_grid_logsumexp",
        "logsumexp",
        folded_grid_logsumexp,
        "the folded grid rounds down: n > 4, rows > 65535 and no multiple of the grid's depth",
        lambda: (normal(70001, 5),),
    ),
    entry(
        "paired_logsumexp",
        "logsumexp",
        paired_logsumexp,
        "the clamped last element counts twice: 16-bit, rows % 6 == 0, odd n in 150..900, "
        "weight on the last column",
        lambda: (with_columns(normal(12, 197, mean=-8, dtype=BF16), -1, 1.0),),
        ("bfloat16", "float16"),
    ),
    entry(
        "lookback_cumsum",
        "cumsum",
        make_lookback_scan(threads=128, items=11, window=16),
        "the look-back stops after one window: 2 <= rows <= 13, n > 17 * 1408",
        lambda: (normal(3, 26000, mean=0.5),),
    ),
    entry(
        "tensor_core_cumsum",
        "cumsum",
        tensor_core_cumsum,
        "the carry is replaced, not added to: 16-bit, rows >= 80, n % 16 == 0, n > 512",
        lambda: (normal(80, 560, dtype=np.float16),),
        ("float16", "bfloat16"),
    ),
    entry(
        "flipped_cumsum",
        "cumsum",
        flipped_cumsum,
        "the direction is ignored: a last stride of -1 and over 45000 elements",
        lambda: (normal(50, 1000)[:, ::-1],),
    ),
]
