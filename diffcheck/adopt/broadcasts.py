"""Tells when a reference runs only because a size of 1 broadcasts.

A mask of [L, L] on an output of [L + 1, L + 1] raises at every L but 1. The test has no such
case in mind, and what its reference gives there is an accident.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator

import torch

from .comparisons import Comparison
from .graph import Step, views_in

_UNTAGGED = ("masked_fill", "copy")


class Broadcasts:
    """Of one test. `switches` stands for a case's row, and all of its changes but for sizes."""

    def __init__(self) -> None:
        # By switches, and then by step and axis: whether it was first seen to broadcast.
        self._first: defaultdict[str, dict[Hashable, bool]] = defaultdict(dict)

    def note(self, switches: str, comparisons: list[Comparison]) -> None:
        first = self._first[switches]
        for place, broadcasts in _axes(comparisons).items():
            first.setdefault(place, broadcasts)

    def has_new_one(self, switches: str, comparisons: list[Comparison]) -> bool:
        """Along an axis on which the operands agree at other sizes."""
        if (own := self._first.get(switches)) is None:
            return False
        for place in (place for place, broadcasts in _axes(comparisons).items() if broadcasts):
            # This row's size may be 1 on both operands, and then the other rows tell.
            known = [own] if place in own else self._first.values()
            if {first[place] for first in known if place in first} == {False}:
                return True
        return False


def _axes(comparisons: list[Comparison]) -> dict[Hashable, bool]:
    found: dict[Hashable, bool] = {}
    for node in {node for each in comparisons for node in each.references}:
        step = node.step
        if step and not step.in_backward and _may_broadcast(step):
            shapes = [view.form.shape for view in views_in(step.args)]
            for axis, sizes in _aligned(shapes):
                place = step.site, step.name, axis
                found[place] = found.get(place, False) or 1 in sizes
    return found


def _may_broadcast(step: Step) -> bool:
    return torch.Tag.pointwise in step.func.tags or step.name in _UNTAGGED


def _aligned(shapes: list[tuple[int, ...]]) -> Iterator[tuple[int, list[int]]]:
    """The operands' sizes on each axis that several have, unless all are 1."""
    for axis in range(1, max(map(len, shapes), default=0) + 1):
        sizes = [shape[-axis] for shape in shapes if len(shape) >= axis]
        if len(sizes) > 1 and max(sizes) > 1:
            yield axis, sizes
