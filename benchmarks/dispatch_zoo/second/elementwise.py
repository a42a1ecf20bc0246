"""gelu and softmax_backward."""

from dataclasses import dataclass

import numpy as np

from .paths import (
    gelu_values,
    is_column_major,
    load,
    next_power_of_2,
    quiet,
    reread,
    softmax_rows,
    steps,
    store,
    tiles_of,
)
from .witnesses import BF16, entry, normal, with_columns


@dataclass(frozen=True)
class Launch:
    multiprocessors: int = 58
    blocks_each: int = 6
    threads: int = 192
    vector: int = 4

    @property
    def one_sweep(self) -> int:
        return self.multiprocessors * self.blocks_each * self.threads * self.vector


LAUNCH = Launch()


@quiet
def grid_stride_gelu(x: np.ndarray, fixed: bool = False) -> np.ndarray:
    out = gelu_values(x).ravel()
    if x.flags.c_contiguous and x.size > LAUNCH.one_sweep:
        written = x.size if fixed else x.size - x.size % LAUNCH.vector
        out[written:] = 0
    return store(out.reshape(x.shape), x)


@quiet
def table_gelu(x: np.ndarray, fixed: bool = False, table_edge: float = 15.9375) -> np.ndarray:
    rows, n = x.shape
    # Filling the table, one entry for each bfloat16 in range, pays only on large launches.
    if x.dtype.name != "bfloat16" or n < 1100 or rows < 36:
        return store(gelu_values(x), x)
    wide = load(x)
    looked_up = gelu_values(np.minimum(wide, table_edge))
    return store(np.where(wide > table_edge, wide, looked_up) if fixed else looked_up, x)


@quiet
def gate_gelu(x: np.ndarray, fixed: bool = False) -> np.ndarray:
    (tokens, width), (pitch, step) = x.shape, steps(x)
    # Half of a fused gate and up projection is read in place.
    if step == 1 and pitch == 2 * width and width >= 344 and tokens > 4:
        return store(gelu_values(reread(x, pitch if fixed else width, 1)), x)
    return store(gelu_values(x), x)


def _gradient(y: np.ndarray, dy: np.ndarray, summed: int | None = None) -> np.ndarray:
    y, dy = load(y), load(dy)
    return y * (dy - (y * dy)[:, :summed].sum(axis=-1, keepdims=True))


WARP = 32
ITERATIONS_BY_WIDTH = {32: 1, 64: 2, 128: 4, 256: 8, 512: 16, 1024: 32, 2048: 64, 4096: 64}


def _fusable(y: np.ndarray) -> bool:
    rows, n = y.shape
    return y.itemsize == 2 and 16 < n <= 4096 and n % 4 == 0 and rows % 4 == 0


@quiet
def fused_softmax_backward(y: np.ndarray, dy: np.ndarray, fixed: bool = False) -> np.ndarray:
    if not _fusable(y):
        return store(_gradient(y, dy), y)
    width = next_power_of_2(y.shape[1])
    iterations = width // WARP if fixed else ITERATIONS_BY_WIDTH[width]
    return store(_gradient(y, dy, iterations * WARP), y)


@quiet
def dense_softmax_backward(y: np.ndarray, dy: np.ndarray, fixed: bool = False) -> np.ndarray:
    dense = y.flags.c_contiguous and (dy.flags.c_contiguous or is_column_major(dy))
    if dense and min(y.shape) >= 72 and not (fixed and steps(y) != steps(dy)):
        dy = reread(dy, *steps(y))
    return store(_gradient(y, dy), y)


SPARSE_TILE = 640


@quiet
def sparse_softmax_backward(y: np.ndarray, dy: np.ndarray, fixed: bool = False) -> np.ndarray:
    rows, n = y.shape
    if n < 4 * SPARSE_TILE or rows < 12:
        return store(_gradient(y, dy), y)
    # A loss's gradient is mostly zeros, and a tile of zeros adds nothing to the dot product.
    tiles = tiles_of(dy, SPARSE_TILE, 0.0)
    idle = (np.abs(tiles) if fixed else tiles).max(axis=-1) == 0
    dots = (tiles * tiles_of(y, SPARSE_TILE, 0.0)).sum(axis=-1)
    dot = np.where(idle, 0.0, dots).sum(axis=-1, keepdims=True)
    return store(load(y) * (load(dy) - dot), y)


def _probabilities(rows: int, n: int, dtype: type = np.float32) -> np.ndarray:
    return softmax_rows(normal(rows, n, seed=3, std=3)).astype(dtype)


def _likelihood_gradient() -> tuple[np.ndarray, np.ndarray]:
    y = store(softmax_rows(with_columns(normal(12, 3000), 41, 9.0)), normal(1))
    return y, with_columns(np.zeros_like(y), 41, -1.0)


ENTRIES = [
    entry(
        "grid_stride_gelu",
        "gelu",
        grid_stride_gelu,
        "the looping kernel has no scalar tail: contiguous, over 267264 elements, size % 4 > 0",
        lambda: (normal(301, 899, mean=2),),
    ),
    entry(
        "table_gelu",
        "gelu",
        table_gelu,
        "the table saturates: bfloat16, rows >= 36, n >= 1100, some x >= 16",
        lambda: (with_columns(normal(36, 1152, dtype=BF16), 5, 60.0),),
        ("bfloat16",),
    ),
    entry(
        "gate_gelu",
        "gelu",
        gate_gelu,
        "the width is passed as the pitch: pitch == 2 * n, unit step, n >= 344, rows > 4",
        lambda: (normal(6, 704)[:, :352],),
    ),
    entry(
        "fused_softmax_backward",
        "softmax_backward",
        fused_softmax_backward,
        "the widest case repeats the one before: 16-bit, 2048 < n <= 4096, n % 4 == rows % 4 == 0",
        lambda: (_probabilities(4, 3600, np.float16), normal(4, 3600, mean=2, dtype=np.float16)),
        ("float16", "bfloat16"),
    ),
    entry(
        "dense_softmax_backward",
        "softmax_backward",
        dense_softmax_backward,
        "dy is read with y's strides: y row-major, dy column-major, rows and n >= 72",
        lambda: (_probabilities(75, 90), normal(90, 75).T),
    ),
    entry(
        "sparse_softmax_backward",
        "softmax_backward",
        sparse_softmax_backward,
        "the test for zeros lacks abs: rows >= 12, n >= 2560, a padded tile of dy whose max is 0",
        _likelihood_gradient,
    ),
]
