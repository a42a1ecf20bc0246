"""Prefix sums."""

import numpy as np

from .common import cdiv, is_column_major, load_rows, normal, row_count, store, tiled
from .entry import twin

THREADS, ITEMS_PER_THREAD = 352, 11
LOOKBACK = 32


def _serial(x: np.ndarray) -> np.ndarray:
    return store(np.cumsum(load_rows(x), axis=1), x)


def _shifted(totals: np.ndarray, by: int = 1) -> np.ndarray:
    out = np.zeros_like(totals)
    out[:, by:] = totals[:, :-by]
    return out


def _add_carries(local: np.ndarray, carries: np.ndarray, x: np.ndarray) -> np.ndarray:
    y = (local + carries[..., None]).reshape(len(local), -1)
    return store(y[:, : x.shape[-1]], x)


def single_lookback(x: np.ndarray, *, fixed: bool = False) -> np.ndarray:
    tile = THREADS * ITEMS_PER_THREAD
    if not 0 < row_count(x) <= 3 or x.shape[-1] <= tile:
        return _serial(x)
    local = np.cumsum(tiled(load_rows(x), tile), axis=2)
    carries = _shifted(np.cumsum(local[..., -1], axis=1))
    if not fixed:
        for index in range(LOOKBACK + 1, local.shape[1]):
            carries[:, index] = local[:, index - LOOKBACK : index, -1].sum(axis=1)
    return _add_carries(local, carries, x)


def outer_scan_carry(x: np.ndarray, *, depth: int = 56, fixed: bool = False) -> np.ndarray:
    if not is_column_major(x) or x.shape[0] < 160 or x.size == 0:
        return _serial(x)
    local = np.cumsum(tiled(load_rows(x), depth), axis=2)
    totals = np.cumsum(local[..., -1], axis=1) if fixed else local[..., -1]
    return _add_carries(local, _shifted(totals), x)


MMA = 16


def tensor_core_odd_fragment(x: np.ndarray, *, fixed: bool = False) -> np.ndarray:
    rows, n = row_count(x), x.shape[-1]
    fits_mma = x.itemsize == 2 and rows % MMA == 0 and n % MMA == 0
    if not fits_mma or rows == 0 or n < 20 * MMA:
        return _serial(x)
    local = np.cumsum(tiled(load_rows(x), MMA), axis=2)
    carries = _shifted(np.cumsum(local[..., -1], axis=1))
    if (n // MMA) % 2 and not fixed:  # the main loop is unrolled by two
        carries[:, -1] = carries[:, -2]
    return _add_carries(local, carries, x)


def packed_rows_straddle(x: np.ndarray, *, fixed: bool = False) -> np.ndarray:
    n, block = x.shape[-1], 6 * 1024 // 4
    if n > 28 or cdiv(x.size, block) < 60:
        return _serial(x)
    per_block = block // n * n if fixed else block
    data = load_rows(x)
    y = np.cumsum(data, axis=1)
    for start in range(per_block, x.size, per_block):
        row, column = divmod(start, n)
        y[row, column:] = np.cumsum(data[row, column:])
    return store(y, x)


ENTRIES = [
    twin(
        "cumsum",
        single_lookback,
        "The look-back stops after one window of 32 tiles, with at most 3 rows of n > 127,776.",
        lambda: (normal(1, 127777) + np.linspace(2, 0, 127777, dtype=np.float32),),
    ),
    twin(
        "cumsum",
        outer_scan_carry,
        "The carry is the last tile's total and not the running one, for a column-major matrix "
        "with 160 or more rows and n > 112.",
        lambda: (normal(113, 160).T,),
    ),
    twin(
        "cumsum",
        tensor_core_odd_fragment,
        "The fragment left over by an unrolled loop gets a stale carry, for 16-bit input whose "
        "rows are a multiple of 16 and whose n >= 336 is an odd multiple of 16.",
        lambda: (normal(16, 336, dtype=np.float16),),
        dtypes=("float16", "float32"),
    ),
    twin(
        "cumsum",
        packed_rows_straddle,
        "Short rows packed into blocks of 1,536 restart at a block's edge, with over 90,624 "
        "elements and an n <= 28 that does not divide the block.",
        lambda: (normal(3626, 25),),
    ),
]
