"""Liger-Kernel against the formulas that its own tests use, forward and backward.

Needs an NVIDIA GPU and liger-kernel.
"""

import importlib
from functools import partial
from typing import Any

import torch
from torch import Tensor, bfloat16, float32
from torch.nn import functional

import diffcheck
from benchmarks.libraries.common import Example, labels, leaf, normal, unit_rms

against = partial(diffcheck.implementation, device="cuda", requires=["liger_kernel", "triton"])

ROWS, ROW = (8, 96), (96,)


def liger(name: str) -> Any:
    return getattr(importlib.import_module("liger_kernel.ops"), f"Liger{name}Function").apply


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return weight * unit_rms(x.float(), eps).to(x.dtype)


def rms_norm_example() -> Example:
    return *normal(ROWS, ROW, dtype=bfloat16), 1e-6


@against(rms_norm, example=rms_norm_example)
def liger_rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    offset, in_place = 0.0, False  # By default the backward reuses the upstream gradient.
    return liger("RMSNorm")(x, weight, eps, offset, "llama", in_place)


def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    total = x + residual
    return rms_norm(total, weight, eps), total


def add_rms_norm_example() -> Example:
    return *normal(ROWS, ROWS, ROW, dtype=float32), 1e-6


@against(add_rms_norm, example=add_rms_norm_example)
def liger_fused_add_rms_norm(
    x: Tensor, residual: Tensor, weight: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    return liger("FusedAddRMSNorm")(x, residual, weight, eps)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:], weight, bias, eps)


def layer_norm_example() -> Example:
    return *normal(ROWS, ROW, ROW, dtype=float32), 1e-5


@against(layer_norm, example=layer_norm_example)
def liger_layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return liger("LayerNorm")(x, weight, bias, eps)


def group_norm(x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float) -> Tensor:
    return functional.group_norm(x, groups, weight, bias, eps)


def group_norm_example() -> Example:
    return *normal((2, 12, 40), (12,), (12,), dtype=bfloat16), 4, 1e-5


# Alone too, as the faults of its backward take up a short search.
@against(
    group_norm,
    example=group_norm_example,
    grad=False,
    dtypes=["bfloat16", "float32"],
    name="liger_group_norm_forward",
)
@against(group_norm, example=group_norm_example)
def liger_group_norm(x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float) -> Tensor:
    return liger("GroupNorm")(x, weight, bias, x.shape[1], groups, eps)


def poly_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    cubic, square, linear = weight
    powers = cubic * unit_rms(x**3, eps) + square * unit_rms(x**2, eps) + linear * unit_rms(x, eps)
    return powers + bias


def poly_norm_example() -> Example:
    return *normal(ROWS, (3,), (), dtype=float32), 1e-6


@against(poly_norm, example=poly_norm_example)
def liger_poly_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    in_place = False  # By default the backward reuses the upstream gradient.
    return liger("PolyNorm")(x, weight, bias, eps, in_place)


def dynamic_tanh(x: Tensor, alpha: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.tanh(alpha * x) * weight + bias


def dynamic_tanh_example() -> Example:
    return tuple(normal(ROWS, (1,), ROW, ROW, dtype=float32))


# It is compiled and tuned again for each width.
@against(dynamic_tanh, example=dynamic_tanh_example, dims={"x_1": [1, 96, 1000, 4097]})
def liger_dyt(x: Tensor, alpha: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return liger("DyT")(x, alpha, weight, bias)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


def geglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.gelu(gate, approximate="tanh") * up


def gated_example() -> Example:
    return tuple(normal(ROWS, ROWS, dtype=bfloat16))


# Both backwards store their results in the inputs, by design.
@against(swiglu, example=gated_example, inplace=["gate", "up"])
def liger_swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return liger("SiLUMul")(gate, up)


@against(geglu, example=gated_example, inplace=["gate", "up"])
def liger_geglu(gate: Tensor, up: Tensor) -> Tensor:
    return liger("GELUMul")(gate, up)


def relu_squared(x: Tensor) -> Tensor:
    return x.relu().square()


def bfloat16_rows() -> Example:
    return tuple(normal(ROWS, dtype=bfloat16))


@against(relu_squared, example=bfloat16_rows)
def liger_relu_squared(x: Tensor) -> Tensor:
    return liger("ReLUSquared")(x)


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def float32_rows() -> Example:
    return tuple(normal(ROWS, dtype=float32))


@against(softmax, example=float32_rows)
def liger_softmax(x: Tensor) -> Tensor:
    return liger("Softmax")(x)


def sparsemax(x: Tensor) -> Tensor:
    """The nearest point of the simplex: each row less a threshold, and cut off at 0."""
    ranked = x.sort(-1, descending=True).values
    ranks = torch.arange(1, x.shape[-1] + 1, device=x.device)
    kept = ranks * ranked + 1 > ranked.cumsum(-1)
    excess = (ranked * kept).sum(-1, keepdim=True) - 1
    return (x - excess / kept.sum(-1, keepdim=True).clamp(min=1)).relu()


@against(sparsemax, example=float32_rows)
def liger_sparsemax(x: Tensor) -> Tensor:
    return liger("Sparsemax")(x, -1)


def rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    def rotated(x: Tensor) -> Tensor:
        first, second = x.unflatten(-1, (2, -1)).unbind(-2)
        return x * cos + torch.cat([-second, first], -1) * sin

    return rotated(q), rotated(k)


def rope_example() -> Example:
    q, k, angles = normal((2, 4, 10, 32), (2, 2, 10, 32), (10, 16), dtype=float32)
    angles = angles.detach().repeat(1, 2)
    return q, k, angles.cos(), angles.sin()


# The forward rotates its inputs in place, and the backward the upstream gradients.
@against(
    rope,
    example=rope_example,
    inputs={"q": "batch q_heads tokens depth", "k": "batch k_heads tokens depth"},
    inplace=["grad_out0", "grad_out1"],
)
def liger_rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    return liger("Rope")(q.clone(), k.clone(), cos[None], sin[None])


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return functional.cross_entropy(logits, target, ignore_index=-100)


def cross_entropy_example() -> Example:
    return *normal(ROWS, dtype=float32), labels(*ROWS)


# The forward stores the gradient in the logits, by design.
@against(cross_entropy, example=cross_entropy_example, inplace="logits")
def liger_cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return liger("CrossEntropy")(logits, target, None)[0]


def linear_cross_entropy(x: Tensor, weight: Tensor, target: Tensor) -> Tensor:
    return functional.cross_entropy(functional.linear(x, weight).float(), target, ignore_index=-100)


def linear_cross_entropy_example() -> Example:
    return *normal((8, 32), (96, 32), dtype=bfloat16), labels(8, 96)


@against(linear_cross_entropy, example=linear_cross_entropy_example)
def liger_fused_linear_cross_entropy(x: Tensor, weight: Tensor, target: Tensor) -> Tensor:
    return liger("FusedLinearCrossEntropy")(x, weight, target)[0]


# Liger gives no gradient for the target of a divergence, so the examples ask for none.
def kl_div(log_q: Tensor, p: Tensor) -> Tensor:
    return functional.kl_div(log_q, p, reduction="batchmean")


def kl_div_example() -> Example:
    student, teacher = normal(ROWS, ROWS, dtype=float32)
    return leaf(student.log_softmax(-1)), teacher.detach().softmax(-1)


@against(kl_div, example=kl_div_example)
def liger_kl_div(log_q: Tensor, p: Tensor) -> Tensor:
    return liger("KLDivLoss")(log_q, p, "batchmean")


def jensen_shannon(log_q: Tensor, log_p: Tensor) -> Tensor:
    log_mixture = ((log_q.exp() + log_p.exp()) / 2).log()
    to_mixture = partial(functional.kl_div, log_mixture, reduction="batchmean", log_target=True)
    return (to_mixture(log_q) + to_mixture(log_p)) / 2


def jensen_shannon_example() -> Example:
    student, teacher = normal(ROWS, ROWS, dtype=float32)
    return leaf(student.log_softmax(-1)), teacher.detach().log_softmax(-1)


@against(jensen_shannon, example=jensen_shannon_example)
def liger_jsd(log_q: Tensor, log_p: Tensor) -> Tensor:
    return liger("JSD")(log_q, log_p)


def total_variation(p: Tensor, q: Tensor) -> Tensor:
    return (p - q).abs().sum() / (2 * len(p))


def total_variation_example() -> Example:
    student, teacher = normal(ROWS, ROWS, dtype=float32)
    return leaf(student.softmax(-1)), teacher.detach().softmax(-1)


@against(total_variation, example=total_variation_example)
def liger_tvd(p: Tensor, q: Tensor) -> Tensor:
    return liger("TVDLoss")(p, q)
