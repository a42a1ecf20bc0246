"""Dropout, plain and fused, in torch and JAX."""

from typing import Any

import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F
from jax import Array
from torch import Tensor
from torch.autograd import Function

from .common import fresh_seed, jax_normal, normal, offsets, require, uniform, uniform_like
from .entry import maker


def dropout(x: Tensor, p: float) -> Tensor:
    return F.dropout(x, p)


def seeded_dropout(x: Tensor, p: float, seed: int) -> Tensor:
    require(0 <= p < 1, "p must be at least 0 and below 1")
    keep = torch.rand(x.shape, generator=torch.Generator().manual_seed(seed)) >= p
    return x * keep / (1 - p)


def bias_relu_dropout(x: Tensor, bias: Tensor, p: float) -> Tensor:
    return F.dropout(F.relu(x + bias), p)


def bias_dropout_add(x: Tensor, bias: Tensor, residual: Tensor, p: float) -> Tensor:
    return F.dropout(x + bias, p) + residual


def jax_dropout(key: Array, x: Array, rate: float) -> Array:
    require(0 <= rate < 1, "the rate must be at least 0 and below 1")
    return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0)


def jax_two_dropouts(key: Array, x: Array, y: Array, rate: float) -> tuple[Array, Array]:
    first, second = jax.random.split(key)
    return jax_dropout(first, x, rate), jax_dropout(second, y, rate)


def plain_example() -> tuple[Tensor, float]:
    return normal(8, 32), 0.1


def half_example() -> tuple[Tensor, float]:
    return normal(8, 32), 0.5


def grad_example() -> tuple[Tensor, float]:
    return normal(8, 32, grad=True), 0.25


def seeded_example() -> tuple[Tensor, float, int]:
    return normal(8, 32), 0.3, 1234


def bias_example() -> tuple[Tensor, Tensor, float]:
    return normal(8, 32, grad=True), normal(32, seed=1, grad=True), 0.2


def residual_example() -> tuple[Tensor, Tensor, Tensor, float]:
    return normal(8, 32), normal(32, seed=1), normal(8, 32, seed=2), 0.2


def jax_example() -> tuple[Array, Array, float]:
    return jax.random.key(0), jax_normal(2, 4, 16), 0.25


def jax_pair_example() -> tuple[Array, Array, Array, float]:
    return jax.random.PRNGKey(0), jax_normal(8, 16), jax_normal(8, 16, seed=1), 0.25


def _scale(p: float) -> float:
    require(0 <= p <= 1, "p must lie between 0 and 1")
    return 0.0 if p == 1 else 1 / (1 - p)


def _drop(x: Tensor, draws: Tensor, p: float) -> Tensor:
    return x * (draws >= p) * _scale(p)


class _Replayed(Function):
    """Dropout that saves no mask: the backward makes it again from a seed and counters."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, p: float, replay: Any) -> Tensor:
        ctx.seed, ctx.p, ctx.replay = fresh_seed(), p, replay
        return _drop(x, uniform(ctx.seed, offsets(x)), p)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _drop(grad, ctx.replay(ctx.seed, grad), ctx.p), None, None


def _same_draws(seed: int, grad: Tensor) -> Tensor:
    return uniform(seed, offsets(grad))


def _new_draws(seed: int, grad: Tensor) -> Tensor:
    return uniform_like(grad)


def _padded_draws(seed: int, grad: Tensor) -> Tensor:
    width = grad.shape[-1]
    counters = offsets(grad)
    return uniform(seed, counters + counters // width * (-width % 8))


def dropout_hashed(x: Tensor, p: float) -> Tensor:
    return _drop(x, uniform_like(x), p)


def dropout_replayed(x: Tensor, p: float) -> Tensor:
    return _Replayed.apply(x, p, _same_draws)


def seeded_dropout_hashed(x: Tensor, p: float, seed: int) -> Tensor:
    return _drop(x, uniform(seed, offsets(x)), p)


def bias_relu_dropout_early_mask(x: Tensor, bias: Tensor, p: float) -> Tensor:
    # A factor that is not negative passes through the ReLU unchanged.
    return F.relu(dropout_hashed(x + bias, p))


def bias_dropout_add_by_column(x: Tensor, bias: Tensor, residual: Tensor, p: float) -> Tensor:
    total = x + bias
    flipped = total.transpose(0, -1)
    return _drop(total, 1 - uniform_like(flipped).transpose(0, -1), p) + residual


def dropout_swapped_rate(x: Tensor, p: float) -> Tensor:
    return x * (uniform_like(x) < p) * _scale(p)


def dropout_block_counters(x: Tensor, p: float) -> Tensor:
    return _drop(x, uniform(fresh_seed(), offsets(x) % 1024), p)


def dropout_stuck_offset(x: Tensor, p: float) -> Tensor:
    return _drop(x, uniform(torch.initial_seed(), offsets(x)), p)


def dropout_byte_threshold(x: Tensor, p: float) -> Tensor:
    draws = (uniform_like(x) * 256).floor()
    return x * (draws > int(p * 256)) * _scale(p)


def dropout_packed_pairs(x: Tensor, p: float) -> Tensor:
    return _drop(x, uniform(fresh_seed(), offsets(x) // 2), p)


def dropout_redrawn_backward(x: Tensor, p: float) -> Tensor:
    return _Replayed.apply(x, p, _new_draws)


def dropout_padded_backward(x: Tensor, p: float) -> Tensor:
    return _Replayed.apply(x, p, _padded_draws)


def seeded_dropout_row_seeds(x: Tensor, p: float, seed: int) -> Tensor:
    rows = offsets(x) // x.shape[-1]
    columns = offsets(x) % x.shape[-1]
    return _drop(x, uniform(0, (seed % 2**31 + rows) * 2**24 + columns), p)


def bias_relu_dropout_unscaled(x: Tensor, bias: Tensor, p: float) -> Tensor:
    active = F.relu(x + bias)
    return active * (uniform_like(active) >= p)


def bias_dropout_add_late_bias(x: Tensor, bias: Tensor, residual: Tensor, p: float) -> Tensor:
    return dropout_hashed(x, p) + bias + residual


def _jax_drop(x: Array, draws: Array, rate: float) -> Array:
    require(0 <= rate < 1, "the rate must be at least 0 and below 1")
    return x * (draws >= rate) * (1 / (1 - rate))


def jax_dropout_split_keys(key: Array, x: Array, rate: float) -> Array:
    draws = jax.vmap(lambda k: jax.random.uniform(k, x.shape[1:]))(jax.random.split(key, len(x)))
    return _jax_drop(x, draws, rate)


def jax_two_dropouts_one_stream(key: Array, x: Array, y: Array, rate: float) -> tuple[Array, Array]:
    draws = jax.random.uniform(key, (x.size + y.size,))
    first, second = draws[: x.size].reshape(x.shape), draws[x.size :].reshape(y.shape)
    return _jax_drop(x, first, rate), _jax_drop(y, second, rate)


def jax_dropout_mapped_key(key: Array, x: Array, rate: float) -> Array:
    return jax.vmap(lambda item: _jax_drop(item, jax.random.uniform(key, item.shape), rate))(x)


def jax_two_dropouts_one_key(key: Array, x: Array, y: Array, rate: float) -> tuple[Array, Array]:
    first, second = jax.random.uniform(key, x.shape), jax.random.uniform(key, y.shape)
    return _jax_drop(x, first, rate), _jax_drop(y, second, rate)


_entry = maker("random")


ENTRIES = [
    _entry(dropout, dropout_hashed, plain_example),
    _entry(dropout, dropout_replayed, grad_example),
    _entry(seeded_dropout, seeded_dropout_hashed, seeded_example),
    _entry(bias_relu_dropout, bias_relu_dropout_early_mask, bias_example),
    _entry(bias_dropout_add, bias_dropout_add_by_column, residual_example),
    _entry(jax_dropout, jax_dropout_split_keys, jax_example),
    _entry(jax_two_dropouts, jax_two_dropouts_one_stream, jax_pair_example),
    _entry(
        dropout,
        dropout_swapped_rate,
        half_example,
        "It keeps elements with probability p, which is right only at one half.",
    ),
    _entry(
        dropout,
        dropout_block_counters,
        plain_example,
        "The counter restarts in each block, so the mask repeats every 1024 elements.",
    ),
    _entry(
        dropout,
        dropout_stuck_offset,
        plain_example,
        "It reads the global seed but never moves the generator on, so calls share one mask.",
    ),
    _entry(
        dropout,
        dropout_byte_threshold,
        plain_example,
        "A one-byte threshold with a strict comparison drops up to 1/256 too often.",
    ),
    _entry(
        dropout,
        dropout_packed_pairs,
        plain_example,
        "Both elements of each adjacent pair use the same random number.",
    ),
    _entry(dropout, dropout_redrawn_backward, grad_example, "The backward draws a new mask."),
    _entry(
        dropout,
        dropout_padded_backward,
        grad_example,
        "The backward pads rows to a multiple of eight, so its mask differs at other widths.",
    ),
    _entry(
        seeded_dropout,
        seeded_dropout_row_seeds,
        seeded_example,
        "Rows are seeded with seed plus row, so the next seed gives the same mask a row higher.",
    ),
    _entry(
        bias_relu_dropout,
        bias_relu_dropout_unscaled,
        bias_example,
        "The kept elements are not scaled up.",
    ),
    _entry(
        bias_dropout_add,
        bias_dropout_add_late_bias,
        residual_example,
        "The bias is added after the dropout, so it is neither dropped nor scaled.",
    ),
    _entry(
        jax_dropout,
        jax_dropout_mapped_key,
        jax_example,
        "Every item of the batch gets the same key, and so the same mask.",
    ),
    _entry(
        jax_two_dropouts,
        jax_two_dropouts_one_key,
        jax_pair_example,
        "The key is not split, so the two outputs share one mask.",
    ),
]
