"""Mixture-of-experts routing and expert GEMMs."""

import itertools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .common import INF, cdiv, wide
from .entry import Entry


def route(tokens: int, experts: int, top_k: int) -> tuple[Tensor, Tensor]:
    weights, ids = torch.randn(tokens, experts).softmax(-1).topk(top_k)
    return weights / weights.sum(-1, keepdim=True), ids


# Softmax router. Ties go to the lowest expert id.


def topk_softmax_reference(
    gating_output: Tensor, topk: int, renormalize: bool = False
) -> tuple[Tensor, Tensor]:
    ids = gating_output.argsort(dim=-1, descending=True, stable=True)[:, :topk]
    weights = wide(gating_output).softmax(-1).gather(1, ids)
    if renormalize:
        weights = weights / weights.sum(-1, keepdim=True)
    return weights, ids.int()


def topk_softmax_kernel(
    gating_output: Tensor, topk: int, renormalize: bool, bug: bool
) -> tuple[Tensor, Tensor]:
    experts = gating_output.shape[1]
    assert 0 < topk <= experts
    lanes = 1 << (experts - 1).bit_length()
    row = F.pad(wide(gating_output), (0, lanes - experts), value=0.0 if bug else -INF)
    p = (row - row.amax(-1, keepdim=True)).exp()
    p = p / p.sum(-1, keepdim=True)
    free = (torch.arange(lanes) < experts).repeat(len(row), 1)
    picks = []
    for _ in range(topk):
        best = row.masked_fill(~free, -INF).amax(-1, keepdim=True)
        picks.append(((row == best) & free).int().argmax(-1, keepdim=True))
        free.scatter_(1, picks[-1], False)
    ids = torch.cat(picks, 1)
    weights = p.gather(1, ids)
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights, ids.int()


def topk_softmax_correct(
    gating_output: Tensor, topk: int, renormalize: bool = False
) -> tuple[Tensor, Tensor]:
    return topk_softmax_kernel(gating_output, topk, renormalize, bug=False)


def topk_softmax_faulty(
    gating_output: Tensor, topk: int, renormalize: bool = False
) -> tuple[Tensor, Tensor]:
    return topk_softmax_kernel(gating_output, topk, renormalize, bug=True)


def topk_softmax_example() -> tuple[Any, ...]:
    return torch.randn(10, 8), 2


def topk_softmax_build(
    tokens: int = 10, experts: int = 8, topk: int = 2, renormalize: bool = False, ties: bool = False
) -> tuple[Any, ...]:
    assert topk <= experts
    logits = torch.randn(tokens, experts)
    return logits.round() if ties else logits, topk, renormalize


def topk_softmax_witness() -> tuple[Any, ...]:
    return torch.randn(10, 6), 2


# Sort routed tokens by expert and pad each expert to whole blocks with topk_ids.numel().


def align_block_size_reference(
    topk_ids: Tensor, block_size: int, num_experts: int
) -> tuple[Tensor, Tensor]:
    flat = topk_ids.flatten()
    sorted_ids, expert_ids = [], []
    for expert in range(num_experts):
        mine = (flat == expert).nonzero()[:, 0].tolist()
        sorted_ids += mine + [len(flat)] * (-len(mine) % block_size)
        expert_ids += [expert] * cdiv(len(mine), block_size)
    return torch.tensor(sorted_ids, dtype=torch.int32), torch.tensor(expert_ids, dtype=torch.int32)


def align_block_size_kernel(
    topk_ids: Tensor, block_size: int, num_experts: int, bug: bool
) -> tuple[Tensor, Tensor]:
    flat = topk_ids.flatten().long()
    counts = torch.zeros(num_experts, dtype=torch.int64).index_add_(0, flat, torch.ones_like(flat))
    if bug:
        blocks = (counts // block_size + 1) * (counts > 0)
    else:
        blocks = (counts + block_size - 1) // block_size
    experts, order = flat.sort(stable=True)
    rank = torch.arange(len(flat)) - (counts.cumsum(0) - counts)[experts]
    sorted_ids = torch.full((int(blocks.sum()) * block_size,), len(flat), dtype=torch.int32)
    sorted_ids[(blocks.cumsum(0) - blocks)[experts] * block_size + rank] = order.int()
    return sorted_ids, torch.arange(num_experts, dtype=torch.int32).repeat_interleave(blocks)


def align_block_size_correct(
    topk_ids: Tensor, block_size: int, num_experts: int
) -> tuple[Tensor, Tensor]:
    return align_block_size_kernel(topk_ids, block_size, num_experts, bug=False)


def align_block_size_faulty(
    topk_ids: Tensor, block_size: int, num_experts: int
) -> tuple[Tensor, Tensor]:
    return align_block_size_kernel(topk_ids, block_size, num_experts, bug=True)


def align_block_size_example() -> tuple[Any, ...]:
    return route(12, 8, 2)[1].int(), 16, 8


def align_block_size_build(
    tokens: int = 12, experts: int = 8, top_k: int = 2, block_size: int = 16
) -> tuple[Any, ...]:
    assert top_k <= experts
    return route(tokens, experts, top_k)[1].int(), block_size, experts


def align_block_size_witness() -> tuple[Any, ...]:
    return torch.tensor([[0, 3], [3, 5]] * 8, dtype=torch.int32), 16, 8


# Gated expert MLP. w1 is [experts, 2 * inner, hidden] and w2 is [experts, hidden, inner].


def fused_experts_reference(
    hidden_states: Tensor, w1: Tensor, w2: Tensor, topk_weights: Tensor, topk_ids: Tensor
) -> Tensor:
    out = hidden_states.new_zeros(*topk_ids.shape, w2.shape[1])
    for expert in range(len(w1)):
        token, slot = torch.where(topk_ids == expert)
        gate, up = (hidden_states[token] @ w1[expert].T).chunk(2, -1)
        out[token, slot] = (F.silu(gate) * up) @ w2[expert].T
    return (out * topk_weights[..., None]).sum(1).to(hidden_states.dtype)


def tiled_linear(a: Tensor, w: Tensor, even_k: bool) -> Tensor:
    """a @ w.T in steps of 32 along K; even_k leaves out the masked last step."""
    acc = wide(a.new_zeros(len(a), len(w)))
    for step in range(a.shape[1] // 32 if even_k else cdiv(a.shape[1], 32)):
        k = slice(step * 32, step * 32 + 32)
        acc += wide(a[:, k]) @ wide(w[:, k]).T
    return acc


def fused_experts_kernel(
    hidden_states: Tensor, w1: Tensor, w2: Tensor, topk_weights: Tensor, topk_ids: Tensor, bug: bool
) -> Tensor:
    assert hidden_states.shape[1] == w1.shape[2], "hidden size mismatch"
    assert topk_weights.shape == topk_ids.shape, "topk shape mismatch"
    top_k, inner, hidden = topk_ids.shape[1], w2.shape[2], w1.shape[2]
    sorted_ids, expert_ids = align_block_size_correct(topk_ids, 32, len(w1))
    weights = topk_weights.flatten()
    cache = wide(hidden_states.new_zeros(len(weights), w2.shape[1]))
    for block, expert in zip(sorted_ids.view(-1, 32), expert_ids.tolist(), strict=False):
        rows = block[block < len(weights)]
        h = tiled_linear(hidden_states[rows // top_k], w1[expert], hidden % 32 == 0)
        h = F.silu(h[:, :inner]) * h[:, inner:]
        y = tiled_linear(h, w2[expert], (hidden if bug else inner) % 32 == 0)
        cache[rows] = y * weights[rows, None].to(y.dtype)
    return cache.unflatten(0, topk_ids.shape).sum(1).to(hidden_states.dtype)


def fused_experts_correct(
    hidden_states: Tensor, w1: Tensor, w2: Tensor, topk_weights: Tensor, topk_ids: Tensor
) -> Tensor:
    return fused_experts_kernel(hidden_states, w1, w2, topk_weights, topk_ids, bug=False)


def fused_experts_faulty(
    hidden_states: Tensor, w1: Tensor, w2: Tensor, topk_weights: Tensor, topk_ids: Tensor
) -> Tensor:
    return fused_experts_kernel(hidden_states, w1, w2, topk_weights, topk_ids, bug=True)


def fused_experts_inputs(tokens: int, hidden: int, inner: int) -> tuple[Any, ...]:
    weights, ids = route(tokens, 4, 2)
    w1, w2 = torch.randn(4, 2 * inner, hidden) / 10, torch.randn(4, hidden, inner) / 10
    return torch.randn(tokens, hidden), w1, w2, weights, ids.int()


def fused_experts_example() -> tuple[Any, ...]:
    return fused_experts_inputs(9, 32, 64)


def fused_experts_build(
    tokens: int = 9, hidden: int = 32, inner: int = 64, experts: int = 4, top_k: int = 2
) -> tuple[Any, ...]:
    assert top_k <= experts
    weights, ids = route(tokens, experts, top_k)
    w1 = torch.randn(experts, 2 * inner, hidden) / hidden**0.5
    w2 = torch.randn(experts, hidden, inner) / inner**0.5
    return torch.randn(tokens, hidden), w1, w2, weights, ids.int()


def fused_experts_witness() -> tuple[Any, ...]:
    return fused_experts_inputs(9, 32, 48)


# Rows sorted by expert times b [experts, K, N]. offs holds each group's end; the last is len(a).


def grouped_gemm_reference(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
    ends = offs.tolist()
    return torch.cat([a[lo:hi] @ w for lo, hi, w in zip([0, *ends], ends, b, strict=False)])


def grouped_gemm_kernel(a: Tensor, b: Tensor, offs: Tensor, bug: bool) -> Tensor:
    assert offs.dtype == torch.int32 and len(offs) == len(b) and a.shape[1] == b.shape[1]
    block = 16
    bounds = [0, *offs.tolist()]
    tiles = [cdiv(hi - lo, block) for lo, hi in itertools.pairwise(bounds)]
    out = a.new_zeros(len(a), b.shape[2])
    group = first_tile = 0
    for tile in range(sum(tiles)):
        # The persistent scheduler moves on to the group that owns this tile.
        while tile >= first_tile + tiles[group]:
            first_tile += tiles[group]
            group += 1
            if bug:
                break
        lo = bounds[group] + (tile - first_tile) * block
        hi = min(lo + block, bounds[group + 1])
        out[lo:hi] = wide(a[lo:hi]) @ wide(b[group])
    return out


def grouped_gemm_correct(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
    return grouped_gemm_kernel(a, b, offs, bug=False)


def grouped_gemm_faulty(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
    return grouped_gemm_kernel(a, b, offs, bug=True)


def grouped_gemm_inputs(sizes: list[int]) -> tuple[Any, ...]:
    b = torch.randn(len(sizes), 32, 24) / 32**0.5
    return torch.randn(sum(sizes), 32), b, torch.tensor(sizes).cumsum(0).int()


def grouped_gemm_example() -> tuple[Any, ...]:
    return grouped_gemm_inputs([6, 20, 3, 11])


def grouped_gemm_build(
    groups: int = 4, largest: int = 20, k: int = 32, n: int = 24
) -> tuple[Any, ...]:
    offs = torch.randint(0, largest + 1, (groups,)).cumsum(0).int()
    return torch.randn(int(offs[-1]), k), torch.randn(groups, k, n) / k**0.5, offs


def grouped_gemm_witness() -> tuple[Any, ...]:
    return grouped_gemm_inputs([6, 0, 23, 11])


# Copy each token to its experts' groups, in token order. Gives rows, offsets and the row map.


def moe_permute_reference(
    x: Tensor, selected_experts: Tensor, n_expert: int
) -> tuple[Tensor, Tensor, Tensor]:
    flat = selected_experts.flatten()
    order = flat.argsort(stable=True)
    offsets = F.pad(torch.bincount(flat, minlength=n_expert).cumsum(0), (1, 0))
    return x[order // selected_experts.shape[1]], offsets, order.argsort().view_as(selected_experts)


def moe_permute_kernel(
    x: Tensor, selected_experts: Tensor, n_expert: int, bug: bool
) -> tuple[Tensor, Tensor, Tensor]:
    assert len(x) == len(selected_experts)
    flat = selected_experts.flatten().long()
    counts = torch.zeros(n_expert, dtype=torch.int64).index_add_(0, flat, torch.ones_like(flat))
    offsets = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    # Counting sort: each tile ranks its entries and moves the experts' cursors on.
    cursor, row_map = offsets[:-1].clone(), torch.empty_like(flat)
    for t in range(0, len(flat), 128):
        ids = flat[t : t + 128]
        row_map[t : t + 128] = cursor[ids] + (ids[:, None] == ids).tril(-1).sum(1)
        cursor = (offsets[:-1] if bug else cursor).index_add(0, ids, torch.ones_like(ids))
    permuted = x.new_zeros(len(flat), x.shape[1])
    permuted[row_map] = x[torch.arange(len(flat)) // selected_experts.shape[1]]
    return permuted, offsets, row_map.view(selected_experts.shape)


def moe_permute_correct(
    x: Tensor, selected_experts: Tensor, n_expert: int
) -> tuple[Tensor, Tensor, Tensor]:
    return moe_permute_kernel(x, selected_experts, n_expert, bug=False)


def moe_permute_faulty(
    x: Tensor, selected_experts: Tensor, n_expert: int
) -> tuple[Tensor, Tensor, Tensor]:
    return moe_permute_kernel(x, selected_experts, n_expert, bug=True)


def moe_permute_example() -> tuple[Any, ...]:
    return torch.randn(14, 32), route(14, 6, 2)[1], 6


def moe_permute_build(
    tokens: int = 14, hidden: int = 32, experts: int = 6, top_k: int = 2
) -> tuple[Any, ...]:
    assert top_k <= experts
    return torch.randn(tokens, hidden), route(tokens, experts, top_k)[1], experts


def moe_permute_witness() -> tuple[Any, ...]:
    return torch.randn(150, 32), route(150, 6, 2)[1], 6


# Weighted sum of each token's expert rows. -1 in src2dst marks an expert on another rank.


def moe_combine_reference(expert_out: Tensor, src2dst: Tensor, gates: Tensor) -> Tensor:
    rows = wide(expert_out)[src2dst.clamp(min=0)] * gates[..., None]
    return rows.masked_fill(src2dst[..., None] < 0, 0.0).sum(1).to(expert_out.dtype)


def moe_combine_kernel(expert_out: Tensor, src2dst: Tensor, gates: Tensor, bug: bool) -> Tensor:
    assert src2dst.shape == gates.shape
    out = expert_out.new_empty(len(src2dst), expert_out.shape[1])
    for h in range(0, out.shape[1], 256):
        acc = wide(torch.zeros_like(out[:, h : h + 256]))
        live = torch.ones(len(out), dtype=torch.bool)
        for k in range(src2dst.shape[1]):
            local = src2dst[:, k] >= 0
            live = live & local if bug else local
            acc[live] += wide(expert_out[src2dst[live, k], h : h + 256]) * gates[live, k, None]
        out[:, h : h + 256] = acc
    return out


def moe_combine_correct(expert_out: Tensor, src2dst: Tensor, gates: Tensor) -> Tensor:
    return moe_combine_kernel(expert_out, src2dst, gates, bug=False)


def moe_combine_faulty(expert_out: Tensor, src2dst: Tensor, gates: Tensor) -> Tensor:
    return moe_combine_kernel(expert_out, src2dst, gates, bug=True)


def moe_combine_inputs(tokens: int, remote_slot: int) -> tuple[Any, ...]:
    gates, ids = route(tokens, 8, 2)
    src2dst = ids.flatten().argsort(stable=True).argsort().view(tokens, 2).int()
    src2dst[::3, remote_slot] = -1
    return torch.randn(tokens * 2, 48, dtype=torch.bfloat16), src2dst, gates


def moe_combine_example() -> tuple[Any, ...]:
    return moe_combine_inputs(7, remote_slot=1)


def moe_combine_build(
    tokens: int = 7, hidden: int = 48, top_k: int = 2, remote: float = 0.2
) -> tuple[Any, ...]:
    src2dst = torch.randperm(tokens * top_k).view(tokens, top_k).int()
    src2dst[torch.rand(tokens, top_k) < remote] = -1
    gates = torch.randn(tokens, top_k).softmax(-1)
    return torch.randn(tokens * top_k, hidden, dtype=torch.bfloat16), src2dst, gates


def moe_combine_witness() -> tuple[Any, ...]:
    return moe_combine_inputs(7, remote_slot=0)


ENTRIES: list[Entry] = [
    Entry(
        "topk_softmax",
        topk_softmax_reference,
        topk_softmax_correct,
        topk_softmax_faulty,
        topk_softmax_example,
        topk_softmax_build,
        topk_softmax_witness,
        "padding lanes load 0 into the softmax (expert count not a power of two)",
    ),
    Entry(
        "align_block_size",
        align_block_size_reference,
        align_block_size_correct,
        align_block_size_faulty,
        align_block_size_example,
        align_block_size_build,
        align_block_size_witness,
        "an expert whose count is a multiple of block_size gets one block too many",
    ),
    Entry(
        "fused_experts",
        fused_experts_reference,
        fused_experts_correct,
        fused_experts_faulty,
        fused_experts_example,
        fused_experts_build,
        fused_experts_witness,
        "the second GEMM reuses the first's EVEN_K (hidden a multiple of 32, inner not)",
    ),
    Entry(
        "grouped_gemm",
        grouped_gemm_reference,
        grouped_gemm_correct,
        grouped_gemm_faulty,
        grouped_gemm_example,
        grouped_gemm_build,
        grouped_gemm_witness,
        "the scheduler moves one group at most, so a tile after an empty expert is lost",
    ),
    Entry(
        "moe_permute",
        moe_permute_reference,
        moe_permute_correct,
        moe_permute_faulty,
        moe_permute_example,
        moe_permute_build,
        moe_permute_witness,
        "cursors carry only the previous tile's counts (over 256 routed entries)",
    ),
    Entry(
        "moe_combine",
        moe_combine_reference,
        moe_combine_correct,
        moe_combine_faulty,
        moe_combine_example,
        moe_combine_build,
        moe_combine_witness,
        "break in place of continue at -1, so a local expert after a remote one is lost",
    ),
]
