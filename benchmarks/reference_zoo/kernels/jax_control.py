"""JAX references built on scan, cond and while_loop."""

from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ._case import Case, require
from ._jax import randn, tiles, wide, with_vjp
from .entry import Args, Entry, Kernel


def diagonal_ssm(xs: Array, decay_logit: Array, h0: Array) -> tuple[Array, Array]:
    decay = jax.nn.sigmoid(decay_logit)

    def step(h: Array, x: Array) -> tuple[Array, Array]:
        h = decay * h + x
        return h, h

    return lax.scan(step, h0, xs)


def parallel_scan(a: Array, b: Array) -> Array:
    """Solve h[t] = a[t] * h[t - 1] + b[t] in logarithmically many rounds."""
    a, step = jnp.broadcast_to(a, b.shape), 1
    while step < len(b):
        b = b.at[step:].add(a[step:] * b[:-step])
        a = jnp.concatenate([a[:step], a[step:] * a[:-step]])
        step *= 2
    return b


def make_ssm(bug: str) -> Kernel:
    def forward(xs: Array, decay: Array, h0: Array) -> tuple[Any, Any]:
        b = xs.at[0].add(decay * h0)
        hs = parallel_scan(decay, b)
        last = hs[-1] * decay ** (-len(xs) % 16) if bug == "padded_steps" else hs[-1]
        return (last, hs), (decay, h0, hs)

    def backward(saved: Any, grads: tuple[Array, Array]) -> tuple[Any, ...]:
        decay, h0, hs = saved
        links = decay
        if bug == "backward_carry":
            links = decay * (jnp.arange(len(hs))[::-1, None] % 128 != 127)
        dh = parallel_scan(links, grads[1].at[-1].add(grads[0])[::-1])[::-1]
        before = jnp.concatenate([h0[None], hs[:-1]])
        return dh, (dh * before).sum(0), dh[0] if bug == "dh0_decay" else dh[0] * decay

    fused = with_vjp(forward, backward)

    def kernel(xs: Array, decay_logit: Array, h0: Array) -> tuple[Array, Array]:
        require(decay_logit.shape == h0.shape == xs.shape[1:] and len(xs) > 0, "matching shapes")
        last, hs = fused(wide(xs), jax.nn.sigmoid(wide(decay_logit)), wide(h0))
        return last.astype(xs.dtype), hs.astype(xs.dtype)

    return kernel


def ssm_args(length: int = 32) -> Args:
    return randn(0, length, 16), randn(1, 16), jnp.zeros(16, jnp.float32)


def clip_by_global_norm(grads: dict[str, Array], max_norm: float = 1.0) -> Any:
    squared = sum(jnp.sum(jnp.square(g)) for g in jax.tree.leaves(grads))
    return lax.cond(
        squared > max_norm**2,
        lambda: jax.tree.map(lambda g: g * (max_norm / jnp.sqrt(squared)), grads),
        lambda: grads,
    )


def make_clip(bug: str) -> Kernel:
    def forward(flat: Array, limit: float) -> tuple[Array, Any]:
        partials = tiles(flat * flat, 256).sum(-1)
        squared = (partials[:32] if bug == "partial_slots" else partials).sum()
        active = squared > limit**2
        inverse = lax.rsqrt(jnp.where(active, squared, 1))
        factor = jnp.where(active, limit * inverse, 1)
        return flat * factor, (jnp.where(active, flat * inverse, 0), factor)

    def backward(saved: Any, dy: Array) -> tuple[Any, ...]:
        unit, factor = saved
        return factor * (dy if bug == "constant_factor" else dy - unit * (unit * dy).sum()), None

    fused = with_vjp(forward, backward)

    def kernel(grads: dict[str, Array], max_norm: float = 1.0) -> Any:
        leaves, tree = jax.tree.flatten(grads)
        flats = [wide(g).ravel() for g in leaves]
        if bug == "per_leaf":
            flats = [fused(flat, max_norm) for flat in flats]
        else:
            ends = list(accumulate(g.size for g in leaves))
            flats = jnp.split(fused(jnp.concatenate(flats), max_norm), ends[:-1])
        pairs = zip(flats, leaves, strict=True)
        return jax.tree.unflatten(tree, [f.reshape(g.shape).astype(g.dtype) for f, g in pairs])

    return kernel


def clip_args(size: int = 16, scale: float = 0.01) -> Args:
    return {"w": randn(0, size, 16, scale=scale), "b": randn(1, 16, scale=scale)}, 1.0


def sinkhorn(logits: Array, iterations: int = 8) -> Array:
    def normalise(state: tuple[Any, Array]) -> tuple[Any, Array]:
        i, log_p = state
        return i + 1, jax.nn.log_softmax(jax.nn.log_softmax(log_p, axis=1), axis=0)

    _, log_p = lax.while_loop(lambda state: state[0] < iterations, normalise, (0, logits))
    return jnp.exp(log_p)


def make_sinkhorn(bug: str) -> Kernel:
    def normalise(h: Array) -> Array:
        h = h - (h.max() if bug == "global_max" else h.max(-1, keepdims=True))
        return h - jnp.log(tiles(jnp.exp(h), 16).sum(-2).sum(-1, keepdims=True))

    def sweep(_: Array, h: Array) -> Array:
        return normalise(normalise(h).T).T

    def kernel(logits: Array, iterations: int = 8) -> Array:
        count = iterations // 2 * 2 if bug == "unrolled" else iterations
        return jnp.exp(lax.fori_loop(0, count, sweep, wide(logits))).astype(logits.dtype)

    return kernel


def sinkhorn_args(iterations: int = 8, scale: float = 1.0) -> Args:
    return randn(0, 16, 16, scale=scale), iterations


SSM = Case("jax_control.ssm", diagonal_ssm, make_ssm, ssm_args, True)
CLIP = Case("jax_control.clip", clip_by_global_norm, make_clip, clip_args, True)
# while_loop has no reverse-mode derivative.
SINKHORN = Case("jax_control.sinkhorn", sinkhorn, make_sinkhorn, sinkhorn_args)

ENTRIES: list[Entry] = [
    SSM.right("parallel"),
    SSM.wrong("padded_steps", "The final state keeps decaying through padding.", length=21),
    SSM.wrong_backward("dh0_decay", "The gradient of h0 lacks one decay."),
    SSM.wrong_backward("backward_carry", "No gradient crosses chunks of 128.", length=150),
    CLIP.right("flat"),
    CLIP.using("active", scale=1.0).right("flat"),
    CLIP.wrong("per_leaf", "Clips each array by its own norm.", scale=1.0),
    CLIP.wrong("partial_slots", "The norm sums only 32 partial results.", size=1024, scale=1.0),
    CLIP.wrong_backward("constant_factor", "Treats the clipping factor as constant.", scale=1.0),
    SINKHORN.right("tiled"),
    SINKHORN.wrong("global_max", "Shifts every row by the global maximum.", scale=100.0),
    SINKHORN.wrong("unrolled", "Unrolling by two drops an odd sweep.", iterations=3, scale=4.0),
]
