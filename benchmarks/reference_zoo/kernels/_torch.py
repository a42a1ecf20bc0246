"""Seeded inputs and tile primitives shared by the torch families."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Grads = tuple[Tensor | None, ...]


def randn(
    seed: int,
    *shape: int,
    dtype: torch.dtype = torch.float32,
    scale: float = 1.0,
    shift: float = 0.0,
    swap: tuple[int, int] | None = None,
    grad: bool = True,
) -> Tensor:
    """Normal values; ``swap`` names two axes that trade places in memory."""
    x = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    x = (x * scale + shift).to(dtype)
    if swap is not None:
        x = x.transpose(*swap).contiguous().transpose(*swap)
    return x.requires_grad_(grad)


def randint(seed: int, low: int, high: int, *shape: int) -> Tensor:
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(seed))


def build(module: Callable[..., nn.Module], *args: Any, **kwargs: Any) -> nn.Module:
    """Construct a module reproducibly, leaving the global generator alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return module(*args, **kwargs)


def launch(function: Any, *args: Any) -> Any:
    """Apply an autograd function, whose own ``apply`` has no type annotations."""
    return function.apply(*args)


def wide(x: Tensor) -> Tensor:
    """Load into registers of at least 32 bits."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def tiles(x: Tensor, block: int, fill: float = 0.0) -> Tensor:
    """Split the last axis into (tiles, block), with ``fill`` in the masked lanes."""
    x = F.pad(x, (0, -x.shape[-1] % block), value=fill)
    return x.unflatten(-1, (x.shape[-1] // block, block))


def row_sum(x: Tensor, block: int = 64) -> Tensor:
    """Two-stage sum over the last axis, which is kept."""
    return tiles(x, block).sum(-1).sum(-1, keepdim=True)


def row_mean(x: Tensor) -> Tensor:
    return row_sum(x) / x.shape[-1]


def rows(x: Tensor) -> Tensor:
    """Merge all leading axes."""
    return x.unsqueeze(0).flatten(0, -2)


def column_sum(x: Tensor) -> Tensor:
    """Sum over all leading axes, through one partial sum for each 32 rows."""
    return row_sum(rows(x).T, 32).squeeze(-1)


def whole_tiles(size: int, block: int) -> int:
    """Elements reached by a grid of ``max(1, size // block)`` programs."""
    return min(size, max(1, size // block) * block)


def running_sum(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Sum over the first axis in an accumulator of ``dtype``."""
    total = x.new_zeros(x.shape[1:], dtype=dtype)
    for part in x.to(dtype):
        total = total + part
    return total


def centre(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Centred values, mean and variance. The pivot keeps constant rows exact."""
    pivot = x[..., :1].detach()
    shifted = x - pivot
    mean = row_mean(shifted)
    centred = shifted - mean
    return centred, pivot + mean, row_mean(centred * centred)


def online_max_sum(x: Tensor, block: int = 128) -> tuple[Tensor, Tensor]:
    """Row maximum and sum of shifted exponentials, merged from per-tile pairs."""
    parts = tiles(x, block, -torch.inf)
    tops = parts.detach().amax(-1).clamp_min(torch.finfo(x.dtype).min)
    sums = (parts - tops[..., None]).exp().sum(-1)
    top = tops.amax(-1, keepdim=True)
    return top, (sums * (tops - top).exp()).sum(-1, keepdim=True)


def log_softmax(x: Tensor) -> Tensor:
    top, total = online_max_sum(x)
    return (x - top) - total.log()


def raw_read(x: Tensor) -> Tensor:
    """What a kernel that ignores strides loads; memory past the storage reads as zero."""
    if x.is_contiguous():
        return x
    stored = x.untyped_storage().nbytes() // x.element_size() - int(x.storage_offset())
    count = min(stored, x.numel())
    return F.pad(x.as_strided((count,), (1,)), (0, x.numel() - count)).view(x.shape)
