"""torch's float8 and int8 products, selections and fused AdamW on a GPU, against plain references.

diffcheck run -n 8 benchmarks/findings/low_bit_gpu.py
python benchmarks/findings/low_bit_gpu.py  # measures the float8 accumulator without diffcheck
"""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

import diffcheck

against = functools.partial(diffcheck.implementation, device="cuda")
FLOAT8 = torch.float8_e4m3fn


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).cuda()


def scaled_product(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    return (a.float() @ b.float().T) * a_scale * b_scale


def float8_operands() -> tuple[Tensor, ...]:
    scale = torch.tensor(0.5).cuda()
    return normal(32, 64).to(FLOAT8), normal(48, 64).to(FLOAT8), scale, scale / 2


@against(scaled_product, example=float8_operands)
@against(scaled_product, example=float8_operands, allow=["fp8_sums"], name="scaled_mm_allowed")
def scaled_mm(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    return torch._scaled_mm(a, b.T, a_scale, b_scale, out_dtype=torch.float32)


@against(scaled_product, example=float8_operands)
@against(scaled_product, example=float8_operands, allow=["fp8_fast_sums"], name="fast_allowed")
def fast_scaled_mm(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    return torch._scaled_mm(a, b.T, a_scale, b_scale, out_dtype=torch.float32, use_fast_accum=True)


against_the_spec = functools.partial(
    against,
    "scaled_matmul",
    backend="torch",
    dtypes=["bfloat16"],
    dims=dict.fromkeys("nk", range(16, 2**20, 16)),
    layouts=["contiguous"],
)


@against_the_spec()
@against_the_spec(allow=["fp8_sums"], name="by_row_allowed")
def scaled_mm_by_row(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    return torch._scaled_mm(a, b.T, a_scale[:, None], b_scale[None], out_dtype=torch.bfloat16)


def integer_product(a: Tensor, b: Tensor) -> Tensor:
    return (a.cpu().int() @ b.cpu().int()).to(a.device)  # CUDA has no integer product but _int_mm


def int8_operands() -> tuple[Tensor, ...]:
    return tuple((normal(*shape) * 64).clamp(-128, 127).char() for shape in ((32, 64), (64, 48)))


@against(integer_product, example=int8_operands)
def int_mm(a: Tensor, b: Tensor) -> Tensor:
    return torch._int_mm(a, b)


def first_of_sorted(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    values, indices = x.sort(descending=True, stable=True)
    return values.narrow(1, 0, k), indices.narrow(1, 0, k)


@against(first_of_sorted, example=lambda: (normal(5, 64), 8), dtypes=["float32", "bfloat16"])
def topk(x: Tensor, k: int) -> tuple[Tensor, ...]:
    return tuple(x.topk(k))


def adamw_step(p: Tensor, g: Tensor, m: Tensor, v: Tensor, step: int, fused: bool = False) -> None:
    options: dict[str, Any] = {
        "lr": 0.01,
        "beta1": 0.9,
        "beta2": 0.999,
        "eps": 1e-8,
        "weight_decay": 0.1,
    }
    steps = [torch.tensor(step - 1.0, device=p.device if fused else "cpu")]
    adamw(
        [p],
        [g],
        [m],
        [v],
        [],
        steps,
        foreach=False,
        fused=fused,
        amsgrad=False,
        maximize=False,
        **options,
    )


def adamw_state() -> tuple[Any, ...]:
    return normal(7, 33), normal(33, 7).T.contiguous(), normal(7, 33) / 9, normal(7, 33) ** 2, 3


@against(adamw_step, example=adamw_state, dtypes=["float32", "bfloat16"])
def fused_adamw(p: Tensor, g: Tensor, m: Tensor, v: Tensor, step: int) -> None:
    adamw_step(p, g, m, v, step, fused=True)


def smallest_term_kept(fast: bool, column: int) -> int:
    """The n for which 2^-n in that column of a product still counts beside a 1 in the first."""
    one = torch.ones((), device="cuda")
    for n in range(1, 25):
        a, b = torch.zeros(2, 16, 1024, device="cuda")
        a[:, 0], b[:, 0] = 64, 64
        a[:, column], b[:, column] = 2.0 ** (6 - n // 2), 2.0 ** (6 - (n + 1) // 2)
        if (fast_scaled_mm if fast else scaled_mm)(a.to(FLOAT8), b.to(FLOAT8), one, one)[
            0, 0
        ] == 4096:
            return n - 1
    return 24


if __name__ == "__main__":
    for fast in (False, True):
        kept = {column: smallest_term_kept(fast, column) for column in (1, 32, 127, 128, 512, 1023)}
        print(f"use_fast_accum={fast}: fraction bits kept, by the term's column: {kept}")
