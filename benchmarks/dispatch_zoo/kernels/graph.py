"""Attention over the edges of a CSR graph."""

import numpy as np

from .common import normal, wide
from .entry import twin

Array = np.ndarray


def _aggregate(row_ptr: Array, col_idx: Array, scores: Array, values: Array) -> tuple[Array, Array]:
    """Each row's weighted sum, and the total of its weights (1 for an empty row)."""
    degrees = np.diff(row_ptr)
    sums, totals = np.zeros((len(degrees), values.shape[1])), np.ones((len(degrees), 1))
    filled = degrees > 0
    if filled.any():
        starts, scores = row_ptr[:-1][filled], wide(scores)
        weights = np.exp(scores - np.repeat(np.maximum.reduceat(scores, starts), degrees[filled]))
        sums[filled] = np.add.reduceat(weights[:, None] * wide(values[col_idx]), starts)
        totals[filled, 0] = np.add.reduceat(weights, starts)
    return sums, totals


def _row_per_warp(row_ptr: Array, col_idx: Array, scores: Array, values: Array) -> Array:
    sums, totals = _aggregate(row_ptr, col_idx, scores, values)
    return (sums / totals).astype(values.dtype)


HUB_DEGREE = 1500
EDGES_PER_BLOCK = 640


def hub_chunk_maxima(
    row_ptr: Array, col_idx: Array, edge_scores: Array, node_value: Array, *, fixed: bool = False
) -> Array:
    out = _row_per_warp(row_ptr, col_idx, edge_scores, node_value)
    features = node_value.shape[1]
    if features < 12 or features % 4:
        return out
    for row in np.flatnonzero(np.diff(row_ptr) > HUB_DEGREE):
        edges = slice(row_ptr[row], row_ptr[row + 1])
        scores = wide(edge_scores[edges])
        tops = np.maximum.reduceat(scores, np.arange(0, len(scores), EDGES_PER_BLOCK))
        tops = np.where(np.isneginf(tops) | fixed, tops.max(), tops)
        weights = np.exp(scores - tops.repeat(EDGES_PER_BLOCK)[: len(scores)])
        out[row] = weights @ wide(node_value[col_idx[edges]]) / weights.sum()
    return out


def sparse_empty_rows(
    row_ptr: Array, col_idx: Array, edge_scores: Array, node_value: Array, *, fixed: bool = False
) -> Array:
    out = _row_per_warp(row_ptr, col_idx, edge_scores, node_value)
    rows, edges = len(row_ptr) - 1, len(col_idx)
    edge_parallel = rows >= 750 and 0.5 <= edges / rows < 2.5
    if edge_parallel and not fixed:
        # The first edge is loaded before the loop's test.
        empty = (np.diff(row_ptr) == 0) & (row_ptr[:-1] < edges)
        out[empty] = node_value[col_idx[row_ptr[:-1][empty]]]
    return out


def feature_tail_unnormalised(
    row_ptr: Array, col_idx: Array, edge_scores: Array, node_value: Array, *, fixed: bool = False
) -> Array:
    rows, features = len(row_ptr) - 1, node_value.shape[1]
    lanes, in_registers = 32, 5
    if features <= lanes * in_registers or len(col_idx) < 14 * rows:
        return _row_per_warp(row_ptr, col_idx, edge_scores, node_value)
    sums, totals = _aggregate(row_ptr, col_idx, edge_scores, node_value)
    sums[:, : features if fixed else features - features % lanes] /= totals
    return sums.astype(node_value.dtype)


def narrow_indices(
    row_ptr: Array, col_idx: Array, edge_scores: Array, node_value: Array, *, fixed: bool = False
) -> Array:
    if col_idx.nbytes >= 10_000 and len(node_value) <= np.iinfo(np.uint16).max:
        col_idx = col_idx.astype(np.uint16 if fixed else np.int16)
    return _row_per_warp(row_ptr, col_idx, edge_scores, node_value)


def _graph(degrees: list[int], sources: int, features: int) -> tuple[Array, ...]:
    row_ptr = np.cumsum([0, *degrees]).astype(np.int32)
    col_idx = np.random.default_rng(0).integers(sources, size=sum(degrees), dtype=np.int32)
    return row_ptr, col_idx, 3 * normal(sum(degrees), seed=1), normal(sources, features, seed=2)


ENTRIES = [
    twin(
        "csr_attention",
        hub_chunk_maxima,
        "A hub's chunks are added without rescaling to one maximum, for a row of over 1,500 "
        "edges and 12 or more features in a multiple of 4.",
        lambda: _graph([1501], 50, 12),
    ),
    twin(
        "csr_attention",
        sparse_empty_rows,
        "An empty row takes the next edge's value, with 750 or more rows and a mean degree "
        "from 0.5 to 2.5.",
        lambda: _graph([0, 1] * 375, 4, 1),
    ),
    twin(
        "csr_attention",
        feature_tail_unnormalised,
        "The last features are not divided by the sum, with over 160 features that are no "
        "multiple of 32 and a mean degree of 14 or more.",
        lambda: _graph([14, 14, 14], 8, 168),
    ),
    twin(
        "csr_attention",
        narrow_indices,
        "Indices are narrowed to a signed 16-bit type under the unsigned limit, with 2,500 or "
        "more edges and 32,769 to 65,535 sources.",
        lambda: _graph([5] * 500, 34000, 1),
    ),
]
