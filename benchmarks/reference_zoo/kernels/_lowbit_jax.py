"""Seeded inputs and tiling for the low-bit families written in JAX."""

import jax.numpy as jnp
import numpy as np
from jax import Array


def normal(seed: int, *shape: int) -> Array:
    return jnp.asarray(np.random.default_rng(seed).standard_normal(shape), jnp.float32)


def between(seed: int, low: float, high: float, *shape: int) -> Array:
    return jnp.asarray(np.random.default_rng(seed).uniform(low, high, shape), jnp.float32)


def integers(seed: int, low: int, high: int, *shape: int) -> Array:
    return jnp.asarray(np.random.default_rng(seed).integers(low, high, shape), jnp.int32)


def tiled(x: Array, block: int, fill: float = 0) -> Array:
    """`x` with its last axis padded and cut into tiles."""
    padding = [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % block)]
    return jnp.pad(x, padding, constant_values=fill).reshape(*x.shape[:-1], -1, block)
