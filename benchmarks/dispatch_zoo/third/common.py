"""Right paths that the wrappers share, and helpers for their witnesses."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from ..kernels.entry import Entry

Array = np.ndarray
BF16 = np.dtype(ml_dtypes.bfloat16)
SCORE_BUFFER = 1 << 20


def entry(
    operator: str,
    kernel: Callable[..., Array],
    fault: str,
    witness: Callable[[], tuple[Any, ...]],
    dtype: str = "float32",
) -> Entry:
    name = f"third.{kernel.__name__}"
    return Entry(name, operator, kernel, partial(kernel, fixed=True), (dtype,), fault, witness)


def normal(*shape: int, mean: Any = 0.0, std: float = 1.0, seed: int = 0) -> Array:
    values = np.random.default_rng([seed, *shape]).standard_normal(shape)
    return (values * std + mean).astype(np.float32)


def cdiv(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return cdiv(a, multiple) * multiple


def next_pow2(a: int) -> int:
    return 1 << max(a - 1, 0).bit_length()


def column_major(x: Array) -> bool:
    return x.flags.f_contiguous and not x.flags.c_contiguous


@np.errstate(all="ignore")
def wide(x: Array) -> Array:
    return x.astype(np.float64, order="C")


@np.errstate(all="ignore")
def store(result: Array, like: Array) -> Array:
    return result.astype(like.dtype)


def row_max(x: Array) -> Array:
    """A shift that is safe to subtract, even from a row that is all masked."""
    top = x.max(axis=-1, keepdims=True, initial=-np.inf)
    return np.where(np.isfinite(top), top, 0.0)


@np.errstate(all="ignore")
def softmax(x: Array) -> Array:
    z = wide(x)
    weights = np.exp(z - row_max(z))
    return store(weights / weights.sum(axis=-1, keepdims=True), x)


@np.errstate(all="ignore")
def log_softmax(x: Array) -> Array:
    z = wide(x)
    z -= row_max(z)
    return store(z - np.log(np.exp(z).sum(axis=-1, keepdims=True)), x)


@np.errstate(all="ignore")
def logsumexp(x: Array) -> Array:
    z = wide(x)
    top = row_max(z)
    return store(top[..., 0] + np.log(np.exp(z - top).sum(axis=-1)), x)


@np.errstate(all="ignore")
def matmul(a: Array, b: Array) -> Array:
    return store(wide(a) @ wide(b), a)


def last_keys(q_len: int, kv_len: int, causal: bool) -> Array:
    return np.arange(q_len) + kv_len - q_len if causal else np.full(q_len, kv_len - 1)


@np.errstate(all="ignore")
def attend(q: Array, k: Array, v: Array, scale: float, last: Array) -> Array:
    """Attention in which query i sees the keys up to last[i], and gives zeros if there are none."""
    batch, q_heads, q_len, _ = q.shape
    kv_heads, kv_len, v_dim = v.shape[1:]
    if not (q.size and kv_len):
        return np.zeros((batch, q_heads, q_len, v_dim), q.dtype)
    queries = wide(q).reshape(batch, kv_heads, q_heads // kv_heads, q_len, -1)
    keys, values = wide(k).swapaxes(2, 3)[:, :, None], wide(v)[:, :, None]
    out = np.zeros((*queries.shape[:-1], v_dim))
    step = max(SCORE_BUFFER // (batch * q_heads * kv_len), 1)
    for start in range(0, q_len, step):
        rows = slice(start, start + step)
        scores = queries[..., rows, :] @ keys * scale
        scores = np.where(np.arange(kv_len) <= last[rows, None], scores, -np.inf)
        weights = np.exp(scores - row_max(scores))
        total = weights.sum(axis=-1, keepdims=True)
        out[..., rows, :] = weights @ values / np.where(total == 0, 1.0, total)
    return store(out.reshape(batch, q_heads, q_len, v_dim), q)
