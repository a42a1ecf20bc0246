"""What the torch checks share: the device, the examples' values, and formulas."""

from typing import Any

import torch
from torch import Tensor

DEVICE = "cuda" if torch.cuda.device_count() else "cpu"

Example = tuple[Any, ...]


def normal(*shapes: tuple[int, ...], dtype: torch.dtype, device: str = DEVICE) -> list[Tensor]:
    """A tensor of each shape that requires a gradient, with the same values on any device."""
    generator = torch.Generator().manual_seed(0)
    drawn = (torch.randn(shape, generator=generator) for shape in shapes)
    return [x.to(device, dtype).requires_grad_() for x in drawn]


def labels(count: int, classes: int) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randint(classes, (count,), generator=generator).to(DEVICE)


def leaf(x: Tensor) -> Tensor:
    return x.detach().requires_grad_()


def unit_rms(x: Tensor, eps: float) -> Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps)
