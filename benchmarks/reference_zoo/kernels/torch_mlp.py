"""Linear layers, gated activations and MLP blocks."""

import math
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ._case import Case, require
from ._torch import (
    Grads,
    build,
    column_sum,
    launch,
    randn,
    raw_read,
    rows,
    running_sum,
    tiles,
    whole_tiles,
    wide,
)
from .entry import Args, Entry, Kernel


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return (F.silu(gate.float()) * up.float()).to(gate.dtype)


def make_swiglu(bug: str) -> Kernel:
    class SwiGLU(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, gate: Tensor, up: Tensor) -> Tensor:
            ctx.save_for_backward(gate, up)
            g, u = wide(gate), wide(raw_read(up) if bug == "up_strides" else up)
            y = (g * g.sigmoid() * u).to(gate.dtype).contiguous()
            if bug == "grid_floor":
                y.view(-1)[whole_tiles(y.numel(), 1024) :] = 0
            return y

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Grads:
            gate, up = ctx.saved_tensors
            g, dy = wide(gate), wide(grads[0])
            s = g.exp() / (1 + g.exp()) if bug == "exp_ratio" else g.sigmoid()
            d_gate, d_up = dy * wide(up) * (s * (1 + g * (-g).sigmoid())), dy * (g * s)
            if bug == "inputs_reused" and gate.is_contiguous():
                gate.data.copy_(d_gate)
            return d_gate, d_up

    def kernel(gate: Tensor, up: Tensor) -> Any:
        require(gate.shape == up.shape, "equal shapes")
        return launch(SwiGLU, gate, up)

    return kernel


def swiglu_args(length: int = 16, dtype: torch.dtype = torch.bfloat16, **x: Any) -> Args:
    return randn(0, length, 128, dtype=dtype, **x), randn(1, length, 128, dtype=dtype, **x)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.linear(x, weight, bias)


def split_k(a: Tensor, b: Tensor, bug: str = "") -> Tensor:
    """a @ b.T as a sum of partial products over blocks of the inner axis."""
    depth = whole_tiles(a.shape[1], 32) if bug == "k_tail" else a.shape[1]
    left, right = (tiles(wide(x[:, :depth]), 32).transpose(0, 1) for x in (a, b))
    parts = left @ right.mT
    return wide(running_sum(parts, a.dtype)) if bug == "narrow_accumulator" else parts.sum(0)


@torch.library.custom_op("reference_zoo::linear", mutates_args=())
def linear_op(x: Tensor, weight: Tensor, bias: Tensor | None, bug: str) -> Tensor:
    y = split_k(x, weight, bug)
    if bias is not None:
        y = y + (bias[torch.arange(len(bias)) % 64] if bug == "bias_offset" else bias)
    return y.to(x.dtype)


def linear_fake(x: Tensor, weight: Tensor, bias: Tensor | None, bug: str) -> Tensor:
    return x.new_empty(x.shape[0], weight.shape[0])


def linear_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.biased, ctx.bug = inputs[2] is not None, inputs[3]


def linear_backward(ctx: Any, dy: Tensor) -> Grads:
    x, weight = ctx.saved_tensors
    dw = split_k(dy.T, (raw_read(x) if ctx.bug == "saved_strides" else x).T)
    db = column_sum(wide(dy[:256] if ctx.bug == "db_one_block" else dy)) if ctx.biased else None
    return split_k(dy, weight.T), dw, db, None


linear_op.register_fake(linear_fake)
linear_op.register_autograd(linear_backward, setup_context=linear_context)


def make_linear(bug: str) -> Kernel:
    def kernel(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
        require(weight.ndim == 2 and x.shape[-1] == weight.shape[1], "matching inner sizes")
        require(bias is None or bias.shape == weight.shape[:1], "one bias for each output")
        return linear_op(rows(x), weight, bias, bug).reshape(*x.shape[:-1], len(weight))

    return kernel


def linear_args(
    m: int = 16,
    k: int = 64,
    n: int = 32,
    bias: float = 0.0,
    dtype: torch.dtype = torch.float32,
    shift: float = 0.0,
    **x: Any,
) -> Args:
    return (
        randn(0, m, k, dtype=dtype, shift=shift, **x),
        randn(1, n, k, dtype=dtype, scale=0.125, shift=shift),
        randn(2, n, dtype=dtype, scale=bias),
    )


def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(x + bias, approximate="tanh")


def gelu_gate(z: Tensor) -> tuple[Tensor, Tensor]:
    """The tanh form's gate, written as a sigmoid, and the activation's slope."""
    # The gate is saturated beyond 15, and the cube could overflow.
    z, c = z.clamp(-15, 15), 2 * math.sqrt(2 / math.pi)
    inner = c * z * (1 + 0.044715 * z * z)
    s = inner.sigmoid()
    return s, s + z * s * (-inner).sigmoid() * c * (1 + 3 * 0.044715 * z * z)


@torch.library.custom_op("reference_zoo::bias_gelu", mutates_args=())
def bias_gelu_op(x: Tensor, bias: Tensor, bug: str) -> Tensor:
    z = wide(x) + bias
    if bug == "tanh_by_exp":
        e = (2 * math.sqrt(2 / math.pi) * (z + 0.044715 * z**3)).exp()
        return (z / 2 * (1 + (e - 1) / (e + 1))).to(x.dtype).contiguous()
    return (z * gelu_gate(z)[0]).to(x.dtype).contiguous()


def bias_gelu_fake(x: Tensor, bias: Tensor, bug: str) -> Tensor:
    return x.new_empty(x.shape)


def bias_gelu_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.bug = inputs[2]


def bias_gelu_backward(ctx: Any, dy: Tensor) -> Grads:
    x, bias = ctx.saved_tensors
    dz = dy * gelu_gate(wide(x) if ctx.bug == "recompute_bias" else wide(x) + bias)[1]
    return dz, column_sum(dz), None


bias_gelu_op.register_fake(bias_gelu_fake)
bias_gelu_op.register_autograd(bias_gelu_backward, setup_context=bias_gelu_context)


def make_bias_gelu(bug: str) -> Kernel:
    def kernel(x: Tensor, bias: Tensor) -> Any:
        require(bias.shape == x.shape[-1:], "one bias for each column")
        return bias_gelu_op(x, bias, bug)

    return kernel


def bias_gelu_args(bias: float = 0.0, **x: Any) -> Args:
    return randn(0, 4, 8, 64, **x), randn(1, 64, scale=bias)


class GeluMLP(nn.Module):
    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.fc1 = nn.Linear(width, 2 * width)
        self.fc2 = nn.Linear(2 * width, width)

    def forward(self, x: Tensor) -> Any:
        return x + self.fc2(F.gelu(self.fc1(x)))


class RecomputedMLP(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, bug: str
    ) -> Tensor:
        ctx.save_for_backward(x, w1, b1, w2)
        ctx.bug = bug
        z = split_k(x, w1) + b1
        return split_k(z * torch.erfc(-z / math.sqrt(2)) / 2, w2) + b2 + x

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Grads:
        (x, w1, b1, w2), dy = ctx.saved_tensors, grads[0]
        z = split_k(x, w1) + b1
        cdf = torch.erfc(-z / math.sqrt(2)) / 2
        slope = cdf + z * (-z * z / 2).exp() / math.sqrt(2 * math.pi)
        dz = (dy @ w2) * (gelu_gate(z)[1] if ctx.bug == "tanh_slope" else slope)
        dw1 = split_k(dz.T, x.T, "k_tail" if ctx.bug == "token_tail" else "")
        return dz @ w1 + dy, dw1, column_sum(dz), dy.T @ (z * cdf), column_sum(dy), None


class FusedGeluMLP(GeluMLP):
    def __init__(self, bug: str) -> None:
        super().__init__()
        self.bug = bug

    def forward(self, x: Tensor) -> Any:
        require(x.shape[-1] == self.fc1.in_features, "model width")
        weights = map(wide, (self.fc1.weight, self.fc1.bias, self.fc2.weight, self.fc2.bias))
        y = launch(RecomputedMLP, wide(rows(x)), *weights, self.bug)
        return y.reshape(x.shape).to(x.dtype)


class GatedMLP(nn.Module):
    def __init__(self, width: int = 32, hidden: int = 64) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(width, hidden, bias=False, dtype=torch.bfloat16)
        self.up_proj = nn.Linear(width, hidden, bias=False, dtype=torch.bfloat16)
        self.down_proj = nn.Linear(hidden, width, bias=False, dtype=torch.bfloat16)

    def forward(self, x: Tensor) -> Any:
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class PackedGate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, packed: Tensor, scratch: dict[int, Tensor] | None) -> Tensor:
        ctx.save_for_backward(packed)
        ctx.scratch = scratch
        if scratch is not None:
            scratch[len(packed)] = packed.detach()
        gate, up = packed.chunk(2, -1)
        return gate * gate.sigmoid() * up

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Grads:
        (packed,), dy = ctx.saved_tensors, grads[0]
        gate, up = (packed if ctx.scratch is None else ctx.scratch[len(packed)]).chunk(2, -1)
        s = gate.sigmoid()
        return torch.cat((dy * up * (s * (1 + gate * (1 - s))), dy * (gate * s)), -1), None


class FusedGatedMLP(GatedMLP):
    def __init__(self, bug: str) -> None:
        super().__init__()
        self.bug = bug
        self.scratch: dict[int, Tensor] | None = {} if bug == "scratch" else None

    def forward(self, x: Tensor) -> Any:
        require(x.shape[-1] == self.up_proj.in_features, "model width")
        up = self.up_proj.weight.detach() if self.bug == "frozen_up" else self.up_proj.weight
        packed = split_k(rows(x), torch.cat((self.gate_proj.weight, up)))
        y = split_k(launch(PackedGate, packed, self.scratch), self.down_proj.weight)
        return y.reshape(x.shape).to(x.dtype)


def block_args(length: int = 16, **x: Any) -> Args:
    return (randn(0, 2, length, 32, **x),)


SWIGLU = Case("mlp.swiglu", swiglu, make_swiglu, swiglu_args)
LINEAR = Case("mlp.linear", linear, make_linear, linear_args)
LINEAR_BF16 = LINEAR.using("bf16", dtype=torch.bfloat16)
GELU = Case("mlp.bias_gelu", bias_gelu, make_bias_gelu, bias_gelu_args)
BLOCK = Case("mlp.gelu_block", build(GeluMLP), partial(build, FusedGeluMLP), block_args)
GATED = Case(
    "mlp.gated_block",
    build(GatedMLP),
    partial(build, FusedGatedMLP),
    partial(block_args, dtype=torch.bfloat16),
)

ENTRIES: list[Entry] = [
    SWIGLU.right("fused"),
    SWIGLU.using("fp32", dtype=torch.float32).right("fused"),
    SWIGLU.wrong("grid_floor", "The grid misses the last partial block of 1024.", length=13),
    SWIGLU.wrong("up_strides", "Reads the second operand as if contiguous.", swap=(0, 1)),
    SWIGLU.wrong_backward("exp_ratio", "The sigmoid e^x / (1 + e^x) overflows.", scale=50.0),
    SWIGLU.wrong_backward("inputs_reused", "Writes a gradient over the caller's gate."),
    LINEAR.right("split_k"),
    LINEAR.using("fp16", dtype=torch.float16).right("split_k"),
    LINEAR.wrong("k_tail", "Skips the last partial block of the inner axis.", k=70),
    LINEAR.wrong("bias_offset", "Every column tile loads the first tile's bias.", n=80, bias=1.0),
    LINEAR.wrong_backward("saved_strides", "dweight reads x as if contiguous.", swap=(0, 1)),
    LINEAR.wrong_backward("db_one_block", "dbias sums only the first 256 rows.", m=300),
    LINEAR_BF16.right("split_k"),
    LINEAR_BF16.wrong(
        "narrow_accumulator", "Accumulates blocks in bfloat16.", m=4, n=4, k=24576, shift=1.0
    ),
    GELU.right("fused"),
    GELU.wrong("tanh_by_exp", "tanh from one exponential overflows to NaN.", scale=8.0),
    GELU.wrong_backward("recompute_bias", "Recomputes the activation without the bias.", bias=1.0),
    BLOCK.right("recomputed"),
    BLOCK.wrong_backward("tanh_slope", "Uses the tanh form's slope for exact GELU.", scale=3.0),
    BLOCK.wrong_backward("token_tail", "fc1's gradient drops a partial token block.", length=21),
    GATED.right("packed"),
    GATED.wrong_backward("scratch", "A later forward call overwrites the saved projections."),
    GATED.wrong_backward("frozen_up", "Packing detaches one weight, which gets no gradient."),
]
