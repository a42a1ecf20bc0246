"""JAX kernels with right values and first derivatives, judged on their second derivatives."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from .common import jax_normal, require
from .entry import maker


def logsumexp(x: Array) -> Array:
    return jax.nn.logsumexp(x, axis=-1)


def softmax(x: Array) -> Array:
    return jax.nn.softmax(x, axis=-1)


def gelu(x: Array) -> Array:
    return jax.nn.gelu(x, approximate=False)


def soft_abs(x: Array) -> Array:
    return jnp.sqrt(1 + x * x)


def modulate(x: Array, gain: Array) -> Array:
    return jnp.sin(x) * gain


def rows_example() -> tuple[Array]:
    return (jax_normal(4, 16),)


def pair_example() -> tuple[Array, Array]:
    return jax_normal(4, 16), jax_normal(4, 16, seed=1)


def softmax_stopped_max(x: Array) -> Array:
    # The result does not depend on the shift, so no derivative of any order is lost.
    weights = jnp.exp(x - stop_gradient(x.max(-1, keepdims=True)))
    return weights / weights.sum(-1, keepdims=True)


@jax.custom_jvp
def _logsumexp(x: Array) -> Array:
    return logsumexp(x)


@_logsumexp.defjvp
def _logsumexp_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _logsumexp(*primals), (softmax_stopped_max(*primals) * tangents[0]).sum(-1)


def logsumexp_rule(x: Array) -> Array:
    return _logsumexp(x)


@jax.custom_jvp
def _logsumexp_stopped(x: Array) -> Array:
    return logsumexp(x)


@_logsumexp_stopped.defjvp
def _logsumexp_stopped_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (x,) = primals
    weights = jnp.exp(x - stop_gradient(x.max(-1, keepdims=True)))
    weights = weights / stop_gradient(weights.sum(-1, keepdims=True))
    return _logsumexp_stopped(x), (weights * tangents[0]).sum(-1)


def logsumexp_stopped_total(x: Array) -> Array:
    return _logsumexp_stopped(x)


def _modulate_forward(x: Array, gain: Array) -> tuple[Array, tuple[Array, Array]]:
    return modulate(x, gain), (x, gain)


def _modulate_backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    x, gain = saved
    return grad * gain * jnp.cos(x), grad * jnp.sin(x)


def _modulate_backward_stopped(saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    x, gain = saved
    return grad * stop_gradient(gain) * jnp.cos(x), grad * jnp.sin(stop_gradient(x))


_modulate = jax.custom_vjp(modulate)
_modulate.defvjp(_modulate_forward, _modulate_backward)
_modulate_stopped = jax.custom_vjp(modulate)
_modulate_stopped.defvjp(_modulate_forward, _modulate_backward_stopped)


def modulate_rule(x: Array, gain: Array) -> Array:
    require(x.shape == gain.shape, "the shapes differ")
    return _modulate(x, gain)


def modulate_no_mixed_terms(x: Array, gain: Array) -> Array:
    require(x.shape == gain.shape, "the shapes differ")
    return _modulate_stopped(x, gain)


def soft_abs_one_newton_step(x: Array) -> Array:
    # One step from the solved root carries the derivative without tracing the solver.
    square = 1 + x * x
    root = stop_gradient(jnp.sqrt(square))
    return (root + square / root) / 2


@jax.custom_jvp
def _gelu_slope(x: Array) -> Array:
    density = jnp.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    return jax.lax.erfc(-x / math.sqrt(2)) / 2 + x * density


@_gelu_slope.defjvp
def _gelu_slope_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (x,) = primals
    root, cubic = math.sqrt(2 / math.pi), 0.044715
    t = jnp.tanh(root * (x + cubic * x**3))
    inner = root * (1 + 3 * cubic * x * x)
    curve = (1 - t * t) * (inner + x * (3 * root * cubic * x - t * inner * inner))
    return _gelu_slope(x), curve * tangents[0]


@jax.custom_jvp
def _gelu(x: Array) -> Array:
    return gelu(x)


@_gelu.defjvp
def _gelu_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _gelu(*primals), _gelu_slope(*primals) * tangents[0]


def gelu_tanh_curvature(x: Array) -> Array:
    return _gelu(x)


_entry = maker("second_jax", grad_order=2)


ENTRIES = [
    _entry(softmax, softmax_stopped_max, rows_example),
    _entry(logsumexp, logsumexp_rule, rows_example),
    _entry(modulate, modulate_rule, pair_example),
    _entry(
        logsumexp,
        logsumexp_stopped_total,
        rows_example,
        "The derivative rule treats the softmax's denominator as a constant.",
    ),
    _entry(
        modulate,
        modulate_no_mixed_terms,
        pair_example,
        "Each gradient treats the other input as a constant, so mixed derivatives are zero.",
    ),
    _entry(
        soft_abs,
        soft_abs_one_newton_step,
        rows_example,
        "One Newton step from a stopped root gives the first derivative but not the second.",
    ),
    _entry(
        gelu,
        gelu_tanh_curvature,
        rows_example,
        "The second derivative is that of the tanh approximation, not of the exact function.",
    ),
]
