"""A correct dropout in Triton, whose backward draws its forward's mask again."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 1024


@triton.jit(do_not_specialize=["count", "seed"])
def drop(values, result, count, p, seed, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    scaled = tl.load(values + places, places < count) / (1 - p)
    tl.store(result + places, tl.where(tl.rand(seed, places) >= p, scaled, 0), places < count)


def dropped(x: Tensor, p: float, seed: int) -> Tensor:
    result = x.new_empty(x.shape)
    drop[(triton.cdiv(x.numel(), BLOCK),)](x.contiguous(), result, x.numel(), p, seed, BLOCK)
    return result


class Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, p: float) -> Tensor:
        ctx.p, ctx.seed = p, int(torch.randint(2**31, ()))
        return dropped(x, p, ctx.seed)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None]:
        return dropped(upstream[0], ctx.p, ctx.seed), None


def kernel(x: Tensor, p: float) -> Any:
    if p >= 1:
        raise ValueError("p must be below 1")
    return Dropout.apply(x, p)


def reference(x: Tensor, p: float) -> Tensor:
    return torch.nn.functional.dropout(x, p)


def example() -> tuple[Any, ...]:
    return torch.randn(32, 512, device="cuda", requires_grad=True), 0.1
