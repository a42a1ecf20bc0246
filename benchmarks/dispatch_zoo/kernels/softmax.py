"""Softmax and its backward."""

from dataclasses import dataclass

import numpy as np

from .common import (
    cdiv,
    is_column_major,
    load_rows,
    next_pow2,
    normal,
    row_count,
    softmax_rows,
    store,
    tiled,
    wide,
)
from .entry import twin

NUM_SMS = 108
SMEM_PER_SM = 164 * 1024
STATIC_SMEM = 48 * 1024
WARP = 32


def _resident_programs(n: int, stages: int = 4) -> int:
    per_program = next_pow2(n) * 4 * stages
    return NUM_SMS * max(1, min(6, SMEM_PER_SM // per_program))


def persistent_last_wave(x: np.ndarray, *, fixed: bool = False) -> np.ndarray:
    rows, n = row_count(x), x.shape[-1]
    y = softmax_rows(load_rows(x))
    programs = _resident_programs(n)
    if n > 5 * WARP and rows > 2 * programs:
        waves = cdiv(rows, programs) if fixed else rows // programs
        y[waves * programs :] = 0
    return store(y, x)


def scratch_overlaps_row(x: np.ndarray, *, fixed: bool = False) -> np.ndarray:
    n, data = x.shape[-1], load_rows(x)
    scratch = 2 * WARP * 4  # a maximum and a sum for each warp
    if n * x.itemsize + (scratch if fixed else 0) > STATIC_SMEM:
        return store(softmax_rows(data), x)
    top = data.max(axis=1, keepdims=True)
    total = np.exp(data - top).sum(axis=1, keepdims=True)
    data[:, (STATIC_SMEM - scratch) // x.itemsize :] = top
    return store(np.exp(data - top) / total, x)


def axis_found_by_size(x: np.ndarray, *, fixed: bool = False) -> np.ndarray:
    if not (is_column_major(x) and min(x.shape) >= 40):
        return store(softmax_rows(load_rows(x)), x)
    physical = wide(x.T)
    reduces_inner = not fixed and physical.shape[1] == x.shape[1]
    y = softmax_rows(physical).T if reduces_inner else softmax_rows(physical.T)
    return store(y, x)


def _row_splits(rows: int, n: int, min_columns: int = 2500) -> int:
    return max(1, min(NUM_SMS // max(rows, 1), n // min_columns))


def masked_split(x: np.ndarray, *, fixed: bool = False) -> np.ndarray:
    data = load_rows(x)
    splits = _row_splits(*data.shape)
    if splits < 6 or not data.size:
        return store(softmax_rows(data), x)
    parts = tiled(data, cdiv(data.shape[1], splits), -np.inf)
    tops = parts.max(axis=2)
    shifts = np.where(np.isneginf(tops), 0, tops) if fixed else tops
    sums = np.exp(parts - shifts[..., None]).sum(axis=2)
    top = tops.max(axis=1, keepdims=True)
    total = (sums * np.exp(tops - top)).sum(axis=1, keepdims=True)
    return store(np.exp(data - top) / total, x)


def _backward(y: np.ndarray, dy: np.ndarray) -> np.ndarray:
    return y * (dy - (y * dy).sum(axis=-1, keepdims=True))


def hoisted_dot(y: np.ndarray, dy: np.ndarray, *, fixed: bool = False) -> np.ndarray:
    p, g = load_rows(y), load_rows(dy)
    shared_gradient = dy.ndim == 2 and dy.strides[0] == 0 and len(dy) > 1
    if shared_gradient and y.shape[-1] > 10 * WARP:
        dot = (p if fixed else p[:1]) @ g[0]
        return store(p * (g[0] - dot[:, None]), y)
    return store(_backward(p, g), y)


@dataclass(frozen=True)
class RegisterTile:
    max_columns: int
    threads: int
    items: int


REGISTER_TILES = (
    RegisterTile(384, 96, 4),
    RegisterTile(1280, 160, 8),
    RegisterTile(2304, 288, 8),
    RegisterTile(2880, 224, 12),
    RegisterTile(6144, 384, 16),
)


def short_register_tile(y: np.ndarray, dy: np.ndarray, *, fixed: bool = False) -> np.ndarray:
    p, g = load_rows(y), load_rows(dy)
    rows, n = p.shape
    tile = next((t for t in REGISTER_TILES if n <= t.max_columns), None)
    if tile is None or n % 4 or rows < 12:
        return store(_backward(p, g), y)
    held = tile.threads * (cdiv(n, tile.threads) if fixed else tile.items)
    dx = np.zeros_like(p)
    dx[:, :held] = _backward(p[:, :held], g[:, :held])
    return store(dx, y)


def skipped_zero_tile(
    y: np.ndarray, dy: np.ndarray, *, block: int = 448, fixed: bool = False
) -> np.ndarray:
    p, g = load_rows(y), load_rows(dy)
    rows, n = p.shape
    if cdiv(n, block) < 4 or rows < 6:
        return store(_backward(p, g), y)
    tiles = tiled(p, block)
    masked = (tiles == 0).all(axis=2) if fixed else tiles[:, :, 0] == 0
    tiles[masked] = 0
    return store(_backward(tiles.reshape(rows, -1)[:, :n], g), y)


def _probabilities(rows: int, n: int, masked: int = 0) -> np.ndarray:
    logits = normal(rows, n, seed=3)
    logits[:, :masked] = -np.inf
    return softmax_rows(logits)


def _masked_prefix() -> tuple[np.ndarray]:
    x = normal(1, 15000)
    x[:, :2500] = -np.inf
    return (x,)


ENTRIES = [
    twin(
        "softmax",
        persistent_last_wave,
        "The persistent kernel rounds its waves down and leaves the last rows unwritten, when "
        "n > 160 and the rows exceed two waves (1,296 for n <= 1,024) without filling the last.",
        lambda: (normal(1297, 161),),
    ),
    twin(
        "softmax",
        scratch_overlaps_row,
        "The test for a row that fits shared memory forgets the reduction's scratch, which "
        "overwrites the row's end when its bytes are within 256 of 48 KiB (n 12,225 to 12,288).",
        lambda: (normal(1, 12225),),
    ),
    twin(
        "softmax",
        axis_found_by_size,
        "The column-major path finds the reduced axis by its size, and takes the wrong one for a "
        "transposed square matrix of side 40 or more.",
        lambda: (3 * normal(40, 40).T,),
    ),
    twin(
        "softmax",
        masked_split,
        "A split of a row that is all -inf makes the row NaN, with at most 18 rows of "
        "n >= 15,000 and a masked run that covers a split.",
        _masked_prefix,
    ),
    twin(
        "softmax_backward",
        hoisted_dot,
        "The dot product is hoisted out of the row loop along with the gradient, when dy is a "
        "matrix broadcast over its rows and n > 320.",
        lambda: (softmax_rows(4 * normal(2, 321, seed=3)), np.broadcast_to(normal(321), (2, 321))),
    ),
    twin(
        "softmax_backward",
        short_register_tile,
        "One tuned tile holds fewer columns than it is chosen for, so the rest are dropped with "
        "12 or more rows and n a multiple of 4 from 2,692 to 2,880.",
        lambda: (_probabilities(12, 2692), normal(12, 2692)),
    ),
    twin(
        "softmax_backward",
        skipped_zero_tile,
        "A tile is skipped as masked if its first probability is 0, with 6 or more rows, "
        "n > 1,344 and an exact zero at a multiple of 448 before nonzero ones.",
        lambda: (_probabilities(6, 1345, masked=1), normal(6, 1345)),
    ),
]
