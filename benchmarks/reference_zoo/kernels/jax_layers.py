"""Norms, a loss, an embedding and a convolution in JAX."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ._case import Case, require
from ._jax import column_sum, randn, row_mean, tiles, wide, with_vjp
from .entry import Args, Entry, Kernel


def layer_norm(x: Array, scale: Array, bias: Array, eps: float = 1e-5) -> Array:
    mean = jnp.mean(x, axis=-1, keepdims=True)
    var = jnp.var(x, axis=-1, keepdims=True)
    return (x - mean) * lax.rsqrt(var + eps) * scale + bias


def make_layer_norm(bug: str) -> Kernel:
    def standardise(x: Array, eps: float) -> tuple[Array, Array]:
        # The pivot keeps constant rows exact.
        h = wide(x) - wide(x[..., :1])
        h = h - row_mean(h)
        var = row_mean(h * h)
        if bug == "padded_count":
            var = var * x.shape[-1] / (x.shape[-1] + -x.shape[-1] % 128)
        rstd = lax.rsqrt(jnp.maximum(var, eps) if bug == "eps_floor" else var + eps)
        return h * rstd, rstd

    def forward(x: Array, scale: Array, bias: Array, eps: float) -> tuple[Array, Any]:
        return (standardise(x, eps)[0] * scale + bias).astype(x.dtype), (x, scale, bias, eps)

    def backward(saved: Any, dy: Array) -> tuple[Any, ...]:
        x, scale, bias, eps = saved
        unit, rstd = standardise(x, 1e-5 if bug == "backward_eps" else eps)
        dy = wide(dy)
        g = dy if bug == "late_scale" else dy * scale
        dx = rstd * (g - row_mean(g) - unit * row_mean(g * unit))
        if bug == "late_scale":
            dx = dx * scale
        if x.shape[-1] == 1:  # Fused multiply-adds would leave a residue in place of zero.
            dx = jnp.zeros_like(dx)
        d_scale, d_bias = column_sum(dy * unit), column_sum(dy)
        return dx.astype(x.dtype), d_scale.astype(scale.dtype), d_bias.astype(bias.dtype), None

    fused = with_vjp(forward, backward)

    def kernel(x: Array, scale: Array, bias: Array, eps: float = 1e-5) -> Any:
        require(scale.shape == bias.shape == x.shape[-1:], "one parameter for each column")
        return fused(x, scale, bias, eps)

    return kernel


def layer_args(width: int = 128, spread: float = 0.0, eps: float = 1e-5, **x: Any) -> Args:
    scale = randn(1, width, scale=spread, shift=1.0)
    return randn(0, 8, width, **x), scale, jnp.zeros(width, jnp.float32), eps


def rms_norm(x: Array, params: dict[str, Array]) -> Array:
    h = x.astype(jnp.float32)
    h = h * lax.rsqrt(jnp.mean(jnp.square(h), axis=-1, keepdims=True) + 1e-6)
    return (h * (1 + params["scale"].astype(jnp.float32))).astype(x.dtype)


def make_rms_norm(bug: str) -> Kernel:
    def forward(x: Array, scale: Array) -> tuple[Array, Any]:
        h = wide(x)
        seen = h[..., :512] if bug == "first_block" else h
        rstd = lax.rsqrt(row_mean(seen * seen) + 1e-6)
        unit = h * rstd
        return (unit + unit * wide(scale)).astype(x.dtype), (x, scale, rstd)

    def backward(saved: Any, dy: Array) -> tuple[Any, ...]:
        x, scale, rstd = saved
        unit, dy = wide(x) * rstd, wide(dy)
        g = dy if bug == "unit_gain" else dy * (1 + wide(scale))
        dx = rstd * (g - unit * row_mean(g * unit))
        parts = (dy * unit).reshape(-1, x.shape[-1])
        if bug == "last_program":
            parts = parts[(len(parts) - 1) // 64 * 64 :]
        return dx.astype(x.dtype), column_sum(parts).astype(scale.dtype)

    fused = with_vjp(forward, backward)

    def kernel(x: Array, params: dict[str, Array]) -> Any:
        require(params["scale"].shape == x.shape[-1:], "one scale for each column")
        return fused(x, params["scale"])

    return kernel


def rms_args(length: int = 16, width: int = 128, spread: float = 0.0) -> Args:
    scale = randn(1, width, dtype=jnp.bfloat16, scale=spread)
    return randn(0, length, width, dtype=jnp.bfloat16), {"scale": scale}


def softmax_loss(logits: Array, labels: Array, z_loss: float = 0.0) -> Array:
    targets = jax.nn.one_hot(labels, logits.shape[-1], dtype=logits.dtype)
    loss = -jnp.sum(targets * jax.nn.log_softmax(logits), axis=-1)
    return loss + z_loss * jnp.square(jax.nn.logsumexp(logits, axis=-1))


def make_softmax_loss(bug: str) -> Kernel:
    def forward(logits: Array, labels: Array, z_loss: float) -> tuple[Array, Any]:
        h = wide(logits)
        parts = tiles(h, 128, -jnp.inf)
        top = (parts[..., 0, :] if bug == "first_tile_max" else h).max(-1, keepdims=True)
        log_total = jnp.log(jnp.exp(parts - top[..., None]).sum(-1).sum(-1, keepdims=True))
        logp, lse = h - top - log_total, top + log_total
        hit = labels[..., None] == jnp.arange(h.shape[-1])
        loss = -jnp.where(hit, logp, 0).sum(-1) + z_loss * jnp.square(lse[..., 0])
        return loss.astype(logits.dtype), (logp, lse, hit, z_loss)

    def backward(saved: Any, dy: Array) -> tuple[Any, ...]:
        logp, lse, hit, z_loss = saved
        mass = hit.sum(-1, keepdims=True) + (0 if bug == "z_gradient" else 2 * z_loss * lse)
        upstream = jnp.mean(dy) if bug == "uniform_upstream" else dy[..., None]
        return ((jnp.exp(logp) * mass - hit) * upstream).astype(dy.dtype), None, None

    fused = with_vjp(forward, backward)

    def kernel(logits: Array, labels: Array, z_loss: float = 0.0) -> Any:
        require(labels.shape == logits.shape[:-1], "one label for each row")
        return fused(logits, labels, z_loss)

    return kernel


def loss_args(classes: int = 128, z_loss: float = 0.0, **logits: Any) -> Args:
    labels = jnp.arange(16, dtype=jnp.int32) * 37 % classes
    return {"logits": randn(0, 16, classes, **logits), "labels": labels, "z_loss": z_loss}


def embed(table: Array, ids: Array) -> Array:
    return table[ids] * table.shape[-1] ** 0.5


def make_embed(bug: str) -> Kernel:
    def forward(table: Array, ids: Array) -> tuple[Array, Any]:
        index = ids.astype(table.dtype).astype(ids.dtype) if bug == "float_ids" else ids
        return (wide(table)[index] * table.shape[-1] ** 0.5).astype(table.dtype), (table, index)

    def backward(saved: Any, dy: Array) -> tuple[Any, ...]:
        table, ids = saved
        slots, rows = jnp.zeros_like(wide(table)).at[ids], wide(dy) * table.shape[-1] ** 0.5
        return (slots.set(rows) if bug == "set" else slots.add(rows)).astype(table.dtype), None

    fused = with_vjp(forward, backward)

    def kernel(table: Array, ids: Array) -> Any:
        return fused(table, ids)

    return kernel


def embed_args(size: int = 64, dtype: Any = jnp.float32) -> Args:
    return randn(0, size, 16, dtype=dtype), jnp.arange(16, dtype=jnp.int32) * 37 % size


def conv1d(x: Array, filters: Array, stride: int = 1) -> Array:
    return lax.conv_general_dilated(
        x, filters, (stride,), "SAME", dimension_numbers=("NWC", "WIO", "NWC")
    )


def make_conv1d(bug: str) -> Kernel:
    def kernel(x: Array, filters: Array, stride: int = 1) -> Array:
        length, width = x.shape[1], len(filters)
        steps = -(-length // stride)
        extra = max((steps - 1) * stride + width - length, 0)
        left = width // 2 if bug == "centred_padding" else extra // 2
        padded = jnp.pad(wide(x), ((0, 0), (left, extra), (0, 0)))
        windows = padded[:, jnp.arange(steps)[:, None] * stride + jnp.arange(width)]
        return jnp.einsum("ntwi,wio->nto", windows, wide(filters)).astype(x.dtype)

    return kernel


def conv_args(width: int = 3) -> Args:
    return randn(0, 2, 32, 8), randn(1, width, 8, 8, scale=0.2)


LAYER = Case("jax_layers.layer_norm", layer_norm, make_layer_norm, layer_args, True)
RMS = Case("jax_layers.rms_norm", rms_norm, make_rms_norm, rms_args, True)
LOSS = Case("jax_layers.softmax_loss", softmax_loss, make_softmax_loss, loss_args, True)
EMBED = Case("jax_layers.embed", embed, make_embed, embed_args, True)
EMBED_BF16 = EMBED.using("bf16", dtype=jnp.bfloat16)
CONV = Case("jax_layers.conv1d", conv1d, make_conv1d, conv_args, True)

ENTRIES: list[Entry] = [
    LAYER.right("fused"),
    LAYER.wrong("padded_count", "Divides the variance by the padded width.", width=100),
    LAYER.wrong("eps_floor", "Uses max(var, eps) for var + eps.", scale=3e-3),
    LAYER.wrong_backward("late_scale", "Applies the scale after the projections.", spread=0.5),
    LAYER.wrong_backward("backward_eps", "Recomputes with the default eps.", eps=0.1),
    RMS.right("fused"),
    RMS.wrong("first_block", "The mean square covers only 512 columns.", width=2048),
    RMS.wrong_backward("unit_gain", "dx omits the factor 1 + scale.", spread=0.5),
    RMS.wrong_backward("last_program", "Each block of 64 rows overwrites dscale.", length=100),
    LOSS.right("fused"),
    LOSS.wrong("first_tile_max", "Shifts by the first tile's maximum.", classes=512, scale=200.0),
    LOSS.wrong_backward("z_gradient", "The gradient omits the z-loss.", z_loss=0.01),
    LOSS.wrong_backward("uniform_upstream", "Assumes one upstream value for all rows."),
    EMBED.right("scatter"),
    EMBED.wrong_backward("set", "Repeated indices overwrite each other.", size=5),
    EMBED_BF16.right("scatter"),
    EMBED_BF16.wrong("float_ids", "Indices pass through bfloat16.", size=1000),
    CONV.right("windows"),
    CONV.wrong("centred_padding", "Pads width // 2 on the left, unlike SAME.", width=4),
]
