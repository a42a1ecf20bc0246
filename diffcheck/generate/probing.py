"""Finds the sizes that a function accepts, from one that it does."""

import bisect
import functools
from collections.abc import Callable

from .arguments import UNBOUNDED

ANY_LENGTH = range(1, UNBOUNDED)
_SMALL_STEPS = 4  # that need not divide the size, as a stride does not
_POWERS = 16


def accepted_sizes(test: Callable[[int], bool], size: int, most: int) -> range | list[int]:
    """Nothing past `most` is tried, and what holds up to there is taken to go on."""
    accepts = functools.cache(lambda n: n == size or (n > 0 and test(n)))
    steps = (n for n in range(1, max(size, _SMALL_STEPS) + 1) if n <= _SMALL_STEPS or not size % n)
    step = next((n for n in steps if accepts(size + n) or accepts(size - n)), None)
    if step is not None:
        below, above = range(size % step or step, size + 1, step), range(size, most + 1, step)
        least = below[0] if accepts(below[0]) else below[bisect.bisect(below, False, key=accepts)]
        stop = UNBOUNDED
        if len(above) > 1 and not accepts(above[-1]):
            stop = above[bisect.bisect(above, False, key=lambda n: not accepts(n)) - 1] + 1
        sizes = range(least, stop, step)
        inside = [*sizes[1:3], size + step, size + 3 * step, size - step]
        holds_inside = all(accepts(n) for n in inside if n in sizes)
        if holds_inside and not (stop <= 4 * size <= most and accepts(4 * size)):
            return sizes if len(sizes) > 1 else [size]
    scaled = {n for power in range(_POWERS) for n in (2**power, size << power, size >> power)}
    return [n for n in sorted(scaled | {3 * size}) if n <= max(most, size) and accepts(n)]


def source_of(sizes: range | list[int]) -> str:
    """As a value of `dims`."""
    if not isinstance(sizes, range):
        return repr(sizes if len(sizes) > 1 else sizes[0])
    stop = "2**31" if sizes.stop == UNBOUNDED else sizes.stop
    step = f", {sizes.step}" if sizes.step > 1 else ""
    return f"range({sizes.start}, {stop}{step})"
