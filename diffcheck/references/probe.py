"""Puts questions to a reference, at sizes and values near its example's."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import OutsideDomain
from ..inputs.inferred import fitted_to
from ..oracle.contract import default_contract
from ..oracle.replay.recording import Described, chosen_from
from .dimensions import Axis
from .example import Example
from .host import Host, NoOracle
from .operator import blank
from .replayer import Blank, Study
from .values import is_offsets

_STUDIED = 2**22  # elements, past which only shapes are asked for


class Probe:
    def __init__(
        self,
        host: Host,
        example: Example,
        given: Mapping[str, Any],
        offsets: list[str],
        study: Study,
    ) -> None:
        """`given` are the arguments of the forward, and `offsets` those declared as such."""
        self._host, self._example, self._given = host, example, given
        self._structure, self._totals = _structure(study), study.totals
        self._contract = default_contract(example.dtype)
        arrays = {
            n: a
            for n, a in example.arrays.items()
            if n in given.keys() - example.convention.state.keys()
        }
        self.ranks = {name: array.ndim for name, array in arrays.items()}
        self.sizes: dict[Axis, int] = {
            Axis(name, position): size
            for name, array in arrays.items()
            for position, size in enumerate(array.shape)
        }
        lengths = set(self.sizes.values())
        self.offsets = [n for n, a in arrays.items() if n in offsets or is_offsets(a, lengths)]
        self.totals: dict[str, Axis] = {}  # where each array of offsets ends
        for name in self.offsets:
            self.sizes[Axis(name, 0)] -= 1
            total = int(arrays[name][-1])
            ends = (
                a
                for a, size in self.sizes.items()
                if size == total and a.argument not in self.offsets
            )
            self.totals[name] = min(ends, key=lambda a: a.position or 0, default=Axis(name, None))
            self.sizes[self.totals[name]] = total
        for name, value in example.arguments.items():
            if type(value) is int and value > 1 and value in lengths:
                self.sizes[Axis(name, None)] = value
        self._described: dict[frozenset[tuple[Axis, int]], dict[str, Described] | None] = {}

    def arguments(self, changed: Mapping[Axis, int]) -> dict[str, Any]:
        sizes, arguments = self.sizes | dict(changed), dict(self._given)
        for name, value in arguments.items():
            whole = sizes.get(self.totals.get(name, Axis(name, None)))
            if not isinstance(value, np.ndarray):
                arguments[name] = value if whole is None else whole
            elif name in self.ranks:
                shape = tuple(sizes[Axis(name, n)] + (whole is not None) for n in range(value.ndim))
                arguments[name] = blank(value, shape, whole)
            elif value.size > 2**12:
                arguments[name] = blank(value, value.shape)
        return arguments

    def describe(self, changed: Mapping[Axis, int]) -> dict[str, Described] | None:
        """The results' shapes, or None if the reference refuses those sizes."""
        key = frozenset(item for item in changed.items() if self.sizes[item[0]] != item[1])
        if key not in self._described:
            self._described[key] = self.describe_call(self.arguments(changed))
        return self._described[key]

    def describe_call(self, arguments: Mapping[str, Any]) -> dict[str, Described] | None:
        try:
            found = self._host.ask(
                "describe", self._example.convention, arguments, size=_size(arguments)
            )
        except OutsideDomain:
            return None
        return found if not found or any(0 not in shape for shape, _ in found.values()) else None

    def accepts(self, changed: Mapping[Axis, int]) -> bool:
        if self.describe(changed) is None:
            return False
        arguments = self.arguments(changed) if self._structure else {}
        if not arguments or _size(arguments) > _STUDIED:
            return True
        study = self.study(arguments)
        return study is not None and _structure(study) >= self._structure

    def ignores(self, changed: Mapping[Axis, int]) -> bool:
        """Whether the example's results stay as they are when its arrays go on to those sizes."""
        is_studied = self._totals and _size(self._given) <= _STUDIED
        if not is_studied or self.describe(changed) != self.describe({}):
            return False
        longer = {
            name: fitted_to(self._given[name], a.shape) if isinstance(a, Blank) else a
            for name, a in self.arguments(changed).items()
        }
        study = self.study(longer)
        return study is not None and np.allclose(study.totals, self._totals, rtol=1e-9, atol=0)

    def study(self, arguments: Mapping[str, Any]) -> Study | None:
        """Of the forward alone."""
        convention = self._example.convention._replace(upstream=())
        try:
            return self._host.ask(
                "study", convention, arguments, self._contract, size=_size(arguments)
            )
        except (OutsideDomain, NoOracle):
            return None


def _structure(study: Study) -> set[str]:
    """What a kernel may count on, though the reference would run without it."""
    shown = {
        "indices chosen along one axis index another as long": any(
            name == chosen_from(seen.size) for name, seen in study.indexed.items()
        ),
        "the last axis is a quantiser's block": study.cut_into_blocks,
    }
    return {fact for fact, holds in shown.items() if holds}


def _size(arguments: Mapping[str, Any]) -> int:
    return sum(math.prod(getattr(a, "shape", ())) for a in arguments.values())
