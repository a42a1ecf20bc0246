"""Routing, grouped products, rotary embedding, a loss and an optimiser, against torch."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from .entry import twin
from .tensors import randint, randn, widened


def route(logits: Tensor, top_k: int) -> Tensor:
    """The renormalised gates of each token's best experts, largest first."""
    return logits.topk(top_k, dim=-1).values.softmax(dim=-1)


FUSED_ROUTER_EXPERTS = (8, 16, 32, 60, 64, 128, 160, 256)


def router_expert_tail(logits: Tensor, top_k: int, *, fixed: bool = False) -> Tensor:
    experts = logits.shape[-1]
    if experts in FUSED_ROUTER_EXPERTS and 2 <= top_k <= 8:
        lanes = min(32, experts // 4)
        per_lane = experts // lanes
        loads = -(-per_lane // 4) if fixed else per_lane // 4  # of four experts each
        logits = logits[..., : lanes * loads * 4]
    return route(logits, top_k)


def grouped_gemm(x: Tensor, weights: Tensor, expert: Tensor) -> Tensor:
    """Row i of x times weights[expert[i]]."""
    out = x.new_zeros(x.shape[0], weights.shape[2])
    for group in expert.unique():
        out[expert == group] = x[expert == group] @ weights[group]
    return out


def compacted_groups(x: Tensor, weights: Tensor, expert: Tensor, *, fixed: bool = False) -> Tensor:
    groups = weights.shape[0]
    if groups <= 12 or x.shape[0] < 6 * groups:
        return grouped_gemm(x, weights, expert)
    active, problem = expert.unique(return_inverse=True)  # empty groups get no launch
    return grouped_gemm(x, weights[active] if fixed else weights, problem)


def _rotate(x: Tensor, positions: Tensor) -> Tensor:
    half = x.shape[-1] // 2
    angles = positions[:, None] * 10000.0 ** (-torch.arange(half, dtype=torch.float64) / half)
    first, second = widened(x[..., :half]), widened(x[..., half:])
    cos, sin = angles.cos().to(first.dtype), angles.sin().to(first.dtype)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)


def rotary(x: Tensor, offset: int) -> Tensor:
    """x is [batch, heads, tokens, head_dim], and its first token is at `offset`."""
    return _rotate(x, offset + torch.arange(x.shape[-2]))


ROTARY_TABLE_BYTES = 640 * 1024


def rotary_table_end(x: Tensor, offset: int, *, fixed: bool = False) -> Tensor:
    tokens, head_dim = x.shape[-2:]
    cached = ROTARY_TABLE_BYTES // (4 * max(head_dim, 1))
    needed = offset + tokens if fixed else tokens
    if head_dim % 32 == 0 and tokens <= 16 and needed <= cached:
        return _rotate(x, (offset + torch.arange(tokens)).clamp(max=cached - 1))
    return rotary(x, offset)


def smoothed_loss(logits: Tensor, target: Tensor, smoothing: float) -> Tensor:
    return functional.cross_entropy(logits, target, reduction="none", label_smoothing=smoothing)


MAX_FUSED_COLUMNS = 24 * 1024


def smoothing_per_block(
    logits: Tensor, target: Tensor, smoothing: float, *, fixed: bool = False
) -> Tensor:
    vocabulary = logits.shape[-1]
    if smoothing <= 0 or vocabulary <= MAX_FUSED_COLUMNS or logits.dim() != 2:
        return smoothed_loss(logits, target, smoothing)
    log_p = widened(logits).log_softmax(dim=-1)
    uniform = sum(
        -block.sum(dim=-1) / (vocabulary if fixed else block.shape[-1])
        for block in log_p.split(MAX_FUSED_COLUMNS, dim=-1)
    )
    picked = functional.nll_loss(log_p, target, reduction="none")
    loss = (1 - smoothing) * picked + smoothing * uniform
    return loss.masked_fill(target == -100, 0).to(logits.dtype)


def sgd_step(
    param: Tensor, grad: Tensor, velocity: Tensor, lr: float, momentum: float, nesterov: bool
) -> tuple[Tensor, Tensor]:
    velocity = momentum * velocity + grad
    return param - lr * (grad + momentum * velocity if nesterov else velocity), velocity


@dataclass(frozen=True)
class Chunking:
    threads: int = 320
    unroll: int = 4
    iterations: int = 30

    @property
    def elements(self) -> int:
        return self.threads * self.unroll * self.iterations


CHUNKING = Chunking()


def nesterov_tail(
    param: Tensor,
    grad: Tensor,
    velocity: Tensor,
    lr: float,
    momentum: float,
    nesterov: bool,
    *,
    fixed: bool = False,
) -> tuple[Tensor, Tensor]:
    size = param.numel()
    stepped, moved = sgd_step(param, grad, velocity, lr, momentum, nesterov)
    if size <= CHUNKING.elements or size % CHUNKING.unroll == 0:
        return stepped, moved
    scalar, _ = sgd_step(param, grad, velocity, lr, momentum, nesterov and fixed)
    in_last_chunk = torch.arange(size).view(param.shape) >= size - size % CHUNKING.elements
    return torch.where(in_last_chunk, scalar, stepped), moved


def _state(*shape: int) -> tuple[Tensor, ...]:
    return tuple(randn(*shape, seed=seed) for seed in range(3))


ENTRIES = [
    twin(
        route,
        router_expert_tail,
        "The fused router rounds its vector loads down and never sees the last 32 experts, "
        "with exactly 160 experts and top_k from 2 to 8.",
        lambda: (randn(8, 160), 2),
        lambda: (randn(6, 8), 2),
    ),
    twin(
        grouped_gemm,
        compacted_groups,
        "Weights are indexed by position among the nonempty groups, with over 12 groups, 6 or "
        "more rows a group on average, and an empty group before a used one.",
        lambda: (randn(78, 2), randn(13, 2, 2, seed=1), 1 + randint(12, 78)),
        lambda: (randn(10, 8), randn(4, 8, 6, seed=1), randint(4, 10)),
    ),
    twin(
        rotary,
        rotary_table_end,
        "The test against the table's length forgets the offset, so positions past "
        "163,840 / head_dim are clamped, with at most 16 tokens and head_dim a multiple of 32.",
        lambda: (randn(1, 1, 1, 128), 1280),
        lambda: (randn(2, 3, 5, 16), 7),
    ),
    twin(
        smoothed_loss,
        smoothing_per_block,
        "The smoothing term is averaged in each block and then summed, with label smoothing "
        "and a vocabulary of over 24,576.",
        lambda: (randn(1, 24577), randint(24577, 1), 0.1),
        lambda: (randn(6, 11), randint(11, 6), 0.1),
    ),
    twin(
        sgd_step,
        nesterov_tail,
        "The scalar kernel for the last chunk ignores the Nesterov flag, with that flag and "
        "over 38,400 elements that are no multiple of 4.",
        lambda: (*_state(38403), 0.5, 0.9, True),
        lambda: (*_state(6, 10), 0.1, 0.9, True),
    ),
]
