"""flash-linear-attention against the references that it ships, forward and backward.

Needs an NVIDIA GPU and fla-core. It ships no reference for `l2norm` and `swiglu`. Sizes that
its kernels take as constexprs are listed in `dims`, because each value compiles them again.
"""

import importlib
from functools import partial
from typing import Any

import torch
from torch import Tensor, bfloat16, float32
from torch.nn import functional

import diffcheck
from benchmarks.libraries.common import Example, leaf, normal

against = partial(diffcheck.implementation, device="cuda", requires=["fla", "einops", "triton"])

# The references loop over tokens in Python. This goes past the largest chunk, of 128.
TOKENS = range(1, 141)
ROWS, ROW = (8, 96), (96,)
WIDTHS = {"x_1": [96, 1000]}
GATES, KEYS, VALUES = (2, 10, 3), (2, 10, 3, 32), (2, 10, 3, 24)
QKV = {
    "q": "batch tokens heads key_size",
    "k": "batch tokens heads key_size",
    "v": "batch tokens heads value_size",
}
HEADS = {"tokens": TOKENS, "heads": 3, "key_size": 32, "value_size": 24}
FEW_BATCHES = {"batch": [1, 2]}

WithState = tuple[Tensor, Tensor]


def fla(path: str) -> Any:
    module, name = f"fla.{path}".rsplit(".", 1)
    return getattr(importlib.import_module(module), name)


def log_gate(x: Tensor) -> Tensor:
    return leaf(functional.logsigmoid(x))


def hgrn(x: Tensor, g: Tensor) -> WithState:
    return fla("ops.hgrn.naive.naive_recurrent_hgrn")(x, g, output_final_state=True)


def hgrn_example() -> Example:
    x, g = normal((2, 10, 40), (2, 10, 40), dtype=float32)
    return x, log_gate(g)


HGRN = {"x": "batch tokens width", "g": "batch tokens width"}


@against(hgrn, example=hgrn_example, inputs=HGRN, dims={"tokens": TOKENS, "width": [40, 128]})
def fla_fused_recurrent_hgrn(x: Tensor, g: Tensor) -> WithState:
    return fla("ops.hgrn.fused_recurrent_hgrn")(x, g, output_final_state=True)


@against(hgrn, example=hgrn_example, inputs=HGRN, dims={"tokens": TOKENS, "width": 40})
def fla_chunk_hgrn(x: Tensor, g: Tensor) -> WithState:
    return fla("ops.hgrn.chunk_hgrn")(x, g, output_final_state=True)


def gla(q: Tensor, k: Tensor, v: Tensor, g: Tensor) -> WithState:
    return fla("ops.gla.naive.naive_recurrent_gla")(q, k, v, g, output_final_state=True)


def gla_example() -> Example:
    q, k, v, g = normal(KEYS, KEYS, VALUES, KEYS, dtype=float32)
    return q, k, v, log_gate(g)


# The gate's gradient is a difference of sums by design.
@against(
    gla,
    example=gla_example,
    inputs=QKV | {"g": QKV["k"]},
    dims=HEADS,
    allow={"grad_g": ["reformulated"]},
)
def fla_fused_recurrent_gla(q: Tensor, k: Tensor, v: Tensor, g: Tensor) -> WithState:
    return fla("ops.gla.fused_recurrent_gla")(q, k, v, gk=g, output_final_state=True)


def delta_rule(q: Tensor, k: Tensor, v: Tensor, beta: Tensor) -> WithState:
    # The recurrence is stable only for keys of at most unit length.
    heads_first = (x.transpose(1, 2) for x in (q, functional.normalize(k, dim=-1), v, beta))
    out, state = fla("ops.delta_rule.naive.delta_rule_recurrence")(*heads_first)
    return out.transpose(1, 2), state


def delta_rule_example() -> Example:
    q, k, v, beta = normal(KEYS, KEYS, VALUES, GATES, dtype=float32)
    return q, k, v, leaf(beta.sigmoid())


@against(
    delta_rule,
    example=delta_rule_example,
    inputs=QKV | {"beta": "batch tokens heads"},
    dims=HEADS | FEW_BATCHES,
)
def fla_fused_recurrent_delta_rule(q: Tensor, k: Tensor, v: Tensor, beta: Tensor) -> WithState:
    kernel = fla("ops.delta_rule.fused_recurrent_delta_rule")
    return kernel(q, functional.normalize(k, dim=-1), v, beta, output_final_state=True)


def linear_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return fla("ops.linear_attn.naive.naive_recurrent_linear_attn")(q, k, v, normalize=False)[0]


def linear_attention_example() -> Example:
    return tuple(normal(KEYS, KEYS, KEYS, dtype=bfloat16))


@against(
    linear_attention,
    example=linear_attention_example,
    inputs=QKV,
    dims=HEADS | FEW_BATCHES | {"value_size": 32},
)
def fla_chunk_linear_attn(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return fla("ops.linear_attn.chunk_linear_attn")(q, k, v, normalize=False)[0]


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return fla("modules.norm.layernorm.layer_norm_ref")(x, weight, bias, eps=eps, upcast=True)


def layer_norm_example() -> Example:
    return *normal(ROWS, ROW, ROW, dtype=bfloat16), 1e-5


@against(layer_norm, example=layer_norm_example, dims=WIDTHS)
def fla_layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return fla("modules.norm.layernorm.layer_norm")(x, weight, bias, eps=eps)


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return fla("modules.norm.layernorm.rms_norm_ref")(x, weight, None, eps=eps, upcast=True)


def rms_norm_example() -> Example:
    return *normal(ROWS, ROW, dtype=float32), 1e-5


@against(rms_norm, example=rms_norm_example, dims=WIDTHS)
def fla_rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return fla("modules.norm.layernorm.rms_norm")(x, weight, None, eps=eps)


def l2_norm(x: Tensor, eps: float) -> Tensor:
    return x * torch.rsqrt(x.square().sum(-1, keepdim=True) + eps)


def l2_norm_example() -> Example:
    return *normal(ROWS, dtype=float32), 1e-6


@against(l2_norm, example=l2_norm_example, dims=WIDTHS)
def fla_l2norm(x: Tensor, eps: float) -> Tensor:
    return fla("modules.norm.l2norm.l2norm")(x, eps)


def swiglu(x: Tensor, up: Tensor) -> Tensor:
    return functional.silu(x) * up


def swiglu_example() -> Example:
    return tuple(normal(ROWS, ROWS, dtype=bfloat16))


@against(swiglu, example=swiglu_example, dims=WIDTHS)
def fla_swiglu(x: Tensor, up: Tensor) -> Tensor:
    return fla("modules.activations.swiglu")(x, up)


def rotary(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    tokens = x.shape[1]
    reference = fla("modules.rotary.ops.rotary_embedding_ref")
    return reference(x, cos[:tokens], sin[:tokens], interleaved)


def rotary_example() -> Example:
    x, angles = normal(KEYS, (max(TOKENS), 12), dtype=float32)
    return x, angles.detach().cos(), angles.detach().sin(), False


@against(
    rotary,
    example=rotary_example,
    inputs={"x": "batch tokens heads depth", "cos": "positions pairs", "sin": "positions pairs"},
    dims=FEW_BATCHES
    | {"tokens": TOKENS, "heads": 3, "depth": 32, "positions": max(TOKENS), "pairs": [12, 16]},
)
def fla_rotary(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    return fla("modules.rotary.rotary_embedding")(x, cos, sin, interleaved)


def token_shift(x: Tensor) -> Tensor:
    return fla("modules.token_shift.naive.naive_token_shift")(x)


def token_shift_example() -> Example:
    return tuple(normal((2, 10, 40), dtype=bfloat16))


@against(token_shift, example=token_shift_example, dims={"x_2": [40, 128]})
def fla_token_shift(x: Tensor) -> Tensor:
    return fla("modules.token_shift.token_shift")(x)
