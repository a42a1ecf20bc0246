"""The dimensions of an example, and small sizes at which to ask its reference more."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..dtypes import is_float
from ..errors import UsageError
from ..generate.arguments import Array, Offsets, axes_of, dimension_of
from .dimensions import Axis, learn_rules, named, tied_axes
from .example import Example, Names
from .probe import Probe
from .reference_worker import ReferenceWorker
from .replayer import Study
from .slack import one_apart, one_sequence, with_slack_tied

INFERRED = "_"  # in a shape string: an axis that is left to be inferred

_MODEST = 2**18  # elements of an example that is cheap to try other values on


class Survey:
    """`study` is of the example itself, and `inputs` and `params` are the user's options."""

    def __init__(
        self,
        worker: ReferenceWorker,
        example: Example,
        study: Study,
        inputs: Mapping[str, Any],
        params: Mapping[str, Any],
    ) -> None:
        self.example, self.study, self.inputs = example, study, inputs
        upstream = dict(example.convention.upstream).values()
        self.given = {n: a for n, a in example.arguments.items() if n not in upstream}
        offsets = {name: form for name, form in inputs.items() if isinstance(form, Offsets)}
        self.settled = {name for name, values in params.items() if not callable(values)}
        self.settled |= {name for name, form in inputs.items() if isinstance(form, Array)}
        self.probe = probe = Probe(worker, example, self.given, offsets, study, self.settled)
        self.extents: dict[str, Any] = {}  # of the integer arrays whose values were seen to end
        self.unbounded: set[str] = set()  # those that were only taken to end at some size
        self.starred: dict[str, int] = {}  # with their ranks in the example
        self._taken: dict[tuple[tuple[str, ...], float], bool] = {}
        self.irregular = False  # a result's shape does not follow from the dimensions alone
        own_names = dict(self._own_names())
        self.fresh = Names([*example.arguments, *own_names.values()])
        self.varies = probe.takes_blanks()
        groups, single = self._groups() if self.varies else ([], [])
        pairs = one_apart(probe, groups) if self.varies else []
        groups += [part for pair in pairs for part in pair if part not in groups]
        self.found = found = named(groups, probe.sizes, own_names, self.fresh)
        for pair in pairs:
            short, long = (found.names.get(part[0], "") for part in pair)
            if short.isidentifier() and long.isidentifier() and long not in found.rules:
                found.rules[long], found.ahead[long] = f"lambda {short}: {short} + 1", short
        self.single = found.names.get(single[0]) if single else None  # it counts one sequence
        for axis, name in found.names.items():
            if probe.sizes[axis] != found.sizes[name]:
                raise UsageError(
                    f"inputs gives the name {name!r} to axes of {probe.sizes[axis]} and of "
                    f"{found.sizes[name]} in the example"
                )
        self.small = learn_rules(found, probe.accepts) if self.varies else dict(found.sizes)
        self.grown = dict(self._grown())  # for each dimension, `small` with that one changed
        modest = sum(array.size for array in example.arrays.values()) <= _MODEST
        self.trial = self.given if modest else self.at(self.small)

    def _groups(self) -> tuple[list[list[Axis]], list[Axis]]:
        probe = self.probe
        groups = tied_axes(probe.sizes, probe.accepts, probe.ignores, probe.ranks)
        free = (axis for axis in probe.totals.values() if axis.position is None)
        groups += [[axis] for axis in free if not any(axis in group for group in groups)]
        single = one_sequence(probe)
        groups = [rest for group in groups if (rest := [a for a in group if a not in single])]
        return with_slack_tied(probe, [*groups, single] if single else groups), single

    def at(self, sizes: Mapping[str, int]) -> dict[str, Any]:
        return self.probe.arguments(self.found.by_axis(sizes))

    def gives_no_new_nan(self, study: Study | None) -> bool:
        return study is not None and (study.finite or not self.study.finite)

    def takes(self, names: tuple[str, ...], value: float) -> bool:
        """Whether those arrays, filled with it, lead to no NaN."""
        if (names, value) not in self._taken:
            filled = {n: np.full(self.trial[n].shape, value, self.given[n].dtype) for n in names}
            study = self.probe.study({**self.trial, **filled})
            self._taken[names, value] = self.gives_no_new_nan(study)
        return self._taken[names, value]

    def shape(self, axes: list[str]) -> str:
        shape = f" {' '.join(axes)} "
        for name, rank in self.starred.items():
            if rank:
                shape = shape.replace(f" {' '.join(axes_of(name, rank))} ", f" *{name} ", 1)
        if any(dimension_of(token) in self.starred for token in shape.split()):
            raise UsageError(
                "a starred name in inputs must stand for the same axes in every array, "
                f"but one has {shape.strip()!r}"
            )
        return shape.strip()

    def own_dtype(self, array: np.ndarray) -> str | None:
        """None where it is the case's."""
        follows = is_float(array.dtype) and array.dtype.name == self.example.dtype
        return None if follows else array.dtype.name

    def dimension_for(self, axis: Axis, size: int | None = None) -> str:
        """Its name. If it is fixed, or no axis at all, a dimension of one size is made for it."""
        if axis in self.found.names:
            return self.found.names[axis]
        name = self.fresh(axis.argument, "range" if axis.position is None else axis.position)
        self.fix(name, size or self.probe.sizes[axis])
        return name

    def free_scalars(self) -> dict[str, int]:
        """Those that may count something, and follow from nothing else."""
        taken = {*self.settled, *self.probe.blanks.summaries}
        return {
            name: value
            for name, value in self.given.items()
            if type(value) is int and value > 1 and name not in taken
            if Axis(name, None) not in self.found.names
        }

    def dimension_of_scalar(self, scalar: str) -> str:
        """Makes a dimension of a count that is no array's axis, as of segments or experts."""
        axis, size = Axis(scalar, None), self.given[scalar]
        name = self.found.names[axis] = self.fresh(scalar, "range")
        for sizes in (self.found.sizes, self.small, *self.grown.values()):
            sizes[name] = size
        self.probe.sizes[axis], self.grown[name] = size, self.small | {name: 2 * size}
        return name

    def fix(self, dimension: str, size: int) -> None:
        self.found.sizes[dimension], self.found.rules[dimension] = size, str(size)

    def _own_names(self) -> Iterator[tuple[Axis, str]]:
        for name, form in self.inputs.items():
            form, shape = Array(form) if isinstance(form, str) else form, self.given[name].shape
            if name in self.probe.offsets:
                shape = (self.probe.sizes[Axis(name, 0)],)
            if not isinstance(form, Array):
                raise UsageError(
                    f"inputs[{name!r}] must be a shape string or a diffcheck.Array, not {form!r}"
                )
            tokens, axes = form.tokens, []
            for token in tokens:
                if token.startswith("*"):
                    rank = self.starred.setdefault(token[1:], len(shape) - len(tokens) + 1)
                axes += axes_of(token[1:], rank) if token.startswith("*") else [token]
            pairs = zip(axes, shape, strict=False)
            if len(axes) != len(shape) or any(a.isdigit() and int(a) != n for a, n in pairs):
                raise UsageError(
                    f"the example's {name} has shape {list(shape)}, which does not fit "
                    f'"{" ".join(tokens)}" in inputs'
                )
            if name in self.probe.ranks:
                yield from ((Axis(name, n), a) for n, a in enumerate(axes) if a != INFERRED)
            if isinstance(form, Offsets):
                yield self.probe.totals[name], form.total

    def _grown(self) -> Iterator[tuple[str, dict[str, int]]]:
        found = self.found
        for name, size in self.small.items():
            others = (2 * size, found.sizes[name], size + 1, size // 2)
            options = (found.changed(self.small, name, n) for n in others if 0 < n != size)
            if sizes := next((s for s in options if self.probe.accepts(found.by_axis(s))), None):
                yield name, sizes
