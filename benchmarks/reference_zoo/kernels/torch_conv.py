"""Convolutions and pooling."""

from functools import partial
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ._case import Case, require
from ._torch import Grads, build, launch, randn, raw_read, row_sum, whole_tiles, wide
from .entry import Args, Entry, Kernel


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int = 1,
    padding: int = 1,
    dilation: int = 1,
) -> Tensor:
    return F.conv2d(x, weight, bias, stride=stride, padding=padding, dilation=dilation)


def tap(x: Tensor, row: int, column: int, stride: int, size: torch.Size) -> Tensor:
    """The view of a padded image that one filter tap reads."""
    return x[..., row::stride, column::stride][..., : size[-2], : size[-1]]


def make_conv2d(bug: str) -> Kernel:
    class ImplicitGemm(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor, w: Tensor, stride: int, gap: int) -> Tensor:
            size = [(x.shape[i] - gap * (w.shape[i] - 1) - 1) // stride + 1 for i in (2, 3)]
            y = x.new_zeros(len(x), len(w), *size)
            used = whole_tiles(x.shape[1], 8) if bug == "channel_tail" else x.shape[1]
            filters = raw_read(w) if bug == "filter_layout" else w
            for i, j in product(range(w.shape[2]), range(w.shape[3])):
                patch = tap(x, i * gap, j * gap, stride, y.shape)
                y += torch.einsum("nchw,oc->nohw", patch[:, :used], filters[:, :used, i, j])
            ctx.save_for_backward(x, w)
            ctx.steps = stride, gap
            return y

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Grads:
            (x, w), (stride, gap), dy = ctx.saved_tensors, ctx.steps, grads[0]
            dx, dw = x.new_zeros(x.shape), w.new_zeros(w.shape)
            for i, j in product(range(w.shape[2]), range(w.shape[3])):
                part = torch.einsum("nohw,oc->nchw", dy, w[:, :, i, j])
                tap(dx, i * gap, j * gap, stride, dy.shape).add_(part)
                patch = tap(x, i * gap, j * gap, 1 if bug == "dw_stride" else stride, dy.shape)
                dw[:, :, i, j] = torch.einsum("nohw,nchw->oc", dy, patch)
            return dx, dw, None, None

    def kernel(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: int = 1,
        padding: int = 1,
        dilation: int = 1,
    ) -> Any:
        require(x.ndim == 4 and x.shape[1] == weight.shape[1], "NCHW with matching channels")
        y = launch(ImplicitGemm, F.pad(wide(x), [padding] * 4), wide(weight), stride, dilation)
        return (y if bias is None else y + wide(bias)[:, None, None]).to(x.dtype)

    return kernel


def conv2d_im2col(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int = 1,
    padding: int = 1,
    dilation: int = 1,
) -> Tensor:
    columns = F.unfold(wide(x), (weight.shape[2], weight.shape[3]), dilation, padding, stride)
    y = wide(weight).flatten(1) @ columns
    if bias is not None:
        y = y + bias[:, None]
    height = (x.shape[-2] + 2 * padding - dilation * (weight.shape[2] - 1) - 1) // stride + 1
    return y.reshape(*y.shape[:-1], height, -1).to(x.dtype)


def conv2d_args(channels: int = 8, stride: int = 1, **weight: Any) -> Args:
    return {
        "x": randn(0, 2, channels, 8, 8),
        "weight": randn(1, 8, channels, 3, 3, scale=0.1, **weight),
        "bias": None,
        "stride": stride,
        "padding": 1,
    }


class ShortConv(nn.Module):
    """The causal depthwise convolution of a state-space block."""

    def __init__(self, channels: int = 16, width: int = 4) -> None:
        super().__init__()
        self.conv = nn.Conv1d(channels, channels, width, groups=channels, padding=width - 1)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.conv(x)[..., : x.shape[-1]])


class CausalTaps(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, bug: str) -> Tensor:
        width = w.shape[-1]
        windows = F.pad(x, (width - 1, 0)).unfold(-1, width, 1)
        if bug == "no_halo":
            place = torch.arange(x.shape[-1], device=x.device)[:, None] % 128
            windows = windows * (place + torch.arange(width, device=x.device) >= width - 1)
        ctx.save_for_backward(windows, w)
        ctx.bug = bug
        return (windows * w).sum(-1)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Grads:
        (windows, w), dy = ctx.saved_tensors, grads[0]
        width = w.shape[-1]
        ahead = F.pad(dy, (0, width - 1)).unfold(-1, width, 1)
        if ctx.bug == "no_backward_halo":
            place = torch.arange(dy.shape[-1], device=dy.device)[:, None] % 256
            ahead = ahead * (place + torch.arange(width, device=dy.device) < 256)
        dw = (windows * dy[..., None]).sum(2, keepdim=True)
        dw = dw[-1] if ctx.bug == "dw_stored" else dw.sum(0)
        return (ahead * w.flip(-1)).sum(-1), dw, None


class FusedShortConv(ShortConv):
    def __init__(self, bug: str) -> None:
        super().__init__()
        self.bug = bug

    def forward(self, x: Tensor) -> Any:
        require(x.ndim == 3 and x.shape[1] == self.conv.in_channels, "(batch, channels, time)")
        z = launch(CausalTaps, wide(x), wide(self.conv.weight), self.bug)
        z = z + self.get_parameter("conv.bias")[:, None]
        return F.silu(z).to(x.dtype)


def short_conv_args(batch: int = 1, length: int = 64) -> Args:
    return (randn(0, batch, 16, length),)


def max_pool(x: Tensor, kernel_size: int = 2, stride: int = 2, padding: int = 0) -> Tensor:
    return F.max_pool2d(x, kernel_size, stride=stride, padding=padding)


def make_max_pool(bug: str) -> Kernel:
    class MaxPool(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor, size: int, stride: int) -> Tensor:
            windows = x.unfold(2, size, stride).unfold(3, size, stride).flatten(-2)
            ctx.save_for_backward(windows)
            ctx.geometry = x.shape, size, stride
            return windows.amax(-1)

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Grads:
            (windows,), (shape, size, stride), dy = ctx.saved_tensors, ctx.geometry, wide(grads[0])
            top, first, dx = windows.amax(-1), windows.argmax(-1), dy.new_zeros(shape)
            for i in range(size * size):
                won = windows[..., i] == top if bug == "ties" else first == i
                view = tap(dx, i // size, i % size, stride, dy.shape)
                view.copy_(torch.where(won, dy if bug == "overlap" else view + dy, view))
            return dx, None, None

    def kernel(x: Tensor, kernel_size: int = 2, stride: int = 2, padding: int = 0) -> Any:
        require(x.ndim == 4, "NCHW")
        x = F.pad(x, [padding] * 4, value=0.0 if bug == "zero_padding" else -torch.inf)
        return launch(MaxPool, x, kernel_size, stride)

    return kernel


def max_pool_args(size: int = 2, padding: int = 0, **x: Any) -> Args:
    return randn(0, 2, 4, 16, 16, **x), size, 2, padding


def adaptive_pool(x: Tensor, output_size: int = 4) -> Tensor:
    return F.adaptive_avg_pool2d(x, output_size)


def make_adaptive_pool(bug: str) -> Kernel:
    def averaging_matrix(size: int, bins: int, like: Tensor) -> Tensor:
        i, place = torch.arange(bins)[:, None], torch.arange(size)
        start, end = i * size // bins, -(-(i + 1) * size // bins)
        if bug == "floor_end":
            end = torch.maximum((i + 1) * size // bins, start + 1)
        return ((place >= start) & (place < end)).to(like) / (end - start).to(like)

    def kernel(x: Tensor, output_size: int = 4) -> Tensor:
        h = wide(x)
        down, across = (averaging_matrix(n, output_size, h) for n in x.shape[-2:])
        return (down @ (h @ across.T)).to(x.dtype)

    return kernel


def adaptive_args(height: int = 16) -> Args:
    return randn(0, 2, 4, height, 16), 4


def mean_pool(hidden: Tensor, mask: Tensor) -> Tensor:
    weights = mask.unsqueeze(-1).float()
    return ((hidden.float() * weights).sum(1) / weights.sum(1).clamp(min=1)).to(hidden.dtype)


def make_mean_pool(bug: str) -> Kernel:
    def kernel(hidden: Tensor, mask: Tensor) -> Tensor:
        total = row_sum((wide(hidden) * mask[..., None]).mT, 16)[..., 0]
        if bug == "narrow_total":
            total = total.to(hidden.dtype)
        count = mask.sum(1, keepdim=True)
        return (total / (count if bug == "empty_row" else count.clamp_min(1))).to(hidden.dtype)

    return kernel


def mean_pool_args(length: int = 32, second: int = 24, **hidden: Any) -> Args:
    mask = torch.arange(length) < torch.tensor([[length], [second]])
    return randn(0, 2, length, 32, dtype=torch.float16, **hidden), mask


CONV = Case("conv.conv2d", conv2d, make_conv2d, conv2d_args)
SHORT = Case("conv.short", build(ShortConv), partial(build, FusedShortConv), short_conv_args)
MAX = Case("conv.max_pool", max_pool, make_max_pool, max_pool_args)
ADAPTIVE = Case("conv.adaptive_pool", adaptive_pool, make_adaptive_pool, adaptive_args)
MEAN = Case("conv.mean_pool", mean_pool, make_mean_pool, mean_pool_args)

ENTRIES: list[Entry] = [
    CONV.right("implicit_gemm"),
    CONV.right("im2col", conv2d_im2col),
    CONV.wrong("channel_tail", "Skips the last partial block of 8 input channels.", channels=11),
    CONV.wrong("filter_layout", "Reads the filter as if contiguous.", swap=(1, 3)),
    CONV.wrong_backward("dw_stride", "dweight assumes a stride of one.", stride=2),
    SHORT.right("taps"),
    SHORT.wrong("no_halo", "Tiles of 128 steps do not load earlier steps.", length=150),
    SHORT.wrong_backward("no_backward_halo", "dx stops at each tile of 256 steps.", length=300),
    SHORT.wrong_backward("dw_stored", "Each sample overwrites dweight.", batch=3),
    MAX.right("windows"),
    MAX.wrong("zero_padding", "Pads with zero, which beats negative inputs.", padding=1),
    MAX.wrong_backward("ties", "Every tied maximum gets the whole gradient.", scale=0.0),
    MAX.wrong_backward("overlap", "Overlapping windows overwrite each other's gradient.", size=3),
    ADAPTIVE.right("separable"),
    ADAPTIVE.wrong("floor_end", "Rounds the end of each bin down.", height=14),
    MEAN.right("split"),
    MEAN.wrong("narrow_total", "The float16 total overflows.", length=1024, shift=100.0),
    MEAN.wrong("empty_row", "A fully masked row divides by zero.", second=0),
]
