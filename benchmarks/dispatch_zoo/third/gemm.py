"""Matrix products."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from .common import Array, cdiv, column_major, entry, matmul, normal, store, wide


@dataclass(frozen=True)
class Tile:
    m: int
    n: int
    k: int

    def grid(self, m: int, n: int) -> tuple[int, int]:
        return cdiv(m, self.m), cdiv(n, self.n)


SMALL, LARGE = Tile(32, 32, 48), Tile(96, 80, 32)
MULTIPROCESSORS = 82


@np.errstate(all="ignore")
def matmul_split_k(a: Array, b: Array, fixed: bool = False) -> Array:
    (m, k), n = a.shape, b.shape[1]
    if min(m, n) < 18 or k < 45 * max(m, n):
        return matmul(a, b)
    down, across = SMALL.grid(m, n)
    steps = cdiv(k, SMALL.k)
    splits = max(min(MULTIPROCESSORS // (down * across), steps // 6), 1)
    span = SMALL.k * (cdiv(steps, splits) if fixed else steps // splits)
    out = np.zeros((m, n))
    for start in range(0, splits * span, span):
        out += wide(a[:, start : start + span]) @ wide(b[start : start + span])
    return store(out, a)


def matmul_grouped_order(a: Array, b: Array, group: int = 6, fixed: bool = False) -> Array:
    m, n = len(a), b.shape[1]
    down, across = LARGE.grid(m, n)
    if down <= group or across < 4 or len(b) < LARGE.k:
        return matmul(a, b)
    band, place = np.divmod(np.arange(down * across), group * across)
    height = np.minimum(down - band * group, group) if fixed else group
    row, column = band * group + place % height, place // height
    written = np.zeros((down + group, across), bool)
    written[row, column] = True
    out = matmul(a, b)
    out[~written.repeat(LARGE.m, axis=0).repeat(LARGE.n, axis=1)[:m, :n]] = 0
    return out


GEMV_SHARED_FLOATS = 7680


def matmul_batched_gemv(a: Array, b: Array, fixed: bool = False) -> Array:
    (m, k), n = a.shape, b.shape[1]
    if not (0 < m <= 7 and n >= 40 and column_major(b)):
        return matmul(a, b)
    staged = k if not fixed else m * k
    if staged > GEMV_SHARED_FLOATS:
        return matmul(a, b)
    # Reads past the end of shared memory give zeros.
    shared = wide(a).reshape(-1)
    shared[GEMV_SHARED_FLOATS:] = 0
    return store(matmul(shared.reshape(m, k), b), a)


@np.errstate(all="ignore")
def matmul_recursive(a: Array, b: Array, leaf: int = 105, fixed: bool = False) -> Array:
    (m, k), n = a.shape, b.shape[1]
    if min(m, k, n) < 2 * leaf:
        return matmul(a, b)
    left, right = wide(a), wide(b)
    half, even_m, even_n = k // 2, m - m % 2, n - n % 2
    out = left[:, :half] @ right[:half] + left[:, half : 2 * half] @ right[half : 2 * half]
    if k % 2:
        peeled = np.outer(left[:, -1], right[-1])
        if not fixed:
            peeled[even_m:, even_n:] = 0
        out += peeled
    return store(out, a)


TOKEN_BUCKETS = (1, 8, 16, 40, 72, 160)
# By (k, n): the rows that each bucket's kernel is compiled for.
PROJECTIONS = {
    (384, 1152): (1, 8, 16, 48, 80, 160),
    (512, 2048): (1, 8, 16, 48, 96, 192),
    (768, 768): (1, 8, 16, 32, 80, 160),
    (768, 2304): (1, 8, 16, 32, 96, 192),
    (1024, 1024): (1, 8, 16, 64, 96, 192),
}


def matmul_token_buckets(a: Array, b: Array, fixed: bool = False) -> Array:
    m = len(a)
    heights = PROJECTIONS.get((b.shape[0], b.shape[1]))
    bucket = bisect_left(TOKEN_BUCKETS, m)
    if heights is None or bucket == len(TOKEN_BUCKETS) or (fixed and m > heights[bucket]):
        return matmul(a, b)
    out = np.zeros((m, b.shape[1]), a.dtype)
    out[: heights[bucket]] = matmul(a[: heights[bucket]], b)
    return out


def _is_gram(a: Array, b: Array, check_pointer: bool) -> bool:
    mirrored = a.shape == b.shape[::-1] and a.strides == b.strides[::-1]
    return mirrored and (not check_pointer or a.ctypes.data == b.ctypes.data)


def matmul_symmetric(a: Array, b: Array, fixed: bool = False) -> Array:
    m, k = a.shape
    out = matmul(a, b)
    if m >= 52 and k >= 2 * m and _is_gram(a, b, check_pointer=fixed):
        upper = np.triu_indices(m, 1)
        out[upper] = out.T[upper]
    return out


def _heavy_last_term() -> tuple[Array, Array]:
    a, b = normal(211, 213), normal(213, 215)
    a[:, -1] = b[-1] = 4.0
    return a, b


ENTRIES = [
    entry(
        "matmul",
        matmul_split_k,
        "Steps left over by the splits are dropped: m, n >= 18 and k >= 45 max(m, n).",
        lambda: (normal(20, 1100), normal(1100, 22)),
    ),
    entry(
        "matmul",
        matmul_grouped_order,
        "The last band of tiles is taken as full: m > 576 with ceil(m / 96) no multiple of 6, "
        "n > 240, and k >= 32.",
        lambda: (normal(600, 32), normal(32, 250)),
    ),
    entry(
        "matmul",
        matmul_batched_gemv,
        "The shared-memory check counts one row: m <= 7, k <= 7,680 < m k, n >= 40, and b "
        "column-major.",
        lambda: (normal(6, 1500), normal(40, 1500).T),
    ),
    entry(
        "matmul",
        matmul_recursive,
        "The peeled corner misses its last term: m, k and n all odd and over 210.",
        _heavy_last_term,
    ),
    entry(
        "matmul",
        matmul_token_buckets,
        "A bucket's kernel has too few rows: k = 768, n of 768 or 2,304, and 33 <= m <= 40.",
        lambda: (normal(36, 768), normal(768, 768)),
    ),
    entry(
        "matmul",
        matmul_symmetric,
        "a b is taken for a a^T without comparing pointers: m = n >= 52, k >= 2 m, and mirrored "
        "strides.",
        lambda: (normal(56, 120), normal(56, 120, seed=1).T),
    ),
]
