"""The masks that the depth512 kernel is built for. Each gives a query one run of keys.

A query's position counts along the keys, so the last query of a sequence stands at its last key.
Neither end of the run ever moves back, which lets a tile find its keys from its outer rows.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

Run = tuple[np.ndarray, np.ndarray]


class Mask(Protocol):
    def keys(self, positions: np.ndarray, kv_len: int) -> Run:
        """For each position, the first key that it sees and the one past its last."""


class NoMask:
    def keys(self, positions: np.ndarray, kv_len: int) -> Run:
        return np.zeros_like(positions), np.full_like(positions, kv_len)


class Causal:
    def keys(self, positions: np.ndarray, kv_len: int) -> Run:
        return np.zeros_like(positions), positions + 1


@dataclass(frozen=True)
class Sliding:
    span: int

    def keys(self, positions: np.ndarray, kv_len: int) -> Run:
        return positions + 1 - self.span, positions + 1


@dataclass(frozen=True)
class Chunked:
    span: int

    def keys(self, positions: np.ndarray, kv_len: int) -> Run:
        return positions - positions % self.span, positions + 1


def named(name: str, span: int) -> Mask:
    masks: dict[str, Mask] = {
        "none": NoMask(),
        "causal": Causal(),
        "sliding": Sliding(span),
        "chunked": Chunked(span),
    }
    return masks[name]


def causal_or_none(causal: bool) -> Mask:
    return Causal() if causal else NoMask()
