"""A correct RMSNorm in Triton, with its backward: one program for each row."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

WIDEST = 2**16


@triton.jit
def normalise(rows, weight, result, scales, width, eps, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    columns = tl.arange(0, BLOCK)
    places, inside = tl.program_id(0) * width + columns, columns < width
    x = tl.load(rows + places, inside, 0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(x * x) / width + eps)
    tl.store(scales + tl.program_id(0), scale)
    tl.store(result + places, x * scale * tl.load(weight + columns, inside, 0), inside)


@triton.jit
def differentiate(upstream, rows, weight, scales, by_row, by_weight, width, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    columns = tl.arange(0, BLOCK)
    places, inside = tl.program_id(0) * width + columns, columns < width
    scale = tl.load(scales + tl.program_id(0))
    unit = tl.load(rows + places, inside, 0).to(tl.float32) * scale
    given = tl.load(upstream + places, inside, 0).to(tl.float32)
    weighted = given * tl.load(weight + columns, inside, 0)
    tl.store(by_row + places, scale * (weighted - unit * tl.sum(weighted * unit) / width), inside)
    tl.store(by_weight + places, given * unit, inside)


class Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        (count, width), x, weight = x.shape, x.contiguous(), weight.contiguous()
        if width > WIDEST:
            raise ValueError(f"a row has at most {WIDEST} elements")
        result, scales = torch.empty_like(x), x.new_empty(count, dtype=torch.float32)
        normalise[(count,)](x, weight, result, scales, width, eps, triton.next_power_of_2(width))
        ctx.save_for_backward(x, weight, scales)
        return result

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight, scales = ctx.saved_tensors
        by_row, by_weight = torch.empty_like(x), torch.empty_like(x, dtype=torch.float32)
        tensors, width = (
            (upstream[0].contiguous(), x, weight, scales, by_row, by_weight),
            len(weight),
        )
        differentiate[(len(x),)](*tensors, width, triton.next_power_of_2(width))
        return by_row, by_weight.sum(0).to(weight.dtype), None


def kernel(x: Tensor, weight: Tensor, eps: float) -> Any:
    return Norm.apply(x, weight, eps)


def reference(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    wide = x.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt() * weight).to(x.dtype)


def example() -> tuple[Any, ...]:
    shapes = (32, 512), (512,)
    return *(torch.randn(s, device="cuda").bfloat16().requires_grad_() for s in shapes), 1e-6
