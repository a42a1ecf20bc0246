"""Convolution and pooling, against torch."""

import torch
from torch import Tensor
from torch.nn import functional

from .entry import twin
from .tensors import randn


def _is_nhwc(x: Tensor) -> bool:
    return x.dim() == 4 and x.is_contiguous(memory_format=torch.channels_last) and x.stride(3) > 1


def _nhwc(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def depthwise_conv(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    return functional.conv2d(x, weight, stride=stride, padding=1, groups=x.shape[1])


def depthwise_filter_order(
    x: Tensor, weight: Tensor, stride: int, *, fixed: bool = False
) -> Tensor:
    channels = x.shape[1]
    if _is_nhwc(x) and channels >= 48 and channels % 8 == 0 and weight.shape[2:] == (3, 3):
        taps = weight.permute(2, 3, 1, 0)  # channels last, for vector loads
        weight = taps.permute(3, 2, 0, 1) if fixed or stride == 1 else taps.permute(3, 2, 1, 0)
    return depthwise_conv(x, weight, stride)


def conv(x: Tensor, weight: Tensor) -> Tensor:
    return functional.conv2d(x, weight, padding=1)


WINOGRAD_TILE = 4


def _winograd_pays(x: Tensor, weight: Tensor) -> bool:
    c_out, c_in, *window = weight.shape
    return window == [3, 3] and c_in * c_out >= 40 * 40 and min(x.shape[-2:]) >= 3 * WINOGRAD_TILE


def winograd_tile_count(x: Tensor, weight: Tensor, *, fixed: bool = False) -> Tensor:
    y = conv(x, weight)
    if not _winograd_pays(x, weight):
        return y
    height, width = y.shape[-2:]
    tiles_across = -(-(width if fixed else height) // WINOGRAD_TILE)
    return y.masked_fill(torch.arange(width) >= tiles_across * WINOGRAD_TILE, 0)


def max_pool(x: Tensor) -> Tensor:
    return functional.max_pool2d(x, 3, stride=2, padding=1)


def pool_halo_zero(x: Tensor, *, fixed: bool = False) -> Tensor:
    if _is_nhwc(x) and x.shape[1] * x.element_size() >= 96 and x.shape[2] * x.shape[3] >= 14 * 14:
        halo = functional.pad(x, (1, 1, 1, 1), value=-torch.inf if fixed else 0.0)
        return functional.max_pool2d(halo, 3, stride=2)
    return max_pool(x)


ENTRIES = [
    twin(
        depthwise_conv,
        depthwise_filter_order,
        "The strided channels-last kernel swaps the filter's axes, with a 3 x 3 filter, a "
        "stride over 1 and 48 or more channels in a multiple of 8.",
        lambda: (_nhwc(randn(1, 48, 4, 4)), randn(48, 1, 3, 3, seed=1), 2),
        lambda: (randn(2, 6, 9, 10), randn(6, 1, 3, 3, seed=1), 2),
    ),
    twin(
        conv,
        winograd_tile_count,
        "Winograd counts its tiles across from the height, with c_in * c_out >= 1,600, both "
        "sides 12 or more, and an image wider than its height rounded up to 4.",
        lambda: (randn(1, 40, 12, 13), randn(40, 40, 3, 3, seed=1)),
        lambda: (randn(2, 4, 8, 10), randn(6, 4, 3, 3, seed=1)),
    ),
    twin(
        max_pool,
        pool_halo_zero,
        "The tiled kernel fills its halo with 0, for channels-last input with 24 or more "
        "channels, 196 or more pixels and a border window of negative values.",
        lambda: (_nhwc(randn(1, 24, 14, 14) - 1),),
        lambda: (randn(2, 3, 8, 10),),
    ),
]
