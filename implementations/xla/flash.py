"""Dense, masked and paged attention as one online softmax, with a `lax.scan` over tiles of keys."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from .composed import segment_of_each
from .precision import widened

TILE_KEYS = 64
State = tuple[Array, Array, Array]


def _attend(
    q: Array,
    load: Callable[[Array], tuple[Array, Array]],
    capacity: int,
    limits: Array,
    scale: float,
    starts: Array | None = None,
    softcap: float = 0,
) -> tuple[Array, Array]:
    """The output and log-sum-exp when each query sees the keys from its start to before its limit.

    q is `[batch, kv_heads, group, q_len, head_dim]`; both bounds broadcast to it less head_dim.
    `load(positions)` gives those keys and values, `[batch, kv_heads, tile, head_dim]`.
    """
    # The max is taken on raw scores, so the scale's sign moves into q. Scaling after the
    # subtraction leaves XLA no product to fuse into it.
    signed_q = widened(q) * jnp.sign(scale)
    # Under a cap, the tanh takes the place of the raw score and the cap that of the scale.
    unit = softcap if softcap > 0 else jnp.abs(scale)
    width = min(TILE_KEYS, capacity)

    def decay(score: Array, peak: Array) -> Array:
        # At head size 1 the score is itself a product, and fused it need not cancel its own peak.
        gap = jnp.where(score >= peak, 0, jnp.minimum(score - peak, 0))
        return jnp.where(jnp.isneginf(score), 0, jnp.exp(gap * unit))

    def fold(state: State, start: Array) -> tuple[State, None]:
        old_max, total, out = state
        positions = start + jnp.arange(width)
        k, v = map(widened, load(jnp.minimum(positions, capacity - 1)))
        scores = jnp.einsum("bhgqd,bhkd->bhgqk", signed_q, k, precision="highest")
        if softcap > 0:
            scores = jnp.tanh(scores * (jnp.abs(scale) / softcap))
        visible = positions < limits[..., None]
        if starts is not None:
            visible &= positions >= starts[..., None]
        scores = jnp.where(visible, scores, -jnp.inf)
        new_max = jnp.maximum(old_max, scores.max(-1, keepdims=True))
        weights, rescale = decay(scores, new_max), decay(old_max, new_max)
        total = rescale * total + weights.sum(-1, keepdims=True)
        out = rescale * out + jnp.einsum("bhgqk,bhkd->bhgqd", weights, v, precision="highest")
        return (new_max, total, out), None

    zeros = jnp.zeros_like(signed_q[..., :1])
    initial = (zeros - jnp.inf, zeros, jnp.zeros_like(signed_q))
    (peak, total, out), _ = lax.scan(fold, initial, jnp.arange(0, capacity, width))
    lse = jnp.where(limits > 0, (peak * unit + jnp.log(total))[..., 0], -jnp.inf)
    return jnp.where(limits[..., None] > 0, out / total, 0).astype(q.dtype), lse.astype(jnp.float32)


def _attend_dense(
    q: Array,
    k: Array,
    v: Array,
    limits: Array,
    scale: float,
    starts: Array | None = None,
    softcap: float = 0,
) -> tuple[Array, Array]:
    batch, q_heads, q_len, head_dim = q.shape
    _, kv_heads, kv_len, _ = k.shape
    grouped = q.reshape(batch, kv_heads, q_heads // kv_heads, q_len, head_dim)
    out, lse = _attend(
        grouped, lambda at: (k[:, :, at], v[:, :, at]), kv_len, limits, scale, starts, softcap
    )
    return out.reshape(q.shape), lse.reshape(q.shape[:-1])


@jax.jit
def attention(q: Array, k: Array, v: Array, scale: float, causal: bool) -> Array:
    q_len, kv_len = q.shape[2], k.shape[2]
    limits = jnp.where(causal, jnp.arange(1, q_len + 1) + kv_len - q_len, kv_len)
    return _attend_dense(q, k, v, limits, scale)[0]


@partial(jax.jit, static_argnames=("mask", "softcap"))
def masked_attention(
    q: Array, k: Array, v: Array, scale: float, mask: str, span: int, softcap: float
) -> tuple[Array, Array]:
    q_len, kv_len = q.shape[2], k.shape[2]
    own_key = jnp.arange(q_len) + kv_len - q_len
    limits = jnp.full(q_len, kv_len) if mask == "none" else own_key + 1
    starts = {"sliding": limits - span, "chunked": own_key // span * span}.get(mask)
    return _attend_dense(q, k, v, limits, scale, starts, softcap)


@jax.jit
def paged_attention(
    q: Array,
    q_offsets: Array,
    k_pages: Array,
    v_pages: Array,
    page_table: Array,
    kv_lens: Array,
    scale: float,
    causal: bool,
) -> Array:
    """Each token is a batch entry with one query, which keeps every shape static."""
    tokens, q_heads, head_dim = q.shape
    _, page_size, kv_heads, _ = k_pages.shape
    if tokens == 0:
        return q
    seq = segment_of_each(q_offsets, tokens)
    later_tokens = q_offsets[seq + 1] - 1 - jnp.arange(tokens)
    limits = kv_lens[seq] - jnp.where(causal, later_tokens, 0)

    def load(positions: Array) -> tuple[Array, Array]:
        slots = (page_table[seq[:, None], positions // page_size], positions % page_size)
        # A zero weight does not remove a NaN in an unused slot.
        used = (positions < limits[:, None])[..., None, None]
        return k_pages[slots].swapaxes(1, 2), jnp.where(used, v_pages[slots], 0).swapaxes(1, 2)

    grouped = q.reshape(tokens, kv_heads, q_heads // kv_heads, 1, head_dim)
    capacity = page_table.shape[1] * page_size
    return _attend(grouped, load, capacity, limits.reshape(-1, 1, 1, 1), scale)[0].reshape(q.shape)
