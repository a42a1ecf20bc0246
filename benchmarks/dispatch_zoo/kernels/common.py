"""Right paths that the numpy families share. They work in float64; the wrappers cast back."""

import math

import numpy as np
from numpy.typing import DTypeLike

SCORES_AT_ONCE = 1 << 20


def cdiv(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return cdiv(a, multiple) * multiple


def next_pow2(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def row_count(x: np.ndarray) -> int:
    return math.prod(x.shape[:-1])


def wide(x: np.ndarray) -> np.ndarray:
    return np.array(x, dtype=np.float64, order="C")


def load_rows(x: np.ndarray) -> np.ndarray:
    return wide(x).reshape(row_count(x), x.shape[-1])


def store(y: np.ndarray, like: np.ndarray) -> np.ndarray:
    return y.reshape(like.shape).astype(like.dtype)


def tiled(x: np.ndarray, width: int, fill: float = 0.0) -> np.ndarray:
    """[rows, n] as [rows, tiles, width], with the last tile padded."""
    rows, n = x.shape
    padded = np.full((rows, round_up(n, width)), fill)
    padded[:, :n] = x
    return padded.reshape(rows, cdiv(n, width), width)


def is_column_major(x: np.ndarray) -> bool:
    return x.ndim == 2 and x.strides[0] == x.itemsize and x.strides[1] > x.itemsize


def softmax_rows(x: np.ndarray) -> np.ndarray:
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def logsumexp_rows(x: np.ndarray) -> np.ndarray:
    top = x.max(axis=-1)
    top = np.where(np.isinf(top), 0.0, top)
    return top + np.log(np.exp(x - top[..., None]).sum(axis=-1))


def last_keys(q_len: int, kv_len: int, causal: bool) -> np.ndarray:
    return np.arange(q_len) + (kv_len - q_len) if causal else np.full(q_len, kv_len - 1)


def attend(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float, last: np.ndarray
) -> np.ndarray:
    """Attention over [batch, heads, length, dim], in which query i sees the keys up to last[i]."""
    (batch, heads, q_len, dim), (kv_heads, kv_len) = q.shape, k.shape[1:3]
    if q.size == 0 or kv_len == 0:
        return np.zeros(q.shape)
    queries = wide(q).reshape(batch, kv_heads, heads // kv_heads, q_len, dim)
    keys, values = wide(k)[:, :, None].swapaxes(-1, -2), wide(v)[:, :, None]
    out = np.empty(queries.shape)
    step = max(SCORES_AT_ONCE // (batch * heads * kv_len), 1)
    for start in range(0, q_len, step):
        rows = slice(start, start + step)
        scores = queries[..., rows, :] @ keys * scale
        np.copyto(scores, -np.inf, where=np.arange(kv_len) > last[rows, None])
        out[..., rows, :] = softmax_rows(scores) @ values
    out[..., last < 0, :] = 0
    return out.reshape(q.shape)


def normal(*shape: int, seed: int = 0, dtype: DTypeLike = np.float32) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)
