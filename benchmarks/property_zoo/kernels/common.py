"""Example data, sums in a fixed order and a counter-based random stream."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


def normal(*shape: int, seed: int = 0, grad: bool = False) -> Tensor:
    # A generator of its own leaves the global one, which the random kernels use, untouched.
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).requires_grad_(grad)


def jax_normal(*shape: int, seed: int = 0) -> jax.Array:
    return jnp.asarray(np.random.default_rng(seed).standard_normal(shape), jnp.float32)


def require(condition: Any, message: str) -> None:
    if not condition:
        raise ValueError(message)


def tree_sum(x: Tensor) -> Tensor:
    """Sum the last axis by folding it in half, so the order depends on its length alone."""
    length = x.shape[-1]
    width = 1 << max(length - 1, 0).bit_length()
    x = F.pad(x, (0, width - length))
    while width > 1:
        width //= 2
        x = x[..., :width] + x[..., width:]
    return x[..., 0]


def block_sum(x: Tensor, block: int) -> Tensor:
    """Sum each block of the last axis, then the blocks' sums."""
    x = F.pad(x, (0, -x.shape[-1] % block))
    return tree_sum(tree_sum(x.unflatten(-1, (-1, block))))


def fresh_seed() -> int:
    """Take a seed from the global generator, which moves it on for the next call."""
    return int(torch.randint(0, 2**62, ()))


def mix(state: np.ndarray) -> np.ndarray:
    """The output function of SplitMix64."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


def offsets(x: Tensor) -> Tensor:
    return torch.arange(x.numel()).reshape(x.shape)


def uniform(seed: int, counters: Tensor) -> Tensor:
    """One float64 strictly between 0 and 1 for each counter, fixed by the seed."""
    key = mix(np.array([int(seed) % 2**64], np.uint64))
    steps = counters.reshape(-1).numpy().astype(np.uint64) + np.uint64(1)
    bits = mix(key + steps * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(12)
    return torch.from_numpy((bits.astype(np.float64) + 0.5) / 2**52).reshape(counters.shape)


def uniform_like(x: Tensor) -> Tensor:
    return uniform(fresh_seed(), offsets(x))
