"""Torch kernels with right values and first derivatives, judged on their second derivatives."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function

from .common import normal, require
from .entry import maker

EPS = 1e-5


def silu(x: Tensor) -> Tensor:
    return F.silu(x)


def tanh(x: Tensor) -> Tensor:
    return torch.tanh(x)


def sine(x: Tensor) -> Tensor:
    return torch.sin(x)


def softmax(x: Tensor) -> Tensor:
    return torch.softmax(x, -1)


def rms_norm(x: Tensor) -> Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + EPS)


def gated(gate: Tensor, up: Tensor) -> Tensor:
    return torch.sigmoid(gate) * up


def squash(x: Tensor, beta: float) -> Tensor:
    return torch.sigmoid(beta * x)


def rows_example() -> tuple[Tensor]:
    return (normal(4, 16, grad=True),)


def gated_example() -> tuple[Tensor, Tensor]:
    return normal(4, 16, grad=True), normal(4, 16, seed=1, grad=True)


def squash_example() -> tuple[Tensor, float]:
    return normal(4, 16, grad=True), 1.0


class _Silu(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, recompute: bool) -> Tensor:
        gate = torch.sigmoid(x)
        ctx.save_for_backward(x, gate)
        ctx.recompute = recompute
        return x * gate

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, gate = ctx.saved_tensors
        if ctx.recompute:
            gate = torch.sigmoid(x)
        return grad * gate * (1 + x * (1 - gate)), None


def silu_recomputed(x: Tensor) -> Tensor:
    return _Silu.apply(x, True)


def silu_saved_gate(x: Tensor) -> Tensor:
    return _Silu.apply(x, False)


class _RmsNorm(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, detach: bool) -> Tensor:
        ctx.save_for_backward(x)
        ctx.detach = detach
        return rms_norm(x.double()).to(x.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, wide = ctx.saved_tensors[0].double(), grad.double()
        scale = torch.rsqrt(x.square().mean(-1, keepdim=True) + EPS)
        unit = x * scale
        along = (wide * unit).mean(-1, keepdim=True)
        if ctx.detach:
            along = along.detach()
        return (scale * (wide - unit * along)).to(grad.dtype), None


def rms_norm_recomputed(x: Tensor) -> Tensor:
    return _RmsNorm.apply(x, False)


def rms_norm_detached_sum(x: Tensor) -> Tensor:
    return _RmsNorm.apply(x, True)


class _FromOutput(Function):
    """A function whose backward needs only its output, which autograd links to the input."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, function: Any, backward: Any) -> Tensor:
        y = function(x)
        ctx.save_for_backward(y)
        ctx.rule = backward
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return ctx.rule(grad, *ctx.saved_tensors), None, None


def _softmax_grad(grad: Tensor, y: Tensor) -> Tensor:
    return y * (grad - (grad * y).sum(-1, keepdim=True))


class _SoftmaxGrad(Function):
    @staticmethod
    def forward(ctx: Any, grad: Tensor, y: Tensor) -> Tensor:
        ctx.save_for_backward(grad, y)
        return _softmax_grad(grad, y)

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> Any:
        grad, y = ctx.saved_tensors
        return _softmax_grad(outer, y), outer * (grad - (grad * y).sum(-1, keepdim=True))


def softmax_saved_output(x: Tensor) -> Tensor:
    return _FromOutput.apply(x, softmax, _softmax_grad)


def softmax_short_double_backward(x: Tensor) -> Tensor:
    return _FromOutput.apply(x, softmax, _SoftmaxGrad.apply)


class _TanhGrad(Function):
    @staticmethod
    def forward(ctx: Any, grad: Tensor, y: Tensor) -> Tensor:
        ctx.save_for_backward(grad, y)
        return grad * (1 - y * y)

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> Any:
        grad, y = ctx.saved_tensors
        return outer * (1 - y * y), -2 * outer * grad * y


class _TanhGradOneSided(_TanhGrad):
    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> Any:
        grad, y = ctx.saved_tensors
        return None, -2 * outer * grad * y


def tanh_double_backward(x: Tensor) -> Tensor:
    return _FromOutput.apply(x, tanh, _TanhGrad.apply)


def tanh_constant_upstream(x: Tensor) -> Tensor:
    return _FromOutput.apply(x, tanh, _TanhGradOneSided.apply)


class _TiledCosine(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x.cos()

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> Any:
        (x,) = ctx.saved_tensors
        covered = max(1, x.shape[-1] // 128) * 128
        return -outer * x.sin() * (torch.arange(x.shape[-1]) < covered)


class _Sine(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return grad * _TiledCosine.apply(*ctx.saved_tensors)


def sine_whole_tiles(x: Tensor) -> Tensor:
    return _Sine.apply(x)


class _Gated(Function):
    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor, copy: bool) -> Tensor:
        require(gate.shape == up.shape, "the shapes differ")
        # Packing is free for a contiguous tensor, and makes a copy with no history otherwise.
        ctx.save_for_backward(gate.contiguous() if copy else gate, up)
        return torch.sigmoid(gate) * up

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        gate, up = ctx.saved_tensors
        opened = torch.sigmoid(gate)
        return grad * up * opened * (1 - opened), grad * opened, None


def gated_saved_inputs(gate: Tensor, up: Tensor) -> Tensor:
    return _Gated.apply(gate.contiguous(), up.contiguous(), False)


def gated_saved_copy(gate: Tensor, up: Tensor) -> Tensor:
    return _Gated.apply(gate, up, True)


class _SquashSlope(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, beta: float) -> Tensor:
        y = torch.sigmoid(beta * x)
        ctx.save_for_backward(y)
        ctx.beta = beta
        return beta * y * (1 - y)

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> Any:
        (y,) = ctx.saved_tensors
        return outer * ctx.beta * y * (1 - y) * (1 - 2 * y), None


class _Squash(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, beta: float) -> Tensor:
        ctx.save_for_backward(x)
        ctx.beta = beta
        return torch.sigmoid(beta * x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return grad * _SquashSlope.apply(*ctx.saved_tensors, ctx.beta), None


def squash_one_beta(x: Tensor, beta: float) -> Tensor:
    return _Squash.apply(x, beta)


_entry = maker("second", grad_order=2)


ENTRIES = [
    _entry(silu, silu_recomputed, rows_example),
    _entry(rms_norm, rms_norm_recomputed, rows_example),
    _entry(softmax, softmax_saved_output, rows_example),
    _entry(tanh, tanh_double_backward, rows_example),
    _entry(gated, gated_saved_inputs, gated_example),
    _entry(
        silu,
        silu_saved_gate,
        rows_example,
        "The backward reads a sigmoid saved by the forward, which has no history.",
    ),
    _entry(
        rms_norm,
        rms_norm_detached_sum,
        rows_example,
        "The backward's sum over the row is detached.",
    ),
    _entry(
        softmax,
        softmax_short_double_backward,
        rows_example,
        "The double backward leaves out the term that comes through the row's sum.",
    ),
    _entry(
        tanh,
        tanh_constant_upstream,
        rows_example,
        "The double backward gives no gradient for the incoming gradient.",
    ),
    _entry(
        sine,
        sine_whole_tiles,
        rows_example,
        "Beyond 128 columns the double backward skips the last, partial tile.",
    ),
    _entry(
        gated,
        gated_saved_copy,
        gated_example,
        "For a strided gate the forward saves a packed copy, which has no history.",
    ),
    _entry(
        squash,
        squash_one_beta,
        squash_example,
        "The second derivative has one factor of beta where it needs two.",
    ),
]
