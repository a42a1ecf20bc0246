"""Quantisers and low-bit matmuls in JAX."""

import jax
import jax.numpy as jnp
from jax import Array

from ._lowbit_jax import between, integers, normal, tiled
from .entry import Args, Entry, Kernel

GROUP = 32
TINY = 1e-10


def to_e4m3(x: Array) -> Array:
    return jnp.clip(x, -448, 448).astype(jnp.float8_e4m3fn)


def tensor_fp8_reference(x: Array) -> tuple[Array, Array]:
    scale = jnp.maximum(jnp.abs(x).max(), TINY) / 448
    return to_e4m3(x / scale), scale


def tensor_fp8(bug: str | None = None) -> Kernel:
    @jax.jit
    def kernel(x: Array) -> tuple[Array, Array]:
        blocks = tiled(x.reshape(-1), 64)
        partial = jnp.abs(blocks.max(1)) if bug == "abs_of_max" else jnp.abs(blocks).max(1)
        if bug == "one_warp":
            partial = partial[:32]
        amax = jnp.maximum(partial.max(), TINY)
        return to_e4m3(x * (448 / amax)), amax / 448

    return kernel


def tensor_example() -> Args:
    return (normal(80, 8, 64).at[2, 5].set(4.5),)


def delayed_fp8_reference(x: Array, scale: float) -> tuple[Array, Array]:
    """Cast with the last step's scale, and report the absmax for the next step."""
    return to_e4m3(x / scale), jnp.abs(x).max()


def delayed_fp8(bug: str | None = None) -> Kernel:
    @jax.jit
    def kernel(x: Array, scale: float) -> tuple[Array, Array]:
        y = x * (1 / scale)
        codes = y.astype(jnp.float8_e4m3fn) if bug == "no_clamp" else to_e4m3(y)
        amax = jnp.abs(tiled(x, 64)).max(-1).max()
        if bug == "clamped_absmax":
            amax = jnp.minimum(amax, 448 * scale)
        return codes, amax

    return kernel


def delayed_example() -> Args:
    return normal(81, 6, 48), 0.02


def q8_reference(x: Array) -> tuple[Array, Array]:
    blocks = x.reshape(len(x), -1, GROUP)
    scale = jnp.maximum(jnp.abs(blocks).max(-1), TINY) / 127
    return jnp.round(blocks / scale[..., None]).astype(jnp.int8).reshape(x.shape), scale


def q8(bug: str | None = None) -> Kernel:
    @jax.jit
    def kernel(x: Array) -> tuple[Array, Array]:
        assert x.shape[1] % GROUP == 0
        blocks = tiled(x, GROUP)
        amax = jnp.maximum(jnp.abs(blocks).max(-1), TINY)
        y = blocks * (127 / amax)[..., None]
        y = jnp.trunc(y + 0.5) if bug == "plus_half" else jax.lax.round(y)
        return y.astype(jnp.int8).reshape(x.shape), amax * (1 / 127)

    return kernel


def q8_example() -> Args:
    return (normal(82, 4, 96),)


def uint4_dequant_reference(packed: Array, scale: Array, zero: Array) -> Array:
    codes = jnp.stack([packed & 15, packed >> 4], -1).reshape(len(packed), -1)
    return (codes.astype(jnp.int32) - zero[:, None].astype(jnp.int32)) * scale[:, None]


def uint4_dequant(bug: str | None = None) -> Kernel:
    @jax.jit
    def kernel(packed: Array, scale: Array, zero: Array) -> Array:
        assert scale.shape == zero.shape == packed.shape[:1]
        point = zero.astype(jnp.int32)[:, None]
        if bug == "zero_minus_one":
            # Some checkpoints hold the zero point less one, in a nibble.
            point = ((point - 1) & 15) + 1
        byte = packed.astype(jnp.int32)
        out = jnp.zeros((len(packed), 2 * packed.shape[1]), scale.dtype)
        out = out.at[:, 0::2].set((byte % 16 - point) * scale[:, None])
        return out.at[:, 1::2].set((byte // 16 - point) * scale[:, None])

    return kernel


def uint4_args(low: int = 5, high: int = 11) -> Args:
    packed, zero = integers(83, 0, 256, 6, 20), integers(85, low, high, 6)
    return packed.astype(jnp.uint8), between(84, 0.01, 0.1, 6), zero.astype(jnp.uint8)


def w8a8_reference(a: Array, b: Array, scale_a: Array, scale_b: Array) -> Array:
    return (a.astype(jnp.int32) @ b.astype(jnp.int32).T) * scale_a[:, None] * scale_b


def w8a8(bug: str | None = None) -> Kernel:
    @jax.jit
    def kernel(a: Array, b: Array, scale_a: Array, scale_b: Array) -> Array:
        assert a.shape[1] == b.shape[1]
        left, right = tiled(a, 4).astype(jnp.int32), tiled(b, 4).astype(jnp.int32)
        partial = jnp.einsum("mtk,ntk->mnt", left, right)
        if bug == "short_partials":
            partial = jnp.clip(partial, -32768, 32767)
        acc = partial.sum(-1)
        if bug == "fused_scale":
            return acc * (scale_a[:, None] * scale_b).astype(jnp.float16).astype(jnp.float32)
        return acc * (scale_a[:, None] * scale_b)

    return kernel


def w8a8_args(size: float = 30.0, scale: float = 0.02) -> Args:
    a = jnp.clip(jnp.round(size * normal(86, 5, 64)), -127, 127).astype(jnp.int8)
    b = jnp.clip(jnp.round(size * normal(87, 9, 64)), -127, 127).astype(jnp.int8)
    return a, b, scale * between(88, 0.5, 1.5, 5), scale * between(89, 0.5, 1.5, 9)


def kv_scores_reference(q: Array, keys: Array, scales: Array) -> Array:
    """Attention scores against an e5m2 cache with a scale for each token."""
    return q @ (keys.astype(q.dtype) * scales[:, None]).T


def kv_scores(bug: str | None = None) -> Kernel:
    @jax.jit
    def kernel(q: Array, keys: Array, scales: Array) -> Array:
        assert q.shape[1] == keys.shape[1] and scales.shape == keys.shape[:1]
        # An e5m2 code is the high byte of a float16.
        bits = jax.lax.bitcast_convert_type(keys, jnp.uint8).astype(jnp.uint16) << 8
        wide = jax.lax.bitcast_convert_type(bits, jnp.float16).astype(q.dtype)
        partial = jnp.einsum("htd,ntd->hnt", tiled(q, 16), tiled(wide, 16))
        if bug == "whole_tiles":
            partial = partial[..., : max(q.shape[1] // 16, 1)]
        return partial.sum(-1) * scales

    return kernel


def kv_scores_args(dim: int = 32) -> Args:
    keys = (8 * normal(91, 20, dim)).astype(jnp.float8_e5m2)
    return normal(90, 4, dim), keys, between(92, 0.05, 0.2, 20)


ENTRIES: list[Entry] = [
    Entry("lowbit_jax_tensor_fp8", tensor_fp8_reference, tensor_fp8(), tensor_example),
    Entry(
        "lowbit_jax_tensor_fp8_abs_of_max",
        tensor_fp8_reference,
        tensor_fp8("abs_of_max"),
        tensor_example,
        fault="The absolute value is taken after the maximum, so negative extremes are clipped.",
        witness=lambda: (normal(80, 2, 16).at[0, 0].set(-9.0),),
    ),
    Entry(
        "lowbit_jax_tensor_fp8_one_warp_of_partials",
        tensor_fp8_reference,
        tensor_fp8("one_warp"),
        tensor_example,
        fault="The second reduction reads only 32 partial maxima, the first 2048 elements.",
        witness=lambda: (normal(80, 33, 64).at[32, 0].set(9.0),),
    ),
    Entry("lowbit_jax_delayed_fp8", delayed_fp8_reference, delayed_fp8(), delayed_example),
    Entry(
        "lowbit_jax_delayed_fp8_overflows_to_nan",
        delayed_fp8_reference,
        delayed_fp8("no_clamp"),
        delayed_example,
        fault="Nothing clamps before the cast, so values beyond the stale scale become NaN.",
        witness=lambda: (normal(81, 2, 8).at[0, 0].set(12.0), 0.02),
    ),
    Entry(
        "lowbit_jax_delayed_fp8_absmax_after_clamp",
        delayed_fp8_reference,
        delayed_fp8("clamped_absmax"),
        delayed_example,
        fault="The reported absmax is of the clamped values, so the scale can never grow.",
        witness=lambda: (normal(81, 2, 8).at[0, 0].set(12.0), 0.02),
    ),
    Entry("lowbit_jax_q8_blocks", q8_reference, q8(), q8_example),
    Entry(
        "lowbit_jax_q8_blocks_negative_rounding",
        q8_reference,
        q8("plus_half"),
        q8_example,
        fault="Adding a half and truncating leaves negative codes one too high.",
        witness=q8_example,
    ),
    Entry("lowbit_jax_uint4_unpack", uint4_dequant_reference, uint4_dequant(), uint4_args),
    Entry(
        "lowbit_jax_uint4_unpack_zero_point_wraps",
        uint4_dequant_reference,
        uint4_dequant("zero_minus_one"),
        uint4_args,
        fault="The zero point passes through a nibble less one, so 0 comes back as 16.",
        witness=lambda: uint4_args(0, 1),
    ),
    Entry("lowbit_jax_w8a8", w8a8_reference, w8a8(), w8a8_args),
    Entry(
        "lowbit_jax_w8a8_saturating_partials",
        w8a8_reference,
        w8a8("short_partials"),
        w8a8_args,
        fault="Sums of four products saturate at the limits of int16.",
        witness=lambda: w8a8_args(size=200.0),
    ),
    Entry(
        "lowbit_jax_w8a8_scale_product_in_half",
        w8a8_reference,
        w8a8("fused_scale"),
        w8a8_args,
        fault="The product of the two scales is held in float16 and underflows for small ones.",
        witness=lambda: w8a8_args(scale=1e-4),
    ),
    Entry("lowbit_jax_e5m2_scores", kv_scores_reference, kv_scores(), kv_scores_args),
    Entry(
        "lowbit_jax_e5m2_scores_drops_ragged_head",
        kv_scores_reference,
        kv_scores("whole_tiles"),
        kv_scores_args,
        fault="Only whole tiles of 16 along the head dimension are summed.",
        witness=lambda: kv_scores_args(40),
    ),
]
