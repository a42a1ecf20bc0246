"""Attention over a sparse graph."""

from typing import Any

import numpy as np

from .paths import load, quiet, store
from .witnesses import entry, normal


def _edge_weights(row_ptr: np.ndarray, scores: np.ndarray) -> np.ndarray:
    degrees = np.diff(row_ptr)
    starts, counts = row_ptr[:-1][degrees > 0], degrees[degrees > 0]
    scores = load(scores)
    if not starts.size:
        return scores
    weights = np.exp(scores - np.repeat(np.maximum.reduceat(scores, starts), counts))
    return weights / np.repeat(np.add.reduceat(weights, starts), counts)


def _aggregate(
    row_ptr: np.ndarray, columns: np.ndarray, weights: np.ndarray, values: np.ndarray
) -> np.ndarray:
    filled = np.diff(row_ptr) > 0
    out = np.zeros((len(filled), values.shape[1]))
    if filled.any():
        messages = weights[:, None] * load(values)[columns]
        out[filled] = np.add.reduceat(messages, row_ptr[:-1][filled])
    return out


HUB_DEGREE = 750
HUB_SKEW = 20  # times the mean degree
HUB_CHUNK = 384


@quiet
def hub_csr_attention(
    row_ptr: np.ndarray,
    col_idx: np.ndarray,
    edge_scores: np.ndarray,
    node_value: np.ndarray,
    fixed: bool = False,
) -> np.ndarray:
    weights, degrees = _edge_weights(row_ptr, edge_scores), np.diff(row_ptr)
    threshold = max(HUB_DEGREE, HUB_SKEW * len(col_idx) / max(len(degrees), 1))
    if node_value.shape[1] >= 24:
        for hub in np.flatnonzero(degrees > threshold):
            start, stop = row_ptr[hub : hub + 2]
            # A hub's chunks go to separate blocks, which add into its output.
            end = stop if fixed else start + degrees[hub] // HUB_CHUNK * HUB_CHUNK
            weights[end:stop] = 0
    return store(_aggregate(row_ptr, col_idx, weights, node_value), node_value)


def _features_per_lane(features: int, mean_degree: float) -> int:
    if mean_degree < 11:
        return 1
    return next((width for width in (4, 2) if features > 36 * width), 1)


@quiet
def coarsened_csr_attention(
    row_ptr: np.ndarray,
    col_idx: np.ndarray,
    edge_scores: np.ndarray,
    node_value: np.ndarray,
    fixed: bool = False,
) -> np.ndarray:
    rows, features = len(row_ptr) - 1, node_value.shape[1]
    out = _aggregate(row_ptr, col_idx, _edge_weights(row_ptr, edge_scores), node_value)
    if rows >= 60:
        width = _features_per_lane(features, len(col_idx) / rows)
        first = np.arange(features) // width * width
        out[:, first + (1 if fixed else width) > features] = 0
    return store(out, node_value)


@quiet
def compact_csr_attention(
    row_ptr: np.ndarray,
    col_idx: np.ndarray,
    edge_scores: np.ndarray,
    node_value: np.ndarray,
    fixed: bool = False,
    min_edges: int = 2500,
) -> np.ndarray:
    if len(col_idx) >= min_edges and len(node_value) < 1 << 16:
        col_idx = col_idx.astype(np.uint16 if fixed else np.int16)  # halves the index traffic
    weights = _edge_weights(row_ptr, edge_scores)
    return store(_aggregate(row_ptr, col_idx, weights, node_value), node_value)


def _graph(degrees: list[int], sources: int, features: int) -> tuple[Any, ...]:
    row_ptr, edges = np.cumsum([0, *degrees], dtype=np.int32), sum(degrees)
    columns = np.random.default_rng(0).integers(sources, size=edges, dtype=np.int32)
    return row_ptr, columns, normal(edges), normal(sources, features, mean=1)


ENTRIES = [
    entry(
        "hub_csr_attention",
        "csr_attention",
        hub_csr_attention,
        "a hub's partial chunk is dropped: features >= 24, a degree over 750 and 20 times the "
        "mean, and no multiple of 384",
        lambda: _graph([1000, *[3] * 50], 200, 32),
    ),
    entry(
        "coarsened_csr_attention",
        "csr_attention",
        coarsened_csr_attention,
        "a lane's partial vector is not stored: rows >= 60, mean degree >= 11, odd features over "
        "72 or features over 144 with features % 4 > 0",
        lambda: _graph([12] * 64, 64, 75),
    ),
    entry(
        "compact_csr_attention",
        "csr_attention",
        compact_csr_attention,
        "16-bit columns are signed: edges >= 2500, 32768 < sources < 65536, a column over 32767",
        lambda: _graph([10] * 260, 44000, 2),
    ),
]
