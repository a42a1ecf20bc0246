"""Finds the elements of a written argument that a reference leaves alone."""

from collections.abc import Collection

import numpy as np

from ..contract import Arithmetic, Contract
from .arrays import Arrays
from .noise import Noise
from .recording import Recording
from .values import InDoubt, Sample


def passed_through(
    recording: Recording,
    arrays: Arrays,
    contract: Contract,
    places: dict[str, int],
    masks: Collection[str],
) -> dict[str, np.ndarray]:
    """By argument, given its place among the outputs.

    Its values are replaced by ones that occur nowhere else, and that any rounding would change.
    """
    rng = np.random.default_rng(0)
    tags = {name: rng.uniform(1, 2, recording.arguments[name].shape) for name in places}
    noise = Noise(arrays, Arithmetic(contract), (Sample.INDEPENDENT,), 0)
    try:
        values = recording.on({**recording.arguments, **tags}).replay(noise, masks)
    except (InDoubt, IndexError):  # its steps depend on those values
        return {}
    return {n: arrays.to_numpy(values[place].samples[1]) == tags[n] for n, place in places.items()}
