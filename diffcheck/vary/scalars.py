"""Values for a test's other parameters than sizes, which none of its rows has.

A test states no range for them, so each number stays near the listed ones, and on their side of 0.
"""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

_AXIS = re.compile("(^|_)(dim|axis)$", re.IGNORECASE)
_INDEX = re.compile("(ignore|pad|padding|blank|unk)_?(index|idx|id)$", re.IGNORECASE)
_REDUCTIONS = ("none", "sum", "mean")  # of each loss in torch
MOST_AXES = 4  # a `dim` below this names an axis, and is no width


class Sort(NamedTuple):
    fits: Callable[[str, list[Any]], bool]  # from its name, and the listed values in order
    values: Callable[[list[Any]], Sequence[Any]]


def _is_axis(name: str, listed: list[Any]) -> bool:
    return bool(_AXIS.search(name)) and all(type(n) is int and abs(n) < MOST_AXES for n in listed)


def _is_index(name: str, listed: list[Any]) -> bool:
    return bool(_INDEX.search(name)) and all(type(n) is int for n in listed)


def _is_real(name: str, listed: list[Any]) -> bool:
    """0.0 and 1.0 alone may be a switch."""
    return any(type(x) is float for x in listed) and not set(listed) <= {0, 1}


def _near(listed: list[Any]) -> list[float]:
    """Below, above and between them. What never passes 1 may be a probability."""
    own = [x for x in listed if x > 0] or [x for x in listed if x < 0]
    least, most = min(own, key=abs), max(own, key=abs)
    above = 2 * most if abs(most) > 1 else min(2 * most, (most + most / abs(most)) / 2, key=abs)
    between = ((low + high) / 2 for low, high in itertools.pairwise(own))
    return [float(f"{x:.6g}") for x in (least / 2, above, *between)]


# The first that fits counts. Any other integer may be a code, of which no more exist.
SORTS = (
    Sort(_is_axis, lambda listed: (-2, 0, 1, -1, 2, -3)),
    Sort(_is_index, lambda listed: (0, 1, -1)),
    Sort(_is_real, _near),
)


def completed(name: str, listed: Sequence[Any]) -> list[Any]:
    """With the rest of a switch's values, where a convention gives them."""
    is_a_loss = name == "reduction" and len(set(listed) & set(_REDUCTIONS)) > 1
    return list(dict.fromkeys([*listed, *(_REDUCTIONS if is_a_loss else ())]))


def unlisted(name: str, listed: Sequence[Any]) -> list[Any]:
    """Only two listed numbers show that the test hands this one to both sides."""
    numbers = sorted({x for x in listed if type(x) in (int, float)})
    if len(numbers) < 2 or any(type(x) in (bool, str) for x in listed):
        return []
    values = next((sort.values(numbers) for sort in SORTS if sort.fits(name, numbers)), ())
    return [value for value in dict.fromkeys(values) if value not in numbers]
