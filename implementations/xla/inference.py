"""Declares the JAX kernels that quantise, route and update state. They return what they update."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import diffcheck

if TYPE_CHECKING:
    from jax import Array


def _kernels() -> Any:
    from . import serving

    return serving


@diffcheck.implementation("cross_entropy", backend="jax")
def jax_cross_entropy(logits: Array, target: Array, smoothing: float, reduction: str) -> Array:
    return _kernels().cross_entropy(logits, target, smoothing, reduction)


@diffcheck.implementation("rope", backend="jax")
def jax_rope(x: Array, positions: Array, base: float, interleaved: bool) -> Array:
    return _kernels().rope(x, positions, base, interleaved)


@diffcheck.implementation("quantize", backend="jax")
def jax_quantize(x: Array, block: int, to: str) -> tuple[Array, Array]:
    return _kernels().quantize(x, block, to)


@diffcheck.implementation("scaled_matmul", backend="jax", dtypes=["bfloat16"])
def jax_scaled_matmul(a: Array, b: Array, a_scale: Array, b_scale: Array) -> Array:
    return _kernels().scaled_matmul(a, b, a_scale, b_scale)


@diffcheck.implementation("topk_softmax", backend="jax")
def jax_topk_softmax(logits: Array, k: int, renormalize: bool) -> tuple[Array, Array]:
    return _kernels().topk_softmax(logits, k, renormalize)


@diffcheck.implementation("cache_append", backend="jax")
def jax_cache_append(
    k_cache: Array, v_cache: Array, k: Array, v: Array, slot_ids: Array
) -> tuple[Array, Array]:
    return _kernels().cache_append(k_cache, v_cache, k, v, slot_ids)


@diffcheck.implementation("adamw_step", backend="jax")
def jax_adamw_step(
    param: Array, grad: Array, mean: Array, square: Array, *scalars: float
) -> tuple[Array, Array, Array]:
    return _kernels().adamw_step(param, grad, mean, square, *scalars)
