"""Operators on a paged KV cache."""

from typing import Any

import torch
from torch import Tensor

from .common import (
    INF,
    cdiv,
    indptr,
    random_lens,
    softmax_finish,
    softmax_start,
    softmax_step,
    wide,
)
from .entry import Entry


def attend(q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
    """Plain attention of one query [heads, dim] on [tokens, kv_heads, dim]."""
    group = q.shape[0] // k.shape[1]
    k, v = wide(k).repeat_interleave(group, 1), wide(v).repeat_interleave(group, 1)
    probs = (torch.einsum("hd,khd->hk", wide(q), k) * scale).softmax(-1)
    return torch.einsum("hk,khd->hd", probs, v).to(q.dtype)


# Decode attention. Caches are [blocks, block_size, kv_heads, dim]; lengths fit the table.


def paged_attention_reference(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    max_seq_len: int,
    scale: float,
) -> Tensor:
    outputs = []
    for i, length in enumerate(seq_lens.tolist()):
        blocks = block_tables[i, : cdiv(length, key_cache.shape[1])]
        k, v = key_cache[blocks].flatten(0, 1), value_cache[blocks].flatten(0, 1)
        outputs.append(attend(query[i], k[:length], v[:length], scale))
    return torch.stack(outputs)


def paged_attention_kernel(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    max_seq_len: int,
    scale: float,
    bug: bool,
) -> Tensor:
    heads, (_, block_size, kv_heads, _) = query.shape[1], key_cache.shape
    assert heads % kv_heads == 0
    head = torch.arange(heads)
    kv_head = head % kv_heads if bug else head // (heads // kv_heads)
    partition = 64
    out = query.new_zeros(query.shape)
    for i, length in enumerate(seq_lens.tolist()):
        q = wide(query[i, :, None])
        state = softmax_start(q)
        for p in range(cdiv(max_seq_len, partition)):
            if p * partition >= length:
                break
            pos = torch.arange(p * partition, min((p + 1) * partition, length))
            where = block_tables[i, pos // block_size], pos % block_size, kv_head[:, None]
            k, v = wide(key_cache[where]), wide(value_cache[where])
            state = softmax_step(state, q @ k.mT * scale, v)
        out[i] = softmax_finish(state)[:, 0]
    return out


def paged_attention_correct(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    max_seq_len: int,
    scale: float,
) -> Tensor:
    return paged_attention_kernel(
        query, key_cache, value_cache, block_tables, seq_lens, max_seq_len, scale, bug=False
    )


def paged_attention_faulty(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    max_seq_len: int,
    scale: float,
) -> Tensor:
    return paged_attention_kernel(
        query, key_cache, value_cache, block_tables, seq_lens, max_seq_len, scale, bug=True
    )


def paged_attention_inputs(
    lens: list[int], heads: int, kv_heads: int, block_size: int = 8
) -> tuple[Any, ...]:
    query = torch.randn(len(lens), heads, 16)
    key_cache, value_cache = (torch.randn(20, block_size, kv_heads, 16) for _ in range(2))
    tables = torch.randint(0, 20, (len(lens), cdiv(max(lens), block_size)), dtype=torch.int32)
    seq_lens = torch.tensor(lens, dtype=torch.int32)
    return query, key_cache, value_cache, tables, seq_lens, max(lens), 16**-0.5


def paged_attention_example() -> tuple[Any, ...]:
    return paged_attention_inputs([13, 30, 7], 4, 4)


def paged_attention_build(
    seqs: int = 3,
    longest: int = 32,
    kv_heads: int = 2,
    group: int = 2,
    dim: int = 16,
    block_size: int = 8,
    blocks: int = 20,
    scale: float = 0.25,
) -> tuple[Any, ...]:
    query = torch.randn(seqs, kv_heads * group, dim)
    key_cache, value_cache = (torch.randn(blocks, block_size, kv_heads, dim) for _ in range(2))
    tables = torch.randint(0, blocks, (seqs, cdiv(longest, block_size)), dtype=torch.int32)
    seq_lens = torch.randint(1, longest + 1, (seqs,), dtype=torch.int32)
    return query, key_cache, value_cache, tables, seq_lens, int(seq_lens.max()), scale


def paged_attention_witness() -> tuple[Any, ...]:
    return paged_attention_inputs([13, 30, 7], 4, 2)


# Write new tokens into the cache, in place. Slots are distinct; -1 marks a padding token.


def reshape_and_cache_reference(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_mapping: Tensor
) -> None:
    real = slot_mapping >= 0
    slots, block_size = slot_mapping[real], key_cache.shape[1]
    key_cache[slots // block_size, slots % block_size] = key[real]
    value_cache[slots // block_size, slots % block_size] = value[real]


def reshape_and_cache_kernel(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    bug: bool,
) -> None:
    assert slot_mapping.dtype == torch.int64 and key.dtype == key_cache.dtype
    block_size = key_cache.shape[1]
    for t in range(0, len(slot_mapping), 32):
        slots = slot_mapping[t : t + 32]
        live = (slots > 0 if bug else slots >= 0).nonzero()[:, 0]
        block, offset = slots[live] // block_size, slots[live] % block_size
        key_cache[block, offset] = key[t + live]
        value_cache[block, offset] = value[t + live]


def reshape_and_cache_correct(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_mapping: Tensor
) -> None:
    reshape_and_cache_kernel(key, value, key_cache, value_cache, slot_mapping, bug=False)


def reshape_and_cache_faulty(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_mapping: Tensor
) -> None:
    reshape_and_cache_kernel(key, value, key_cache, value_cache, slot_mapping, bug=True)


def reshape_and_cache_inputs(slot_mapping: Tensor) -> tuple[Any, ...]:
    key, value = (torch.randn(len(slot_mapping), 2, 16, dtype=torch.bfloat16) for _ in range(2))
    caches = (torch.randn(6, 8, 2, 16, dtype=torch.bfloat16) for _ in range(2))
    return key, value, *caches, slot_mapping


def reshape_and_cache_example() -> tuple[Any, ...]:
    # A prompt in blocks 3 and 1, a decode token in block 4, and graph padding.
    slots = [*range(24, 32), 8, 9, 37, -1, -1]
    return reshape_and_cache_inputs(torch.tensor(slots))


def reshape_and_cache_build(
    tokens: int = 13,
    heads: int = 2,
    dim: int = 16,
    block_size: int = 8,
    spare_blocks: int = 4,
    padding: float = 0.2,
) -> tuple[Any, ...]:
    blocks = cdiv(tokens, block_size) + spare_blocks
    key, value = (torch.randn(tokens, heads, dim, dtype=torch.bfloat16) for _ in range(2))
    caches = (torch.randn(blocks, block_size, heads, dim, dtype=torch.bfloat16) for _ in range(2))
    slots = torch.randperm(blocks * block_size)[:tokens]
    return key, value, *caches, slots.masked_fill(torch.rand(tokens) < padding, -1)


def reshape_and_cache_witness() -> tuple[Any, ...]:
    return reshape_and_cache_inputs(torch.tensor([0, 1, 2, 37, -1]))


# Decode on CSR pages [pages, 2, page_size, kv_heads, dim]. Every request has a page, and
# 1 <= last_page_len <= page_size.


def batch_decode_reference(
    q: Tensor, kv_data: Tensor, kv_indptr: Tensor, kv_indices: Tensor, kv_last_page_len: Tensor
) -> Tensor:
    outputs = []
    for i in range(len(q)):
        pages = kv_data[kv_indices[kv_indptr[i] : kv_indptr[i + 1]]]
        length = (len(pages) - 1) * kv_data.shape[2] + int(kv_last_page_len[i])
        k, v = pages[:, 0].flatten(0, 1)[:length], pages[:, 1].flatten(0, 1)[:length]
        outputs.append(attend(q[i], k, v, q.shape[-1] ** -0.5))
    return torch.stack(outputs)


def batch_decode_kernel(
    q: Tensor,
    kv_data: Tensor,
    kv_indptr: Tensor,
    kv_indices: Tensor,
    kv_last_page_len: Tensor,
    bug: bool,
) -> Tensor:
    assert len(kv_indptr) == len(q) + 1 and len(kv_last_page_len) == len(q)
    _, _, page_size, kv_heads, dim = kv_data.shape
    assert q.shape[1] % kv_heads == 0
    out = q.new_zeros(q.shape)
    for i in range(len(q)):
        first, end = kv_indptr[i : i + 2].tolist()
        tail = int(kv_last_page_len[i])
        length = (end - first - 1) * page_size + (tail % page_size if bug else tail)
        group = wide(q[i]).reshape(kv_heads, -1, dim)
        state = softmax_start(group)
        for n in range(0, length, 64):
            pos = torch.arange(n, min(n + 64, length))
            kv = wide(kv_data[kv_indices[first + pos // page_size], :, pos % page_size])
            scores = group @ kv[:, 0].permute(1, 2, 0) * dim**-0.5
            state = softmax_step(state, scores, kv[:, 1].transpose(0, 1))
        out[i] = softmax_finish(state).flatten(0, 1)
    return out


def batch_decode_correct(
    q: Tensor, kv_data: Tensor, kv_indptr: Tensor, kv_indices: Tensor, kv_last_page_len: Tensor
) -> Tensor:
    return batch_decode_kernel(q, kv_data, kv_indptr, kv_indices, kv_last_page_len, bug=False)


def batch_decode_faulty(
    q: Tensor, kv_data: Tensor, kv_indptr: Tensor, kv_indices: Tensor, kv_last_page_len: Tensor
) -> Tensor:
    return batch_decode_kernel(q, kv_data, kv_indptr, kv_indices, kv_last_page_len, bug=True)


def csr_pages(
    kv_lens: list[int], page_size: int, shuffle: bool, kv_heads: int = 2, dim: int = 16
) -> tuple[Tensor, ...]:
    counts = [cdiv(n, page_size) for n in kv_lens]
    pool = sum(counts) + 2
    indices = (torch.randperm(pool) if shuffle else torch.arange(pool))[:-2].int()
    last = torch.tensor([(n - 1) % page_size + 1 for n in kv_lens], dtype=torch.int32)
    return torch.randn(pool, 2, page_size, kv_heads, dim), indptr(counts), indices, last


def batch_decode_example() -> tuple[Any, ...]:
    return torch.randn(3, 4, 16), *csr_pages([21, 54, 9], 16, shuffle=True)


def batch_decode_build(
    batch: int = 3,
    longest: int = 56,
    kv_heads: int = 2,
    group: int = 2,
    dim: int = 16,
    page_size: int = 16,
) -> tuple[Any, ...]:
    pages = csr_pages(random_lens(batch, 1, longest), page_size, True, kv_heads, dim)
    return torch.randn(batch, kv_heads * group, dim), *pages


def batch_decode_witness() -> tuple[Any, ...]:
    return torch.randn(3, 4, 16), *csr_pages([21, 32, 9], 16, shuffle=True)


# Append to CSR pages, in place. The page table already counts the new tokens, and no two
# requests share a page.


def append_paged_kv_reference(
    append_key: Tensor,
    append_value: Tensor,
    append_indptr: Tensor,
    paged_kv: Tensor,
    kv_indptr: Tensor,
    kv_indices: Tensor,
    kv_last_page_len: Tensor,
) -> Tensor:
    page_size = paged_kv.shape[2]
    for i in range(len(kv_last_page_len)):
        a, b = int(append_indptr[i]), int(append_indptr[i + 1])
        pages = kv_indices[kv_indptr[i] : kv_indptr[i + 1]]
        length = (len(pages) - 1) * page_size + int(kv_last_page_len[i])
        pos = torch.arange(length - (b - a), length)
        paged_kv[pages[pos // page_size], 0, pos % page_size] = append_key[a:b]
        paged_kv[pages[pos // page_size], 1, pos % page_size] = append_value[a:b]
    return paged_kv


def append_paged_kv_kernel(
    append_key: Tensor,
    append_value: Tensor,
    append_indptr: Tensor,
    paged_kv: Tensor,
    kv_indptr: Tensor,
    kv_indices: Tensor,
    kv_last_page_len: Tensor,
    bug: bool,
) -> Tensor:
    assert len(append_indptr) == len(kv_indptr) == len(kv_last_page_len) + 1
    page_size = paged_kv.shape[2]
    # One thread for each new token, which finds its request by binary search.
    token = torch.arange(len(append_key))
    request = torch.searchsorted(append_indptr.long().contiguous(), token, right=True) - 1
    begin = (kv_indptr.diff() - 1) * page_size + kv_last_page_len - append_indptr.diff()
    pos = begin[request] + token - append_indptr[request]
    if bug:
        first = begin[request] // page_size
        page = kv_indices[kv_indptr[request] + first] + pos // page_size - first
        page = page % len(paged_kv)  # stands in for a stray write
    else:
        page = kv_indices[kv_indptr[request] + pos // page_size]
    paged_kv[page, 0, pos % page_size] = append_key
    paged_kv[page, 1, pos % page_size] = append_value
    return paged_kv


def append_paged_kv_correct(
    append_key: Tensor,
    append_value: Tensor,
    append_indptr: Tensor,
    paged_kv: Tensor,
    kv_indptr: Tensor,
    kv_indices: Tensor,
    kv_last_page_len: Tensor,
) -> Tensor:
    return append_paged_kv_kernel(
        append_key,
        append_value,
        append_indptr,
        paged_kv,
        kv_indptr,
        kv_indices,
        kv_last_page_len,
        bug=False,
    )


def append_paged_kv_faulty(
    append_key: Tensor,
    append_value: Tensor,
    append_indptr: Tensor,
    paged_kv: Tensor,
    kv_indptr: Tensor,
    kv_indices: Tensor,
    kv_last_page_len: Tensor,
) -> Tensor:
    return append_paged_kv_kernel(
        append_key,
        append_value,
        append_indptr,
        paged_kv,
        kv_indptr,
        kv_indices,
        kv_last_page_len,
        bug=True,
    )


def append_paged_kv_inputs(new: list[int], kv_lens: list[int], shuffle: bool) -> tuple[Any, ...]:
    key, value = torch.randn(sum(new), 2, 16), torch.randn(sum(new), 2, 16)
    return key, value, indptr(new), *csr_pages(kv_lens, 8, shuffle)


def append_paged_kv_example() -> tuple[Any, ...]:
    return append_paged_kv_inputs([11, 1, 6], [11, 20, 19], shuffle=False)


def append_paged_kv_build(
    batch: int = 3,
    longest_append: int = 12,
    longest_context: int = 20,
    kv_heads: int = 2,
    dim: int = 16,
    page_size: int = 8,
) -> tuple[Any, ...]:
    new, old = random_lens(batch, 0, longest_append), random_lens(batch, 0, longest_context)
    kv_lens = [max(a + b, 1) for a, b in zip(new, old, strict=True)]  # every request has a page
    key, value = (torch.randn(sum(new), kv_heads, dim) for _ in range(2))
    return key, value, indptr(new), *csr_pages(kv_lens, page_size, True, kv_heads, dim)


def append_paged_kv_witness() -> tuple[Any, ...]:
    *rest, kv_indices, last = append_paged_kv_example()
    return *rest, kv_indices.flip(0), last


# Gather a latent cache [blocks, block_size, entry] into packed rows. Unused table cells are -1.


def gather_cache_reference(src_cache: Tensor, block_table: Tensor, cu_seq_lens: Tensor) -> Tensor:
    rows = []
    for table, length in zip(block_table, cu_seq_lens.diff().tolist(), strict=False):
        blocks = table[: cdiv(length, src_cache.shape[1])]
        rows.append(src_cache[blocks].flatten(0, 1)[:length])
    return torch.cat(rows)


def gather_cache_kernel(
    src_cache: Tensor, block_table: Tensor, cu_seq_lens: Tensor, bug: bool
) -> Tensor:
    assert block_table.dtype == cu_seq_lens.dtype == torch.int32
    block_size, splits = src_cache.shape[1], 4
    dst = src_cache.new_zeros(int(cu_seq_lens[-1]), src_cache.shape[2])
    for seq in range(len(block_table)):
        start, end = cu_seq_lens[seq : seq + 2].tolist()
        blocks = cdiv(end - start, block_size)
        share = max(blocks // splits, 1) if bug else cdiv(blocks, splits)
        for split in range(splits):
            lo = split * share * block_size
            hi = min(lo + share * block_size, end - start)
            if lo < hi:
                pos = torch.arange(lo, hi)
                dst[start + pos] = src_cache[block_table[seq, pos // block_size], pos % block_size]
    return dst


def gather_cache_correct(src_cache: Tensor, block_table: Tensor, cu_seq_lens: Tensor) -> Tensor:
    return gather_cache_kernel(src_cache, block_table, cu_seq_lens, bug=False)


def gather_cache_faulty(src_cache: Tensor, block_table: Tensor, cu_seq_lens: Tensor) -> Tensor:
    return gather_cache_kernel(src_cache, block_table, cu_seq_lens, bug=True)


def padded_table(lens: list[int], block_size: int, pool: int, pad: int) -> Tensor:
    counts = torch.tensor([cdiv(n, block_size) for n in lens])
    width = int(counts.max())
    table = torch.randperm(pool)[: len(lens) * width].view(len(lens), width)
    return table.masked_fill(torch.arange(width) >= counts[:, None], pad)


def gather_cache_inputs(lens: list[int]) -> tuple[Any, ...]:
    return torch.randn(24, 16, 20), padded_table(lens, 16, 24, -1).int(), indptr(lens)


def gather_cache_example() -> tuple[Any, ...]:
    return gather_cache_inputs([40, 16, 5])


def gather_cache_build(
    seqs: int = 3, longest: int = 40, block_size: int = 16, entry: int = 20
) -> tuple[Any, ...]:
    lens = random_lens(seqs, 0, longest)
    pool = seqs * cdiv(longest, block_size) + 2
    table = padded_table(lens, block_size, pool, -1).int()
    return torch.randn(pool, block_size, entry), table, indptr(lens)


def gather_cache_witness() -> tuple[Any, ...]:
    return gather_cache_inputs([90, 16, 5])


# Decode on the last `window` tokens. Caches are [pages, heads, page_size, dim].


def window_decode_reference(
    q: Tensor,
    k_pages: Tensor,
    v_pages: Tensor,
    page_table: Tensor,
    cache_seqlens: Tensor,
    window: int = 48,
) -> Tensor:
    outputs = []
    for i, length in enumerate(cache_seqlens.tolist()):
        pages = page_table[i, : cdiv(length, k_pages.shape[2])]
        seen = slice(max(length - window, 0), length)
        k = k_pages[pages].transpose(1, 2).flatten(0, 1)[seen]
        v = v_pages[pages].transpose(1, 2).flatten(0, 1)[seen]
        outputs.append(attend(q[i], k, v, q.shape[-1] ** -0.5))
    return torch.stack(outputs)


def window_decode_kernel(
    q: Tensor,
    k_pages: Tensor,
    v_pages: Tensor,
    page_table: Tensor,
    cache_seqlens: Tensor,
    window: int,
    bug: bool,
) -> Tensor:
    _, kv_heads, page_size, dim = k_pages.shape
    assert window > 0 and q.shape[1] % kv_heads == 0
    out = q.new_zeros(q.shape)
    for i, length in enumerate(cache_seqlens.tolist()):
        oldest = max(length - window, 0)
        group = wide(q[i]).reshape(kv_heads, -1, dim)
        state = softmax_start(group)
        for p in range(oldest // page_size, cdiv(length, page_size)):
            pos = p * page_size + torch.arange(page_size)
            dead = pos >= length if bug else (pos >= length) | (pos < oldest)
            k, v = wide(k_pages[page_table[i, p]]), wide(v_pages[page_table[i, p]])
            scores = (group @ k.mT * dim**-0.5).masked_fill(dead, -INF)
            state = softmax_step(state, scores, v.masked_fill(dead[:, None], 0.0))
        out[i] = softmax_finish(state).flatten(0, 1)
    return out


def window_decode_correct(
    q: Tensor,
    k_pages: Tensor,
    v_pages: Tensor,
    page_table: Tensor,
    cache_seqlens: Tensor,
    window: int = 48,
) -> Tensor:
    return window_decode_kernel(q, k_pages, v_pages, page_table, cache_seqlens, window, bug=False)


def window_decode_faulty(
    q: Tensor,
    k_pages: Tensor,
    v_pages: Tensor,
    page_table: Tensor,
    cache_seqlens: Tensor,
    window: int = 48,
) -> Tensor:
    return window_decode_kernel(q, k_pages, v_pages, page_table, cache_seqlens, window, bug=True)


def window_decode_inputs(lens: list[int]) -> tuple[Any, ...]:
    k_pages, v_pages = torch.randn(18, 2, 16, 32), torch.randn(18, 2, 16, 32)
    table = padded_table(lens, 16, 18, 0)
    return torch.randn(len(lens), 2, 32), k_pages, v_pages, table, torch.tensor(lens)


def window_decode_example() -> tuple[Any, ...]:
    return window_decode_inputs([35, 12, 26])


def window_decode_build(
    batch: int = 3,
    longest: int = 64,
    kv_heads: int = 2,
    group: int = 1,
    dim: int = 32,
    page_size: int = 16,
    window: int = 48,
) -> tuple[Any, ...]:
    lens = random_lens(batch, 1, longest)
    pool = batch * cdiv(longest, page_size) + 2
    q = torch.randn(batch, kv_heads * group, dim)
    k_pages, v_pages = (torch.randn(pool, kv_heads, page_size, dim) for _ in range(2))
    return q, k_pages, v_pages, padded_table(lens, page_size, pool, 0), torch.tensor(lens), window


def window_decode_witness() -> tuple[Any, ...]:
    return window_decode_inputs([75, 12, 26])


ENTRIES: list[Entry] = [
    Entry(
        "paged_attention",
        paged_attention_reference,
        paged_attention_correct,
        paged_attention_faulty,
        paged_attention_example,
        paged_attention_build,
        paged_attention_witness,
        "the KV head is head % kv_heads (wrong when 1 < kv_heads < heads)",
    ),
    Entry(
        "reshape_and_cache",
        reshape_and_cache_reference,
        reshape_and_cache_correct,
        reshape_and_cache_faulty,
        reshape_and_cache_example,
        reshape_and_cache_build,
        reshape_and_cache_witness,
        "the padding test is slot > 0, so slot 0 is never written",
    ),
    Entry(
        "batch_decode",
        batch_decode_reference,
        batch_decode_correct,
        batch_decode_faulty,
        batch_decode_example,
        batch_decode_build,
        batch_decode_witness,
        "last_page_len is taken modulo page_size, so a full last page is dropped",
    ),
    Entry(
        "append_paged_kv",
        append_paged_kv_reference,
        append_paged_kv_correct,
        append_paged_kv_faulty,
        append_paged_kv_example,
        append_paged_kv_build,
        append_paged_kv_witness,
        "an append that crosses a page goes on in the next physical page",
    ),
    Entry(
        "gather_cache",
        gather_cache_reference,
        gather_cache_correct,
        gather_cache_faulty,
        gather_cache_example,
        gather_cache_build,
        gather_cache_witness,
        "blocks per split round down (over 4 blocks and not a multiple of 4)",
    ),
    Entry(
        "window_decode",
        window_decode_reference,
        window_decode_correct,
        window_decode_faulty,
        window_decode_example,
        window_decode_build,
        window_decode_witness,
        "the window's first page is not masked (a length over the window, off a page edge)",
    ),
]
