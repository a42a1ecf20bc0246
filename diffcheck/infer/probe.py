"""Puts questions to a reference, at sizes and values near its example's."""

import functools
import itertools
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ..errors import OutsideDomain
from ..generate import segments
from ..generate.arguments import Offsets
from ..generate.inferred import fitted_to
from ..oracle.contract import default_contract
from ..oracle.replay.recording import Described, chosen_from
from .blanks import Blanks
from .dimensions import Axis
from .example import Example
from .reference_worker import NoOracle, ReferenceWorker
from .replayer import Blank, Study
from .segmentation import Segmentation, Summary, as_taken, segmentation_of, summary_of

_STUDIED = 2**22  # elements, past which only shapes are asked for


class Probe:
    def __init__(
        self,
        worker: ReferenceWorker,
        example: Example,
        given: Mapping[str, Any],
        offsets: Mapping[str, Offsets],
        study: Study,
        settled: Collection[str] = (),
    ) -> None:
        """`given` are the arguments of the forward, and `offsets` those declared as such.

        The user has declared the `settled` ones, so they follow from no other.
        """
        self._worker, self._example, self._given = worker, example, given
        self._structure, self.written = _structure(study), study.written
        self._contract = default_contract(example.dtype)
        self._unused: dict[str, bool] = {}
        self._described: dict[frozenset[tuple[Axis, int]], dict[str, Described] | None] = {}
        state = example.convention.state
        arrays = {n: a for n, a in example.arrays.items() if n in given and n not in state}
        self.ranks = {name: array.ndim for name, array in arrays.items()}
        self.integers = [name for name, array in arrays.items() if array.dtype.kind in "iu"]
        self.masks = [name for name, array in arrays.items() if array.dtype.kind == "b"]
        self.shapes = [array.shape for array in arrays.values()]
        self.largest_array = max((array.size for array in arrays.values()), default=0)
        self.sizes: dict[Axis, int] = {
            Axis(name, position): size
            for name, array in arrays.items()
            for position, size in enumerate(array.shape)
        }
        self.blanks = Blanks(given, {}, {})
        self.totals: dict[str, Axis] = {}  # the axis that each array of offsets cuts
        self.offsets = self._segmentations(offsets, settled, study)
        for name, found in self.offsets.items():
            self.sizes[Axis(name, 0)] -= found.given_as == "bounds"
            uncut = (axis for axis in self.sizes if axis.argument not in self.offsets)
            ends = (axis for axis in uncut if self.sizes[axis] == found.total)
            self.totals[name] = min(ends, key=lambda a: a.position or 0, default=Axis(name, None))
            self.sizes[self.totals[name]] = found.total
        scalars = {n: v for n, v in given.items() if type(v) is int and n not in settled}
        given_as = {name: found.given_as for name, found in self.offsets.items()}
        self.blanks = Blanks(given, given_as, self._summaries(scalars))
        lengths = set(self.sizes.values())
        for name, value in given.items():
            is_size = type(value) is int and value > 1 and value in lengths
            if is_size and name not in self.blanks.summaries:
                self.sizes[Axis(name, None)] = value

    def takes_blanks(self) -> bool:
        """Their integers are 0, or failing that 1 where the example has no 0, as in a divisor."""
        if not self.accepts({}):
            self._described.clear()
            self.blanks = self.blanks._replace(keep_positive=True)
        return self.accepts({})

    def _segmentations(
        self, declared: Mapping[str, Offsets], settled: Collection[str], study: Study
    ) -> dict[str, Segmentation]:
        found = {}
        for name in self.integers:
            array = self._given[name]
            sizes = {size for axis, size in self.sizes.items() if axis.argument != name}
            own = None
            if name in declared or name not in settled:
                own = as_taken(array, study.segments.get(name))
                own = own or segmentation_of(name, array, sizes, self.totals_with)
            if (form := declared.get(name)) and (own is None or own.given_as != form.given_as):
                least = int(segments.bounds_of(array, form.given_as, int(array[-1]))[-1])
                is_open = form.padded or form.given_as == "starts"
                total = min((n for n in sizes if n >= least and is_open), default=least)
                own = Segmentation(form.given_as, total, form.padded)
            if own is not None:
                found[name] = own
        return found

    def _summaries(self, scalars: Mapping[str, int]) -> dict[str, Summary]:
        vectors = {name: self._given[name] for name in self.integers if self.ranks[name] == 1}
        found = {}
        for name, value in scalars.items():
            unused = functools.partial(self.is_unused, name)
            is_an_axis = any(value in shape for shape in self.shapes)
            if summary := summary_of(name, value, vectors, self.offsets, unused, is_an_axis):
                # The width of a padded array may be given too, and then has to match it.
                is_width = is_an_axis and not self.totals_with({name: value + 1})
                if not is_width:
                    found[name] = summary
        return found

    def arguments(self, changed: Mapping[Axis, int]) -> dict[str, Any]:
        sizes, arguments = self.sizes | dict(changed), dict(self._given)
        totals = {name: sizes[axis] for name, axis in self.totals.items()}
        for name, value in arguments.items():
            if not isinstance(value, np.ndarray):
                arguments[name] = sizes.get(Axis(name, None), value)
            elif name in self.ranks:
                has_ends = self.blanks.given_as.get(name) == "bounds"
                shape = tuple(sizes[Axis(name, n)] + has_ends for n in range(value.ndim))
                arguments[name] = self.blanks.array(name, shape, totals.get(name))
            elif value.size > 2**12:
                arguments[name] = self.blanks.array(name, value.shape)
        return self.blanks.summed_up(arguments, totals)

    def totals_with(
        self, values: Mapping[str, Any], sizes: Mapping[Axis, int] | None = None
    ) -> list[float] | None:
        """Of the example's results, with other `values`, and its arrays repeated to those `sizes`.

        None if the reference refuses that.
        """
        if not values and not sizes:
            return self._usual_totals
        arguments = self._repeated_to(sizes) if sizes else dict(self._given)
        for name, value in values.items():
            is_resized = sizes and name in self.ranks
            arguments[name] = fitted_to(value, arguments[name].shape) if is_resized else value
        totals = {n: (self.sizes | dict(sizes or {}))[axis] for n, axis in self.totals.items()}
        return self.totals_of(self.blanks.summed_up(arguments, totals))

    @functools.cached_property
    def _usual_totals(self) -> list[float] | None:
        return self.totals_of(self._given)

    def _repeated_to(self, sizes: Mapping[Axis, int]) -> dict[str, Any]:
        arguments = self.arguments(sizes)
        for name, blank in arguments.items():
            if name in self.offsets:
                is_moved = Axis(name, 0) in sizes or self.totals[name] in sizes
                arguments[name] = blank.values if is_moved else self._given[name]
            elif isinstance(blank, Blank):
                arguments[name] = fitted_to(self._given[name], blank.shape)
        return arguments

    def totals_of(self, arguments: Mapping[str, Any]) -> list[float] | None:
        study = self.study(arguments)
        # Rounded, as the order of a sum depends on its length.
        return study and [float(f"{total:.11g}") for total in study.totals]

    def takes_index(self, name: str, value: int, sizes: Mapping[Axis, int]) -> bool:
        """Whether the largest of that array's integers may be raised to `value`, at those sizes."""
        raised = self._given[name].copy()
        if not raised.max() < value <= np.iinfo(raised.dtype).max:
            return True
        raised.flat[raised.argmax()] = value
        return self.totals_with({name: raised}, sizes) is not None

    def is_unused(self, name: str) -> bool:
        """Whether the reference takes it only because its kernel does."""
        if name not in self._unused:
            arguments = {**self._given, name: NotImplemented}
            runs = self.describe_call(arguments) is not None  # which is far cheaper to ask
            without = self.totals_of(arguments) if runs else None
            self._unused[name] = without is not None and without == self.totals_with({})
        return self._unused[name]

    def twins(self) -> list[tuple[str, str]]:
        """Pairs of arrays that have one shape, of two axes or more."""
        names = [name for name, rank in self.ranks.items() if rank > 1]
        pairs = itertools.combinations(names, 2)
        return [(a, b) for a, b in pairs if self._given[a].shape == self._given[b].shape]

    @property
    def is_modest(self) -> bool:
        return _size(self._given) <= _STUDIED

    def describe(self, changed: Mapping[Axis, int]) -> dict[str, Described] | None:
        """The results' shapes, or None if the reference refuses those sizes."""
        key = frozenset(item for item in changed.items() if self.sizes[item[0]] != item[1])
        if key not in self._described:
            self._described[key] = self.describe_call(self.arguments(changed))
        return self._described[key]

    def describe_call(self, arguments: Mapping[str, Any]) -> dict[str, Described] | None:
        convention, size = self._example.convention, _size(arguments)
        try:
            found = self._worker.ask("describe", convention, arguments, size=size)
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
        if not self.is_modest or self.describe(changed) != self.describe({}):
            return False
        usual = self.totals_with({})
        return bool(usual) and self.totals_with({}, changed) == usual

    def study(self, arguments: Mapping[str, Any], low_budget: bool = False) -> Study | None:
        """Of the forward alone. If `low_budget`, a large call goes without its totals."""
        convention, size = self._example.convention._replace(upstream=()), _size(arguments)
        try:
            asked = convention, arguments, self._contract, low_budget
            return self._worker.ask("study", *asked, size=size)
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
