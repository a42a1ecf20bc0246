"""Operators on packed sequences of different lengths."""

import itertools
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

# Self-attention on [tokens, heads, dim]. max_seqlen is at least the longest sequence.


def flash_varlen_reference(
    q: Tensor, k: Tensor, v: Tensor, cu_seqlens: Tensor, max_seqlen: int, causal: bool = True
) -> Tensor:
    out = torch.zeros_like(q)
    bounds = cu_seqlens.tolist()
    for a, b in itertools.pairwise(bounds):
        scores = torch.einsum("qhd,khd->hqk", q[a:b], k[a:b]) * q.shape[-1] ** -0.5
        if causal:
            scores = scores.masked_fill(torch.ones(b - a, b - a).triu(1).bool(), -INF)
        out[a:b] = torch.einsum("hqk,khd->qhd", scores.softmax(-1), v[a:b])
    return out


def flash_varlen_kernel(
    q: Tensor, k: Tensor, v: Tensor, cu_seqlens: Tensor, max_seqlen: int, causal: bool, bug: bool
) -> Tensor:
    assert cu_seqlens.dtype == torch.int32, "cu_seqlens must be int32"
    block = 64
    out = q.new_zeros(q.shape)
    for seq in range(len(cu_seqlens) - 1):
        start, end = cu_seqlens[seq : seq + 2].tolist()
        for tile in range(cdiv(max_seqlen, block)):
            lo = start + tile * block
            if lo >= end:
                break
            rows = torch.arange(lo, min(lo + block, end))
            qt = wide(q[rows]).transpose(0, 1)
            state = softmax_start(qt)
            for n in range(start, min(lo + block, end) if causal else end, block):
                cols = torch.arange(n, min(n + block, end))
                scores = qt @ wide(k[cols]).permute(1, 2, 0) * q.shape[-1] ** -0.5
                if causal:
                    scores = scores.masked_fill(cols > rows[:, None], -INF)
                state = softmax_step(state, scores, wide(v[cols]).transpose(0, 1), not bug)
            out[rows] = softmax_finish(state).transpose(0, 1).to(q.dtype)
    return out


def flash_varlen_correct(
    q: Tensor, k: Tensor, v: Tensor, cu_seqlens: Tensor, max_seqlen: int, causal: bool = True
) -> Tensor:
    return flash_varlen_kernel(q, k, v, cu_seqlens, max_seqlen, causal, bug=False)


def flash_varlen_faulty(
    q: Tensor, k: Tensor, v: Tensor, cu_seqlens: Tensor, max_seqlen: int, causal: bool = True
) -> Tensor:
    return flash_varlen_kernel(q, k, v, cu_seqlens, max_seqlen, causal, bug=True)


def flash_varlen_inputs(seqlens: list[int], heads: int = 2, dim: int = 16) -> tuple[Any, ...]:
    q, k, v = (torch.randn(sum(seqlens), heads, dim) for _ in range(3))
    return q, k, v, indptr(seqlens), max(seqlens)


def flash_varlen_example() -> tuple[Any, ...]:
    return flash_varlen_inputs([5, 17, 9])


def flash_varlen_build(
    seqs: int = 3,
    longest: int = 24,
    heads: int = 2,
    dim: int = 16,
    causal: bool = True,
    exact_max: bool = True,
) -> tuple[Any, ...]:
    lens = random_lens(seqs, 0, longest)
    q, k, v, cu_seqlens, max_seqlen = flash_varlen_inputs(lens, heads, dim)
    return q, k, v, cu_seqlens, max_seqlen if exact_max else longest, causal


def flash_varlen_witness() -> tuple[Any, ...]:
    return flash_varlen_inputs([5, 120, 9])


# Causal prefill: the queries are the last tokens of their keys, so q_len <= k_len.


def chunked_prefill_reference(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
) -> Tensor:
    group = query.shape[1] // key.shape[1]
    outputs = []
    for i in range(len(cu_seqlens_q) - 1):
        q = query[cu_seqlens_q[i] : cu_seqlens_q[i + 1]]
        k = key[cu_seqlens_k[i] : cu_seqlens_k[i + 1]].repeat_interleave(group, 1)
        v = value[cu_seqlens_k[i] : cu_seqlens_k[i + 1]].repeat_interleave(group, 1)
        scores = torch.einsum("qhd,khd->hqk", q, k) * q.shape[-1] ** -0.5
        mask = torch.ones(len(q), len(k)).triu(len(k) - len(q) + 1).bool()
        outputs.append(torch.einsum("hqk,khd->qhd", scores.masked_fill(mask, -INF).softmax(-1), v))
    return torch.cat(outputs)


def chunked_prefill_kernel(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    bug: bool,
) -> Tensor:
    assert query.shape[1] % key.shape[1] == 0, "query heads must be a multiple of KV heads"
    block = 32
    kv_head = torch.arange(query.shape[1]) // (query.shape[1] // key.shape[1])
    out = query.new_zeros(query.shape)
    for seq in range(len(cu_seqlens_q) - 1):
        q0, q1 = cu_seqlens_q[seq : seq + 2].tolist()
        k0, k1 = cu_seqlens_k[seq : seq + 2].tolist()
        context = (k1 - k0) - (q1 - q0)
        for m in range(0, max_seqlen_q, block):
            if m >= q1 - q0:
                break
            rows = torch.arange(m, min(m + block, q1 - q0))
            q = wide(query[q0 + rows]).transpose(0, 1)
            state = softmax_start(q)
            # Key tiles above the diagonal are skipped.
            diagonal = m + block + (0 if bug else context)
            for n in range(0, min(diagonal, k1 - k0, max_seqlen_k), block):
                cols = torch.arange(n, min(n + block, k1 - k0))
                k, v = wide(key[k0 + cols][:, kv_head]), wide(value[k0 + cols][:, kv_head])
                scores = q @ k.permute(1, 2, 0) * q.shape[-1] ** -0.5
                scores = scores.masked_fill(cols > rows[:, None] + context, -INF)
                state = softmax_step(state, scores, v.transpose(0, 1))
            out[q0 + rows] = softmax_finish(state).transpose(0, 1).to(out.dtype)
    return out


def chunked_prefill_correct(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
) -> Tensor:
    return chunked_prefill_kernel(
        query, key, value, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, bug=False
    )


def chunked_prefill_faulty(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
) -> Tensor:
    return chunked_prefill_kernel(
        query, key, value, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, bug=True
    )


def chunked_prefill_inputs(q_lens: list[int], k_lens: list[int]) -> tuple[Any, ...]:
    query = torch.randn(sum(q_lens), 4, 16)
    key, value = torch.randn(sum(k_lens), 2, 16), torch.randn(sum(k_lens), 2, 16)
    return query, key, value, indptr(q_lens), indptr(k_lens), max(q_lens), max(k_lens)


def chunked_prefill_example() -> tuple[Any, ...]:
    return chunked_prefill_inputs([1, 6, 12], [14, 6, 20])


def chunked_prefill_build(
    seqs: int = 3,
    longest_query: int = 12,
    longest_context: int = 16,
    kv_heads: int = 2,
    group: int = 2,
    dim: int = 16,
) -> tuple[Any, ...]:
    q_lens, contexts = random_lens(seqs, 0, longest_query), random_lens(seqs, 0, longest_context)
    k_lens = [new + old for new, old in zip(q_lens, contexts, strict=True)]
    query = torch.randn(sum(q_lens), kv_heads * group, dim)
    key, value = (torch.randn(sum(k_lens), kv_heads, dim) for _ in range(2))
    return query, key, value, indptr(q_lens), indptr(k_lens), max(q_lens), max(k_lens)


def chunked_prefill_witness() -> tuple[Any, ...]:
    return chunked_prefill_inputs([1, 6, 12], [50, 6, 20])


# Mean pooling for embedding models. The lengths are positive and add up to the tokens.


def mean_pool_reference(hidden_states: Tensor, prompt_lens: list[int]) -> Tensor:
    means = [wide(part).mean(0) for part in hidden_states.split(prompt_lens)]
    return torch.stack(means).to(hidden_states.dtype)


def mean_pool_kernel(hidden_states: Tensor, prompt_lens: list[int], bug: bool) -> Tensor:
    assert sum(prompt_lens) == len(hidden_states), "partial prefill is not supported"
    split = 32
    out = hidden_states.new_empty(len(prompt_lens), hidden_states.shape[1])
    start = 0
    for i, length in enumerate(prompt_lens):
        # One partial mean for each split, then a second pass merges them.
        tiles = wide(hidden_states[start : start + length]).split(split)
        weights = [1 / len(tiles) if bug else len(tile) / length for tile in tiles]
        out[i] = sum(tile.mean(0) * weight for tile, weight in zip(tiles, weights, strict=False))
        start += length
    return out


def mean_pool_correct(hidden_states: Tensor, prompt_lens: list[int]) -> Tensor:
    return mean_pool_kernel(hidden_states, prompt_lens, bug=False)


def mean_pool_faulty(hidden_states: Tensor, prompt_lens: list[int]) -> Tensor:
    return mean_pool_kernel(hidden_states, prompt_lens, bug=True)


def mean_pool_inputs(prompt_lens: list[int]) -> tuple[Any, ...]:
    return torch.randn(sum(prompt_lens), 64, dtype=torch.bfloat16), prompt_lens


def mean_pool_example() -> tuple[Any, ...]:
    return mean_pool_inputs([7, 3, 12, 8])


def mean_pool_build(prompts: int = 4, longest: int = 16, hidden: int = 64) -> tuple[Any, ...]:
    lens = random_lens(prompts, 1, longest)
    return torch.randn(sum(lens), hidden, dtype=torch.bfloat16), lens


def mean_pool_witness() -> tuple[Any, ...]:
    return mean_pool_inputs([7, 35])


# NeoX rotary embedding, in place. The cache is [max_position, rotary_dim]: cos, then sin.


def rotary_reference(positions: Tensor, query: Tensor, cos_sin_cache: Tensor) -> Tensor:
    rotary_dim = cos_sin_cache.shape[1]
    cos, sin = cos_sin_cache[positions].unsqueeze(1).chunk(2, -1)
    x1, x2 = query[..., :rotary_dim].chunk(2, -1)
    query[..., :rotary_dim] = torch.cat([x1 * cos - x2 * sin, x2 * cos + x1 * sin], -1)
    return query


def rotary_kernel(positions: Tensor, query: Tensor, cos_sin_cache: Tensor, bug: bool) -> Tensor:
    rotary_dim, head_size = cos_sin_cache.shape[1], query.shape[2]
    assert rotary_dim % 2 == 0 and rotary_dim <= head_size
    lanes = torch.arange(rotary_dim // 2)
    partners = lanes + (head_size if bug else rotary_dim) // 2
    for t in range(0, len(query), 64):
        tile, table = query[t : t + 64], wide(cos_sin_cache[positions[t : t + 64], None])
        cos, sin = table[..., lanes], table[..., lanes + rotary_dim // 2]
        x1, x2 = wide(tile[..., lanes]), wide(tile[..., partners])
        tile[..., lanes] = (x1 * cos - x2 * sin).to(query.dtype)
        tile[..., partners] = (x2 * cos + x1 * sin).to(query.dtype)
    return query


def rotary_correct(positions: Tensor, query: Tensor, cos_sin_cache: Tensor) -> Tensor:
    return rotary_kernel(positions, query, cos_sin_cache, bug=False)


def rotary_faulty(positions: Tensor, query: Tensor, cos_sin_cache: Tensor) -> Tensor:
    return rotary_kernel(positions, query, cos_sin_cache, bug=True)


def rotary_inputs(seq_lens: list[int], head_size: int, rotary_dim: int) -> tuple[Any, ...]:
    inv_freq = 10000.0 ** (-torch.arange(0, rotary_dim, 2) / rotary_dim)
    angles = torch.outer(torch.arange(128.0), inv_freq)
    positions = torch.cat([torch.arange(n) for n in seq_lens])
    query = torch.randn(len(positions), 4, head_size)
    return positions, query, torch.cat([angles.cos(), angles.sin()], -1)


def rotary_example() -> tuple[Any, ...]:
    return rotary_inputs([6, 11, 4], 32, 32)


def rotary_build(
    tokens: int = 21,
    heads: int = 4,
    head_size: int = 32,
    rotary_dim: int = 32,
    max_position: int = 128,
) -> tuple[Any, ...]:
    assert rotary_dim % 2 == 0 and rotary_dim <= head_size
    inv_freq = 10000.0 ** (-torch.arange(0, rotary_dim, 2) / rotary_dim)
    angles = torch.outer(torch.arange(max_position).float(), inv_freq)
    positions = torch.randint(0, max_position, (tokens,))
    query = torch.randn(tokens, heads, head_size)
    return positions, query, torch.cat([angles.cos(), angles.sin()], -1)


def rotary_witness() -> tuple[Any, ...]:
    return rotary_inputs([6, 11, 4], 32, 16)


# Drop the padding from [batch, seqlen, hidden]. The mask is true on real tokens.


def unpad_input_reference(hidden: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor]:
    lengths = attention_mask.sum(1)
    cu_seqlens = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int()
    return hidden[attention_mask], cu_seqlens


def unpad_input_kernel(hidden: Tensor, attention_mask: Tensor, bug: bool) -> tuple[Tensor, Tensor]:
    assert attention_mask.shape == hidden.shape[:2]
    cu_seqlens = indptr(attention_mask.sum(1).tolist())
    out = hidden.new_zeros(int(cu_seqlens[-1]), hidden.shape[2])
    for row in range(len(hidden)):
        cursor, end = cu_seqlens[row : row + 2].tolist()
        for t in range(0, end - cursor if bug else hidden.shape[1], 16):
            # Stream compaction of one tile.
            kept = hidden[row, t : t + 16][attention_mask[row, t : t + 16]]
            out[cursor : cursor + len(kept)] = kept
            cursor += len(kept)
    return out, cu_seqlens


def unpad_input_correct(hidden: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor]:
    return unpad_input_kernel(hidden, attention_mask, bug=False)


def unpad_input_faulty(hidden: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor]:
    return unpad_input_kernel(hidden, attention_mask, bug=True)


def unpad_input_example() -> tuple[Any, ...]:
    lengths = torch.randint(8, 25, (3, 1))
    return torch.randn(3, 24, 32), torch.arange(24) < lengths


def unpad_input_build(
    batch: int = 3, seqlen: int = 24, hidden: int = 32, left_pad: bool = False, holes: bool = False
) -> tuple[Any, ...]:
    mask = torch.arange(seqlen) < torch.randint(0, seqlen + 1, (batch, 1))
    if holes:
        mask &= torch.rand(batch, seqlen) < 0.8
    return torch.randn(batch, seqlen, hidden), mask.flip(1) if left_pad else mask


def unpad_input_witness() -> tuple[Any, ...]:
    lengths = torch.tensor([[24], [10], [19]])
    return torch.randn(3, 24, 32), torch.arange(24) >= 24 - lengths


# Position ids of the scheduled tokens. A request may have no token in this step.


def compute_positions_reference(
    query_start_loc: Tensor, num_computed: Tensor, num_tokens: int
) -> Tensor:
    lengths = query_start_loc.diff().tolist()
    return torch.cat(
        [torch.arange(p, p + n) for p, n in zip(num_computed.tolist(), lengths, strict=False)]
    )


def compute_positions_kernel(
    query_start_loc: Tensor, num_computed: Tensor, num_tokens: int, bug: bool
) -> Tensor:
    # Mark where each request begins; a scan then gives every token's request.
    starts = query_start_loc[1:-1].long()
    marks = torch.zeros(num_tokens + 1, dtype=torch.int64)
    marks.index_put_((starts,), torch.ones_like(starts), accumulate=not bug)
    request = marks[:num_tokens].cumsum(0)
    return torch.arange(num_tokens) - query_start_loc[request] + num_computed[request]


def compute_positions_correct(
    query_start_loc: Tensor, num_computed: Tensor, num_tokens: int
) -> Tensor:
    return compute_positions_kernel(query_start_loc, num_computed, num_tokens, bug=False)


def compute_positions_faulty(
    query_start_loc: Tensor, num_computed: Tensor, num_tokens: int
) -> Tensor:
    return compute_positions_kernel(query_start_loc, num_computed, num_tokens, bug=True)


def compute_positions_inputs(query_lens: list[int]) -> tuple[Any, ...]:
    num_computed = torch.randint(0, 100, (len(query_lens),))
    return indptr(query_lens, torch.int64), num_computed, sum(query_lens)


def compute_positions_example() -> tuple[Any, ...]:
    return compute_positions_inputs([1, 1, 8, 5])


def compute_positions_build(
    requests: int = 4, longest_query: int = 8, longest_context: int = 100
) -> tuple[Any, ...]:
    lens = random_lens(requests, 0, longest_query)
    num_computed = torch.randint(0, longest_context + 1, (requests,))
    return indptr(lens, torch.int64), num_computed, sum(lens)


def compute_positions_witness() -> tuple[Any, ...]:
    return indptr([3, 0, 4], torch.int64), torch.tensor([10, 20, 30]), 7


ENTRIES: list[Entry] = [
    Entry(
        "flash_varlen",
        flash_varlen_reference,
        flash_varlen_correct,
        flash_varlen_faulty,
        flash_varlen_example,
        flash_varlen_build,
        flash_varlen_witness,
        "the softmax denominator is not rescaled between key tiles (a sequence over 64)",
    ),
    Entry(
        "chunked_prefill",
        chunked_prefill_reference,
        chunked_prefill_correct,
        chunked_prefill_faulty,
        chunked_prefill_example,
        chunked_prefill_build,
        chunked_prefill_witness,
        "the causal loop bound leaves out the context length (context and over 32 keys)",
    ),
    Entry(
        "mean_pool",
        mean_pool_reference,
        mean_pool_correct,
        mean_pool_faulty,
        mean_pool_example,
        mean_pool_build,
        mean_pool_witness,
        "partial means get equal weight (a prompt over 32 and not a multiple of 32)",
    ),
    Entry(
        "rotary",
        rotary_reference,
        rotary_correct,
        rotary_faulty,
        rotary_example,
        rotary_build,
        rotary_witness,
        "pairs lie head_size / 2 apart, not rotary_dim / 2 (partial rotary)",
    ),
    Entry(
        "unpad_input",
        unpad_input_reference,
        unpad_input_correct,
        unpad_input_faulty,
        unpad_input_example,
        unpad_input_build,
        unpad_input_witness,
        "tiles past the token count are skipped, which loses tokens under left padding",
    ),
    Entry(
        "compute_positions",
        compute_positions_reference,
        compute_positions_correct,
        compute_positions_faulty,
        compute_positions_example,
        compute_positions_build,
        compute_positions_witness,
        "request starts are stored, not added, so an empty request shifts the later ones",
    ),
]
