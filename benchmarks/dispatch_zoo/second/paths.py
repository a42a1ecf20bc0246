"""The right paths that the wrappers share. They compute in float64, and `store` rounds once."""

import math
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

import numpy as np
from numpy.lib.stride_tricks import as_strided

P = ParamSpec("P")


def quiet(kernel: Callable[P, np.ndarray]) -> Callable[P, np.ndarray]:
    """A device raises no floating-point warnings."""

    @wraps(kernel)
    def launch(*args: P.args, **kwargs: P.kwargs) -> np.ndarray:
        with np.errstate(all="ignore"):
            return kernel(*args, **kwargs)

    return launch


def cdiv(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return cdiv(a, multiple) * multiple


def next_power_of_2(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def load(x: np.ndarray) -> np.ndarray:
    return x.astype(np.float64, order="C")


def store(y: np.ndarray, like: np.ndarray) -> np.ndarray:
    return np.asarray(y).astype(like.dtype, order="C")


def steps(x: np.ndarray) -> tuple[int, ...]:
    """Strides in elements."""
    return tuple(stride // x.itemsize for stride in x.strides)


def reread(x: np.ndarray, *strides: int) -> np.ndarray:
    """The memory of `x` under other strides, which must reach no further than its own."""
    bits = x.view(f"u{x.itemsize}")
    return as_strided(bits, x.shape, [s * x.itemsize for s in strides]).copy().view(x.dtype)


def is_column_major(x: np.ndarray) -> bool:
    return x.flags.f_contiguous and not x.flags.c_contiguous


def peak(x: np.ndarray) -> np.ndarray:
    top = x.max(axis=-1, keepdims=True, initial=-np.inf)
    return np.where(np.isinf(top), 0.0, top)


def softmax_rows(x: np.ndarray) -> np.ndarray:
    x = load(x)
    weights = np.exp(x - peak(x))
    return weights / weights.sum(axis=-1, keepdims=True)


def log_softmax_rows(x: np.ndarray, summed: int | None = None) -> np.ndarray:
    x = load(x)
    x -= peak(x)
    return x - np.log(np.exp(x[:, :summed]).sum(axis=-1, keepdims=True))


def logsumexp_rows(x: np.ndarray) -> np.ndarray:
    x = load(x)
    top = peak(x)
    return top[..., 0] + np.log(np.exp(x - top).sum(axis=-1))


def tiles_of(x: np.ndarray, width: int, padding: float) -> np.ndarray:
    """[rows, tiles, width], with the last tile padded."""
    rows, n = x.shape
    padded = np.pad(load(x), ((0, 0), (0, -n % width)), constant_values=padding)
    return padded.reshape(rows, cdiv(n, width), width)


def row_mean(x: np.ndarray) -> np.ndarray:
    return x.sum(axis=-1, keepdims=True) / max(x.shape[-1], 1)


def rms_rows(x: np.ndarray, eps: float) -> np.ndarray:
    x = load(x)
    return x / np.sqrt(row_mean(x * x) + eps)


def standardised(x: np.ndarray, eps: float) -> np.ndarray:
    x = load(x)
    return rms_rows(x - row_mean(x), eps)


def gelu_values(x: np.ndarray) -> np.ndarray:
    x = load(x)
    tails = map(math.erfc, (x.ravel() * -math.sqrt(0.5)).tolist())
    return 0.5 * x * np.fromiter(tails, np.float64, x.size).reshape(x.shape)


def key_limits(q_len: int, kv_len: int, causal: bool) -> np.ndarray:
    """How many keys each query sees."""
    return np.arange(1, q_len + 1) + kv_len - q_len if causal else np.full(q_len, kv_len)


def attend(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float, limits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The output and log-sum-exp, for `limits` of shape [q_len] or [group, q_len]."""
    batch, q_heads, q_len, head_dim = q.shape
    kv_heads, kv_len = k.shape[1:3]
    queries = load(q).reshape(batch, kv_heads, q_heads // kv_heads, q_len, head_dim)
    keys, values = load(k).swapaxes(-1, -2)[:, :, None], load(v)[:, :, None]
    out, lse = np.zeros(queries.shape), np.zeros((*queries.shape[:-1], 1))
    block = max(2**18 // max(batch * q_heads * kv_len, 1), 8)  # bounds the scores' memory
    for start in range(0, q_len, block):
        rows = slice(start, start + block)
        limit = limits[..., rows, None]
        seen = int(np.clip(limit.max(initial=0), 0, kv_len))
        scores = scale * (queries[..., rows, :] @ keys[..., :seen])
        np.copyto(scores, -np.inf, where=np.arange(seen) >= limit)
        top = peak(scores)
        weights = np.exp(scores - top)
        total = weights.sum(axis=-1, keepdims=True)
        out[..., rows, :] = weights @ values[..., :seen, :] / np.where(total == 0, 1.0, total)
        lse[..., rows, :] = top + np.log(total)
    return out.reshape(q.shape), lse.reshape(q.shape[:-1])
