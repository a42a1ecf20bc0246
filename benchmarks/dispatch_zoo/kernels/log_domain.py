"""Log-softmax and log-sum-exp."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .common import (
    cdiv,
    load_rows,
    logsumexp_rows,
    next_pow2,
    normal,
    round_up,
    row_count,
    store,
    tiled,
    wide,
)
from .entry import twin


def _log_softmax(x: np.ndarray, summed: slice | np.ndarray = np.s_[:]) -> np.ndarray:
    shifted = x - x.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted[:, summed]).sum(axis=-1, keepdims=True))


class VocabConfig(NamedTuple):
    block: int
    needs_mask: bool


VOCAB_CONFIGS = {
    30522: VocabConfig(2048, True),
    32000: VocabConfig(1280, False),
    50257: VocabConfig(4096, True),
    50304: VocabConfig(4096, False),
    128256: VocabConfig(768, False),
    151936: VocabConfig(8192, True),
}


def tuned_vocabulary(x: np.ndarray, *, fixed: bool = False) -> np.ndarray:
    n = x.shape[-1]
    config = VOCAB_CONFIGS.get(n, VocabConfig(1024, True))
    masked = config.needs_mask or fixed
    blocks = cdiv(n, config.block) if masked else n // config.block
    return store(_log_softmax(load_rows(x), np.s_[: blocks * config.block]), x)


def _load_half2(x: np.ndarray) -> np.ndarray:
    rows, n = x.shape
    pitch = x.strides[0] // x.itemsize
    memory = as_strided(x, ((rows - 1) * pitch + n,), (x.itemsize,))
    first_pair = np.arange(rows) * pitch // 2
    return wide(memory[2 * first_pair[:, None] + np.arange(n)])


def half2_odd_pitch(x: np.ndarray, *, fixed: bool = False) -> np.ndarray:
    n = x.shape[-1]
    packed = x.itemsize == 2 and x.ndim == 2 and x.size > 0 and n % 2 == 0 and n >= 192
    packed = packed and x.strides[1] == 2 and x.strides[0] >= 2 * n
    if packed and not (fixed and x.strides[0] % 4):
        return store(_log_softmax(_load_half2(x)), x)
    return store(_log_softmax(load_rows(x)), x)


def _lanes_reached(lanes: int) -> np.ndarray:
    """The lanes that a shuffle-down tree adds into lane 0."""
    reached, offset = np.array([0]), lanes // 2
    while offset:
        reached = np.concatenate([reached, reached + offset])
        offset //= 2
    return np.sort(reached)


def subwarp_tree(x: np.ndarray, *, fixed: bool = False) -> np.ndarray:
    data, n = load_rows(x), x.shape[-1]
    if n > 32 or row_count(x) < 2800:
        return store(_log_softmax(data), x)
    reached = _lanes_reached(next_pow2(n) if fixed else round_up(n, 8))
    return store(_log_softmax(data, reached[reached < n]), x)


def _per_row(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.asarray(y).reshape(x.shape[:-1]).astype(x.dtype)


CHUNK = 192 * 8
WORKSPACE_PITCH = 24


def workspace_pitch(x: np.ndarray, *, fixed: bool = False) -> np.ndarray:
    data = load_rows(x)
    rows, chunks = len(data), cdiv(x.shape[-1], CHUNK)
    if chunks < 4 or not 0 < rows <= 56:
        return _per_row(logsumexp_rows(data), x)
    pitch = chunks if fixed else WORKSPACE_PITCH
    slots = np.arange(rows)[:, None] * pitch + np.arange(chunks)
    workspace = np.zeros(rows * pitch + chunks)
    for row, partials in zip(slots, logsumexp_rows(tiled(data, CHUNK, -np.inf)), strict=True):
        workspace[row] = partials
    return _per_row(logsumexp_rows(workspace[slots]), x)


def _is_tall(rows: int, n: int, aspect: int = 45) -> bool:
    return n >= 6 and rows >= max(aspect * n, 600)


def thread_max_from_zero(x: np.ndarray, *, fixed: bool = False) -> np.ndarray:
    data = load_rows(x)
    if not _is_tall(*data.shape):
        return _per_row(logsumexp_rows(data), x)
    top = data.max(axis=1, initial=-np.inf if fixed else 0.0)
    top = np.where(np.isinf(top), 0.0, top)
    terms = np.exp(data - top[:, None]).astype(np.float32)
    return _per_row(top + np.log(terms.sum(axis=1, dtype=np.float64)), x)


def memory_order_rows(x: np.ndarray, *, fixed: bool = False) -> np.ndarray:
    copy_is_cheap = x.nbytes < 96 * 1024
    if x.ndim < 3 or copy_is_cheap:
        return _per_row(logsumexp_rows(load_rows(x)), x)
    order = sorted(range(x.ndim - 1), key=lambda axis: -abs(x.strides[axis]))
    y = logsumexp_rows(wide(x.transpose(*order, x.ndim - 1)))
    return _per_row(y.transpose(np.argsort(order)) if fixed else y, x)


def _spike(rows: int, n: int, column: int) -> tuple[np.ndarray]:
    x = normal(rows, n)
    x[0, column] = 20
    return (x,)


ENTRIES = [
    twin(
        "log_softmax",
        tuned_vocabulary,
        "The tuned entry for a vocabulary of 50,304 claims that its block divides it, so the "
        "last 1,152 logits are missing from the sum.",
        lambda: _spike(1, 50304, -1),
    ),
    twin(
        "log_softmax",
        half2_odd_pitch,
        "Paired loads check the width but not the pitch, so odd rows are read one element early "
        "for a 16-bit matrix of even n >= 192 with an odd row pitch.",
        lambda: (normal(2, 193, dtype=np.float16)[:, :192],),
        dtypes=("float16", "float32"),
    ),
    twin(
        "log_softmax",
        subwarp_tree,
        "A shuffle tree over 24 lanes misses every third, with 2,800 or more rows and n from 17 "
        "to 24.",
        lambda: (normal(2800, 17),),
    ),
    twin(
        "logsumexp",
        workspace_pitch,
        "Partial results have a fixed pitch of 24, so the next row overwrites them with 2 to 56 "
        "rows of n > 36,864.",
        lambda: _spike(2, 36865, -1),
    ),
    twin(
        "logsumexp",
        thread_max_from_zero,
        "The thread-per-row kernel starts its maximum at 0, and gives -inf for a row below -104 "
        "when n >= 6 and there are at least max(45 n, 600) rows.",
        lambda: (normal(600, 6) - 120,),
    ),
    twin(
        "logsumexp",
        memory_order_rows,
        "Results are stored in the input's memory order, when it has 96 KiB or more and two "
        "leading axes that are permuted.",
        lambda: (5 * normal(8, 48, 64).transpose(1, 0, 2),),
    ),
]
