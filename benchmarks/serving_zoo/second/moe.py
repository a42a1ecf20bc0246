"""Mixture-of-experts operators."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..kernels.entry import Entry


def grouped_topk_reference(
    scores: Tensor, bias: Tensor, n_group: int, topk_group: int, top_k: int = 2
) -> tuple[Tensor, Tensor]:
    probs = scores.sigmoid()
    choice = torch.unflatten(probs + bias, 1, (n_group, -1))
    merit = choice.topk(2, dim=-1).values.sum(-1)
    groups = merit.argsort(dim=1, descending=True, stable=True)[:, :topk_group]
    keep = torch.zeros_like(merit, dtype=torch.bool).scatter_(1, groups, True)
    choice = choice.masked_fill(~keep[..., None], -torch.inf).flatten(1)
    ids = choice.argsort(dim=1, descending=True, stable=True)[:, :top_k]
    w = probs.gather(1, ids)
    return w / (w.sum(1, keepdim=True) + 1e-20), ids.int()


def _grouped_topk(
    scores: Tensor, bias: Tensor, n_group: int, topk_group: int, top_k: int, bug: bool
) -> tuple[Tensor, Tensor]:
    size = scores.shape[1] // n_group
    assert scores.shape[1] % n_group == 0 and size >= 2
    assert 0 < topk_group <= n_group and 0 < top_k <= topk_group * size
    probs = scores.sigmoid()
    choice = torch.unflatten(probs + bias, 1, (n_group, size))
    best, at = choice.max(-1, keepdim=True)
    merit = best[..., 0] + choice.scatter(2, at, -torch.inf).amax(-1)
    keep = torch.zeros_like(merit, dtype=torch.bool)
    for _ in range(topk_group):
        keep.scatter_(1, merit.masked_fill(keep, -torch.inf).argmax(1, keepdim=True), True)
    left = torch.where(keep[..., None], choice, 0.0 if bug else -torch.inf).flatten(1)
    picks = []
    for _ in range(top_k):  # one argmax per round; ties go to the lower id
        picks.append(left.argmax(1, keepdim=True))
        left = left.scatter(1, picks[-1], -torch.inf)
    ids = torch.cat(picks, 1)
    w = probs.gather(1, ids)
    return w / (w.sum(1, keepdim=True) + 1e-20), ids.int()


def grouped_topk_correct(
    scores: Tensor, bias: Tensor, n_group: int, topk_group: int, top_k: int = 2
) -> tuple[Tensor, Tensor]:
    return _grouped_topk(scores, bias, n_group, topk_group, top_k, bug=False)


def grouped_topk_faulty(
    scores: Tensor, bias: Tensor, n_group: int, topk_group: int, top_k: int = 2
) -> tuple[Tensor, Tensor]:
    return _grouped_topk(scores, bias, n_group, topk_group, top_k, bug=True)


def _grouped_topk_inputs(shift: float) -> tuple[Any, ...]:
    return torch.randn(11, 24), torch.rand(24) + shift, 4, 2


def grouped_topk_example() -> tuple[Any, ...]:
    return _grouped_topk_inputs(0.0)


def grouped_topk_build(
    tokens: int = 11, n_group: int = 4, group_size: int = 6, topk_group: int = 2, top_k: int = 2
) -> tuple[Any, ...]:
    assert group_size >= 2 and topk_group <= n_group and top_k <= topk_group * group_size
    experts = n_group * group_size
    return torch.randn(tokens, experts), torch.randn(experts), n_group, topk_group, top_k


def grouped_topk_witness() -> tuple[Any, ...]:
    return _grouped_topk_inputs(-2.0)


def masked_swiglu_reference(x: Tensor, out: Tensor, masked_m: Tensor, expected_m: int) -> Tensor:
    for e, m in enumerate(masked_m.tolist()):
        gate, up = x[e, :m].float().chunk(2, dim=-1)
        out[e, :m] = (F.silu(gate) * up).to(out.dtype)
    return out


def _masked_swiglu(x: Tensor, out: Tensor, masked_m: Tensor, expected_m: int, bug: bool) -> Tensor:
    half = out.shape[2]
    assert x.shape[2] == 2 * half
    # expected_m is only a hint for the grid; programs stride over the remaining rows.
    grid = max(1, -(-expected_m // 32)) * 32
    for lo in range(0, grid if bug else x.shape[1], grid):
        rows = torch.arange(lo, min(lo + grid, x.shape[1]))
        e, r = (rows < masked_m[:, None]).nonzero(as_tuple=True)
        tile = x[e, lo + r].float()
        out[e, lo + r] = (F.silu(tile[:, :half]) * tile[:, half:]).to(out.dtype)
    return out


def masked_swiglu_correct(x: Tensor, out: Tensor, masked_m: Tensor, expected_m: int) -> Tensor:
    return _masked_swiglu(x, out, masked_m, expected_m, bug=False)


def masked_swiglu_faulty(x: Tensor, out: Tensor, masked_m: Tensor, expected_m: int) -> Tensor:
    return _masked_swiglu(x, out, masked_m, expected_m, bug=True)


def _masked_swiglu_inputs(counts: list[int], capacity: int) -> tuple[Any, ...]:
    x = torch.randn(len(counts), capacity, 40, dtype=torch.bfloat16)
    out = x.new_zeros(len(counts), capacity, 20)
    return x, out, torch.tensor(counts, dtype=torch.int32), sum(counts) // len(counts)


def masked_swiglu_example() -> tuple[Any, ...]:
    return _masked_swiglu_inputs([9, 14, 5, 12], 16)


def masked_swiglu_build(experts: int = 4, capacity: int = 16, inner: int = 20) -> tuple[Any, ...]:
    x = torch.randn(experts, capacity, 2 * inner, dtype=torch.bfloat16)
    out = torch.randn(experts, capacity, inner, dtype=torch.bfloat16)
    masked_m = torch.randint(0, capacity + 1, (experts,), dtype=torch.int32)
    return x, out, masked_m, max(int(masked_m.sum()) // experts, 1)


def masked_swiglu_witness() -> tuple[Any, ...]:
    return _masked_swiglu_inputs([2, 60, 5, 1], 64)


def dispatch_layout_reference(
    topk_idx: Tensor, num_experts: int, num_ranks: int
) -> tuple[Tensor, Tensor, Tensor]:
    hit = (topk_idx[..., None] == torch.arange(num_experts)).any(1)
    in_rank = torch.unflatten(hit, 1, (num_ranks, -1)).any(-1)
    return in_rank.sum(0).int(), hit.sum(0).int(), in_rank


def _dispatch_layout(
    topk_idx: Tensor, num_experts: int, num_ranks: int, bug: bool
) -> tuple[Tensor, Tensor, Tensor]:
    assert num_experts % num_ranks == 0
    # A token's experts are distinct; -1 marks an unused choice.
    token, slot = (topk_idx >= 0).nonzero(as_tuple=True)
    expert = topk_idx[token, slot]
    in_rank = torch.zeros(len(topk_idx), num_ranks, dtype=torch.bool)
    in_rank[token, expert // (num_experts // num_ranks)] = True
    # Each block of 1024 tokens has its own histogram.
    partial = torch.zeros(-(-len(topk_idx) // 1024), num_experts, dtype=torch.int32)
    partial.index_put_((token // 1024, expert), torch.ones_like(expert).int(), accumulate=True)
    if bug:
        partial = partial.to(torch.uint8)
    return in_rank.sum(0).int(), partial.sum(0).int(), in_rank


def dispatch_layout_correct(
    topk_idx: Tensor, num_experts: int, num_ranks: int
) -> tuple[Tensor, Tensor, Tensor]:
    return _dispatch_layout(topk_idx, num_experts, num_ranks, bug=False)


def dispatch_layout_faulty(
    topk_idx: Tensor, num_experts: int, num_ranks: int
) -> tuple[Tensor, Tensor, Tensor]:
    return _dispatch_layout(topk_idx, num_experts, num_ranks, bug=True)


def _dispatch_layout_inputs(tokens: int) -> tuple[Any, ...]:
    topk_idx = torch.randn(tokens, 12).topk(3, dim=1).indices
    return topk_idx.masked_fill(torch.rand(tokens, 3) < 0.05, -1), 12, 4


def dispatch_layout_example() -> tuple[Any, ...]:
    return _dispatch_layout_inputs(20)


def dispatch_layout_build(
    tokens: int = 20,
    ranks: int = 4,
    experts_per_rank: int = 3,
    top_k: int = 3,
    dropped: float = 0.1,
) -> tuple[Any, ...]:
    experts = ranks * experts_per_rank
    assert top_k <= experts
    topk_idx = torch.randn(tokens, experts).topk(top_k, dim=1).indices
    return topk_idx.masked_fill(torch.rand(tokens, top_k) < dropped, -1), experts, ranks


def dispatch_layout_witness() -> tuple[Any, ...]:
    return _dispatch_layout_inputs(8192)


def replica_map_reference(
    ids: Tensor, log2phy: Tensor, logcnt: Tensor, load: Tensor
) -> tuple[Tensor, Tensor]:
    # Tokens take an expert's replicas in turn; load counts the tokens of each physical expert.
    replica = torch.arange(len(ids))[:, None] % logcnt[ids.long()]
    physical = log2phy[ids.long(), replica]
    load += torch.bincount(physical.flatten(), minlength=len(load)).to(load.dtype)
    return physical.to(ids.dtype), load


def _replica_map(
    ids: Tensor, log2phy: Tensor, logcnt: Tensor, load: Tensor, bug: bool
) -> tuple[Tensor, Tensor]:
    flat = ids.flatten().long()
    lane = torch.arange(len(flat))
    if bug:
        lane = lane % 256
    physical = log2phy[flat, lane // ids.shape[1] % logcnt[flat]]
    load.index_add_(0, physical.long(), torch.ones_like(physical, dtype=load.dtype))
    return physical.view(ids.shape).to(ids.dtype), load


def replica_map_correct(
    ids: Tensor, log2phy: Tensor, logcnt: Tensor, load: Tensor
) -> tuple[Tensor, Tensor]:
    return _replica_map(ids, log2phy, logcnt, load, bug=False)


def replica_map_faulty(
    ids: Tensor, log2phy: Tensor, logcnt: Tensor, load: Tensor
) -> tuple[Tensor, Tensor]:
    return _replica_map(ids, log2phy, logcnt, load, bug=True)


def _replica_map_inputs(tokens: int) -> tuple[Any, ...]:
    logcnt = torch.tensor([1, 3, 1, 2, 1, 1, 3, 2])[torch.randperm(8)]
    log2phy = torch.full((8, 3), -1)
    log2phy[torch.arange(3) < logcnt[:, None]] = torch.randperm(14)
    ids = torch.rand(tokens, 8).topk(2, dim=1).indices.int()
    return ids, log2phy, logcnt, torch.zeros(14, dtype=torch.int32)


def replica_map_example() -> tuple[Any, ...]:
    return _replica_map_inputs(17)


def replica_map_build(
    tokens: int = 17, experts: int = 8, top_k: int = 2, max_replicas: int = 3
) -> tuple[Any, ...]:
    assert top_k <= experts
    logcnt = torch.randint(1, max_replicas + 1, (experts,))
    physical = int(logcnt.sum())
    log2phy = torch.full((experts, max_replicas), -1)
    log2phy[torch.arange(max_replicas) < logcnt[:, None]] = torch.randperm(physical)
    ids = torch.rand(tokens, experts).topk(top_k, dim=1).indices.int()
    return ids, log2phy, logcnt, torch.randint(0, 100, (physical,), dtype=torch.int32)


def replica_map_witness() -> tuple[Any, ...]:
    return _replica_map_inputs(300)


def capacity_slots_reference(
    experts: Tensor, gates: Tensor, n_experts: int, capacity: int
) -> tuple[Tensor, Tensor]:
    # Top-1 routing: the highest gates take an expert's slots, and the rest are dropped.
    order = gates.argsort(descending=True, stable=True)
    hot = F.one_hot(experts[order], n_experts)
    slots = torch.empty_like(experts)
    slots[order] = (hot.cumsum(0) * hot).sum(1) - 1
    keep = slots < capacity
    return torch.where(keep, experts * capacity + slots, -1), torch.where(keep, gates, 0.0)


def _capacity_slots(
    experts: Tensor, gates: Tensor, n_experts: int, capacity: int, bug: bool
) -> tuple[Tensor, Tensor]:
    order = gates.argsort(descending=True, stable=True)
    order = order[experts[order].argsort(stable=True)]
    counts = torch.bincount(experts, minlength=n_experts)
    rank = torch.empty_like(experts)
    rank[order] = torch.arange(len(order)) - (counts.cumsum(0) - counts)[experts[order]]
    drop = rank > capacity if bug else rank >= capacity
    return (experts * capacity + rank).masked_fill(drop, -1), gates.masked_fill(drop, 0)


def capacity_slots_correct(
    experts: Tensor, gates: Tensor, n_experts: int, capacity: int
) -> tuple[Tensor, Tensor]:
    return _capacity_slots(experts, gates, n_experts, capacity, bug=False)


def capacity_slots_faulty(
    experts: Tensor, gates: Tensor, n_experts: int, capacity: int
) -> tuple[Tensor, Tensor]:
    return _capacity_slots(experts, gates, n_experts, capacity, bug=True)


def _capacity_slots_inputs(capacity: int) -> tuple[Any, ...]:
    return torch.randperm(24) % 4, torch.rand(24), 4, capacity


def capacity_slots_example() -> tuple[Any, ...]:
    return _capacity_slots_inputs(8)


def capacity_slots_build(tokens: int = 24, experts: int = 4, capacity: int = 8) -> tuple[Any, ...]:
    return torch.randint(0, experts, (tokens,)), torch.rand(tokens), experts, capacity


def capacity_slots_witness() -> tuple[Any, ...]:
    return _capacity_slots_inputs(5)


ENTRIES: list[Entry] = [
    Entry(
        "grouped_topk",
        grouped_topk_reference,
        grouped_topk_correct,
        grouped_topk_faulty,
        grouped_topk_example,
        grouped_topk_build,
        grouped_topk_witness,
        "Experts of rejected groups are masked with zero, and win over negative biased scores.",
    ),
    Entry(
        "masked_swiglu",
        masked_swiglu_reference,
        masked_swiglu_correct,
        masked_swiglu_faulty,
        masked_swiglu_example,
        masked_swiglu_build,
        masked_swiglu_witness,
        "The grid is sized by the expected row count, so busier experts lose rows.",
    ),
    Entry(
        "dispatch_layout",
        dispatch_layout_reference,
        dispatch_layout_correct,
        dispatch_layout_faulty,
        dispatch_layout_example,
        dispatch_layout_build,
        dispatch_layout_witness,
        "The per-block expert counters are 8 bits wide and wrap at 256.",
    ),
    Entry(
        "replica_map",
        replica_map_reference,
        replica_map_correct,
        replica_map_faulty,
        replica_map_example,
        replica_map_build,
        replica_map_witness,
        "The token number comes from the thread index without the block offset.",
    ),
    Entry(
        "capacity_slots",
        capacity_slots_reference,
        capacity_slots_correct,
        capacity_slots_faulty,
        capacity_slots_example,
        capacity_slots_build,
        capacity_slots_witness,
        "An expert that overflows keeps one token too many.",
    ),
]
