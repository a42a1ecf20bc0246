"""softmax and log_softmax."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .paths import (
    cdiv,
    is_column_major,
    load,
    log_softmax_rows,
    next_power_of_2,
    peak,
    quiet,
    reread,
    softmax_rows,
    steps,
    store,
    tiles_of,
)
from .witnesses import entry, normal, with_columns

SM_COUNT = 132
ROUTER_MAX_EXPERTS = 24
ROUTER_MIN_TOKENS = 1500


@quiet
def router_softmax(x: np.ndarray, fixed: bool = False) -> np.ndarray:
    tokens, experts = x.shape
    if not 0 < experts <= ROUTER_MAX_EXPERTS or tokens < ROUTER_MIN_TOKENS:
        return store(softmax_rows(x), x)
    # Several rows share a warp, each on a power of two of its lanes.
    lanes = tiles_of(x, next_power_of_2(experts), -np.inf if fixed else 0.0)[:, 0]
    weights = load(np.exp(lanes[:, :experts] - peak(lanes)).astype(np.float32))
    return store(weights / weights.sum(axis=-1, keepdims=True), x)


def _sampling_splits(rows: int, vocab: int, min_chunk: int = 6000) -> int:
    """Splitting pays only while the rows alone leave most of the device idle."""
    splits = min(vocab // min_chunk, SM_COUNT // max(4 * rows, 1))
    return splits if splits >= 4 else 1


@quiet
def sampling_softmax(x: np.ndarray, fixed: bool = False) -> np.ndarray:
    rows, vocab = x.shape
    splits = _sampling_splits(rows, vocab)
    if splits == 1:
        return store(softmax_rows(x), x)
    chunks = tiles_of(x, cdiv(vocab, splits), -np.inf)
    local_max = chunks.max(axis=-1)
    shift = peak(chunks) if fixed else local_max[..., None]
    local_sum = np.exp(chunks - shift).sum(axis=-1)
    top = peak(local_max)
    total = (local_sum * np.exp(local_max - top)).sum(axis=-1, keepdims=True)
    return store(np.exp(load(x) - top) / total, x)


class PersistentSoftmax:
    """Each program loops over rows, and prefetches the next into the other of two buffers."""

    def __init__(self, occupancy: int = 3, widths: range = range(321, 2561)) -> None:
        self.programs = SM_COUNT * occupancy
        self.widths = widths

    @quiet
    def run(self, x: np.ndarray, fixed: bool = False) -> np.ndarray:
        rows, n = x.shape
        source = np.arange(rows)
        waves, rest = divmod(rows, self.programs)
        if n in self.widths and waves and rest:
            buffer = waves % 2 if fixed else 0
            if buffer != waves % 2:
                source[-rest:] -= self.programs
        return store(softmax_rows(x[source]), x)


@quiet
def spatial_softmax(x: np.ndarray, fixed: bool = False, min_inner: int = 56) -> np.ndarray:
    if not (is_column_major(x) and x.shape[0] >= min_inner):
        return store(softmax_rows(x), x)
    # This kernel gives each row a thread, and writes in the input's memory order.
    out = softmax_rows(x).T
    if fixed or out.shape != x.shape:
        out = out.T
    return store(out, x)


class Unrolled(NamedTuple):
    block: int
    iterations: int


VOCAB_CONFIGS = {
    30522: Unrolled(1024, 30),
    32000: Unrolled(1280, 25),
    32064: Unrolled(1024, 32),
    50257: Unrolled(2048, 24),
    50304: Unrolled(2048, 25),
    128256: Unrolled(4096, 32),
    151936: Unrolled(4096, 38),
}


@quiet
def tuned_log_softmax(x: np.ndarray, fixed: bool = False) -> np.ndarray:
    rows, vocab = x.shape
    config = VOCAB_CONFIGS.get(vocab)
    if config is None or rows < 3:
        return store(log_softmax_rows(x), x)
    iterations = cdiv(vocab, config.block) if fixed else config.iterations
    return store(log_softmax_rows(x, config.block * iterations), x)


VECTOR_BYTES = 16


@quiet
def vector_log_softmax(x: np.ndarray, fixed: bool = False) -> np.ndarray:
    (rows, n), (pitch, step) = x.shape, steps(x)
    lanes = VECTOR_BYTES // x.itemsize
    vectorised = rows > 1 and step == 1 and pitch >= n >= 96 * lanes and n % lanes == 0
    if vectorised and not (fixed and pitch % lanes):
        return store(log_softmax_rows(reread(x, pitch // lanes * lanes, 1)), x)
    return store(log_softmax_rows(x), x)


@dataclass(frozen=True)
class Budget:
    shared_bytes: int = 48 * 1024
    reserved_bytes: int = 1536
    tile: int = 1920
    min_rows: int = 18

    def streams(self, x: np.ndarray) -> bool:
        too_wide = x.shape[1] * x.itemsize > self.shared_bytes - self.reserved_bytes
        return too_wide and x.shape[0] >= self.min_rows


BUDGET = Budget()


@quiet
def streaming_log_softmax(x: np.ndarray, fixed: bool = False) -> np.ndarray:
    body = x.shape[1] // BUDGET.tile * BUDGET.tile
    if not BUDGET.streams(x) or body == x.shape[1]:
        return store(log_softmax_rows(x), x)
    wide = load(x)
    top = peak(wide)
    body_top = top if fixed else peak(wide[:, :body])
    total = np.exp(wide[:, :body] - body_top).sum(axis=-1, keepdims=True)
    total += np.exp(wide[:, body:] - top).sum(axis=-1, keepdims=True)
    return store(wide - top - np.log(total), x)


ENTRIES = [
    entry(
        "router_softmax",
        "softmax",
        router_softmax,
        "idle lanes add 0 to the max: rows >= 1500, n <= 24 and no power of two, a row below -100",
        lambda: (normal(1600, 6, mean=-200),),
    ),
    entry(
        "sampling_softmax",
        "softmax",
        sampling_softmax,
        "a split that is all -inf gives NaN: rows <= 8, n >= 24000, a long masked run",
        lambda: (with_columns(normal(2, 32000), slice(100, None), -np.inf),),
    ),
    entry(
        "persistent_softmax",
        "softmax",
        PersistentSoftmax().run,
        "the last partial wave reads buffer 0: 321 <= n <= 2560, rows // 396 odd, rows % 396 > 0",
        lambda: (normal(420, 384),),
    ),
    entry(
        "spatial_softmax",
        "softmax",
        spatial_softmax,
        "the output is transposed back only if its shape differs: column-major, rows == n >= 56",
        lambda: (normal(60, 60).T,),
    ),
    entry(
        "tuned_log_softmax",
        "log_softmax",
        tuned_log_softmax,
        "one tuned config is an iteration short of the row: n == 50257, rows >= 3",
        lambda: (with_columns(normal(3, 50257), -1, 14.0),),
    ),
    entry(
        "vector_log_softmax",
        "log_softmax",
        vector_log_softmax,
        "the pitch is rounded down to whole vectors: rows > 1, n a multiple of the vector and at "
        "least 96 of them, a pitch that is no multiple",
        lambda: (normal(4, 769, dtype=np.float16)[:, :768],),
        ("float16", "float32"),
    ),
    entry(
        "streaming_log_softmax",
        "log_softmax",
        streaming_log_softmax,
        "the tail tile does not rescale the sum: rows >= 18, a row over 47616 bytes, and its max "
        "past the last whole tile of 1920",
        lambda: (with_columns(normal(18, 12000), -5, 11.0),),
    ),
]
