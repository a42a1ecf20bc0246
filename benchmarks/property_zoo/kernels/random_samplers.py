"""Samplers that draw one token for each row of logits."""

import math

import jax
import jax.numpy as jnp
import torch
from jax import Array
from torch import Tensor

from .common import fresh_seed, jax_normal, normal, offsets, require, uniform, uniform_like
from .entry import maker


def _probabilities(logits: Tensor, temperature: float = 1.0) -> Tensor:
    require(temperature > 0, "the temperature must be positive")
    return torch.softmax(logits.double() / temperature, -1)


def _top_k(logits: Tensor, k: int) -> Tensor:
    """Keep the k largest logits and any that tie with the last, so order decides nothing."""
    require(k >= 1, "k must be at least 1")
    last = logits.topk(min(k, logits.shape[-1])).values[:, -1:]
    return logits >= last


def _top_p(probabilities: Tensor, p: float) -> Tensor:
    """Keep the fewest likeliest tokens whose mass reaches p; of equal ones the first."""
    require(0 < p <= 1, "p must be above 0 and at most 1")
    ranked, order = probabilities.sort(dim=-1, descending=True, stable=True)
    keep = ranked.cumsum(-1) - ranked < p
    return torch.zeros_like(keep).scatter(-1, order, keep)


def sample(logits: Tensor) -> Tensor:
    return torch.multinomial(torch.softmax(logits, -1), 1)[:, 0]


def sample_tempered(logits: Tensor, temperature: float) -> Tensor:
    return torch.multinomial(_probabilities(logits, temperature), 1)[:, 0]


def sample_top_k(logits: Tensor, k: int) -> Tensor:
    return sample(logits.masked_fill(~_top_k(logits, k), -math.inf))


def sample_top_p(logits: Tensor, p: float, temperature: float) -> Tensor:
    probabilities = _probabilities(logits, temperature)
    return torch.multinomial(probabilities * _top_p(probabilities, p), 1)[:, 0]


def jax_sample(key: Array, logits: Array) -> Array:
    # Without the shift, noise added to large logits would lose its low bits.
    return jax.random.categorical(key, jax.nn.log_softmax(logits))


def logits_example() -> tuple[Tensor]:
    return (1.5 * normal(4, 16),)


def tempered_example() -> tuple[Tensor, float]:
    return 1.5 * normal(4, 16), 0.8


def top_k_example() -> tuple[Tensor, int]:
    return 1.5 * normal(4, 16), 5


def top_p_example() -> tuple[Tensor, float, float]:
    return 1.5 * normal(4, 16), 0.9, 1.0


def jax_example() -> tuple[Array, Array]:
    return jax.random.key(0), 1.5 * jax_normal(4, 16)


def _search(weights: Tensor, draws: Tensor) -> Tensor:
    totals = weights.cumsum(-1)
    return (totals < draws * totals[:, -1:]).sum(-1)


def _draw(weights: Tensor) -> Tensor:
    return _search(weights, uniform_like(weights[:, :1]))


def _race(weights: Tensor) -> Tensor:
    return (weights / -uniform_like(weights).log()).argmax(-1)


def _gumbel(draws: Tensor) -> Tensor:
    return -(-draws.log()).log()


def sample_inverse_cdf(logits: Tensor) -> Tensor:
    return _draw(_probabilities(logits))


def sample_two_stages(logits: Tensor) -> Tensor:
    probabilities = _probabilities(logits)
    padded = torch.nn.functional.pad(probabilities, (0, -logits.shape[-1] % 8))
    blocks = padded.unflatten(-1, (-1, 8))
    block = _draw(blocks.sum(-1))
    return 8 * block + _draw(blocks[torch.arange(len(logits)), block])


def tempered_gumbel(logits: Tensor, temperature: float) -> Tensor:
    return (_probabilities(logits, temperature).log() + _gumbel(uniform_like(logits))).argmax(-1)


def top_k_race(logits: Tensor, k: int) -> Tensor:
    return _race(_probabilities(logits) * _top_k(logits, k))


def top_p_rejection(logits: Tensor, p: float, temperature: float) -> Tensor:
    probabilities = _probabilities(logits, temperature)
    keep = _top_p(probabilities, p)
    # A draw from all tokens that lands in the kept set already has the right distribution.
    first = _draw(probabilities)
    return torch.where(keep.gather(-1, first[:, None])[:, 0], first, _race(probabilities * keep))


def jax_sample_race(key: Array, logits: Array) -> Array:
    waits = jnp.maximum(jax.random.exponential(key, logits.shape), 1e-30)
    return jnp.argmax(jax.nn.softmax(logits) / waits, axis=-1)


def sample_shared_draw(logits: Tensor) -> Tensor:
    return _search(_probabilities(logits), uniform_like(logits[:1, :1]))


def sample_uniform_race(logits: Tensor) -> Tensor:
    return (_probabilities(logits) / uniform_like(logits)).argmax(-1)


def sample_repeated_noise(logits: Tensor) -> Tensor:
    width = logits.shape[-1]
    counters = offsets(logits) // width * 128 + offsets(logits) % width % 128
    return (logits.double() + _gumbel(uniform(fresh_seed(), counters))).argmax(-1)


def tempered_after_noise(logits: Tensor, temperature: float) -> Tensor:
    require(temperature > 0, "the temperature must be positive")
    return ((logits.double() + _gumbel(uniform_like(logits))) / temperature).argmax(-1)


def top_k_one_extra(logits: Tensor, k: int) -> Tensor:
    require(k >= 1, "k must be at least 1")
    return _race(_probabilities(logits) * _top_k(logits, k + 1))


def top_k_not_renormalized(logits: Tensor, k: int) -> Tensor:
    totals = (_probabilities(logits) * _top_k(logits, k)).cumsum(-1)
    token = (totals < uniform_like(logits[:, :1])).sum(-1)
    return torch.where(token < logits.shape[-1], token, logits.argmax(-1))


def top_p_short_of_mass(logits: Tensor, p: float, temperature: float) -> Tensor:
    require(0 < p <= 1, "p must be above 0 and at most 1")
    ranked, order = _probabilities(logits, temperature).sort(dim=-1, descending=True, stable=True)
    keep = ranked.cumsum(-1) <= p
    keep[:, 0] = True
    return order.gather(-1, _draw(ranked * keep)[:, None])[:, 0]


def top_p_before_temperature(logits: Tensor, p: float, temperature: float) -> Tensor:
    return _race(_probabilities(logits, temperature) * _top_p(_probabilities(logits), p))


def jax_sample_negated_gumbel(key: Array, logits: Array) -> Array:
    noise = jnp.log(jax.random.exponential(key, logits.shape))
    return jnp.argmax(jax.nn.log_softmax(logits) + noise, axis=-1)


def jax_sample_narrow_noise(key: Array, logits: Array) -> Array:
    noise = jax.random.gumbel(key, logits.shape, jnp.bfloat16)
    return jnp.argmax(jax.nn.log_softmax(logits) + noise, axis=-1)


_entry = maker("random")


ENTRIES = [
    _entry(sample, sample_inverse_cdf, logits_example),
    _entry(sample, sample_two_stages, logits_example),
    _entry(sample_tempered, tempered_gumbel, tempered_example),
    _entry(sample_top_k, top_k_race, top_k_example),
    _entry(sample_top_p, top_p_rejection, top_p_example),
    _entry(jax_sample, jax_sample_race, jax_example),
    _entry(
        sample,
        sample_shared_draw,
        logits_example,
        "One random number serves all rows, so their tokens are not independent.",
    ),
    _entry(
        sample,
        sample_uniform_race,
        logits_example,
        "The race divides by uniform noise instead of exponential noise.",
    ),
    _entry(
        sample,
        sample_repeated_noise,
        logits_example,
        "The noise repeats every 128 tokens, so of tokens that far apart only the best can win.",
    ),
    _entry(
        sample_tempered,
        tempered_after_noise,
        tempered_example,
        "The temperature divides the noise too, so it has no effect.",
    ),
    _entry(sample_top_k, top_k_one_extra, top_k_example, "It keeps k + 1 tokens."),
    _entry(
        sample_top_k,
        top_k_not_renormalized,
        top_k_example,
        "The kept mass is not renormalized, and what is missing goes to the likeliest token.",
    ),
    _entry(
        sample_top_p,
        top_p_short_of_mass,
        top_p_example,
        "The token that takes the mass past p is left out.",
    ),
    _entry(
        sample_top_p,
        top_p_before_temperature,
        top_p_example,
        "The kept tokens are chosen before the temperature is applied.",
    ),
    _entry(
        jax_sample, jax_sample_negated_gumbel, jax_example, "The Gumbel noise has the wrong sign."
    ),
    _entry(
        jax_sample,
        jax_sample_narrow_noise,
        jax_example,
        "The noise is drawn in bfloat16, whose short tail starves unlikely tokens.",
    ),
]
