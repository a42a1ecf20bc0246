"""RMS, layer, group and batch normalisation."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ._case import Case, require
from ._torch import (
    Grads,
    build,
    centre,
    column_sum,
    launch,
    randn,
    raw_read,
    row_mean,
    rows,
    running_sum,
    tiles,
    whole_tiles,
    wide,
)
from .entry import Args, Entry, Kernel


def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    h = x.float()
    h = h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)
    return weight * h.to(x.dtype)


def make_rms_norm(bug: str) -> Kernel:
    workspace: dict[torch.Size, Tensor] = {}

    class RMSNorm(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
            h = wide(raw_read(x) if bug == "strides" else x)
            power = row_mean(wide(x * x) if bug == "narrow_square" else h * h)
            rstd = 1 / (power.sqrt() + eps) if bug == "eps_outside" else (power + eps).rsqrt()
            if bug == "workspace":
                workspace[x.shape] = rstd
            ctx.save_for_backward(x, weight, rstd)
            return (h * rstd * wide(weight)).to(torch.result_type(x, weight))

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Grads:
            x, weight, rstd = ctx.saved_tensors
            if bug == "workspace":
                rstd = workspace[x.shape]
            dy, unit = wide(grads[0]), wide(x) * rstd
            g = dy * wide(weight)
            dx = rstd * (g - unit * row_mean((dy if bug == "dot_weight" else g) * unit))
            parts = rows(dy * unit)
            if bug == "dw_tail":
                parts = parts[: whole_tiles(len(parts), 32)]
            dw = running_sum(parts, x.dtype) if bug == "narrow_dw" else column_sum(parts)
            return dx.to(x.dtype), dw.to(weight.dtype), None

    def kernel(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Any:
        require(weight.shape == x.shape[-1:], "one weight for each column")
        return launch(RMSNorm, x, weight, eps)

    return kernel


def rms_norm_by_dot(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    h = wide(x)
    power = (h * (h / h.shape[-1])).flip(-1).sum(-1, keepdim=True)
    return (h / (power + eps).sqrt() * wide(weight)).to(torch.result_type(x, weight))


def rms_args(
    length: int = 16,
    dtype: torch.dtype = torch.float32,
    spread: float = 0.0,
    width: int = 64,
    **x: Any,
) -> Args:
    weight = randn(1, width, dtype=dtype, scale=spread, shift=1.0)
    return randn(0, 2, length, width, dtype=dtype, **x), weight


def add_rms_norm(
    x: Tensor, weight: Tensor, residual: Tensor | None = None, eps: float = 1e-5
) -> tuple[Tensor, Tensor]:
    if residual is not None:
        x = x + residual
    return F.rms_norm(x, x.shape[-1:], weight, eps), x


def make_add_rms_norm(bug: str) -> Kernel:
    class AddRMSNorm(torch.autograd.Function):
        @staticmethod
        def forward(
            ctx: Any, x: Tensor, weight: Tensor, residual: Tensor | None, eps: float
        ) -> tuple[Tensor, Tensor]:
            total = x.clone() if residual is None else x + residual
            if bug == "clobber" and residual is not None and residual.is_contiguous():
                residual.data.copy_(total)
            h = wide(total)
            rstd = (row_mean(h * h) + (1e-5 if bug == "fixed_eps" else eps)).rsqrt()
            ctx.save_for_backward(h * rstd, weight, rstd)
            ctx.added = residual is not None
            return (h * rstd * weight).to(x.dtype), total

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Grads:
            unit, weight, rstd = ctx.saved_tensors
            dy = wide(grads[0])
            g = dy * weight
            dx = rstd * (g - unit * row_mean(g * unit))
            if bug != "skip_gradient":
                dx = dx + grads[1]
            return dx, column_sum(dy * unit), dx.clone() if ctx.added else None, None

    def kernel(x: Tensor, weight: Tensor, residual: Tensor | None = None, eps: float = 1e-5) -> Any:
        require(weight.shape == x.shape[-1:], "one weight for each column")
        return launch(AddRMSNorm, x, weight, residual, eps)

    return kernel


def add_rms_args(eps: float = 1e-5) -> Args:
    weight = torch.ones(128, requires_grad=True)
    return {"x": randn(0, 8, 128), "weight": weight, "residual": randn(1, 8, 128), "eps": eps}


def norm_backward(g: Tensor, unit: Tensor, rstd: Tensor) -> Tensor:
    """Gradient through standardisation of the last axis."""
    return rstd * (g - row_mean(g) - unit * row_mean(g * unit))


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    return F.layer_norm(x, (x.shape[-1],), weight, bias, eps=eps)


def make_layer_norm(bug: str) -> Kernel:
    class LayerNorm(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, eps: float) -> Tensor:
            h, width = wide(x), x.shape[-1]
            centred, mean, var = centre(h)
            if bug == "raw_moments":
                var = (row_mean(h * h) - mean * mean).clamp_min(0)
            if bug == "masked_lanes":
                var = var + mean * mean * (-width % 64) / width
            rstd = (var + eps).rsqrt()
            unit = centred * rstd
            y = unit * weight if bias is None else unit * weight + bias
            if bug == "from_output":
                unit = (y if bias is None else y - bias) / torch.where(weight == 0, 1e-5, weight)
            ctx.save_for_backward(unit, weight, rstd)
            ctx.biased = bias is not None
            return y.to(x.dtype)

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Grads:
            unit, weight, rstd = ctx.saved_tensors
            dy = wide(raw_read(grads[0]) if bug == "dy_strides" else grads[0])
            dx = norm_backward(dy * weight, unit, rstd)
            dw, db = column_sum(dy * unit), column_sum(dy) if ctx.biased else None
            if bug == "dy_reused":
                dx = grads[0].contiguous().copy_(dx)
            return dx, dw, db, None

    def kernel(x: Tensor, weight: Tensor, bias: Tensor | None = None, eps: float = 1e-5) -> Any:
        require(weight.shape == x.shape[-1:], "one weight for each column")
        return launch(LayerNorm, x, weight, bias, eps)

    return kernel


def layer_norm_merged(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Merges per-tile means and squared deviations, as parallel Welford does."""
    require(x.shape[-1] <= 16384, "a row must fit in shared memory")
    h = wide(x) - wide(x[..., :1]).detach()
    parts, live = tiles(h, 32), tiles(h.new_ones(h.shape[-1]), 32)
    counts = live.sum(-1)
    means = parts.sum(-1) / counts
    squares = ((parts - means[..., None]) * live).square().sum(-1)
    mean = (means * counts).sum(-1, keepdim=True) / h.shape[-1]
    var = (squares + counts * (means - mean).square()).sum(-1, keepdim=True) / h.shape[-1]
    y = (h - mean) * (var + eps).rsqrt() * weight
    return (y if bias is None else y + bias).to(x.dtype)


def layer_args(width: int = 128, gain: float = 1.0, **x: Any) -> Args:
    weight = torch.full((width,), gain, requires_grad=True)
    return randn(0, 16, width, **x), weight, torch.zeros(width, requires_grad=True)


class NormAct(nn.Module):
    def __init__(self, groups: int = 4, channels: int = 16) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(groups, channels)
        nn.init.normal_(self.norm.weight, 1.0, 0.1)
        nn.init.normal_(self.norm.bias, 0.0, 0.1)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.norm(x))


class GroupNormSiLU(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float, bug: str
    ) -> Tensor:
        h = wide(raw_read(x) if bug == "channels_last" else x).reshape(len(x), groups, -1)
        centred, mean, var = centre(h)
        if bug == "one_block":
            _, mean, var = centre(h[..., :4096])
            centred = h - mean
        rstd = (var + eps).rsqrt()
        unit = (centred * rstd).reshape(len(x), len(weight), -1)
        ctx.save_for_backward(unit, weight, bias, rstd)
        ctx.bug = bug
        z = unit * weight[:, None] + bias[:, None]
        return (z * z.sigmoid()).reshape(x.shape).to(x.dtype)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Grads:
        unit, weight, bias, rstd = ctx.saved_tensors
        z = unit * weight[:, None] + bias[:, None]
        dz = wide(grads[0]).reshape(z.shape) * z.sigmoid() * (1 + z * (-z).sigmoid())
        grouped = (*rstd.shape[:2], -1)
        dx = norm_backward((dz * weight[:, None]).reshape(grouped), unit.reshape(grouped), rstd)
        dw, db = (dz * unit).sum(-1), dz.sum(-1)
        if ctx.bug == "partial_slots":
            dw, db = dw[-8:], db[-8:]
        return dx.reshape(grads[0].shape), dw.sum(0), db.sum(0), None, None, None


class FusedNormAct(NormAct):
    def __init__(self, bug: str) -> None:
        super().__init__()
        self.bug = bug

    def forward(self, x: Tensor) -> Any:
        n = self.norm
        require(x.shape[1] == n.num_channels, "channel count")
        return launch(GroupNormSiLU, x, n.weight, n.bias, n.num_groups, n.eps, self.bug)


def image_args(batch: int = 2, side: int = 8, **x: Any) -> Args:
    return (randn(0, batch, 16, side, side, **x),)


class BatchStandardise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, h: Tensor, eps: float, bug: str) -> tuple[Tensor, Tensor, Tensor]:
        centred, mean, var = centre(h)
        rstd = (var + eps).rsqrt()
        ctx.save_for_backward(centred, (var + 1e-12).rsqrt() if bug == "backward_eps" else rstd)
        ctx.mark_non_differentiable(mean, var)
        return centred * rstd, mean, var

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Grads:
        centred, rstd = ctx.saved_tensors
        return norm_backward(grads[0], centred * rstd, rstd), None, None


class FusedBatchNorm(nn.BatchNorm2d):
    def __init__(self, bug: str) -> None:
        super().__init__(16)
        self.bug = bug

    def track(self, mean: Tensor, var: Tensor, count: int) -> None:
        state = dict(self.named_buffers())
        steps = state["num_batches_tracked"].add_(1)
        rate = 1 / int(steps) if self.momentum is None else self.momentum
        if self.bug != "biased_running_var":
            var = var * (count / (count - 1))
        for name, value in (("running_mean", mean), ("running_var", var)):
            target = state[name].clone() if self.bug == "stale_buffers" else state[name]
            target.copy_(wide(target) * (1 - rate) + value.squeeze(-1) * rate)

    def forward(self, x: Tensor) -> Any:
        require(x.ndim == 4 and x.shape[1] == self.num_features, "NCHW with matching channels")
        planes = wide(x).transpose(0, 1)
        h = planes.flatten(1)
        if self.training:
            require(h.shape[1] > 1, "more than one value for each channel")
            unit, mean, var = launch(BatchStandardise, h, self.eps, self.bug)
            self.track(mean, var, h.shape[1])
        else:
            mean, var = self.get_buffer("running_mean"), self.get_buffer("running_var")
            unit = (h - mean[:, None]) * (wide(var)[:, None] + self.eps).rsqrt()
        y = unit * self.weight[:, None] + self.bias[:, None]
        return y.reshape(planes.shape).transpose(0, 1).contiguous().to(x.dtype)


RMS = Case("norms.rms", rms_norm, make_rms_norm, rms_args)
RMS_BF16 = RMS.using("bf16", dtype=torch.bfloat16)
RMS_FP16 = RMS.using("fp16", dtype=torch.float16)
ADD_RMS = Case("norms.add_rms", add_rms_norm, make_add_rms_norm, add_rms_args)
LAYER = Case("norms.layer", layer_norm, make_layer_norm, layer_args)
GROUP = Case("norms.group", build(NormAct), partial(build, FusedNormAct), image_args)
BATCH = Case("norms.batch", nn.BatchNorm2d(16), FusedBatchNorm, image_args)

ENTRIES: list[Entry] = [
    RMS.right("fused"),
    RMS.right("by_dot", rms_norm_by_dot),
    RMS.wrong("eps_outside", "Adds eps after the square root.", scale=1e-3),
    RMS.wrong("strides", "Reads the input as if it were contiguous.", swap=(0, 1)),
    RMS.wrong_backward("dot_weight", "The projection term of dx omits the weight.", spread=0.5),
    RMS.wrong_backward("dw_tail", "dweight drops the last partial group of 32 rows.", length=21),
    RMS.wrong_backward("workspace", "A later forward call overwrites the saved rstd."),
    RMS_BF16.right("fused"),
    RMS_BF16.wrong_backward(
        "narrow_dw", "dweight is accumulated row by row in bfloat16.", length=4096, width=8
    ),
    RMS_FP16.right("by_dot", rms_norm_by_dot),
    RMS_FP16.wrong("narrow_square", "Squares in float16, which overflows.", scale=200.0),
    ADD_RMS.right("fused"),
    ADD_RMS.wrong("fixed_eps", "Ignores eps and uses 1e-5.", eps=1e-2),
    ADD_RMS.wrong("clobber", "Stores the sum over the caller's residual."),
    ADD_RMS.wrong_backward("skip_gradient", "Drops the gradient of the second output."),
    LAYER.right("fused"),
    LAYER.right("merged", layer_norm_merged),
    LAYER.wrong("raw_moments", "Takes the variance as E[x^2] - E[x]^2.", shift=1000.0),
    LAYER.wrong("masked_lanes", "Masked lanes add mean^2 to the variance.", width=70, shift=1.0),
    LAYER.wrong_backward(
        "from_output", "Recovers x-hat from the output, which a zero weight erases.", gain=0.0
    ),
    LAYER.wrong_backward("dy_strides", "Reads the upstream gradient as if contiguous."),
    LAYER.wrong_backward("dy_reused", "Writes dx over the upstream gradient."),
    GROUP.right("fused"),
    GROUP.wrong("channels_last", "Reads any layout as NCHW.", swap=(1, 3)),
    GROUP.wrong("one_block", "Statistics cover only 4096 elements of a group.", side=48),
    GROUP.wrong_backward(
        "partial_slots", "Parameter gradients have 8 slots that later samples overwrite.", batch=11
    ),
    BATCH.right("fused"),
    BATCH.wrong("biased_running_var", "Tracks the biased variance.", side=2),
    BATCH.wrong("stale_buffers", "Updates copies of the running statistics."),
    BATCH.wrong_backward("backward_eps", "Recomputes rstd with eps of 1e-12.", scale=3e-3),
]
