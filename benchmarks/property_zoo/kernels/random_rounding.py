"""Stochastic rounding, to whole numbers and to bfloat16."""

import jax
import jax.numpy as jnp
import torch
from jax import Array
from torch import Tensor

from .common import jax_normal, normal, require, uniform_like
from .entry import maker


def to_whole(x: Tensor) -> Tensor:
    low = x.floor()
    return low + (torch.rand_like(x) < x - low)


def to_bfloat16(x: Tensor) -> Tensor:
    return _add_and_cut(x, torch.randint(0, 2**16, x.shape, dtype=torch.int32))


def jax_to_whole(key: Array, x: Array) -> Array:
    low = jnp.floor(x)
    return low + jax.random.bernoulli(key, x - low)


def example() -> tuple[Tensor]:
    return (3 * normal(8, 32),)


def jax_example() -> tuple[Array, Array]:
    return jax.random.key(0), 3 * jax_normal(8, 32)


def _add_and_cut(x: Tensor, noise: Tensor) -> Tensor:
    bits = x.float().contiguous().view(torch.int32)
    return ((bits + noise) & -(2**16)).view(torch.float32).bfloat16()


def to_whole_added_noise(x: Tensor) -> Tensor:
    # In float32 the sum itself would round, and could move a large whole number.
    return (x.double() + uniform_like(x)).floor().to(x.dtype)


def to_bfloat16_neighbours(x: Tensor) -> Tensor:
    bits = x.float().contiguous().view(torch.int32)
    outward = uniform_like(x) < (bits & 0xFFFF) / 2**16
    return ((bits >> 16) + outward).to(torch.int16).view(torch.bfloat16)


def jax_to_whole_by_magnitude(key: Array, x: Array) -> Array:
    size = jnp.abs(x)
    low = jnp.floor(size)
    return jnp.sign(x) * (low + (jax.random.uniform(key, x.shape) < size - low))


def to_whole_truncated(x: Tensor) -> Tensor:
    return (x.double() + uniform_like(x)).trunc().to(x.dtype)


def to_bfloat16_few_bits(x: Tensor) -> Tensor:
    return _add_and_cut(x, (uniform_like(x) * 16).int() << 12)


def to_bfloat16_rounded_again(x: Tensor) -> Tensor:
    require(x.dtype == torch.float32, "only float32 is supported")
    bits = x.contiguous().view(torch.int32) + (uniform_like(x) * 2**16).int()
    return bits.view(torch.float32).bfloat16()


def jax_to_whole_triangular(key: Array, x: Array) -> Array:
    first, second = jax.random.uniform(key, (2, *x.shape))
    return jnp.round(x + (first - second))


_entry = maker("random")


ENTRIES = [
    _entry(to_whole, to_whole_added_noise, example),
    _entry(to_bfloat16, to_bfloat16_neighbours, example),
    _entry(jax_to_whole, jax_to_whole_by_magnitude, jax_example),
    _entry(
        to_whole,
        to_whole_truncated,
        example,
        "It cuts toward zero after adding noise, so negative values come out one too high.",
    ),
    _entry(
        to_bfloat16,
        to_bfloat16_few_bits,
        example,
        "Only four random bits are used, which biases it toward zero by 1/32 of a step.",
    ),
    _entry(
        to_bfloat16,
        to_bfloat16_rounded_again,
        example,
        "The low bits are not cleared before the cast, which rounds to nearest a second time.",
    ),
    _entry(
        jax_to_whole,
        jax_to_whole_triangular,
        jax_example,
        "Triangular noise keeps the mean but reaches beyond the two neighbours.",
    ),
]
