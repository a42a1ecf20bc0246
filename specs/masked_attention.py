"""Attention under the masks that models use, with a soft cap, and each query's log-sum-exp."""

import numpy as np
from hypothesis import strategies as st

import diffcheck

from . import attention as plain
from .attention_windows import Windows, among_values, attend_within
from .online_softmax_step import SCALES

# A window has an edge only if it is shorter than the keys, of which most cases have few. So half
# of the spans are tiny. The others end on a tile's edge, beside it, or past all the keys.
SPANS = st.integers(1, 4) | st.sampled_from(
    [7, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65, 128, 200, 2**31 - 1]
)
# Models cap at 30 or 50, where ordinary scores hardly bend.
CAPS = st.just(0.0) | st.sampled_from([0.7, 5.0, 30.0, 50.0])


@diffcheck.operator(
    **plain.QKV,
    scale=SCALES,
    mask=st.sampled_from(["none", "causal", "sliding", "chunked"]),
    span=SPANS,
    softcap=CAPS,
    outputs={"out": None, "lse": "float32"},
    **plain.SIZES,
)
def masked_attention(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float, mask: str, span: int, softcap: float
) -> tuple[np.ndarray, np.ndarray]:
    return attend_within(windows(mask, span, q.shape[2], k.shape[2]), q, k, v, scale, softcap)


def windows(mask: str, span: int, q_len: int, kv_len: int) -> Windows:
    position = np.arange(q_len) + kv_len - q_len
    start = np.zeros_like(position)
    return {
        "none": (start, start + kv_len - 1),
        "causal": (start, position),
        "sliding": (position - span + 1, position),
        "chunked": (position // span * span, position),
    }[mask]


masked_attention.related(plain.extreme_scores)


@masked_attention.requires
def has_a_window(span: int) -> bool:
    return span >= 1


@masked_attention.law
def lies_among_its_values(
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    mask: str,
    span: int,
    out: np.ndarray,
    slack: tuple[np.ndarray, np.ndarray],
) -> np.ndarray:
    """With finite scores, an output lies within the range of the values that its query sees."""
    return among_values(windows(mask, span, q.shape[2], k.shape[2]), q, k, v, out, slack[0])


@masked_attention.lookalike
def one_key_more(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float, mask: str, span: int, softcap: float
) -> tuple[np.ndarray, np.ndarray]:
    """The window holds span keys before the query's own; the spec's span includes that one."""
    return masked_attention(q, k, v, scale, mask, span + (mask == "sliding"), softcap)


@masked_attention.lookalike
def base_two(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float, mask: str, span: int, softcap: float
) -> tuple[np.ndarray, np.ndarray]:
    """lse is a logarithm to base 2; the spec's is the natural one."""
    out, lse = masked_attention(q, k, v, scale, mask, span, softcap)
    return out, lse / np.log(2)
