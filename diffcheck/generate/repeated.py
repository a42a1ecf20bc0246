"""A large array in a few bytes, so that a worker can make it on its own device."""

import math
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

# A prime, so that no row length, tile or wrapped offset lines up with it.
PERIOD = 1_048_573


@dataclass(frozen=True, eq=False)
class Repeated:
    """`block`, over and over in C order."""

    shape: tuple[int, ...]
    block: np.ndarray

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.block.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.block.itemsize

    def array(self) -> np.ndarray:
        flat, kind = np.empty(self.size, self.dtype), f"i{self.block.itemsize}"
        fill(flat.view(kind), self.block.view(kind))
        array = flat.reshape(self.shape)
        _sources[id(array)] = self
        weakref.finalize(array, _sources.pop, id(array))
        return array


_sources: dict[int, Repeated] = {}


def compact(argument: Any) -> Any:
    """The few bytes that an array was made from, or else the argument itself."""
    return _sources.get(id(argument), argument)


def fill(flat: Any, block: Any) -> None:
    """Both are vectors of numpy or of torch."""
    whole = len(flat) // len(block) * len(block)
    flat[:whole].reshape(-1, len(block))[...] = block
    flat[whole:] = block[: len(flat) - whole]
