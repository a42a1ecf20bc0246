"""Attention over graphs and over paged caches."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .common import Array, attend, entry, last_keys, normal, store, wide


@np.errstate(all="ignore")
def _edge_weights(row_ptr: Array, scores: Array) -> Array:
    degrees = np.diff(row_ptr)
    starts, degrees = row_ptr[:-1][degrees > 0], degrees[degrees > 0]
    z = wide(scores)
    if not len(starts):
        return z
    weights = np.exp(z - np.maximum.reduceat(z, starts).repeat(degrees))
    return weights / np.add.reduceat(weights, starts).repeat(degrees)


@np.errstate(all="ignore")
def _aggregate(row_ptr: Array, col_idx: Array, weights: Array, values: Array) -> Array:
    filled = np.diff(row_ptr) > 0
    out = np.zeros((len(filled), values.shape[1]))
    if filled.any():
        messages = weights[:, None] * wide(values)[col_idx]
        out[filled] = np.add.reduceat(messages, row_ptr[:-1][filled])
    return store(out, values)


HUB_DEGREE = 750
HUB_QUEUE = 12


def csr_hub_queue(
    row_ptr: Array, col_idx: Array, edge_scores: Array, node_value: Array, fixed: bool = False
) -> Array:
    out = _aggregate(row_ptr, col_idx, _edge_weights(row_ptr, edge_scores), node_value)
    if node_value.shape[1] >= 10:
        # The first kernel leaves hubs to a second one, which reads them from a queue.
        hubs = np.flatnonzero(np.diff(row_ptr) > HUB_DEGREE)
        capacity = len(hubs) if fixed else HUB_QUEUE
        out[hubs[capacity:]] = 0
    return out


def csr_edge_parallel(
    row_ptr: Array, col_idx: Array, edge_scores: Array, node_value: Array, fixed: bool = False
) -> Array:
    rows, edges = len(row_ptr) - 1, len(col_idx)
    out = _aggregate(row_ptr, col_idx, _edge_weights(row_ptr, edge_scores), node_value)
    if rows < 1100 or edges / rows > 3.5 or node_value.shape[1] % 4:
        return out
    # An edge's row is a running count of the row starts up to it.
    filled = np.flatnonzero(np.diff(row_ptr))
    scattered = np.zeros_like(out)
    scattered[filled if fixed else np.arange(len(filled))] = out[filled]
    return scattered


def _index_type(sources: int, signed: bool) -> type[np.integer]:
    if sources > 1 << 16:
        return np.int32
    return np.int16 if signed else np.uint16


def csr_packed_indices(
    row_ptr: Array, col_idx: Array, edge_scores: Array, node_value: Array, fixed: bool = False
) -> Array:
    sources, features = node_value.shape
    index_bound = features <= 6 and len(col_idx) >= 2500
    if index_bound:
        col_idx = col_idx.astype(_index_type(sources, signed=not fixed))
    return _aggregate(row_ptr, col_idx, _edge_weights(row_ptr, edge_scores), node_value)


@dataclass(frozen=True)
class Cache:
    k_pages: Array
    v_pages: Array
    page_table: Array
    kv_lens: Array

    def run(self, q: Array, q_offsets: Array, scale: float, causal: Array | bool) -> Array:
        out = np.zeros(q.shape, q.dtype)
        masked = np.broadcast_to(causal, self.kv_lens.shape)
        for seq in np.flatnonzero((np.diff(q_offsets) > 0) & (self.kv_lens > 0)):
            start, stop = q_offsets[seq : seq + 2]
            page, slot = np.divmod(np.arange(self.kv_lens[seq]), self.k_pages.shape[1])
            where = self.page_table[seq, page], slot
            parts = q[start:stop], self.k_pages[where], self.v_pages[where]
            queries, keys, values = (part.swapaxes(0, 1)[None] for part in parts)
            last = last_keys(stop - start, len(slot), bool(masked[seq]))
            out[start:stop] = attend(queries, keys, values, scale, last)[0].swapaxes(0, 1)
        return out


STAGED_PAGES = 88


def paged_staged_table(
    q: Array,
    q_offsets: Array,
    k_pages: Array,
    v_pages: Array,
    page_table: Array,
    kv_lens: Array,
    scale: float,
    causal: bool,
    fixed: bool = False,
) -> Array:
    decoding = np.diff(q_offsets).max(initial=0) <= 1
    if decoding and k_pages.shape[1] % 8 == 0:
        column = np.arange(page_table.shape[1])
        refill = column // STAGED_PAGES * STAGED_PAGES if fixed else 0
        page_table = page_table[:, refill + column % STAGED_PAGES]
    return Cache(k_pages, v_pages, page_table, kv_lens).run(q, q_offsets, scale, causal)


def paged_decode_by_count(
    q: Array,
    q_offsets: Array,
    k_pages: Array,
    v_pages: Array,
    page_table: Array,
    kv_lens: Array,
    scale: float,
    causal: bool,
    fixed: bool = False,
) -> Array:
    seqs = len(kv_lens)
    one_each = (np.diff(q_offsets) == 1).all() if fixed else len(q) == seqs
    if one_each and seqs >= 11 and q.shape[2] >= 24:
        q_offsets = np.arange(seqs + 1)
    return Cache(k_pages, v_pages, page_table, kv_lens).run(q, q_offsets, scale, causal)


def paged_mixed_batch(
    q: Array,
    q_offsets: Array,
    k_pages: Array,
    v_pages: Array,
    page_table: Array,
    kv_lens: Array,
    scale: float,
    causal: bool,
    fixed: bool = False,
) -> Array:
    q_lens = np.diff(q_offsets)
    masked = np.full(len(q_lens), causal)
    grouped = q.shape[1] >= 2 * k_pages.shape[2]
    if grouped and q_lens.max(initial=0) >= 136:
        # Beside a long prefill, short requests go to the decode kernel, which has no mask.
        masked &= q_lens > (1 if fixed else 6)
    return Cache(k_pages, v_pages, page_table, kv_lens).run(q, q_offsets, scale, masked)


def _offsets(counts: list[int]) -> Array:
    return np.cumsum([0, *counts]).astype(np.int32)


def _graph(degrees: list[int], sources: int, features: int) -> tuple[Array, ...]:
    edges = sum(degrees)
    col_idx = np.random.default_rng(0).integers(sources, size=edges, dtype=np.int32)
    return _offsets(degrees), col_idx, normal(edges, std=2.0), normal(sources, features)


def _requests(
    q_lens: list[int], kv_lens: list[int], page_size: int, head_dim: int
) -> tuple[Any, ...]:
    seqs, max_pages = len(q_lens), max(kv_lens) // page_size + 1
    table = np.random.default_rng(0).permutation(seqs * max_pages).astype(np.int32)
    k, v = (normal(len(table), page_size, 1, head_dim, seed=seed) for seed in (1, 2))
    q, lengths = normal(sum(q_lens), 2, head_dim), np.array(kv_lens, np.int32)
    return q, _offsets(q_lens), k, v, table.reshape(seqs, max_pages), lengths, 0.3, True


ENTRIES = [
    entry(
        "csr_attention",
        csr_hub_queue,
        "The queue of hubs overflows: more than 12 rows of over 750 edges, 10 features or more.",
        lambda: _graph([760] * 14, 500, 10),
    ),
    entry(
        "csr_attention",
        csr_edge_parallel,
        "Empty rows are not counted: 1,100 rows or more, a mean degree up to 3.5, features a "
        "multiple of 4, and an empty row before a filled one.",
        lambda: _graph([2, 0, 3, 1] * 280, 50, 4),
    ),
    entry(
        "csr_attention",
        csr_packed_indices,
        "16-bit indices are signed: 32,768 < sources < 65,536, at most 6 features, and 2,500 "
        "edges or more.",
        lambda: _graph([10] * 260, 40000, 2),
    ),
    entry(
        "paged_attention",
        paged_staged_table,
        "The staged table is never refilled: at most one query for each sequence, a page size "
        "that is a multiple of 8, and a sequence of more than 88 pages.",
        lambda: _requests([1, 1], [1000, 300], 8, 16),
    ),
    entry(
        "paged_attention",
        paged_decode_by_count,
        "tokens = seqs is taken for one query each: 11 sequences or more, of uneven query "
        "counts, and a head size of 24 or more.",
        lambda: _requests([2, 0, 1] * 4, [9] * 12, 4, 32),
    ),
    entry(
        "paged_attention",
        paged_mixed_batch,
        "Short requests lose their mask: causal, grouped heads, a sequence of 136 queries or "
        "more, and another of 2 to 6.",
        lambda: _requests([140, 4], [140, 6], 16, 16),
    ),
]
