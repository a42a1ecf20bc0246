"""Attention over a paged cache."""

from collections.abc import Callable

import numpy as np

from .common import attend, last_keys, normal
from .entry import twin

Array = np.ndarray
# From the positions of a sequence's keys to their columns in the page table and slots in the page.
Locate = Callable[[Array], tuple[Array, Array]]


def _run(
    q: Array,
    q_offsets: Array,
    cache: tuple[Array, Array],
    page_table: Array,
    kv_lens: Array,
    scale: float,
    causal: bool,
    locate: Locate | None = None,
) -> Array:
    out = np.zeros(q.shape, q.dtype)
    for seq in np.flatnonzero((np.diff(q_offsets) > 0) & (kv_lens > 0)):
        tokens, keys = slice(q_offsets[seq], q_offsets[seq + 1]), np.arange(kv_lens[seq])
        columns, slots = locate(keys) if locate else np.divmod(keys, cache[0].shape[1])
        k, v = (pages[page_table[seq, columns], slots].swapaxes(0, 1)[None] for pages in cache)
        queries = q[tokens].swapaxes(0, 1)[None]
        last = last_keys(queries.shape[2], len(keys), causal)
        out[tokens] = attend(queries, k, v, scale, last)[0].swapaxes(0, 1)
    return out


PARTITION = 512


def partition_splits_page(
    q: Array,
    q_offsets: Array,
    k_pages: Array,
    v_pages: Array,
    page_table: Array,
    kv_lens: Array,
    scale: float,
    causal: bool,
    *,
    fixed: bool = False,
) -> Array:
    page_size = k_pages.shape[1]

    def by_partition(keys: Array) -> tuple[Array, Array]:
        partition, within = np.divmod(keys, PARTITION)
        start = PARTITION if fixed else PARTITION // page_size * page_size
        return np.divmod(partition * start + within, page_size)

    few_queries = np.diff(q_offsets).max(initial=0) <= 4
    partitioned = few_queries and kv_lens.max(initial=0) > PARTITION and page_size <= PARTITION
    locate = by_partition if partitioned else None
    return _run(q, q_offsets, (k_pages, v_pages), page_table, kv_lens, scale, causal, locate)


MIN_CASCADE_SEQS, MIN_CASCADE_KEYS = 3, 24


def cascade_prefix_length(
    q: Array,
    q_offsets: Array,
    k_pages: Array,
    v_pages: Array,
    page_table: Array,
    kv_lens: Array,
    scale: float,
    causal: bool,
    *,
    fixed: bool = False,
) -> Array:
    if len(kv_lens) >= MIN_CASCADE_SEQS:
        shared_pages = np.cumprod((page_table == page_table[0]).all(axis=0)).sum()
        prefix = min(shared_pages * k_pages.shape[1], kv_lens.min() if fixed else kv_lens.max())
        if prefix >= MIN_CASCADE_KEYS:
            kv_lens = prefix + np.maximum(kv_lens - prefix, 0)
    return _run(q, q_offsets, (k_pages, v_pages), page_table, kv_lens, scale, causal)


def staged_table_wraps(
    q: Array,
    q_offsets: Array,
    k_pages: Array,
    v_pages: Array,
    page_table: Array,
    kv_lens: Array,
    scale: float,
    causal: bool,
    *,
    table_bytes: int = 768,
    fixed: bool = False,
) -> Array:
    page_size, kv_heads = k_pages.shape[1:3]
    staged = table_bytes // page_table.itemsize

    def from_shared_memory(keys: Array) -> tuple[Array, Array]:
        return keys // page_size % staged, keys % page_size

    reused = q.shape[1] >= 4 * kv_heads and not (fixed and page_table.shape[1] > staged)
    locate = from_shared_memory if reused else None
    return _run(q, q_offsets, (k_pages, v_pages), page_table, kv_lens, scale, causal, locate)


GRAPH_BATCH_SIZES = (8, 16, *range(24, 257, 8))


def decode_inferred_from_counts(
    q: Array,
    q_offsets: Array,
    k_pages: Array,
    v_pages: Array,
    page_table: Array,
    kv_lens: Array,
    scale: float,
    causal: bool,
    *,
    fixed: bool = False,
) -> Array:
    seqs = len(kv_lens)
    decode_only = (np.diff(q_offsets) == 1).all() if fixed else len(q) == seqs
    if decode_only and seqs in GRAPH_BATCH_SIZES:
        q_offsets = np.arange(seqs + 1)
    return _run(q, q_offsets, (k_pages, v_pages), page_table, kv_lens, scale, causal)


def _batch(
    q_lens: list[int], kv_lens: list[int], page_size: int, heads: int = 1, shared: bool = False
) -> tuple[Array | float | bool, ...]:
    seqs, max_pages = len(kv_lens), -(-max(kv_lens) // page_size)
    table = np.arange(seqs * max_pages, dtype=np.int32).reshape(seqs, max_pages)
    if shared:
        table[:] = table[0]
    k, v = (normal(table.size, page_size, 1, 4, seed=seed) for seed in (1, 2))
    q, offsets = normal(sum(q_lens), heads, 4), np.cumsum([0, *q_lens]).astype(np.int32)
    return q, offsets, k, v, table, np.array(kv_lens, np.int32), 1.0, False


ENTRIES = [
    twin(
        "paged_attention",
        partition_splits_page,
        "Partitions of 512 keys are taken to start on a page, with at most 4 queries a "
        "sequence, over 512 keys and a smaller page size that does not divide 512.",
        lambda: _batch([4], [560], 48),
    ),
    twin(
        "paged_attention",
        cascade_prefix_length,
        "A shared prefix is not cut to the shortest sequence, when 3 or more sequences all "
        "share first pages holding 24 or more keys and one of them ends inside those pages.",
        lambda: _batch([1, 1, 1], [24, 24, 3], 8, shared=True),
    ),
    twin(
        "paged_attention",
        staged_table_wraps,
        "The page table staged in shared memory wraps, with a group of 4 or more and a "
        "sequence of over 192 pages.",
        lambda: _batch([1], [230], 1, heads=4),
    ),
    twin(
        "paged_attention",
        decode_inferred_from_counts,
        "A batch with as many tokens as sequences is taken for pure decode, when that count is "
        "a multiple of 8 up to 256 and some sequence has no query.",
        lambda: _batch([2, 0, 1, 1, 1, 1, 1, 1], [2] * 8, 2),
    ),
]
