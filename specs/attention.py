"""softmax(scale * q k^T) v, with grouped heads and a causal mask aligned bottom-right."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

import diffcheck
from diffcheck import Array

from .attention_inputs import related_scores
from .attention_windows import among_values, attend_within
from .online_softmax_step import SCALES

HEADS = {
    "q_heads": lambda kv_heads: range(kv_heads, diffcheck.ANY_SIZE.stop, kv_heads),
    "head_dim": range(1, 1025),
}
QKV: dict[str, Any] = {
    "q": Array("batch q_heads q_len head_dim", finite=True),
    "k": Array("batch kv_heads kv_len head_dim", finite=True),
    "v": Array("batch kv_heads kv_len head_dim", finite=True, along="kv_len"),
}
SIZES: dict[str, Any] = {
    "dims": {"batch": diffcheck.ANY_SIZE, **HEADS},
    "independent": "batch",
    "work": lambda batch, q_heads, q_len, kv_len, head_dim: (
        batch * q_heads * q_len * kv_len * (1 + head_dim / 64)
    ),
}


@diffcheck.operator(**QKV, scale=SCALES, causal=st.booleans(), **SIZES)
def attention(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float, causal: bool
) -> np.ndarray:
    return attend(q, k, v, scale, last_visible_key(q.shape[2], k.shape[2], causal))


def attend(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float, last_key: np.ndarray
) -> np.ndarray:
    return attend_within((np.zeros_like(last_key), last_key), q, k, v, scale)[0]


def last_visible_key(q_len: int, kv_len: int, causal: bool) -> np.ndarray:
    return np.arange(q_len) + kv_len - q_len if causal else np.full(q_len, kv_len - 1)


@attention.lookalike
def top_left(q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float, causal: bool) -> np.ndarray:
    """The causal mask is aligned top-left, as torch's and JAX's are; the spec's is bottom-right."""
    return attend(q, k, v, scale, np.arange(q.shape[2]) + (0 if causal else k.shape[2]))


@attention.related
def extreme_scores(
    draw: diffcheck.Draw, q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float
) -> dict[str, np.ndarray]:
    q, k, v = related_scores(draw, q, k, v, scale)
    # What NaN in a query that sees no key gives is anyone's choice, so none is put there.
    if q.size and not (draw.mild or draw.finite) and draw.rng.random() < 0.05:
        q = q.copy()
        q[-1, draw.rng.integers(q.shape[1]), -1, draw.rng.integers(q.shape[3])] = np.nan
    return {"q": q, "k": k, "v": v}


@attention.law
def lies_among_its_values(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, causal: bool, result: np.ndarray, slack: np.ndarray
) -> np.ndarray:
    """With finite scores, an output lies within the range of the values that its query sees."""
    last_key = last_visible_key(q.shape[2], v.shape[2], causal)
    return among_values((np.zeros_like(last_key), last_key), q, k, v, result, slack)
