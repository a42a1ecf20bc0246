"""Adversarial values for a random draw. Each stays inside the draw's support."""

import enum
import math
from collections.abc import Callable, Hashable, Mapping

import numpy as np

from ..generate.patterns import PATTERNS, Rng, Shape, normal

Pattern = Callable[[Rng, Shape], np.ndarray]

MOST_ELEMENTS = 2**22  # of a draw that is replaced
FRESH, HIGHEST = "redrawn", "highest"
STEADY = ("plus 100", "minus 100")
_LEAST, _MOST = 2.0**-20, 1 - 2.0**-8  # of a float in [0, 1): its logarithm is finite in any type


class Support(enum.StrEnum):
    NORMAL = "normal"
    UNIFORM = "uniform"
    INTEGERS = "integers"
    PERMUTATION = "permutation"
    WEIGHTS = "weights"  # a module's parameter that starts as a constant, and may learn any value
    GRADIENT = "gradient"  # an upstream one, which a test leaves at ones
    SUMMANDS = "summands"  # the same of each term of a sum that a test calls backward on
    POSITIONS = "positions"  # an `arange` that a test repeats for each sequence


# What a test keeps constant, in a failure's words. One of its sides may count on the constant.
CONSTANTS: dict[str, str] = {
    Support.WEIGHTS: "the constant weights",
    Support.GRADIENT: "the upstream gradient of ones",
    Support.SUMMANDS: "the upstream gradient of ones that a sum or mean gives to",
    Support.POSITIONS: "the equal rows of positions",
}


def _normal(scale: float = 1.0, offset: float = 0.0) -> Pattern:
    return lambda rng, shape: normal(rng, shape) * scale + offset


def _spiked(rng: Rng, shape: Shape) -> np.ndarray:
    rows = normal(rng, shape)
    places = rng.choice([0, shape[1] - 1, *rng.integers(0, shape[1], 2)], shape[0])
    rows[np.arange(shape[0]), places] = rng.choice([-8, 8, 30, 120], shape[0])
    return rows


def _ramp(rng: Rng, shape: Shape) -> np.ndarray:
    return np.linspace(0, 1, shape[0] * shape[1]).reshape(shape)


def _far_from_one(rng: Rng, shape: Shape) -> np.ndarray:
    """Exact in bfloat16, so that both sides get the same."""
    return np.asarray(rng.choice([-1, 1], shape) * rng.integers(20, 40, shape) / 16)


def _rotated(rng: Rng, shape: Shape) -> np.ndarray:
    return np.add.outer(np.arange(shape[0]) + 1, np.arange(shape[1])) % shape[1]


def _mostly(end: int) -> Pattern:
    return lambda rng, shape: np.where(rng.random(shape) < 0.7, end, rng.random(shape))


# In standard deviations, the most telling first.
_OF_A_NORMAL: dict[str, Pattern] = {
    "times 100": _normal(100),
    "times 0.001": _normal(0.001),
    "times 5": _normal(5),
    "plus 100": _normal(offset=100),
    "minus 100": _normal(offset=-100),
    "zeros": PATTERNS["zeros"],
    "times 30": _normal(30),
    "plus 1000": _normal(offset=1000),
    "times 0.03": _normal(0.03),
    "one value a row": PATTERNS["flat"],
    "spikes": _spiked,
    "minus 12": _normal(offset=-12),
    "plus 3": _normal(offset=3),
    "mostly zeros": PATTERNS["sparse"],
    "times 300": _normal(300),
    "rising": PATTERNS["rising"],
    "small integers": PATTERNS["integers"],
    "zero rows": lambda rng, shape: normal(rng, shape) * rng.integers(0, 2, (shape[0], 1)),
    FRESH: _normal(),
}
# Those that reach far past the draw's own values.
LARGE = (*STEADY, "plus 1000", "minus 12", "spikes", *(f"times {n}" for n in (5, 30, 100, 300)))
# From 0 for the low end of a range to 1 for the high one.
_OF_A_RANGE: dict[str, Pattern] = {
    HIGHEST: PATTERNS["ones"],
    "lowest": PATTERNS["zeros"],
    "both ends": lambda rng, shape: rng.integers(0, 2, shape).astype(float),
    "near the lowest": lambda rng, shape: rng.random(shape) * 0.01,
    "mostly lowest": _mostly(0),
    "mostly highest": _mostly(1),
    "one value": lambda rng, shape: np.full(shape, rng.random()),
    "rising": _ramp,
    "falling": lambda rng, shape: 1 - _ramp(rng, shape),
    FRESH: PATTERNS["uniform"],
}
BY_SUPPORT: dict[str, dict[str, Pattern]] = {
    Support.NORMAL: _OF_A_NORMAL,
    Support.WEIGHTS: {FRESH: _normal(0.5)},
    Support.GRADIENT: {FRESH: _far_from_one},
    Support.SUMMANDS: {FRESH: _far_from_one},
    Support.POSITIONS: {FRESH: _rotated},
    Support.UNIFORM: _OF_A_RANGE,
    Support.INTEGERS: _OF_A_RANGE,
    Support.PERMUTATION: {name: _OF_A_RANGE[name] for name in ("rising", "falling", FRESH)},
}


class Draws:
    """The draws of one run.

    They are numbered by what was drawn, and not by their order. So code that reseeds, to give
    both sides the same weights, gets the same pattern twice.
    """

    def __init__(self, patterns: Mapping[int, str], seed: int, largest: float = math.inf) -> None:
        self._patterns, self.seed, self._largest = patterns, seed, largest
        self._numbers: dict[Hashable, int] = {}
        self.kinds: list[str] = []
        self.shapes: list[tuple[int, ...]] = []

    def number(self, support: Support, shape: tuple[int, ...], drawn: Hashable) -> int:
        """`drawn` stands for its values."""
        number = self._numbers.setdefault((support, shape, drawn), len(self._numbers))
        if number == len(self.kinds):
            self.kinds.append(support)
            self.shapes.append(shape)
        return number

    def values(
        self, number: int, first: float, second: float, usual: str = ""
    ) -> np.ndarray | None:
        """None if it stays as drawn. The numbers are a mean and a deviation, or a range's ends."""
        support, shape = self.kinds[number], self.shapes[number]
        patterns, size = BY_SUPPORT[support], math.prod(shape)
        pattern = patterns.get(self._patterns.get(number, "")) or patterns.get(usual)
        if pattern is None or not 0 < size <= MOST_ELEMENTS:
            return None
        length = shape[-1] if shape else 1
        rng = np.random.default_rng([self.seed, number])
        x = pattern(rng, (size // length, length)).reshape(shape)
        if support in (Support.NORMAL, *CONSTANTS):
            x = np.asarray(x if (first, second) == (0, 1) else first + second * x)
            return (
                x
                if self._largest == math.inf
                else np.asarray(x.clip(-self._largest, self._largest))
            )
        if support == Support.UNIFORM:
            return np.asarray(first + (second - first) * x.clip(_LEAST, _MOST))
        if support == Support.PERMUTATION:
            return np.argsort(x, kind="stable")
        # A float cannot count up to the end of int64, and must not round past it.
        count = min(int(second) - int(first), 2**52)
        return np.asarray(int(first) + np.minimum(x * count, count - 1).astype(np.int64))
