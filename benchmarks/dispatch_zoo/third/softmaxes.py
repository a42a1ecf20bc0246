"""Softmax, log-softmax and log-sum-exp."""

from dataclasses import dataclass

import numpy as np

from . import common as base
from .common import BF16, Array, cdiv, column_major, entry, next_pow2, normal, store, wide


@dataclass(frozen=True)
class Device:
    multiprocessors: int = 114
    shared_bytes: int = 99 * 1024
    max_blocks: int = 6

    def resident_programs(self, row_bytes: int) -> int:
        return self.multiprocessors * min(self.max_blocks, self.shared_bytes // row_bytes)


DEVICE = Device()
WARP_KERNEL_COLUMNS = 640


def softmax_persistent(x: Array, fixed: bool = False) -> Array:
    rows, n = x.shape
    if n <= WARP_KERNEL_COLUMNS:
        return base.softmax(x)
    programs = min(rows, DEVICE.resident_programs(8 * next_pow2(n)))
    if not programs:
        return base.softmax(x)
    waves = cdiv(rows, programs) if fixed else rows // programs
    out = np.zeros(x.shape, x.dtype)
    out[: waves * programs] = base.softmax(x[: waves * programs])
    return out


def _splits_for(rows: int, n: int, target_blocks: int = 60, least_chunk: int = 5500) -> int:
    return min(target_blocks // max(rows, 1), n // least_chunk)


@np.errstate(all="ignore")
def softmax_split_row(x: Array, fixed: bool = False) -> Array:
    splits = _splits_for(*x.shape)
    if splits < 4:
        return base.softmax(x)
    chunks = np.array_split(wide(x), splits, axis=1)
    peaks = np.stack([chunk.max(axis=1, keepdims=True) for chunk in chunks])
    shifts = np.where(np.isneginf(peaks), 0.0, peaks) if fixed else peaks
    factors = np.exp(peaks - peaks.max(axis=0))
    parts = [np.exp(c - s) * f for c, s, f in zip(chunks, shifts, factors, strict=True)]
    weights = np.concatenate(parts, axis=1)
    return store(weights / weights.sum(axis=1, keepdims=True), x)


VECTOR_BYTES = 16


def softmax_vector_loads(x: Array, fixed: bool = False) -> Array:
    rows, n = x.shape
    lanes = VECTOR_BYTES // x.itemsize
    pitch = x.strides[0] // x.itemsize
    if n < 40 * lanes or n % lanes or x.strides[1] != x.itemsize or pitch < n:
        return base.softmax(x)
    if fixed and pitch % lanes:
        return base.softmax(x)
    strides = (pitch // lanes * VECTOR_BYTES, x.itemsize)
    raw = np.lib.stride_tricks.as_strided(x.view(f"u{x.itemsize}"), (rows, n), strides)
    return base.softmax(raw.view(x.dtype))


def softmax_strided_axis(x: Array, copy_below: int = 7000, fixed: bool = False) -> Array:
    if not column_major(x) or x.size < copy_below:
        return base.softmax(x)
    storage = x.T
    axis = 0 if fixed or storage.shape[-1] != x.shape[-1] else 1
    return base.softmax(storage.T) if axis == 0 else base.softmax(storage).T


PADDED_VOCABULARY = {30522: 30528, 32001: 32064, 50257: 50304, 51865: 51968}


def log_softmax_padded_vocabulary(x: Array, fixed: bool = False) -> Array:
    rows, n = x.shape
    width = PADDED_VOCABULARY.get(n)
    if width is None or rows < 3:
        return base.log_softmax(x)
    padded = np.full((rows, width), -np.inf if fixed else 0.0)
    padded[:, :n] = wide(x)
    return store(base.log_softmax(padded)[:, :n], x)


WARP = 32
PACKING_PAYS_FROM = 18 * DEVICE.multiprocessors


@np.errstate(all="ignore")
def log_softmax_packed_rows(x: Array, fixed: bool = False) -> Array:
    rows, n = x.shape
    per_warp = WARP // next_pow2(n)
    if per_warp < 2 or rows < PACKING_PAYS_FROM or n < 3:
        return base.log_softmax(x)
    z = wide(x)
    top = z.max(axis=1)
    if not fixed:
        top = np.maximum.reduceat(top, np.arange(0, rows, per_warp)).repeat(per_warp)[:rows]
    z -= top[:, None]
    return store(z - np.log(np.exp(z).astype(np.float32).sum(axis=1, keepdims=True)), x)


class OnlineReduction:
    threads, items, stages = 192, 6, 3

    @classmethod
    def pipelined_columns(cls, n: int) -> int:
        tile = cls.threads * cls.items
        return n // tile * tile if n > cls.stages * tile else 0


@np.errstate(all="ignore")
def log_softmax_online_tail(x: Array, fixed: bool = False) -> Array:
    rows, n = x.shape
    body = OnlineReduction.pipelined_columns(n)
    if body in (0, n) or rows < 10:
        return base.log_softmax(x)
    z = wide(x)
    old, new = z[:, :body].max(axis=1, keepdims=True), base.row_max(z)
    total = np.exp(z[:, :body] - base.row_max(old)).sum(axis=1, keepdims=True)
    if fixed:
        total *= np.exp(old - new)
    total += np.exp(z[:, body:] - new).sum(axis=1, keepdims=True)
    return store(z - new - np.log(total), x)


# The first rule whose least rows and most columns fit wins.
SCHEDULES = ((1400, 96, "subwarp"), (340, 900, "thread"), (0, 2048, "warp"))


@np.errstate(all="ignore")
def log_softmax_thread_per_row(x: Array, fixed: bool = False) -> Array:
    rows, n = x.shape
    schedule = next((s for least, most, s in SCHEDULES if rows >= least and n <= most), "block")
    if schedule != "thread" or x.dtype != BF16:
        return base.log_softmax(x)
    z = wide(x)
    z -= base.row_max(z)
    terms = np.exp(z).astype(np.float64 if fixed else BF16)
    return store(z - np.log(wide(np.add.accumulate(terms, axis=1)[:, -1:])), x)


STAGE_ONE_SPAN = 1792
WORKSPACE_SLOTS = 200


def logsumexp_two_stage(x: Array, fixed: bool = False) -> Array:
    rows, n = x.shape
    blocks = cdiv(n, STAGE_ONE_SPAN)
    if blocks < 12 or not 0 < rows <= 16:
        return base.logsumexp(x)
    launched = min(blocks, WORKSPACE_SLOTS // rows)
    span = cdiv(n, launched) if fixed else STAGE_ONE_SPAN
    z = wide(x)
    partials = [base.logsumexp(z[:, i * span : (i + 1) * span]) for i in range(launched)]
    return store(base.logsumexp(np.stack(partials, axis=1)), x)


@np.errstate(all="ignore")
def logsumexp_outer_reduction(x: Array, fixed: bool = False) -> Array:
    rows, n = x.shape
    coalesced = column_major(x) and rows >= 5 * WARP and n > 20
    if not coalesced:
        return base.logsumexp(x)
    z = wide(x)
    top = base.row_max(z) if fixed else np.maximum(base.row_max(z), 0.0)
    return store(top[:, 0] + np.log(wide(np.exp(z - top).astype(np.float32)).sum(axis=1)), x)


def logsumexp_flipped_rows(x: Array, copy_bytes: int = 150_000, fixed: bool = False) -> Array:
    # A copy is cheaper than rebasing the pointer for small inputs.
    if x.nbytes <= copy_bytes or x.strides[0] >= 0:
        return base.logsumexp(x)
    out = base.logsumexp(x[::-1])
    return out[::-1].copy() if fixed else out


def _masked_tail(rows: int, n: int, kept: int) -> tuple[Array]:
    x = normal(rows, n)
    x[:, kept:] = -np.inf
    return (x,)


def _spike_at_end(rows: int, n: int) -> tuple[Array]:
    x = normal(rows, n)
    x[:, -1] = 15.0
    return (x,)


ENTRIES = [
    entry(
        "softmax",
        softmax_persistent,
        "The last partial wave is unwritten: 640 < n <= 8192, with more rows than resident "
        "programs (684 down to 114, by n) and no multiple of them.",
        lambda: (normal(345, 2100),),
    ),
    entry(
        "softmax",
        softmax_split_row,
        "A wholly masked chunk gives NaN: at most 15 rows, n >= 22,000, and a long run of -inf.",
        lambda: _masked_tail(2, 23000, 9000),
    ),
    entry(
        "softmax",
        softmax_vector_loads,
        "The pitch is rounded down to whole vectors: several rows of at least 40 whole 16-byte "
        "vectors, at a pitch that is no multiple of 16 bytes.",
        lambda: (normal(5, 331).astype(np.float16)[:, :328],),
        "float16",
    ),
    entry(
        "softmax",
        softmax_strided_axis,
        "The axis is found by its size: a square, column-major input of 7,000 elements or more.",
        lambda: (normal(90, 90).T,),
    ),
    entry(
        "log_softmax",
        log_softmax_padded_vocabulary,
        "Padding is 0, not -inf: one of four vocabulary sizes, 3 rows or more, and low logits.",
        lambda: (normal(3, 30522, mean=-14.0),),
    ),
    entry(
        "log_softmax",
        log_softmax_packed_rows,
        "Rows that share a warp share a maximum: 3 <= n <= 16, 2,052 rows or more, and "
        "neighbouring rows about 100 apart.",
        lambda: (normal(2100, 10, mean=normal(2100, 1, std=90.0)),),
    ),
    entry(
        "log_softmax",
        log_softmax_online_tail,
        "The tail does not rescale the sum: 10 rows or more, n > 3,456, and a maximum past the "
        "last whole tile of 1,152.",
        lambda: _spike_at_end(10, 3500),
    ),
    entry(
        "log_softmax",
        log_softmax_thread_per_row,
        "The sum is kept in bfloat16: 340 rows or more of up to 900 columns, worst if flat.",
        lambda: (normal(340, 800, std=0.05).astype(BF16),),
        "bfloat16",
    ),
    entry(
        "logsumexp",
        logsumexp_two_stage,
        "The grid is capped but its span is not widened: at most 16 rows, and "
        "rows * ceil(n / 1792) > 200.",
        lambda: _spike_at_end(12, 30000),
    ),
    entry(
        "logsumexp",
        logsumexp_outer_reduction,
        "The maximum starts at 0: column-major, 160 rows or more, n > 20, a row below -100.",
        lambda: (normal(24, 170, mean=-300.0).T,),
    ),
    entry(
        "logsumexp",
        logsumexp_flipped_rows,
        "The result is not flipped back: a negative row stride and over 150,000 bytes.",
        lambda: (normal(130, 300, std=4.0)[::-1],),
    ),
]
