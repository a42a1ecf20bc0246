"""Matrix products."""

from dataclasses import dataclass

import numpy as np

from .common import cdiv, is_column_major, normal, wide
from .entry import twin

SM_COUNT = 132


@dataclass(frozen=True)
class Tile:
    m: int
    n: int
    k: int
    stages: int = 2

    def grid(self, m: int, n: int) -> tuple[int, int]:
        return cdiv(m, self.m), cdiv(n, self.n)


SMALL = Tile(48, 48, 32)
LARGE = Tile(192, 128, 40, stages=5)


def _product(a: np.ndarray, b: np.ndarray, depth: int | None = None) -> np.ndarray:
    return (wide(a[:, :depth]) @ wide(b[:depth])).astype(a.dtype)


def _split_k(m: int, n: int, k: int) -> int:
    tiles_m, tiles_n = SMALL.grid(m, n)
    if min(m, n) < 12 or k < 25 * max(m, n):
        return 1
    return max(1, min(SM_COUNT // (tiles_m * tiles_n), k // 600))


def split_k_remainder(a: np.ndarray, b: np.ndarray, *, fixed: bool = False) -> np.ndarray:
    (m, k), n = a.shape, b.shape[1]
    splits, k_tiles = _split_k(m, n, k), cdiv(k, SMALL.k)
    per_split = cdiv(k_tiles, splits) if fixed else k_tiles // splits
    return _product(a, b, splits * per_split * SMALL.k)


def swizzle_last_group(
    a: np.ndarray, b: np.ndarray, *, group_m: int = 6, fixed: bool = False
) -> np.ndarray:
    c = _product(a, b)
    tiles_m, tiles_n = SMALL.grid(*c.shape)
    if tiles_m <= group_m or tiles_n < 5:
        return c
    group, within = np.divmod(np.arange(tiles_m * tiles_n), group_m * tiles_n)
    height = np.minimum(tiles_m - group * group_m, group_m) if fixed else group_m
    written = np.zeros((tiles_m + group_m, tiles_n), bool)
    written[group * group_m + within % height, within // height] = True
    c[~written.repeat(SMALL.m, 0).repeat(SMALL.n, 1)[: c.shape[0], : c.shape[1]]] = 0
    return c


# (k, n) of a layer, to the tile for each largest m. These kernels have no k mask.
TUNED: dict[tuple[int, int], dict[int, Tile]] = {
    (384, 1536): {8: Tile(8, 128, 128), 64: Tile(32, 96, 64)},
    (512, 2048): {16: Tile(16, 128, 128), 128: Tile(64, 128, 64)},
    (768, 768): {4: Tile(4, 64, 256), 24: Tile(24, 64, 160), 96: Tile(48, 96, 96)},
    (1024, 1024): {16: Tile(16, 64, 256), 64: Tile(64, 64, 128)},
}


def tuned_layer_shape(a: np.ndarray, b: np.ndarray, *, fixed: bool = False) -> np.ndarray:
    (m, k), n = a.shape, b.shape[1]
    for largest_m, tile in TUNED.get((k, n), {}).items():
        if m <= largest_m and not (fixed and k % tile.k):
            return _product(a, b, k // tile.k * tile.k)
    return _product(a, b)


def square_weight_transpose(a: np.ndarray, b: np.ndarray, *, fixed: bool = False) -> np.ndarray:
    m, k = a.shape
    if m > 10 or k < 72 or not is_column_major(b):
        return _product(a, b)
    stored = b.T
    transposed = fixed or stored.shape[0] != k
    return _product(a, stored.T if transposed else stored)


GEMV_BATCHES = (1, 2, 3, 4, 6, 8, 12)


def gemv_batch_bucket(a: np.ndarray, b: np.ndarray, *, fixed: bool = False) -> np.ndarray:
    (m, k), n = a.shape, b.shape[1]
    c = _product(a, b)
    if 0 < m <= GEMV_BATCHES[-1] and n >= 900 and k >= 64 and k % 16 == 0:
        if fixed:
            batch = min(size for size in GEMV_BATCHES if size >= m)
        else:
            batch = min(reversed(GEMV_BATCHES), key=lambda size: abs(size - m))
        c[batch:] = 0
    return c


def short_pipeline_drain(a: np.ndarray, b: np.ndarray, *, fixed: bool = False) -> np.ndarray:
    (m, k), n = a.shape, b.shape[1]
    if m < 2 * LARGE.m or n < 2 * LARGE.n or k <= 2 * LARGE.k:
        return _product(a, b)
    k_tiles = cdiv(k, LARGE.k)
    steps = k_tiles if fixed else max(k_tiles, LARGE.stages - 1)
    # The prologue clamps its tile index, to stay in bounds.
    starts = np.minimum(np.arange(steps), k_tiles - 1) * LARGE.k
    columns = (starts[:, None] + np.arange(LARGE.k)).ravel()
    columns = columns[columns < k]
    return _product(a[:, columns], b[columns])


def _operands(m: int, k: int, n: int) -> tuple[np.ndarray, np.ndarray]:
    return normal(m, k), normal(k, n, seed=1)


ENTRIES = [
    twin(
        "matmul",
        split_k_remainder,
        "Split-K rounds its tiles per split down, with m and n of 12 or more, k at least 1,200 "
        "and 25 times both, and a tile count that the splits do not divide.",
        lambda: _operands(12, 1248, 12),
    ),
    twin(
        "matmul",
        swizzle_last_group,
        "The swizzle treats a short last group as whole and misses tiles, with n > 192 and "
        "m > 288 whose tiles of 48 are no multiple of 6.",
        lambda: _operands(289, 2, 193),
    ),
    twin(
        "matmul",
        tuned_layer_shape,
        "A tuned tile without a k mask does not divide k, for a 768 x 768 weight and m from 5 "
        "to 24.",
        lambda: _operands(5, 768, 768),
    ),
    twin(
        "matmul",
        square_weight_transpose,
        "The skinny path infers the transpose flag from the shape, and misses it for m <= 10 "
        "and a square column-major b of side 72 or more.",
        lambda: (normal(1, 72), normal(72, 72, seed=1).T),
    ),
    twin(
        "matmul",
        gemv_batch_bucket,
        "The batched GEMV takes the nearest instantiation and not the next larger, which drops "
        "a row for m = 9 with n >= 900 and k >= 64 a multiple of 16.",
        lambda: _operands(9, 64, 900),
    ),
    twin(
        "matmul",
        short_pipeline_drain,
        "Draining a pipeline deeper than the k loop adds the last tile twice, with m >= 384, "
        "n >= 256 and k from 81 to 120.",
        lambda: _operands(384, 96, 256),
    ),
]
