"""Paged attention."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .paths import attend, key_limits, quiet, store
from .witnesses import entry, normal


@dataclass(frozen=True)
class Batch:
    q: np.ndarray
    offsets: np.ndarray
    k_pages: np.ndarray
    v_pages: np.ndarray
    table: np.ndarray
    lens: np.ndarray

    @property
    def page_size(self) -> int:
        return self.k_pages.shape[1]

    @property
    def longest_query(self) -> int:
        return int(np.diff(self.offsets).max(initial=0))

    def run(self, scale: float, causal: bool, positions: np.ndarray | None = None) -> np.ndarray:
        """`positions` says where in its sequence's pages each key is read."""
        out = np.zeros(self.q.shape)
        for seq in np.flatnonzero((np.diff(self.offsets) > 0) & (self.lens > 0)):
            tokens, length = slice(*self.offsets[seq : seq + 2]), int(self.lens[seq])
            keys = np.arange(length) if positions is None else positions[:length]
            slots = self.table[seq, keys // self.page_size], keys % self.page_size
            gathered = self.q[tokens], self.k_pages[slots], self.v_pages[slots]
            q, k, v = (x.swapaxes(0, 1)[None] for x in gathered)
            result, _ = attend(q, k, v, scale, key_limits(q.shape[2], length, causal))
            out[tokens] = result[0].swapaxes(0, 1)
        return store(out, self.q)


PARTITION = 512
PARTITION_FROM = 1200


@quiet
def partitioned_paged_attention(
    q: np.ndarray,
    q_offsets: np.ndarray,
    k_pages: np.ndarray,
    v_pages: np.ndarray,
    page_table: np.ndarray,
    kv_lens: np.ndarray,
    scale: float,
    causal: bool,
    fixed: bool = False,
) -> np.ndarray:
    batch = Batch(q, q_offsets, k_pages, v_pages, page_table, kv_lens)
    longest = int(kv_lens.max(initial=0))
    if longest < PARTITION_FROM or batch.longest_query > 4 or batch.page_size > PARTITION:
        return batch.run(scale, causal)
    partition, within = np.divmod(np.arange(longest), PARTITION)
    span = PARTITION if fixed else PARTITION // batch.page_size * batch.page_size
    return batch.run(scale, causal, partition * span + within)


def shared_prefix(batch: Batch, min_seqs: int = 5, min_tokens: int = 40) -> int:
    """The keys that all sequences share, or 0 if a cascade would not pay."""
    if len(batch.table) < min_seqs:
        return 0
    same = (batch.table == batch.table[0]).all(axis=0)
    tokens = min(int(np.cumprod(same).sum()) * batch.page_size, int(batch.lens.max()))
    return tokens if tokens >= min_tokens else 0


@quiet
def cascade_paged_attention(
    q: np.ndarray,
    q_offsets: np.ndarray,
    k_pages: np.ndarray,
    v_pages: np.ndarray,
    page_table: np.ndarray,
    kv_lens: np.ndarray,
    scale: float,
    causal: bool,
    fixed: bool = False,
) -> np.ndarray:
    batch = Batch(q, q_offsets, k_pages, v_pages, page_table, kv_lens)
    prefix = shared_prefix(batch)
    if prefix:
        prefix = min(prefix, int(kv_lens.min())) if fixed else prefix
        batch = replace(batch, lens=prefix + np.maximum(kv_lens - prefix, 0))
    return batch.run(scale, causal)


@quiet
def staged_table_paged_attention(
    q: np.ndarray,
    q_offsets: np.ndarray,
    k_pages: np.ndarray,
    v_pages: np.ndarray,
    page_table: np.ndarray,
    kv_lens: np.ndarray,
    scale: float,
    causal: bool,
    fixed: bool = False,
    staged_entries: int = 3 * 32,
) -> np.ndarray:
    batch = Batch(q, q_offsets, k_pages, v_pages, page_table, kv_lens)
    if q.shape[1] >= 4 * k_pages.shape[2] and batch.page_size % 8 == 0:
        # The grouped kernel keeps a ring of table entries in shared memory.
        lap, slot = np.divmod(np.arange(page_table.shape[1]), staged_entries)
        refills = lap if fixed else np.zeros_like(lap)
        batch = replace(batch, table=page_table[:, refills * staged_entries + slot])
    return batch.run(scale, causal)


@quiet
def decode_paged_attention(
    q: np.ndarray,
    q_offsets: np.ndarray,
    k_pages: np.ndarray,
    v_pages: np.ndarray,
    page_table: np.ndarray,
    kv_lens: np.ndarray,
    scale: float,
    causal: bool,
    fixed: bool = False,
) -> np.ndarray:
    batch = Batch(q, q_offsets, k_pages, v_pages, page_table, kv_lens)
    tokens, _, head_dim = q.shape
    one_each = tokens == len(kv_lens) and not (fixed and batch.longest_query > 1)
    if one_each and tokens >= 14 and head_dim >= 48:
        batch = replace(batch, offsets=np.arange(tokens + 1))
    return batch.run(scale, causal)


def _arguments(
    q_lens: list[int],
    kv_lens: list[int],
    page_size: int,
    q_heads: int = 2,
    head_dim: int = 16,
    shared_pages: int = 0,
) -> tuple[Any, ...]:
    width = -(-max(kv_lens) // page_size)
    table = np.arange(len(kv_lens) * width, dtype=np.int32).reshape(-1, width)
    table[:, :shared_pages] = table[0, :shared_pages]
    k, v = (normal(table.size, page_size, 1, head_dim, seed=seed) for seed in (1, 2))
    q, offsets = normal(sum(q_lens), q_heads, head_dim), np.cumsum([0, *q_lens], dtype=np.int32)
    return q, offsets, k, v, table, np.array(kv_lens, np.int32), 0.3, True


ENTRIES = [
    entry(
        "partitioned_paged_attention",
        "paged_attention",
        partitioned_paged_attention,
        "partitions start on whole pages: a kv_len >= 1200, no q_len over 4, a page size below "
        "512 that does not divide it",
        lambda: _arguments([1, 1], [1300, 90], 48),
    ),
    entry(
        "cascade_paged_attention",
        "paged_attention",
        cascade_paged_attention,
        "the prefix is not clamped to the shortest sequence: 5 sequences or more share leading "
        "pages of 40 keys or more, and one ends inside them",
        lambda: _arguments([1] * 5, [60, 55, 34, 64, 50], 16, shared_pages=3),
    ),
    entry(
        "staged_table_paged_attention",
        "paged_attention",
        staged_table_paged_attention,
        "the ring is never refilled: group >= 4, page_size % 8 == 0, a sequence of over 96 pages",
        lambda: _arguments([1], [1000], 8, q_heads=4),
    ),
    entry(
        "decode_paged_attention",
        "paged_attention",
        decode_paged_attention,
        "tokens == seqs is taken for one each: tokens == seqs >= 14, head_dim >= 48, ragged q_lens",
        lambda: _arguments([3, 0, 0, *[1] * 11], [9] * 14, 4, head_dim=64),
    ),
]
