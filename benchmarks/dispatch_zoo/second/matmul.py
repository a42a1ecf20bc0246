"""matmul."""

from dataclasses import dataclass

import numpy as np

from .paths import cdiv, is_column_major, load, quiet, store
from .witnesses import entry, normal


def _product(a: np.ndarray, b: np.ndarray, ks: slice = slice(None)) -> np.ndarray:
    return load(a[:, ks]) @ load(b[ks])


def _split_count(m: int, n: int, k: int, cores: int = 84) -> int:
    tiles = cdiv(m, 64) * cdiv(n, 64)
    if min(m, n) < 20 or k < 18 * max(m, n):
        return 1
    return max(min(cores // tiles, k // 448, 12), 1)


@quiet
def split_k_matmul(a: np.ndarray, b: np.ndarray, fixed: bool = False) -> np.ndarray:
    (m, k), n = a.shape, b.shape[1]
    splits = _split_count(m, n, k)
    if splits < 3:
        return store(_product(a, b), a)
    blocks = cdiv(k, 32)
    span = 32 * (cdiv(blocks, splits) if fixed else blocks // splits)
    parts = [_product(a, b, slice(i * span, (i + 1) * span)) for i in range(splits)]
    return store(np.sum(parts, axis=0), a)


@quiet
def swizzled_matmul(
    a: np.ndarray,
    b: np.ndarray,
    fixed: bool = False,
    block_m: int = 96,
    block_n: int = 160,
    group_m: int = 6,
) -> np.ndarray:
    out = _product(a, b)
    m, n = out.shape
    tiles_m, tiles_n = cdiv(m, block_m), cdiv(n, block_n)
    if tiles_m <= group_m or tiles_n < 3:
        return store(out, a)
    group, within = np.divmod(np.arange(tiles_m * tiles_n), group_m * tiles_n)
    height = np.minimum(tiles_m - group * group_m, group_m) if fixed else group_m
    visited = np.zeros((tiles_m + group_m, tiles_n), bool)
    visited[group * group_m + within % height, within // height] = True
    written = visited[np.arange(m) // block_m][:, np.arange(n) // block_n]
    return store(np.where(written, out, 0.0), a)


LDS_BYTES = 64 * 1024
SKINNY_ROWS = range(3, 7)


@quiet
def skinny_matmul(a: np.ndarray, b: np.ndarray, fixed: bool = False) -> np.ndarray:
    (m, k), n = a.shape, b.shape[1]
    itemsize = a.itemsize if fixed else 2
    if m in SKINNY_ROWS and n > 8 and is_column_major(b) and m * k * itemsize <= LDS_BYTES:
        # The activations are staged whole, and reads past the local memory give 0.
        staged = load(a).ravel()
        staged[LDS_BYTES // a.itemsize :] = 0
        return store(_product(staged.reshape(m, k), b), a)
    return store(_product(a, b), a)


class StreamK:
    """The tiles of a thin last wave are cut along k, so that every unit has work."""

    def __init__(self, units: int, tile: int, block_k: int) -> None:
        self.units, self.tile, self.block_k = units, tile, block_k

    @quiet
    def matmul(self, a: np.ndarray, b: np.ndarray, fixed: bool = False) -> np.ndarray:
        out = _product(a, b)
        across = cdiv(b.shape[1], self.tile)
        tiles = cdiv(a.shape[0], self.tile) * across
        waves, rest = divmod(tiles, self.units)
        iterations = cdiv(a.shape[1], self.block_k)
        if not waves or not rest:
            return store(out, a)
        peers = min(self.units // rest, iterations // 3)
        if peers < 2:
            return store(out, a)
        # The owner has the first share, and adds those of its peers.
        shares = peers if fixed else 2
        stop = cdiv(iterations, peers) * self.block_k * shares
        for index in range(tiles - rest, tiles):
            rows, columns = (
                slice(i * self.tile, (i + 1) * self.tile) for i in divmod(index, across)
            )
            out[rows, columns] = _product(a[rows], b[:, columns], slice(stop))
        return store(out, a)


@dataclass(frozen=True)
class TileConfig:
    min_m: int
    min_n: int
    block_k: int
    stages: int


CONFIGS = (
    TileConfig(min_m=224, min_n=896, block_k=32, stages=4),
    TileConfig(min_m=112, min_n=448, block_k=64, stages=2),
    TileConfig(min_m=0, min_n=0, block_k=32, stages=2),
)


@quiet
def pipelined_matmul(a: np.ndarray, b: np.ndarray, fixed: bool = False) -> np.ndarray:
    (m, k), n = a.shape, b.shape[1]
    config = next(c for c in CONFIGS if m >= c.min_m and n >= c.min_n)
    out = _product(a, b)
    blocks = cdiv(k, config.block_k)
    if blocks > 1:
        # The prologue clamps its loads to the last block, and the drain uses all that it loaded.
        prefetched = min(config.stages - 1, blocks) if fixed else config.stages - 1
        for _ in range(blocks, prefetched):
            out += _product(a, b, slice((blocks - 1) * config.block_k, k))
    return store(out, a)


ENTRIES = [
    entry(
        "split_k_matmul",
        "matmul",
        split_k_matmul,
        "blocks per split round down: m, n >= 20, k >= 1344 and 18 * max(m, n), uneven blocks",
        lambda: (normal(24, 1500), normal(1500, 32)),
    ),
    entry(
        "swizzled_matmul",
        "matmul",
        swizzled_matmul,
        "the last group's height is not clamped: m > 576, n > 320, ceil(m / 96) % 6 > 0",
        lambda: (normal(600, 8), normal(8, 340)),
    ),
    entry(
        "skinny_matmul",
        "matmul",
        skinny_matmul,
        "the fit assumes 16 bits: float32, m in 3..6, n > 8, b column-major, 16384 < mk <= 32768",
        lambda: (normal(5, 4096), normal(12, 4096).T),
    ),
    entry(
        "stream_k_matmul",
        "matmul",
        StreamK(units=46, tile=48, block_k=40).matmul,
        "the fix-up adds one peer only: over 46 tiles of 48, 1 to 15 in the last wave, k > 320",
        lambda: (normal(330, 400), normal(400, 320)),
    ),
    entry(
        "pipelined_matmul",
        "matmul",
        pipelined_matmul,
        "a pipeline deeper than the loop repeats a block: m >= 224, n >= 896, 32 < k <= 64",
        lambda: (normal(224, 48), normal(48, 896)),
    ),
]
