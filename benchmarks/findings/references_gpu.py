"""Liger's kernels and torch's fused attention against torch references, forward and backward.

Needs an NVIDIA GPU and liger-kernel. Nothing is declared on a first pass. A second declares
what ended that one early, such as an input that a kernel writes over on purpose.
"""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import diffcheck


def liger(name: str) -> Any:
    return getattr(importlib.import_module("liger_kernel.ops"), f"Liger{name}Function").apply


def normal(*shapes: tuple[int, ...], more: tuple[Any, ...] = ()) -> Callable[[], tuple[Any, ...]]:
    """An example in bfloat16. A range among `more` stands for 8 labels out of it."""

    def example() -> tuple[Any, ...]:
        torch.manual_seed(0)
        floats = (torch.randn(shape, device="cuda").bfloat16().requires_grad_() for shape in shapes)
        return *floats, *(
            torch.randint(len(x), (8,), device="cuda") if isinstance(x, range) else x for x in more
        )

    return example


against = partial(diffcheck.implementation, device="cuda", requires=["liger_kernel"])
BOTH = ["bfloat16", "float32"]


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:], weight, bias, eps)


def group_norm(x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float) -> Tensor:
    return functional.group_norm(x, groups, weight, bias, eps)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


def geglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.gelu(gate, approximate="tanh") * up


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return functional.cross_entropy(logits, target, ignore_index=-100)


def linear_cross_entropy(x: Tensor, weight: Tensor, target: Tensor) -> Tensor:
    return functional.cross_entropy((x @ weight.T).float(), target, ignore_index=-100)


def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    with sdpa_kernel(SDPBackend.MATH):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal)


ROWS, ROW = (8, 256), (256,)
rms_example, gated = normal(ROWS, ROW, more=(1e-6,)), normal(ROWS, ROWS)
labelled = normal(ROWS, more=(range(256),))


@against(rms_norm, example=rms_example)
@against(rms_norm, example=rms_example, dtypes=BOTH, inplace="grad_out", name="rms_norm_in_place")
def liger_rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return liger("RMSNorm")(x, weight, eps)


@against(layer_norm, example=normal(ROWS, ROW, ROW, more=(1e-5,)), dtypes=BOTH)
def liger_layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return liger("LayerNorm")(x, weight, bias, eps)


@against(group_norm, example=normal((2, 16, 64), (16,), (16,), more=(4, 1e-5)), dtypes=BOTH)
def liger_group_norm(x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float) -> Tensor:
    return liger("GroupNorm")(x, weight, bias, x.shape[1], groups, eps)


@against(swiglu, example=gated)
@against(swiglu, example=gated, dtypes=BOTH, inplace=["gate", "up"], name="swiglu_in_place")
def liger_swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return liger("SiLUMul")(gate, up)


@against(geglu, example=gated)
@against(geglu, example=gated, dtypes=BOTH, inplace=["gate", "up"], name="geglu_in_place")
def liger_geglu(gate: Tensor, up: Tensor) -> Tensor:
    return liger("GELUMul")(gate, up)


@against(softmax, example=normal(ROWS), dtypes=BOTH)
def liger_softmax(x: Tensor) -> Tensor:
    return liger("Softmax")(x)


@against(cross_entropy, example=labelled)
@against(cross_entropy, example=labelled, dtypes=BOTH, inplace="logits", name="loss_in_place")
def liger_cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return liger("CrossEntropy")(logits, target, None)[0]


@against(linear_cross_entropy, example=normal((8, 64), (256, 64), more=(range(256),)), dtypes=BOTH)
def liger_linear_cross_entropy(x: Tensor, weight: Tensor, target: Tensor) -> Tensor:
    return liger("FusedLinearCrossEntropy")(x, weight, target)[0]


def fused_attention(path: str, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    with sdpa_kernel(getattr(SDPBackend, path)):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal)


HEADS = (2, 4, 32, 64)
heads = partial(
    diffcheck.implementation,
    attention,
    example=normal(HEADS, HEADS, HEADS, more=(True,)),
    device="cuda",
)
for path in ("FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"):
    kernel = partial(fused_attention, path)
    heads(name=path.lower())(kernel)
    # Odd strides end the search before it comes to the arithmetic.
    heads(
        name=f"{path.lower()}_contiguous", layouts=["contiguous"], dtypes=["bfloat16", "float16"]
    )(kernel)
