"""Helpers that the kernels share."""

from itertools import accumulate

import torch
from torch import Tensor

INF = float("inf")


def cdiv(a: int, b: int) -> int:
    return (a + b - 1) // b


def indptr(lengths: list[int], dtype: torch.dtype = torch.int32) -> Tensor:
    return torch.tensor([0, *accumulate(lengths)], dtype=dtype)


def random_lens(count: int, shortest: int, longest: int) -> list[int]:
    return torch.randint(shortest, longest + 1, (count,)).tolist()


def softmax_start(q: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Running maximum, denominator and accumulator for q of shape [heads, rows, dim]."""
    return q.new_full((*q.shape[:-1], 1), -INF), q.new_zeros(*q.shape[:-1], 1), q.new_zeros(q.shape)


def softmax_step(
    state: tuple[Tensor, Tensor, Tensor], scores: Tensor, v: Tensor, rescale_sum: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    """Fold in one tile: scores [heads, rows, cols] and v [heads, cols, dim]."""
    top, total, acc = state
    new_top = torch.maximum(top, scores.amax(-1, keepdim=True))
    shift = new_top.masked_fill(new_top == -INF, 0.0)
    alpha, p = (top - shift).exp(), (scores - shift).exp()
    total = (total * alpha if rescale_sum else total) + p.sum(-1, keepdim=True)
    return new_top, total, acc * alpha + p @ v


def softmax_finish(state: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    _, total, acc = state
    return acc / total.masked_fill(total == 0, 1.0)


def wide(x: Tensor) -> Tensor:
    """Load in the accumulator's precision: float32 or better."""
    return x.to(torch.promote_types(x.dtype, torch.float32))
