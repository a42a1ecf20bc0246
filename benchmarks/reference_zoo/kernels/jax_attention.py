"""Attention and rotary embeddings in JAX."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ._case import Case, require
from ._jax import randn, tiles, wide, with_vjp
from .entry import Args, Entry, Kernel


def capped_attention(q: Array, k: Array, v: Array, segments: Array, cap: float = 50.0) -> Array:
    """Causal attention within packed sequences, with soft-capped logits."""
    logits = jnp.einsum("htd,hsd->hts", q, k) / q.shape[-1] ** 0.5
    logits = cap * jnp.tanh(logits / cap)
    mask = jnp.tril(segments[:, None] == segments[None, :])
    weights = jax.nn.softmax(jnp.where(mask, logits, -jnp.inf), axis=-1)
    return jnp.einsum("hts,hsd->htd", weights, v)


def make_attention(bug: str) -> Kernel:
    def scores(q: Array, k: Array, segments: Array, cap: float) -> tuple[Array, Array]:
        place = jnp.arange(len(segments))
        keep = (place[:, None] >= place) & (segments[:, None] == segments)
        if bug == "skipped_tiles":
            keep &= place[:, None] // 32 - place // 32 < 4
        squashed = jnp.tanh(q @ k.mT * (q.shape[-1] ** -0.5 / cap))
        return jnp.where(keep, cap * squashed, -jnp.inf), squashed

    def forward(q: Array, k: Array, v: Array, segments: Array, cap: float) -> tuple[Array, Any]:
        def step(carry: Any, tile: Any) -> tuple[Any, None]:
            (top, total, acc), (s, values) = carry, tile
            new = jnp.maximum(top, s.max(-1, keepdims=True))
            p, shrink = jnp.exp(s - new), jnp.exp(top - new)
            total = (total if bug == "stale_total" else total * shrink) + p.sum(-1, keepdims=True)
            return (new, total, acc * shrink + p @ values), None

        s = tiles(scores(q, k, segments, cap)[0], 32, -jnp.inf).transpose(2, 0, 1, 3)
        top = jnp.full_like(q[..., :1], jnp.finfo(q.dtype).min)
        start = top, jnp.zeros_like(top), jnp.zeros_like(v)
        (_, total, acc), _ = lax.scan(step, start, (s, tiles(v.mT, 32).transpose(2, 0, 3, 1)))
        return acc / total, (q, k, v, segments, cap)

    def backward(saved: Any, do: Array) -> tuple[Any, ...]:
        q, k, v, segments, cap = saved
        if bug == "backward_segments":
            segments = jnp.zeros_like(segments)
        s, squashed = scores(q, k, segments, cap)
        p, dp = jax.nn.softmax(s), do @ v.mT
        ds = p * (dp - (p * dp).sum(-1, keepdims=True)) * q.shape[-1] ** -0.5
        if bug != "cap_slope":
            ds = ds * ((1 - squashed) * (1 + squashed))
        return ds @ k, ds.mT @ q, p.mT @ do, None, None

    fused = with_vjp(forward, backward)

    def kernel(q: Array, k: Array, v: Array, segments: Array, cap: float = 50.0) -> Any:
        require(q.shape == k.shape and q.shape[:2] == v.shape[:2], "equal heads and lengths")
        require(segments.shape == q.shape[1:2], "one segment for each position")
        return fused(wide(q), wide(k), wide(v), segments, cap).astype(q.dtype)

    return kernel


def attention_args(length: int = 32, packed: int = 1, cap: float = 50.0) -> Args:
    q, k, v = (randn(seed, 2, length, 16) for seed in range(3))
    return q, k, v, jnp.arange(length, dtype=jnp.int32) * packed // length, cap


def rope(x: Array, positions: Array, base: float = 10000.0) -> Array:
    half = x.shape[-1] // 2
    angles = positions[:, None, None] * base ** (-jnp.arange(half, dtype=jnp.float32) / half)
    first, second = jnp.split(x.astype(jnp.float32), 2, axis=-1)
    sin, cos = jnp.sin(angles), jnp.cos(angles)
    out = jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
    return out.astype(x.dtype)


def make_rope(bug: str) -> Kernel:
    def turn(x: Array, angles: Array) -> Array:
        h, half = wide(x), x.shape[-1] // 2
        sin = jnp.concatenate([-jnp.sin(angles), jnp.sin(angles)], -1)
        return (h * jnp.tile(jnp.cos(angles), 2) + jnp.roll(h, half, -1) * sin).astype(x.dtype)

    def forward(x: Array, positions: Array, rates: Array) -> tuple[Array, Any]:
        if bug == "narrow_positions":
            positions = positions.astype(x.dtype)
        return turn(x, positions[:, None, None] * rates), (positions, rates)

    def backward(saved: Any, dy: Array) -> tuple[Any, ...]:
        positions, rates = saved
        if bug == "backward_positions":
            positions = jnp.arange(len(positions))
        return turn(dy, -(positions[:, None, None] * rates)), None, None

    fused = with_vjp(forward, backward)

    def kernel(x: Array, positions: Array, base: float = 10000.0) -> Any:
        require(x.shape[-1] % 2 == 0 and positions.shape == x.shape[:1], "even width, one position")
        half = x.shape[-1] // 2
        base = 10000.0 if bug == "fixed_base" else base
        return fused(x, positions, base ** (-jnp.arange(half, dtype=jnp.float32) / half))

    return kernel


def rope_args(start: int = 0, base: float = 10000.0) -> Args:
    positions = jnp.arange(start, start + 16, dtype=jnp.int32)
    return {"x": randn(0, 16, 4, 32, dtype=jnp.bfloat16), "positions": positions, "base": base}


CAPPED = Case("jax_attention.capped", capped_attention, make_attention, attention_args, True)
ROPE = Case("jax_attention.rope", rope, make_rope, rope_args, True)

ENTRIES: list[Entry] = [
    CAPPED.right("flash"),
    CAPPED.using("packed", length=64, packed=4).right("flash"),
    CAPPED.wrong("stale_total", "The denominator is not rescaled between tiles.", length=80),
    CAPPED.wrong("skipped_tiles", "Visits at most four key tiles.", length=200),
    CAPPED.wrong_backward("cap_slope", "Omits the slope of the soft cap.", cap=2.0),
    CAPPED.wrong_backward("backward_segments", "Recomputes without the segments.", packed=3),
    ROPE.right("rolled"),
    ROPE.wrong("narrow_positions", "Positions are rounded to bfloat16.", start=1000),
    ROPE.wrong("fixed_base", "Ignores the base.", base=500000.0),
    ROPE.wrong_backward("backward_positions", "Rotates back by 0, 1, 2 and so on.", start=7),
]
