"""Correct dense, paged and sparse attention."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..entry import NARROW, SINGLE
from ..numerics import finite_shift, rounded_in_range, segments_by_length
from .style import Style, backwards, by_reciprocal, correct, fast_exp, sequential, warp


@dataclass(frozen=True)
class Flash(Style):
    lag: float = 0.0  # the max moves only when a score exceeds it by more than this
    split: bool = False  # tiles are normalised alone, then merged
    rounded: tuple[str, ...] = ()  # of "weights", "query" and "scores"

    def stored(self, point: str, x: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return rounded_in_range(x, dtype) if point in self.rounded else self.flushed(x)


def weighted(style: Flash, scores: np.ndarray, v: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """softmax(scores) @ v; a row with every score masked is NaN."""
    peak = np.full_like(scores[..., :1], -np.inf)
    total, output = np.zeros_like(peak), scores[..., :0] @ v[..., :0, :]
    for part in style.parts(scores.shape[-1]):
        own = scores[..., part].max(-1, keepdims=True)
        new_peak = np.where(own - peak <= style.lag, peak, np.maximum(peak, own))
        shift = finite_shift(new_peak)
        weights = style.exp(scores[..., part] - (finite_shift(own) if style.split else shift))
        added = style.total(weights)[..., None]
        product = style.matmul(style.stored("weights", weights, dtype), v[..., part, :])
        if style.split:
            share = added * style.exp(own - shift)
            product, added = product / np.where(added == 0, 1, added) * share, share
        rescale = style.exp(peak - shift)
        peak, total, output = new_peak, total * rescale + added, output * rescale + product
    return style.divide(output, total)


def attend(
    style: Flash, q: np.ndarray, k: np.ndarray, v: np.ndarray, lengths: Any, *settings: Any
) -> np.ndarray:
    """Attention over the first `lengths` keys of each batch entry."""
    scale, causal = settings
    dtype, q_len, position = q.dtype, q.shape[2], np.arange(k.shape[2])
    k, v = (style.load(x).repeat(q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    if "query" in style.rounded:
        scores = style.matmul(style.stored("query", style.load(q) * scale, dtype), k.mT)
    else:
        scores = style.matmul(style.load(q), k.mT) * scale
    hidden = np.arange(q_len)[::-1, None] if causal else 0
    visible = np.broadcast_to(position < lengths - hidden, scores.shape)
    scores = np.where(visible, style.stored("scores", scores, dtype), -np.inf)
    return np.where(visible[..., :1], weighted(style, scores, v, dtype), 0).astype(dtype)


@np.errstate(all="ignore")
def dense(
    style: Flash, q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float, causal: bool
) -> np.ndarray:
    return attend(style, q, k, v, k.shape[2], scale, causal)


@np.errstate(all="ignore")
def paged(style: Flash, q: np.ndarray, q_offsets: np.ndarray, *rest: Any) -> np.ndarray:
    k_pages, v_pages, page_table, kv_lens, scale, causal = rest
    output = np.zeros(q.shape, q.dtype)
    for seqs, tokens in segments_by_length(q_offsets):
        lengths = kv_lens[seqs, None, None, None]
        position = np.arange(lengths.max(initial=1))
        column, slot = np.divmod(position, k_pages.shape[1])
        page, used = page_table[seqs][:, column], position[:, None, None] < lengths
        k, v = (np.where(used, style.load(x[page, slot]), 0) for x in (k_pages, v_pages))
        dense_args = (x.swapaxes(1, 2) for x in (q[tokens], k, v))
        output[tokens] = attend(style, *dense_args, lengths, scale, causal).swapaxes(1, 2)
    return output


@np.errstate(all="ignore")
def sparse(
    style: Flash, row_ptr: np.ndarray, col_idx: np.ndarray, scores: np.ndarray, nodes: np.ndarray
) -> np.ndarray:
    output = np.zeros((len(row_ptr) - 1, nodes.shape[1]), nodes.dtype)
    for rows, edges in segments_by_length(row_ptr):
        logits, values = style.load(scores[edges])[:, None], style.load(nodes[col_idx[edges]])
        output[rows] = weighted(style, logits, values, nodes.dtype)[:, 0]
    return output


WEIGHTS = ("weights",)
LAZY = Flash(warp, fast_exp, by_reciprocal, tile=64, lag=float(8 * np.log(2)), rounded=WEIGHTS)
attention = partial(correct, "attention")
paged_attention = partial(correct, "paged_attention")
csr_attention = partial(correct, "csr_attention")

CORRECT = [
    attention("untiled", dense, Flash()),
    attention("float64_inside", dense, Flash(work="float64")),
    attention("key_by_key", dense, Flash(tile=1)),
    attention("rounded_weights", dense, Flash(sequential, tile=32, rounded=WEIGHTS)),
    attention("reversed_flushed", dense, Flash(exp=fast_exp, tile=128, reverse=True, flush=True)),
    attention("lazy_rescale", dense, LAZY),
    attention("split_kv", dense, Flash(backwards, tile=96, split=True, rounded=WEIGHTS)),
    attention("scaled_query", dense, Flash(tile=64, rounded=("query",)), allow=["query"]),
    attention("rounded_scores", dense, Flash(rounded=("scores",)), NARROW, allow=["scores"]),
    attention("tf32", dense, Flash(tile=64, tf32="truncated"), SINGLE, allow=["tf32"]),
    attention("any_scale", dense, Flash(tile=256), params={"scale": [1.0, 0.0, -0.5]}),
    paged_attention("untiled", paged, Flash(sequential)),
    paged_attention("lazy_rescale", paged, LAZY),
    paged_attention("split_kv", paged, Flash(tile=16, split=True)),
    paged_attention("scaled_query", paged, Flash(rounded=("query", "weights")), allow=["query"]),
    csr_attention("sequential", sparse, Flash(sequential)),
    csr_attention("edge_by_edge", sparse, Flash(tile=1)),
    csr_attention("fast_math", sparse, Flash(warp, fast_exp, by_reciprocal, tile=32, flush=True)),
    csr_attention("rounded_weights", sparse, Flash(tile=128, reverse=True, rounded=WEIGHTS)),
    csr_attention("float64_inside", sparse, Flash(work="float64")),
]
