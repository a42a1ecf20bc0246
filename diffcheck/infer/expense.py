"""Remembers the sizes at which a replay ran out of time or memory, so that a check stays below."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..errors import OutsideDomain

Axes = dict[tuple[str, int], int]  # sizes, by argument and position

_RETREAT = 8  # times shorter than the axes that were too long
_SHORT, _FEW = 64, 2**12  # an axis, and the elements of an array


class TooExpensive(OutsideDomain):
    """That is our cost and not the user's error, so the case is left out like a refused one."""


class _Limit(NamedTuple):
    longest: Axes  # a call is too expensive if it is past all of them
    of_replays: bool  # a plain call may still be made
    text: str


class Expenses:
    def __init__(self) -> None:
        self.example: Mapping[str, Any] = {}
        self._limits: list[_Limit] = []

    @property
    def left_out(self) -> list[str]:
        return list(dict.fromkeys(f"large cases, as {limit.text}" for limit in self._limits))

    def is_small(self, arguments: Mapping[str, Any]) -> bool:
        """Whether a plain call has no excuse for running out."""
        usual = _shapes(self.example)
        return all(
            math.prod(shape) <= max(math.prod(usual.get(name, ())), _FEW)
            and max(shape, default=0) <= max([_SHORT, *usual.get(name, ())])
            for name, shape in _shapes(arguments).items()
        )

    def require_affordable(self, arguments: Mapping[str, Any], replays: bool) -> None:
        for limit in self._limits:
            axes = _axes(arguments)
            is_past = all(axes.get(axis, 0) > size for axis, size in limit.longest.items())
            if is_past and (replays or not limit.of_replays):
                raise TooExpensive(limit.text)

    def ran_out(self, arguments: Mapping[str, Any], replays: bool, how: str) -> TooExpensive:
        axes, usual = _axes(arguments), _axes(self.example)
        growth = {axis: size / max(usual.get(axis, 1), 1) for axis, size in axes.items()}
        most = max(growth.values(), default=1.0)
        longest = {
            axis: max(axes[axis] // _RETREAT, usual.get(axis, 1))
            for axis, factor in growth.items()
            if factor > 1 and factor >= math.sqrt(most)
        } or {axis: size // 2 for axis, size in axes.items()}
        shapes = ", ".join(f"{name}{list(shape)}" for name, shape in _shapes(arguments).items())
        text = f"the {'replay' if replays else 'reference'} {how} at {shapes}"
        self._limits.append(_Limit(longest, replays, text))
        return TooExpensive(text)


def _shapes(arguments: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(a.shape) for name, a in arguments.items() if hasattr(a, "shape")}


def _axes(arguments: Mapping[str, Any]) -> Axes:
    shapes = _shapes(arguments).items()
    return {(name, axis): size for name, shape in shapes for axis, size in enumerate(shape)}
