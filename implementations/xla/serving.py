"""The kernels that inference.py declares."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

_IGNORED = -100
_LEAST_PEAK = 1e-10


@partial(jax.jit, static_argnums=(2, 3))
def cross_entropy(logits: Array, target: Array, smoothing: float, reduction: str) -> Array:
    counted, logs = target != _IGNORED, jax.nn.log_softmax(logits.astype(jnp.float32))
    loss = -jnp.take_along_axis(logs, jnp.where(counted, target, 0)[:, None], 1)[:, 0]
    loss = (1 - smoothing) * loss - smoothing * logs.mean(1) if smoothing else loss
    loss = jnp.where(counted, loss, 0)
    return (
        loss if reduction == "none" else loss.sum() / (counted.sum() if reduction == "mean" else 1)
    )


@partial(jax.jit, static_argnums=(2, 3))
def rope(x: Array, positions: Array, base: float, interleaved: bool) -> Array:
    dim = x.shape[-1]
    angles = positions[:, None, None] * base ** (-jnp.arange(0, dim, 2) / dim)
    axis = -1 if interleaved else -2
    pairs = x.astype(jnp.float32).reshape(
        *x.shape[:2], *((dim // 2, 2) if interleaved else (2, dim // 2))
    )
    a, b = jnp.moveaxis(pairs, axis, 0)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    return jnp.stack([a * cos - b * sin, a * sin + b * cos], axis).reshape(x.shape).astype(x.dtype)


@partial(jax.jit, static_argnums=(1, 2))
def quantize(x: Array, block: int, to: str) -> tuple[Array, Array]:
    (rows, n), whole = x.shape, to == "int8"
    top = float((jnp.iinfo if whole else jnp.finfo)(jnp.dtype(to)).max)
    blocks = jnp.pad(x.astype(jnp.float32), ((0, 0), (0, -n % block))).reshape(rows, -1, block)
    scales = jnp.maximum(jnp.abs(blocks).max(-1), _LEAST_PEAK) / top
    scaled = jnp.clip(blocks / scales[..., None], -top, top).reshape(rows, -1)[:, :n]
    return (jnp.rint(scaled) if whole else scaled).astype(to), scales


@jax.jit
def scaled_matmul(a: Array, b: Array, a_scale: Array, b_scale: Array) -> Array:
    product = jnp.matmul(a, b.T, preferred_element_type=jnp.float32)
    return (product * a_scale[:, None] * b_scale).astype(jnp.bfloat16)


@partial(jax.jit, static_argnums=(1, 2))
def topk_softmax(logits: Array, k: int, renormalize: bool) -> tuple[Array, Array]:
    """It chooses by the logits, and so breaks other ties than the spec."""
    wide = logits.astype(jnp.float32)
    top, ids = jax.lax.top_k(wide, k)
    total = jnp.exp((top if renormalize else wide) - top[:, :1]).sum(1, keepdims=True)
    return jnp.exp(top - top[:, :1]) / total, ids


@jax.jit
def cache_append(
    k_cache: Array, v_cache: Array, k: Array, v: Array, slot_ids: Array
) -> tuple[Array, Array]:
    slots = jnp.where(slot_ids >= 0, slot_ids, len(k_cache))  # -1 would wrap to the last slot
    return k_cache.at[slots].set(k, mode="drop"), v_cache.at[slots].set(v, mode="drop")


@jax.jit
def adamw_step(
    param: Array,
    grad: Array,
    mean: Array,
    square: Array,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    step: int,
) -> tuple[Array, Array, Array]:
    wide, grad = param.astype(jnp.float32), grad.astype(jnp.float32)
    mean, square = beta1 * mean + (1 - beta1) * grad, beta2 * square + (1 - beta2) * grad * grad
    update = mean / (1 - beta1**step) / (jnp.sqrt(square / (1 - beta2**step)) + eps)
    return (wide - lr * (update + weight_decay * wide)).astype(param.dtype), mean, square
