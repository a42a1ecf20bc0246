"""Seeded inputs and tile primitives shared by the JAX families."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .entry import Kernel


def randn(
    seed: int, *shape: int, dtype: Any = jnp.float32, scale: float = 1.0, shift: float = 0.0
) -> Array:
    values = np.random.default_rng(seed).standard_normal(shape) * scale + shift
    return jnp.asarray(values.astype(np.float32), dtype)


def wide(x: Array) -> Array:
    """Load into registers of at least 32 bits."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def tiles(x: Array, block: int, fill: float = 0.0) -> Array:
    """Split the last axis into (tiles, block), with ``fill`` in the masked lanes."""
    x = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % block)], constant_values=fill)
    return x.reshape(*x.shape[:-1], x.shape[-1] // block, block)


def row_mean(x: Array) -> Array:
    """Two-stage mean over the last axis, which is kept."""
    return tiles(x, 128).sum(-1).sum(-1, keepdims=True) / x.shape[-1]


def column_sum(x: Array) -> Array:
    """Sum over all leading axes, through one partial sum for each 8 rows."""
    return tiles(x.reshape(-1, x.shape[-1]).T, 8).sum(-1).sum(-1)


def with_vjp(forward: Kernel, backward: Kernel) -> Kernel:
    """Compile a forward pass that returns (output, residuals) with its backward pass."""

    def primal(*args: Any) -> Any:
        return forward(*args)[0]

    fused = jax.custom_vjp(primal)
    fused.defvjp(forward, backward)
    return jax.jit(fused)
