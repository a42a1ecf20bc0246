"""Operators on paged KV caches."""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..kernels.common import cdiv, random_lens
from ..kernels.entry import Entry


def mla_decode_reference(
    q: Tensor, cache: Tensor, block_table: Tensor, cache_seqlens: Tensor, dv: int
) -> Tensor:
    out = q.new_zeros(*q.shape[:2], dv)
    for i, n in enumerate(cache_seqlens.tolist()):
        kv = cache[block_table[i, : -(-n // cache.shape[1])].long()].flatten(0, 1)[:n]
        out[i] = (q[i] @ kv.T * q.shape[-1] ** -0.5).softmax(-1) @ kv[:, :dv]
    return out


def _mla_decode(
    q: Tensor, cache: Tensor, block_table: Tensor, cache_seqlens: Tensor, dv: int, bug: bool
) -> Tensor:
    assert q.shape[-1] == cache.shape[-1] and dv <= q.shape[-1]
    page = cache.shape[1]
    out = q.new_zeros(*q.shape[:2], dv)
    for i, n in enumerate(cache_seqlens.tolist()):
        if n == 0:
            continue
        splits = min(8, -(-n // 256))
        step = n // splits if bug else -(-n // splits)
        parts, tops, totals = [], [], []
        for j in range(splits):
            t = torch.arange(j * step, min((j + 1) * step, n))
            kv = cache[block_table[i, t // page].long(), t % page]
            s = q[i] @ kv.T * q.shape[-1] ** -0.5
            tops.append(s.amax(-1, keepdim=True))
            p = (s - tops[-1]).exp()
            totals.append(p.sum(-1, keepdim=True))
            parts.append(p @ kv[:, :dv])
        w = torch.stack(tops).softmax(0)
        out[i] = (w * torch.stack(parts)).sum(0) / (w * torch.stack(totals)).sum(0)
    return out


def mla_decode_correct(
    q: Tensor, cache: Tensor, block_table: Tensor, cache_seqlens: Tensor, dv: int
) -> Tensor:
    return _mla_decode(q, cache, block_table, cache_seqlens, dv, bug=False)


def mla_decode_faulty(
    q: Tensor, cache: Tensor, block_table: Tensor, cache_seqlens: Tensor, dv: int
) -> Tensor:
    return _mla_decode(q, cache, block_table, cache_seqlens, dv, bug=True)


def _mla_decode_inputs(lens: list[int]) -> tuple[Any, ...]:
    width = -(-max(lens) // 16)
    table = torch.randperm(len(lens) * width).int().view(len(lens), width)
    q, cache = torch.randn(len(lens), 4, 40), torch.randn(table.numel(), 16, 40)
    return q, cache, table, torch.tensor(lens, dtype=torch.int32), 32


def mla_decode_example() -> tuple[Any, ...]:
    return _mla_decode_inputs([19, 48, 70])


def mla_decode_build(
    batch: int = 3,
    longest: int = 70,
    heads: int = 4,
    dv: int = 32,
    rope_dim: int = 8,
    block_size: int = 16,
) -> tuple[Any, ...]:
    width = cdiv(longest, block_size)
    table = torch.randperm(batch * width).int().view(batch, width)
    q = torch.randn(batch, heads, dv + rope_dim)
    cache = torch.randn(batch * width, block_size, dv + rope_dim)
    return q, cache, table, torch.randint(1, longest + 1, (batch,), dtype=torch.int32), dv


def mla_decode_witness() -> tuple[Any, ...]:
    return _mla_decode_inputs([19, 257, 515])


def copy_blocks_reference(
    key_cache: Tensor, value_cache: Tensor, block_mapping: Tensor
) -> tuple[Tensor, Tensor]:
    for src, dst in block_mapping.tolist():
        key_cache[dst] = key_cache[src]
        value_cache[dst] = value_cache[src]
    return key_cache, value_cache


def _copy_blocks(
    key_cache: Tensor, value_cache: Tensor, block_mapping: Tensor, bug: bool
) -> tuple[Tensor, Tensor]:
    # All pairs run at once: destinations are distinct, and none is also a source.
    src, dst = block_mapping[:, :1], block_mapping[:, 1:]
    _, size, heads, dim = key_cache.shape
    numel = size * heads * dim
    threads = min(1024, numel)
    i = torch.arange(numel // threads * threads if bug else numel)
    t, h, d = i // (heads * dim), i // dim % heads, i % dim
    for cache in (key_cache, value_cache):
        cache[dst, t, h, d] = cache[src, t, h, d]
    return key_cache, value_cache


def copy_blocks_correct(
    key_cache: Tensor, value_cache: Tensor, block_mapping: Tensor
) -> tuple[Tensor, Tensor]:
    return _copy_blocks(key_cache, value_cache, block_mapping, bug=False)


def copy_blocks_faulty(
    key_cache: Tensor, value_cache: Tensor, block_mapping: Tensor
) -> tuple[Tensor, Tensor]:
    return _copy_blocks(key_cache, value_cache, block_mapping, bug=True)


def _copy_blocks_inputs(heads: int) -> tuple[Any, ...]:
    key_cache, value_cache = (torch.randn(14, 16, heads, 32).bfloat16() for _ in range(2))
    blocks = torch.randperm(14)
    mapping = torch.stack([blocks[:3].repeat_interleave(2), blocks[3:9]], dim=1)
    return key_cache, value_cache, mapping


def copy_blocks_example() -> tuple[Any, ...]:
    return _copy_blocks_inputs(2)


def copy_blocks_build(
    copies: int = 6, other_blocks: int = 8, block_size: int = 16, heads: int = 2, dim: int = 32
) -> tuple[Any, ...]:
    # A source may repeat. Destinations are distinct, and none of them is a source.
    blocks = torch.randperm(other_blocks + copies)
    sources = blocks[torch.randint(0, other_blocks, (copies,))]
    caches = (torch.randn(len(blocks), block_size, heads, dim).bfloat16() for _ in range(2))
    return *caches, torch.stack([sources, blocks[other_blocks:]], dim=1)


def copy_blocks_witness() -> tuple[Any, ...]:
    return _copy_blocks_inputs(3)


def kv_indices_reference(
    req_to_token: Tensor, req_pool_indices: Tensor, seq_lens: Tensor, kv_indptr: Tensor
) -> Tensor:
    pairs = zip(req_pool_indices.tolist(), seq_lens.tolist(), strict=True)
    return torch.cat([req_to_token[r, :n] for r, n in pairs])


def _kv_indices(
    req_to_token: Tensor, req_pool_indices: Tensor, seq_lens: Tensor, kv_indptr: Tensor, bug: bool
) -> Tensor:
    out = req_to_token.new_zeros(int(kv_indptr[-1]))
    lane = torch.arange(512)
    for lo in range(0, int(seq_lens.max()), 512):
        b, j = (lo + lane < seq_lens[:, None]).nonzero(as_tuple=True)
        out[kv_indptr[b] + lo + j] = req_to_token[req_pool_indices[b], j if bug else lo + j]
    return out


def kv_indices_correct(
    req_to_token: Tensor, req_pool_indices: Tensor, seq_lens: Tensor, kv_indptr: Tensor
) -> Tensor:
    return _kv_indices(req_to_token, req_pool_indices, seq_lens, kv_indptr, bug=False)


def kv_indices_faulty(
    req_to_token: Tensor, req_pool_indices: Tensor, seq_lens: Tensor, kv_indptr: Tensor
) -> Tensor:
    return _kv_indices(req_to_token, req_pool_indices, seq_lens, kv_indptr, bug=True)


def _kv_indices_inputs(context: int) -> tuple[Any, ...]:
    req_to_token = torch.randperm(9 * context).int().view(9, context)
    seq_lens = torch.randint(context // 2, context + 1, (5,), dtype=torch.int32)
    return req_to_token, torch.randperm(9)[:5], seq_lens, F.pad(seq_lens.cumsum(0), (1, 0)).int()


def kv_indices_example() -> tuple[Any, ...]:
    return _kv_indices_inputs(48)


def kv_indices_build(batch: int = 5, context: int = 48, spare_rows: int = 4) -> tuple[Any, ...]:
    rows, lens = batch + spare_rows, random_lens(batch, 0, context)
    req_to_token = torch.randperm(rows * context).int().view(rows, context)
    seq_lens = torch.tensor(lens, dtype=torch.int32)
    return (
        req_to_token,
        torch.randperm(rows)[:batch],
        seq_lens,
        F.pad(seq_lens.cumsum(0), (1, 0)).int(),
    )


def kv_indices_witness() -> tuple[Any, ...]:
    return _kv_indices_inputs(1100)


def quest_scores_reference(
    q: Tensor, k_pages: Tensor, indptr: Tensor, indices: Tensor, last_page_len: Tensor
) -> Tensor:
    # An upper bound on the attention logit, for each listed page and head.
    out = q.new_zeros(len(indices), q.shape[1])
    for b, (lo, hi) in enumerate(pairwise(indptr.tolist())):
        if lo == hi:
            continue
        pages = k_pages[indices[lo:hi].long()] * q[b]
        out[lo:hi] = pages.amax(1).sum(-1)
        out[hi - 1] = pages[-1, : int(last_page_len[b])].amax(0).sum(-1)
    return out


def _quest_scores(
    q: Tensor, k_pages: Tensor, indptr: Tensor, indices: Tensor, last_page_len: Tensor, bug: bool
) -> Tensor:
    size = k_pages.shape[1]
    slot = torch.arange(len(indices))
    req = torch.searchsorted(indptr[1:].long().contiguous(), slot, right=True)
    used = torch.where(slot == indptr[req + 1] - 1, last_page_len[req], size)
    stale = (torch.arange(size) >= used[:, None])[:, :, None, None]
    k = k_pages[indices.long()]
    fill = 0.0 if bug else torch.inf
    low, high = k.masked_fill(stale, fill).amin(1), k.masked_fill(stale, -fill).amax(1)
    return torch.maximum(q[req] * low, q[req] * high).sum(-1)


def quest_scores_correct(
    q: Tensor, k_pages: Tensor, indptr: Tensor, indices: Tensor, last_page_len: Tensor
) -> Tensor:
    return _quest_scores(q, k_pages, indptr, indices, last_page_len, bug=False)


def quest_scores_faulty(
    q: Tensor, k_pages: Tensor, indptr: Tensor, indices: Tensor, last_page_len: Tensor
) -> Tensor:
    return _quest_scores(q, k_pages, indptr, indices, last_page_len, bug=True)


def _quest_scores_inputs(lens: list[int]) -> tuple[Any, ...]:
    n = torch.tensor(lens, dtype=torch.int32)
    indptr = F.pad(((n + 15) // 16).cumsum(0), (1, 0)).int()
    indices = torch.randperm(12)[: int(indptr[-1])].int()
    q, k_pages = torch.randn(len(lens), 2, 8), torch.randn(12, 16, 2, 8)
    return q, k_pages, indptr, indices, (n - 1) % 16 + 1


def quest_scores_example() -> tuple[Any, ...]:
    return _quest_scores_inputs([32, 64, 16])


def quest_scores_build(
    batch: int = 3, longest: int = 64, heads: int = 2, dim: int = 8, page_size: int = 16
) -> tuple[Any, ...]:
    lens = torch.randint(0, longest + 1, (batch,), dtype=torch.int32)
    indptr = F.pad(((lens + page_size - 1) // page_size).cumsum(0), (1, 0)).int()
    pool = batch * cdiv(longest, page_size) + 2
    indices = torch.randperm(pool)[: int(indptr[-1])].int()
    q, k_pages = torch.randn(batch, heads, dim), torch.randn(pool, page_size, heads, dim)
    return q, k_pages, indptr, indices, torch.where(lens > 0, (lens - 1) % page_size + 1, 0)


def quest_scores_witness() -> tuple[Any, ...]:
    return _quest_scores_inputs([33, 50, 16])


def indexer_logits_reference(
    q: Tensor,
    k_cache: Tensor,
    weights: Tensor,
    context_lens: Tensor,
    block_tables: Tensor,
    max_model_len: int,
) -> Tensor:
    batch, next_n = q.shape[:2]
    out = q.new_full((batch, next_n, max_model_len), -torch.inf)
    for b, n in enumerate(context_lens.tolist()):
        k = k_cache[block_tables[b, : -(-n // k_cache.shape[1])].long()].flatten(0, 1)[:n]
        s = ((q[b] @ k.T).relu() * weights[b, :, :, None]).sum(1)
        future = torch.arange(n) > torch.arange(n - next_n, n)[:, None]
        out[b, :, :n] = s.masked_fill(future, -torch.inf)
    return out


def _indexer_logits(
    q: Tensor,
    k_cache: Tensor,
    weights: Tensor,
    context_lens: Tensor,
    block_tables: Tensor,
    max_model_len: int,
    bug: bool,
) -> Tensor:
    batch, next_n = q.shape[:2]
    size = k_cache.shape[1]
    out = q.new_full((batch, next_n, max_model_len), -torch.inf)
    last = context_lens[:, None] - next_n + torch.arange(next_n)
    if bug:
        last = (context_lens[:, None] - 1).expand(-1, next_n)
    for lo in range(0, int(context_lens.max()), 256):
        t = torch.arange(lo, min(lo + 256, int(context_lens.max())))
        blocks = torch.where(t < context_lens[:, None], block_tables[:, t // size], 0)
        s = torch.einsum("bnhd,btd->bnht", q, k_cache[blocks.long(), t % size]).relu()
        s = (s * weights[..., None]).sum(2)
        out[:, :, t] = s.masked_fill(t > last[..., None], -torch.inf)
    return out


def indexer_logits_correct(
    q: Tensor,
    k_cache: Tensor,
    weights: Tensor,
    context_lens: Tensor,
    block_tables: Tensor,
    max_model_len: int,
) -> Tensor:
    return _indexer_logits(
        q, k_cache, weights, context_lens, block_tables, max_model_len, bug=False
    )


def indexer_logits_faulty(
    q: Tensor,
    k_cache: Tensor,
    weights: Tensor,
    context_lens: Tensor,
    block_tables: Tensor,
    max_model_len: int,
) -> Tensor:
    return _indexer_logits(q, k_cache, weights, context_lens, block_tables, max_model_len, bug=True)


def _indexer_logits_inputs(next_n: int) -> tuple[Any, ...]:
    lens = torch.randint(4, 41, (3,), dtype=torch.int32)
    tables = torch.randperm(20)[:15].int().view(3, 5)
    tables[torch.arange(5) * 8 >= lens[:, None]] = -1
    q, weights = torch.randn(3, next_n, 4, 16), torch.randn(3, next_n, 4)
    return q, torch.randn(20, 8, 16), weights, lens, tables, 40


def indexer_logits_example() -> tuple[Any, ...]:
    return _indexer_logits_inputs(1)


def indexer_logits_build(
    batch: int = 3,
    next_n: int = 1,
    max_model_len: int = 40,
    heads: int = 4,
    dim: int = 16,
    block_size: int = 8,
) -> tuple[Any, ...]:
    assert next_n <= max_model_len  # the context counts the new tokens
    lens = torch.randint(next_n, max_model_len + 1, (batch,), dtype=torch.int32)
    width = cdiv(max_model_len, block_size)
    tables = torch.randperm(batch * width).int().view(batch, width)
    tables[torch.arange(width) * block_size >= lens[:, None]] = -1
    q, weights = torch.randn(batch, next_n, heads, dim), torch.randn(batch, next_n, heads)
    return q, torch.randn(batch * width, block_size, dim), weights, lens, tables, max_model_len


def indexer_logits_witness() -> tuple[Any, ...]:
    return _indexer_logits_inputs(2)


ENTRIES: list[Entry] = [
    Entry(
        "mla_decode",
        mla_decode_reference,
        mla_decode_correct,
        mla_decode_faulty,
        mla_decode_example,
        mla_decode_build,
        mla_decode_witness,
        "The split length is rounded down, so a split sequence loses its last tokens.",
    ),
    Entry(
        "copy_blocks",
        copy_blocks_reference,
        copy_blocks_correct,
        copy_blocks_faulty,
        copy_blocks_example,
        copy_blocks_build,
        copy_blocks_witness,
        "The strided loop drops the remainder of a block larger than 1024 elements.",
    ),
    Entry(
        "kv_indices",
        kv_indices_reference,
        kv_indices_correct,
        kv_indices_faulty,
        kv_indices_example,
        kv_indices_build,
        kv_indices_witness,
        "The load misses the loop offset, so tokens past 512 repeat the first ones.",
    ),
    Entry(
        "quest_scores",
        quest_scores_reference,
        quest_scores_correct,
        quest_scores_faulty,
        quest_scores_example,
        quest_scores_build,
        quest_scores_witness,
        "Unused slots of the last page load as zero and join the minimum and maximum.",
    ),
    Entry(
        "indexer_logits",
        indexer_logits_reference,
        indexer_logits_correct,
        indexer_logits_faulty,
        indexer_logits_example,
        indexer_logits_build,
        indexer_logits_witness,
        "All query tokens of a request see the whole context, with no causal offset.",
    ),
]
