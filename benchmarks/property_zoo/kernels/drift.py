"""Rewrites of a kernel, judged on whether they are clearly less accurate than the old one."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .common import block_sum, normal, tree_sum
from .entry import Entry

EPS = 1e-6


def mean_square(x: Tensor) -> Tensor:
    return x.square().mean(-1)


def variance(x: Tensor) -> Tensor:
    return x.var(-1, correction=0)


def linear(x: Tensor, weight: Tensor) -> Tensor:
    return x @ weight.T


def rms_norm(x: Tensor) -> Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + EPS)


def softmax(x: Tensor) -> Tensor:
    return torch.softmax(x, -1)


def gelu(x: Tensor) -> Tensor:
    return F.gelu(x, approximate="tanh")


def tanh(x: Tensor) -> Tensor:
    return torch.tanh(x)


def rows_example() -> tuple[Tensor]:
    return (normal(8, 64),)


def long_example() -> tuple[Tensor]:
    return (normal(8, 512),)


def linear_example() -> tuple[Tensor, Tensor]:
    return normal(8, 32), normal(12, 32, seed=1) / 6


def mean_square_old(x: Tensor) -> Tensor:
    return tree_sum(x * x) / x.shape[-1]


def mean_square_blocked(x: Tensor) -> Tensor:
    return block_sum(x * x, 32) / x.shape[-1]


def mean_square_running_total(x: Tensor) -> Tensor:
    totals = np.cumsum((x * x).detach().numpy(), axis=-1)
    return torch.from_numpy(totals[..., -1].copy()) / x.shape[-1]


def variance_old(x: Tensor) -> Tensor:
    # Measuring from the first element keeps a large common offset out of the mean.
    shifted = x - x[..., :1]
    return mean_square_old(shifted - tree_sum(shifted)[..., None] / x.shape[-1])


def variance_wide(x: Tensor) -> Tensor:
    return variance_old(x.double()).to(x.dtype)


def variance_one_pass(x: Tensor) -> Tensor:
    return (mean_square_old(x) - (tree_sum(x) / x.shape[-1]).square()).clamp_min(0)


def linear_old(x: Tensor, weight: Tensor) -> Tensor:
    return x.contiguous() @ weight.contiguous().T


def linear_wide(x: Tensor, weight: Tensor) -> Tensor:
    return linear_old(x.double(), weight.double()).to(x.dtype)


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    high = x.bfloat16().to(x.dtype)
    return high, (x - high).bfloat16().to(x.dtype)


def linear_three_products(x: Tensor, weight: Tensor) -> Tensor:
    (x_high, x_low), (w_high, w_low) = _halves(x), _halves(weight)
    return linear_old(x_high, w_low) + linear_old(x_low, w_high) + linear_old(x_high, w_high)


def rms_norm_old(x: Tensor) -> Tensor:
    return x / (mean_square_old(x)[..., None] + EPS).sqrt()


def rms_norm_reciprocal(x: Tensor) -> Tensor:
    return x * (mean_square_blocked(x)[..., None] + EPS).rsqrt()


def rms_norm_fast_root(x: Tensor) -> Tensor:
    square = (mean_square_old(x)[..., None] + EPS).float()
    root = (0x5F3759DF - (square.view(torch.int32) >> 1)).view(torch.float32)
    for _ in range(2):
        root = root * (1.5 - 0.5 * square * root * root)
    return x * root.to(x.dtype)


def softmax_old(x: Tensor) -> Tensor:
    weights = (x - x.amax(-1, keepdim=True)).exp()
    return weights / tree_sum(weights)[..., None]


def softmax_reciprocal(x: Tensor) -> Tensor:
    weights = (x - x.amax(-1, keepdim=True)).exp()
    return weights * block_sum(weights, 16).reciprocal()[..., None]


def softmax_short_polynomial(x: Tensor) -> Tensor:
    shifted = (x - x.amax(-1, keepdim=True)).double().clamp_min(-700)
    power = (shifted / math.log(2)).round()
    rest = shifted - power * math.log(2)
    series = 1 + rest * (1 + rest * (1 / 2 + rest * (1 / 6 + rest * (1 / 24 + rest / 120))))
    weights = (series * power.exp2()).to(x.dtype)
    return weights / tree_sum(weights)[..., None]


def softmax_through_logarithm(x: Tensor) -> Tensor:
    return (x - x.logsumexp(-1, keepdim=True)).exp()


def _gelu(x: Tensor, root: float) -> Tensor:
    return 0.5 * x * (1 + torch.tanh(root * (x + 0.044715 * x * x * x)))


def gelu_old(x: Tensor) -> Tensor:
    return _gelu(x, math.sqrt(2 / math.pi))


def gelu_sigmoid_form(x: Tensor) -> Tensor:
    return x * torch.sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))


def gelu_short_constant(x: Tensor) -> Tensor:
    return _gelu(x, 0.7979)


def tanh_old(x: Tensor) -> Tensor:
    less_one = torch.expm1(-2 * x.abs())
    return torch.copysign(-less_one / (2 + less_one), x)


def tanh_from_sigmoid(x: Tensor) -> Tensor:
    return 2 * torch.sigmoid(2 * x) - 1


def _entry(
    reference: Callable[..., Any],
    old: Callable[..., Any],
    kernel: Callable[..., Any],
    example: Callable[[], Any],
    fault: str | None = None,
) -> Entry:
    return Entry(f"drift_{kernel.__name__}", "drift", reference, kernel, example, fault, old=old)


ENTRIES = [
    _entry(mean_square, mean_square_old, mean_square_blocked, long_example),
    _entry(variance, variance_old, variance_wide, rows_example),
    _entry(linear, linear_old, linear_wide, linear_example),
    _entry(rms_norm, rms_norm_old, rms_norm_reciprocal, rows_example),
    _entry(softmax, softmax_old, softmax_reciprocal, rows_example),
    _entry(gelu, gelu_old, gelu_sigmoid_form, rows_example),
    _entry(
        mean_square,
        mean_square_old,
        mean_square_running_total,
        long_example,
        "One running total replaces the pairwise sum, so the error grows with the row's length.",
    ),
    _entry(
        variance,
        variance_old,
        variance_one_pass,
        rows_example,
        "Subtracting the squared mean loses digits when the mean is far from zero.",
    ),
    _entry(
        linear,
        linear_old,
        linear_three_products,
        linear_example,
        "Three bfloat16 products keep only about 16 bits of each operand.",
    ),
    _entry(
        rms_norm,
        rms_norm_old,
        rms_norm_fast_root,
        rows_example,
        "The reciprocal square root stops one Newton step short of full precision.",
    ),
    _entry(
        softmax,
        softmax_old,
        softmax_short_polynomial,
        rows_example,
        "The exponential's polynomial has too few terms for float32.",
    ),
    _entry(
        softmax,
        softmax_old,
        softmax_through_logarithm,
        rows_example,
        "The rounding of a large log-sum-exp goes straight into every probability.",
    ),
    _entry(
        gelu,
        gelu_old,
        gelu_short_constant,
        rows_example,
        "The square root of 2 / pi is written to only four digits.",
    ),
    _entry(
        tanh,
        tanh_old,
        tanh_from_sigmoid,
        rows_example,
        "Subtracting one from twice a sigmoid loses the digits of small results.",
    ),
]
