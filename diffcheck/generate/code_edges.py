"""Values that matter to a quantiser, in units of its scale."""

from collections.abc import Callable

import numpy as np

from ..dtypes import Format
from .patterns import Rng

_BLOCKS = (16, 32, 32, 64, 128)
_EVERY = 16  # a shorter block than any scale is shared by


def _spread(rng: Rng, shape: tuple[int, ...], storage: Format) -> np.ndarray:
    """Over every code. A float's are even in the logarithm."""
    if not storage.is_float:
        return rng.uniform(storage.lowest, storage.largest, shape)
    least = storage.step(np.zeros(())) / 4
    magnitudes = np.exp(rng.uniform(np.log(least), np.log(storage.largest), shape))
    return magnitudes * rng.choice([-1, 1], shape)


def _anchored(rng: Rng, values: np.ndarray, storage: Format) -> np.ndarray:
    """With the largest code in each block, so that a scale taken from that is exactly 1."""
    values = values.clip(-storage.largest, storage.largest)
    anchors = values[..., rng.integers(min(_EVERY, values.shape[-1])) :: _EVERY]
    anchors[...] = storage.largest * rng.choice([-1, 1], anchors.shape)
    return values


def _halfway(rng: Rng, shape: tuple[int, ...], storage: Format) -> np.ndarray:
    """At a tie, or just far enough from one for only one code to be right."""
    values = _spread(rng, shape, storage)
    step = storage.step(values)
    aside = rng.choice([0, 0, 2.0**-4, 2.0**-8]) * rng.choice([-1, 1], shape)
    return _anchored(rng, (np.floor(values / step) + 0.5 + aside) * step, storage)


def _on_codes(rng: Rng, shape: tuple[int, ...], storage: Format) -> np.ndarray:
    return _anchored(rng, storage.nearest(_spread(rng, shape, storage)), storage)


def _at_the_range(rng: Rng, shape: tuple[int, ...], storage: Format) -> np.ndarray:
    top = storage.largest
    beyond = top + storage.step(np.array(top)) * np.array([-1, -0.5, 0, 0, 0.25, 0.5, 0.75, 1, 2])
    ends = rng.choice([*beyond, *[2 * top, 3 * top, 1000 * top][: rng.integers(4)]], shape)
    at_an_end = rng.random(shape) < 0.3
    return np.where(at_an_end, ends * rng.choice([-1, 1], shape), _spread(rng, shape, storage))


def _by_block(
    rng: Rng, shape: tuple[int, ...], draw: Callable[[tuple[int, ...]], np.ndarray]
) -> np.ndarray:
    """One draw for each block of the last axis, or for each row."""
    block = rng.choice([*_BLOCKS, shape[-1], shape[-1]])
    return draw((*shape[:-1], -(-shape[-1] // block)))[..., np.arange(shape[-1]) // block]


def _zero_blocks(rng: Rng, shape: tuple[int, ...], storage: Format) -> np.ndarray:
    return _spread(rng, shape, storage) * (_by_block(rng, shape, rng.random) < 0.5)


def _outliers(rng: Rng, shape: tuple[int, ...], storage: Format) -> np.ndarray:
    """Beside them, the rest of a block takes the few smallest codes."""
    is_outlier = rng.random(shape) < 1 / min(rng.choice(_BLOCKS), shape[-1] + 1)
    small = rng.standard_normal(shape) * storage.step(np.zeros(())) * rng.choice([0.5, 2, 8])
    return np.where(is_outlier, storage.largest * rng.choice([-1, 1], shape), small)


def _uneven_blocks(rng: Rng, shape: tuple[int, ...], storage: Format) -> np.ndarray:
    """Each of its own magnitude, and some of one sign."""
    values, kinds = _spread(rng, shape, storage), _by_block(rng, shape, rng.random)
    values = np.where(kinds < 0.3, np.abs(values), np.where(kinds > 0.7, -np.abs(values), values))
    return values * 2.0 ** _by_block(rng, shape, lambda blocks: rng.integers(-12, 4, blocks))


EDGES = {
    "halfway between codes": _halfway,
    "at and past the range": _at_the_range,
    "zero blocks": _zero_blocks,
    "outlier in a block": _outliers,
    "uneven blocks": _uneven_blocks,
    "on codes": _on_codes,
}
