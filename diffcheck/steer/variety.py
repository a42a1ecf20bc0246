"""Sizes to start from inside a branch, whose fault may need more than the branch itself does."""

import itertools
from collections.abc import Sequence

from ..generate.arguments import Indices, Offsets
from ..generate.choices import Chooser, chance, one_of
from ..generate.domain import Domain
from ..generate.signatures import near
from ..generate.sizes import SEVERAL_TILES, SMALL
from .paths import Visit
from .steering import Demand

_TILES = range(8, 2**17)
_NARROW_INDICES = (2**15, 2**16)


class Variety:
    def __init__(self, domain: Domain, constants: Sequence[int]) -> None:
        self._example, self._is_inner = domain.operator.example, domain.operator.is_inner
        forms = domain.operator.arrays.values()
        self._indexed = [form.into for form in forms if isinstance(form, Indices)]
        self._segments = [(form.count, form.total) for form in forms if isinstance(form, Offsets)]
        self._constants = [constant for constant in constants if constant in _TILES] or [64]

    def start(self, chooser: Chooser, base: Visit, turn: int) -> tuple[dict[str, int], str | None]:
        """With the axis, if any, that has to keep its size whatever that costs."""
        if turn % 2 and base.sizes:
            return self._one_axis(chooser, base, turn // 2)
        sizes = {axis: self._any(chooser, axis, size) for axis, size in base.sizes.items()}
        axis = one_of(chooser, [*sizes, None])
        if self._indexed and chance(chooser, 25):
            axis = one_of(chooser, self._indexed)
            sizes = {other: self._small(chooser, other) for other in sizes}
        if axis in sizes and chance(chooser, 75 if axis in self._indexed else 15):
            sizes[str(axis)] = one_of(chooser, _NARROW_INDICES) + 1 + chooser.below(2**12)
        return sizes, axis

    def _one_axis(self, chooser: Chooser, base: Visit, turn: int) -> tuple[dict[str, int], str]:
        """Each axis in turn past a constant, of those that the branch has in hand if any."""
        axes = [axis for axis in base.sizes if self._is_inner(axis)] * 2 + list(base.sizes)
        axis = axes[turn % len(axes)]
        in_hand = [constant for constant in self._constants if constant in base.trace.numbers]
        constant = one_of(chooser, in_hand if in_hand and chance(chooser, 65) else self._constants)
        sizes = {other: self._small(chooser, other) for other in base.sizes}
        size = near(chooser, constant) + chooser.below(3) ** 4
        if self._segments and chance(chooser, 30):  # so many segments, each that long
            count, total = one_of(chooser, self._segments)
            sizes[count] = one_of(chooser, self._constants[:3]) + 2
            return sizes | {total: 2 * sizes[count] * size}, total
        return sizes | {axis: size}, axis

    def _small(self, chooser: Chooser, axis: str) -> int:
        if self._example and axis in self._example.sizes and chance(chooser, 40):
            return self._example.sizes[axis]
        return 2 + chooser.below(8) if self._is_inner(axis) else 1 + chooser.below(3)

    def _any(self, chooser: Chooser, axis: str, size: int) -> int:
        if chance(chooser, 20 if self._is_inner(axis) else 65):
            return self._small(chooser, axis)
        options = [size, size + 1 + chooser.below(7), 2 * size + 1]
        options += [SEVERAL_TILES.pick(chooser), SMALL.pick(chooser)]
        return one_of(chooser, options + [near(chooser, one_of(chooser, self._constants))] * 3)


def nudged(
    chooser: Chooser, domain: Domain, sizes: dict[str, int], demands: Sequence[Demand], budget: int
) -> dict[str, int]:
    """Off the edge that steering stops at, or with two axes equal, as far as `demands` allow."""
    options = [sizes | {a: sizes[b]} for a, b in itertools.permutations(sizes, 2) if sizes[b] > 1]
    if not chance(chooser, 15):
        reaches = {axis: one_of(chooser, (4, 4, size // 2 + 2)) for axis, size in sizes.items()}
        options = [sizes | {a: sizes[a] + 1 + chooser.below(reaches[a])} for a in sizes]
        options += [sizes] * (len(sizes) // 2)
    kept = [o for o in options if domain.cost(o) <= budget and all(d.is_met(o) for d in demands)]
    return one_of(chooser, kept) if kept else sizes
