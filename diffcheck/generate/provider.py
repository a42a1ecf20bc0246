"""A Hypothesis backend that draws evenly, and each case on its own.

The default one mutates earlier cases, and so repeats few shapes. It also mixes in constants from
whichever modules are imported, so that a seed gives other cases in another process.

The one use of Hypothesis's private API is here: a backend has no other way to follow `@seed`.
tests/generate/test_provider.py holds it.
"""

import math
import random
from typing import Any

from hypothesis.internal.conjecture.providers import PrimitiveProvider

_EVEN = 2**16  # integers; a wider range is drawn evenly in its number of bits
_LONGEST = 8  # beyond the least length


class UniformProvider(PrimitiveProvider):
    lifetime = "test_case"

    def __init__(self, conjecturedata: Any, /) -> None:
        super().__init__(conjecturedata)
        self._random: random.Random = conjecturedata._random

    def draw_boolean(self, p: float = 0.5) -> bool:
        return self._random.random() < p

    def draw_integer(self, min_value: Any = None, max_value: Any = None, **others: Any) -> int:
        low = min(max_value or 0, 0) - 2**64 if min_value is None else min_value
        high = max(low, 0) + 2**64 if max_value is None else max_value
        if high - low <= _EVEN:
            return int(low + int(self._random.random() * (high - low + 1)))
        centre = min(max(others.get("shrink_towards", 0), low), high)
        reach = 2 ** self._random.randint(1, (high - low).bit_length())
        return self._random.randint(max(low, centre - reach), min(high, centre + reach))

    def draw_float(
        self,
        *,
        min_value: float = -math.inf,
        max_value: float = math.inf,
        allow_nan: bool = True,
        smallest_nonzero_magnitude: float,
    ) -> float:
        draw, way = self._random, self._random.random()
        if way < 0.1:
            return draw.choice([min_value, max_value, *([math.nan] if allow_nan else [])])
        value = draw.uniform(min_value, max_value)
        if way < 0.55 or not math.isfinite(value):  # evenly in its exponent
            nearest = min(max(0.0, min_value), max_value)
            farthest = min(max(-min_value, max_value), max(abs(nearest), 1) * 1e12)
            magnitude = farthest * (max(abs(nearest) / (farthest or 1), 1e-24) ** draw.random())
            signed = [x for x in (magnitude, -magnitude) if min_value <= x <= max_value]
            value = draw.choice(signed) if signed else nearest
        is_allowed = abs(value) >= smallest_nonzero_magnitude and min_value <= value <= max_value
        return value if is_allowed else min_value

    def draw_string(self, intervals: Any, *, min_size: int = 0, max_size: int = _EVEN) -> str:
        length = self._length(min_size, max_size) if len(intervals) else 0
        return "".join(chr(self._random.choice(intervals)) for _ in range(length))

    def draw_bytes(self, min_size: int = 0, max_size: int = _EVEN) -> bytes:
        return self._random.randbytes(self._length(min_size, max_size))

    def _length(self, least: int, most: int) -> int:
        return self._random.randint(least, min(most, least + _LONGEST))
