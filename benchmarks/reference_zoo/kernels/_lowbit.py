"""Seeded inputs, tiling and number formats shared by the low-bit families."""

import torch
from torch import Tensor

E4M3 = torch.float8_e4m3fn
E5M2 = torch.float8_e5m2
E4M3_MAX = 448.0
E5M2_MAX = 57344.0
E2M1_VALUES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
# Floor on an absmax, so that an all-zero block has a scale with a finite reciprocal.
TINY = 1e-10


def _generator(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def randn(seed: int, *shape: int) -> Tensor:
    return torch.randn(shape, generator=_generator(seed))


def uniform(seed: int, low: float, high: float, *shape: int) -> Tensor:
    return low + (high - low) * torch.rand(shape, generator=_generator(seed))


def randint(seed: int, low: int, high: int, *shape: int) -> Tensor:
    return torch.randint(low, high, shape, generator=_generator(seed))


def planted(x: Tensor, where: int | tuple[int | slice, ...], value: float) -> Tensor:
    """A copy of `x` with `value` written at `where`."""
    x = x.clone()
    x[where] = value
    return x


def cdiv(n: int, block: int) -> int:
    return -(-n // block)


def tiles(n: int, block: int) -> list[slice]:
    """The masked tiles of a launch grid over `n` elements."""
    return [slice(start, min(start + block, n)) for start in range(0, n, block)]


def to_int8(x: Tensor) -> Tensor:
    return x.round().clamp(-128, 127).to(torch.int8)


def to_e4m3(x: Tensor) -> Tensor:
    return x.clamp(-E4M3_MAX, E4M3_MAX).to(E4M3)


def pack(nibbles: Tensor) -> Tensor:
    """Two codes to a byte along the last axis, the even one in the low half."""
    assert nibbles.shape[-1] % 2 == 0
    nibbles = nibbles.to(torch.uint8)
    return nibbles[..., 0::2] | (nibbles[..., 1::2] << 4)


def unpack(packed: Tensor) -> Tensor:
    return torch.stack([packed & 15, packed >> 4], -1).flatten(-2).long()
