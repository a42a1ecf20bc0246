"""From a reference and its example to an operator."""

import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..backends.convention import SECOND_FORWARD
from ..dtypes import is_float, widen
from ..errors import UsageError, unknown
from ..inputs.arguments import UNBOUNDED, Array, Offsets, axes_of, dimension_of, dimensions
from ..inputs.case import Case
from ..inputs.choices import listing
from ..inputs.inferred import Frozen, Upstream
from . import values
from .declaration import declaration_of, kept_from_example
from .dimensions import Axis, Dimensions, learn_rules, named, tied_axes
from .example import Example, Names, is_module, name_of
from .host import Host
from .operator import ReferenceOperator
from .pairing import kernel_call
from .probe import Probe
from .results import ask_on_example, learn_results
from .work import Work

_LARGEST = 1e5  # beyond the example's values; past it, a fair rewriting may overflow
_MODEST = 2**18  # elements of an example that is cheap to try other values on
_BACKWARD = 3  # times the forward's work


@dataclass(frozen=True)
class Wishes:
    """The options that bear on what is inferred."""

    inputs: Mapping[str, Any] = field(default_factory=dict)
    dims: Mapping[str, Any] = field(default_factory=dict)
    params: Mapping[str, Any] = field(default_factory=dict)
    config: Mapping[str, Any] = field(default_factory=dict)
    strict: bool = False  # NaN is to be demanded, so it is drawn too
    grad: Any = None


class Inference:
    def __init__(
        self, host: Host, example: Example, reference: Any, kernel: Any, wishes: Wishes
    ) -> None:
        self._host, self._example, self._reference, self._wishes = host, example, reference, wishes
        self.notes: list[str] = []
        self._kernel_call = kernel_call(example, reference, kernel, wishes.config)
        for name in wishes.inputs:
            if name not in example.arrays:
                raise unknown("array", name, example.arrays, "in inputs")
        self._hold_unpaired_state(kernel)
        host.use(example.dtype)
        offsets = [name for name, form in wishes.inputs.items() if isinstance(form, Offsets)]
        self._probe = Probe(host, example, offsets)
        self._described, self._study = learn_results(host, example, self._probe.contract)
        self._drop_what_cannot_be_judged()
        self._vanishing = ask_on_example(host, example, "vet", self._probe.contract)
        self._upstream = {name: result for result, name in example.convention.upstream}
        self._given = {n: a for n, a in example.arguments.items() if n not in self._upstream}
        self._fresh = Names([*example.arguments, *wishes.dims])
        self._starred: dict[str, int] = {}
        self._irregular = False
        self._found, self._small = self._dimensions()
        modest = sum(a.size for a in example.arrays.values()) <= _MODEST
        self._trial = self._given if modest else self._at(self._small)

    def _hold_unpaired_state(self, kernel: Any) -> None:
        example, state = self._example, self._example.convention.state
        self._frozen = {name for name in state if name not in self._kernel_call.state}
        wanted = tuple(name for name in example.convention.wanted if name not in self._frozen)
        example.convention = example.convention._replace(wanted=wanted)
        if self._frozen - example.buffers:
            self.notes.append(
                f"{name_of(kernel)} is no module, so the reference's parameters were held at their "
                "values, and their gradients were not checked"
            )

    def _drop_what_cannot_be_judged(self) -> None:
        convention = self._example.convention
        if lost := [convention.state[n] for n in convention.written if n in self._frozen]:
            self.notes.append(
                f"the kernel has no buffer for {', '.join(lost)}, which the reference updates"
            )
        written = tuple(name for name in convention.written if name not in self._frozen)
        self._example.convention = convention._replace(written=written)
        if not convention.upstream and self._wishes.grad:
            raise UsageError(f"grad= was given, but no result of {self._host.name} has a gradient")
        if (
            not convention.wanted
            and self._wishes.grad is None
            and convention.state.keys() - self._frozen - self._example.buffers
        ):
            self.notes.append(
                "no gradient was checked, as no tensor of the example requires one; "
                "grad=True checks those of the parameters"
            )

    def _at(self, sizes: Mapping[str, int]) -> dict[str, Any]:
        arguments = self._probe.arguments(self._found.by_axis(sizes))
        return {name: value for name, value in arguments.items() if name not in self._upstream}

    def _dimensions(self) -> tuple[Dimensions, dict[str, int]]:
        probe, given = self._probe, dict(self._given_names())
        self._fresh = Names([*self._example.arguments, *given.values()])
        varies = probe.accepts({})
        if not varies:
            self.notes.append("the reference refuses plain values, so sizes were not varied")
        groups = tied_axes(probe.sizes, probe.accepts, probe.ranks) if varies else []
        found = named(groups, probe.sizes, given, self._fresh)
        for axis, name in found.names.items():
            if probe.sizes[axis] != found.sizes[name]:
                raise UsageError(
                    f"inputs gives the name {name!r} to axes of {probe.sizes[axis]} and of "
                    f"{found.sizes[name]} in the example"
                )
        return found, learn_rules(found, probe.accepts) if varies else dict(found.sizes)

    def _given_names(self) -> Iterator[tuple[Axis, str]]:
        for name, form in self._wishes.inputs.items():
            form, shape = Array(form) if isinstance(form, str) else form, self._given[name].shape
            if not isinstance(form, Array):
                raise UsageError(
                    f"inputs[{name!r}] must be a shape string or a diffcheck.Array, not {form!r}"
                )
            tokens, axes = form.tokens, []
            for token in tokens:
                if token.startswith("*"):
                    rank = self._starred.setdefault(token[1:], len(shape) - len(tokens) + 1)
                axes += axes_of(token[1:], rank) if token.startswith("*") else [token]
            pairs = zip(axes, shape, strict=False)
            if len(axes) != len(shape) or any(a.isdigit() and int(a) != n for a, n in pairs):
                raise UsageError(
                    f"the example's {name} has shape {list(shape)}, which does not fit "
                    f'"{" ".join(tokens)}" in inputs'
                )
            if name in self._probe.ranks:
                yield from ((Axis(name, position), axis) for position, axis in enumerate(axes))
            if isinstance(form, Offsets):
                yield self._probe.totals[name], form.total

    def operator(self) -> ReferenceOperator:
        example, found, wishes = self._example, self._found, self._wishes
        grown = dict(self._grown())
        arrays = {name: self._array(name, grown) for name in self._given if name in example.arrays}
        computed = {
            axis.argument: f"lambda {name}: {name}"
            for axis, name in found.names.items()
            if axis.argument not in arrays and name.isidentifier()
        }
        scalars = {
            name: [value] if name in computed or name in wishes.params else self._variants(name)
            for name, value in self._given.items()
            if name not in arrays
        }
        arrays |= {name: self._gradient(name, grown) for name in self._upstream}
        # A third of the cases, and the example's value in half.
        strategies = {n: listing(v[:1] * max(len(v) - 2, 0) + v) for n, v in scalars.items()}
        if self._upstream and example.framework == "torch":
            strategies[SECOND_FORWARD] = listing([False, False, True])
        forms = {n: (arrays | strategies)[n] for n in [*example.arguments, *strategies]}
        used = {name.lstrip("*") for form in arrays.values() for name in form.names}
        rules = {n: rule for n, rule in found.rules.items() if n in used and n not in wishes.dims}
        dims = dict.fromkeys([*self._starred, *self._segmented(arrays)], range(1, UNBOUNDED))
        dims = {name: rule for name, rule in dims.items() if name not in wishes.dims}
        # The text that is printed is the rule itself. Its names are identifiers of our making.
        dims |= {name: eval(rule) for name, rule in rules.items()}
        operator = ReferenceOperator(self._host, example.convention, forms, dims, example.dtype)
        operator.computed = {
            name: eval(rule) for name, rule in computed.items() if name not in wishes.params
        }
        operator.vanishing = frozenset(self._vanishing)
        operator.default_ranks = dict(self._starred)
        own = example.convention
        operator.convention = self._kernel_call._replace(
            wanted=own.wanted, results=own.results, written=own.written, upstream=own.upstream
        )
        operator.always_contiguous = frozenset(own.state)
        operator.largest = max(
            [
                _LARGEST,
                *(
                    4 * _peak(a)
                    for a in example.arrays.values()
                    if is_float(a.dtype) and _peak(a) < _LARGEST**2
                ),
            ]
        )
        sizes = {
            a: found.sizes[a]
            for name in operator.dimensions
            for a in found.sizes
            if dimension_of(a) == name
        }
        arguments = {name: example.arguments.get(name, False) for name in forms}
        operator.example = Case(operator.name, example.dtype, sizes, arguments)
        operator.small_sizes = {axis: self._small.get(axis, size) for axis, size in sizes.items()}
        operator.own_work = self._work(grown)
        chosen = [v for name, v in scalars.items() if len(v) > 1 and type(v[0]) is not float]
        operator.irregular = self._irregular or bool(
            wishes.params.keys() - {n for n, v in scalars.items() if type(v[0]) is float}
        )
        operator.constrained = bool(
            rules or chosen or wishes.inputs or wishes.dims or operator.irregular
        )
        params = computed | {name: repr(v) for name, v in scalars.items() if len(v) > 1}
        shown = {name: form for name, form in arrays.items() if name in self._probe.ranks}
        operator.declaration = declaration_of(shown, rules, params, own)
        operator.kept = kept_from_example(arrays)
        return operator

    @staticmethod
    def _segmented(arrays: Mapping[str, Array]) -> list[str]:
        return [
            name for form in arrays.values() if isinstance(form, Offsets) for name in form.names
        ]

    def _grown(self) -> Iterator[tuple[str, dict[str, int]]]:
        """For each dimension, the small sizes with that one changed."""
        found, small = self._found, self._small
        for name, size in small.items():
            options = (
                found.changed(small, name, n)
                for n in (2 * size, found.sizes[name], size + 1, size // 2)
                if 0 < n != size
            )
            sizes = next((s for s in options if self._probe.accepts(found.by_axis(s))), None)
            if sizes is not None:
                yield name, sizes

    def _work(self, grown: dict[str, dict[str, int]]) -> Work:
        def steps(sizes: Mapping[str, int]) -> list[tuple[str, float]]:
            study = self._probe.study(self._at(sizes)) or self._study
            return study.work * (_BACKWARD if self._upstream else 1)

        others = {n: (s[n] / self._small[n], steps(s)) for n, s in grown.items() if "." not in n}
        return Work(dimensions(self._small), steps(self._small), others)

    def _shape(self, tokens: list[str]) -> str:
        shape = f" {' '.join(tokens)} "
        for name, rank in self._starred.items():
            shape = (
                shape.replace(f" {' '.join(axes_of(name, rank))} ", f" *{name} ", 1)
                if rank
                else shape
            )
        if any(dimension_of(token) in self._starred for token in shape.split()):
            raise UsageError(
                f"a starred name in inputs must stand for the same axes in every array, "
                f"but one has {shape.strip()!r}"
            )
        return shape.strip()

    def _own_dtype(self, array: np.ndarray) -> str | None:
        follows = is_float(array.dtype) and array.dtype.name == self._example.dtype
        return None if follows else array.dtype.name

    def _array(self, name: str, grown: dict[str, dict[str, int]]) -> Array:
        array, given = self._given[name], self._wishes.inputs.get(name)
        example, dtype, names = self._example, self._own_dtype(array), self._found.names
        if isinstance(given, Array):
            return self._as_given(name, given)
        is_statistic = is_float(array.dtype) and (
            name in example.convention.written or array.min() == array.max() or "running" in name
        )
        if name in self._frozen or (name in example.buffers and not is_statistic):
            return Frozen(array, dtype)
        if name in self._probe.offsets:
            count, total = map(self._dimension_for, (Axis(name, 0), self._probe.totals[name]))
            return Offsets(count, total=total, dtype=dtype)
        tokens = [names.get(Axis(name, n), str(size)) for n, size in enumerate(array.shape)]
        shape = given or self._shape(tokens)
        if not is_float(array.dtype):
            return self._integers(name, shape, grown)

        def takes_negatives() -> bool:
            if "var" in name.split("_"):
                return False
            negative = np.full(self._trial[name].shape, -1e3, array.dtype)
            study = self._probe.study({**self._trial, name: negative})
            return study is not None and (study.finite or not self._study.finite)

        learned = name in example.convention.state
        return values.float_form(
            name,
            shape,
            array,
            dtype,
            learned=learned,
            finite=not self._wishes.strict,
            takes_negatives=takes_negatives,
        )

    def _as_given(self, name: str, given: Array) -> Array:
        array, form = self._given[name], copy.copy(given)
        if form.is_float != is_float(array.dtype) and form.dtype is not None:
            raise UsageError(f"the example's {name} holds {array.dtype}, which does not fit inputs")
        form.dtype = self._own_dtype(array) if form.dtype in (None, "int32") else form.dtype
        for dimension in (
            n for n in form.names if n.lstrip("*") == n and n not in self._found.sizes
        ):
            indexed = self._study.indexed.get(name)
            self._found.sizes[dimension] = indexed.size if indexed else int(array.max()) + 1
            self._found.rules[dimension] = str(self._found.sizes[dimension])
        return form

    def _dimension_for(self, axis: Axis, size: int | None = None) -> str:
        """Its name. If it is fixed, or no axis at all, a dimension of one size is made for it."""
        if axis in self._found.names:
            return self._found.names[axis]
        name, size = (
            self._fresh(axis.argument, "range" if axis.position is None else 0),
            size or self._probe.sizes[axis],
        )
        self._found.sizes[name], self._found.rules[name] = size, str(size)
        return name

    def _integers(self, name: str, shape: str, grown: dict[str, dict[str, int]]) -> Array:
        array, found, indexed = self._given[name], self._found, self._study.indexed.get(name)
        if array.dtype.kind == "b":
            return values.plain_integer_form(shape, array)
        pad = values.sentinel_of(array, self._numbers_nearby())
        valid = array[array != pad]
        if not valid.size or valid.min() < 0:
            return values.plain_integer_form(shape, array)
        if indexed is not None and valid.max() < indexed.size:
            studies = {d: self._probe.study(self._at(sizes)) for d, sizes in grown.items()}
            lengths = {d: s.indexed.get(name, indexed).size for d, s in studies.items() if s}
            moved = [d for d, length in lengths.items() if length != self._indexed_length(name)]
            into = next(
                (d for d in moved if found.sizes[d] == indexed.size and lengths[d] == grown[d][d]),
                None,
            )
            if moved and into is None:  # a product of sizes, as in a flattened cache
                into = self._flattened(name, moved, indexed.size)
            into = into or self._counted_by_scalar(name, indexed.size, grown)
            into = into or self._dimension_for(Axis(name, None), indexed.size)
            return values.index_form(shape, array, into, indexed.size, pad, indexed.overwrites)
        # Nothing is seen to be indexed, but labels and lengths are also compared with a count.
        most = int(valid.max())
        near = [d for d, n in found.sizes.items() if most <= n <= 2 * most + 2 and d.isidentifier()]
        near.sort(key=lambda d: (d in shape.split(), found.sizes[d]))
        if not near or array.itemsize == 1:
            return values.plain_integer_form(shape, array)
        if pad is None and values.counts_something(name, array, found.sizes[near[0]]):
            return values.length_form(shape, array, near[0])
        return values.index_form(shape, array, near[0], found.sizes[near[0]], pad, False)

    def _indexed_length(self, name: str) -> int:
        study = self._probe.study(self._at(self._small)) or self._study
        return study.indexed.get(name, self._study.indexed[name]).size

    def _counted_by_scalar(
        self, name: str, size: int, grown: dict[str, dict[str, int]]
    ) -> str | None:
        """A dimension for an integer argument, such as a number of segments, that is indexed."""
        for scalar, value in self._given.items():
            axis = Axis(scalar, None)
            if type(value) is int and value == size and axis not in self._found.names:
                study = self._probe.study({**self._at(self._small), scalar: 2 * size})
                if study and name in study.indexed and study.indexed[name].size == 2 * size:
                    into = self._found.names[axis] = self._fresh(name, "range")
                    for sizes in (self._found.sizes, self._small, *grown.values()):
                        sizes[into] = size
                    self._probe.sizes[axis], grown[into] = size, self._small | {into: 2 * size}
                    return into
        return None

    def _flattened(self, name: str, factors: list[str], size: int) -> str:
        """A dimension for indices that is at most the length which they index."""
        found = self._found
        factors = [d for d in factors if d not in found.follows.values() and d.isidentifier()]
        into, product = (
            self._dimension_for(Axis(name, None), size),
            math.prod(found.sizes[d] for d in factors),
        )
        if factors and size % product == 0:
            terms = [str(size // product)] * (size > product) + factors
            found.rules[into] = f"lambda {', '.join(factors)}: {' * '.join(terms)}"
        return into

    def _numbers_nearby(self) -> list[Any]:
        reference = self._reference
        modules = list(reference.modules()) if is_module(reference) else []
        function = getattr(reference, "forward", getattr(reference, "func", reference))
        written = getattr(getattr(function, "__code__", None), "co_consts", ())
        held = [getattr(module, "ignore_index", None) for module in modules]
        bound = getattr(reference, "keywords", {}).values()
        return [*self._given.values(), *bound, *self._example.defaults, *held, *written]

    def _variants(self, name: str) -> list[Any]:
        """The example's value, and others on which the reference gives results of the same kind."""
        value, usual = self._given[name], self._probe.describe_call(self._trial)
        accepted = [value]
        for variant in values.scalar_variants(value) if usual is not None else ():
            arguments = {**self._trial, name: variant}
            described = self._probe.describe_call(arguments)
            if (
                described is None
                or usual is None
                or [d for _, d in described.values()] != [d for _, d in usual.values()]
            ):
                continue
            study = self._probe.study(arguments)
            if (
                study
                and (study.finite or not self._study.finite)
                and set(study.written) <= set(self._study.written)
            ):
                accepted.append(variant)
                self._irregular |= described != usual
        return accepted

    def _gradient(self, name: str, grown: dict[str, dict[str, int]]) -> Array:
        found, result = self._found, self._upstream[name]
        shape = self._described[result][0]
        seen: list[tuple[Mapping[str, int], tuple[int, ...]]] = [(found.sizes, shape)]
        for sizes in (self._small, *grown.values()):
            described = self._probe.describe(found.by_axis(sizes))
            seen += [(sizes, described[result][0])] if described else []
        self._irregular |= any(len(own) != len(shape) for _, own in seen)
        seen = [pair for pair in seen if len(pair[1]) == len(shape)]
        tokens: list[str] = []
        for axis, size in enumerate(shape):
            same = (d for d in self._small if all(sizes[d] == own[axis] for sizes, own in seen))
            fixed = str(size) if all(own[axis] == size for _, own in seen) else None
            token = next(same, fixed)
            if token is None:
                self._irregular = True
                moved = (
                    d
                    for d in grown
                    if "." not in d and d not in (*tokens, *self._starred)
                    for sizes, own in seen[2:]
                    if sizes is grown[d] and own[axis] != seen[1][1][axis]
                )
                token = next(moved, "7")
            tokens.append(token)
        dtype = self._own_dtype(self._example.arguments[name])
        return Upstream(self._shape(tokens), dtype=dtype, finite=True)


def _peak(array: np.ndarray) -> float:
    values = np.abs(widen(array))
    return float(values.max(where=np.isfinite(values), initial=0))
