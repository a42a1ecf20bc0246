"""The front end for JAX references: a jaxpr, with its backward, run one primitive at a time."""

import functools
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from ...backends import get_backend
from ...backends.convention import Convention
from ...backends.jax_call import call_jax, jax_outputs
from ...dtypes import FLOATS, is_16_bit
from ...generate.seeds import DRAWS
from ..contract import Arithmetic, Contract
from .arrays import Arrays
from .jax_draws import drawn, has_keys, is_a_draw
from .jax_nested import body_of, wide_type
from .jax_primitives import function_for
from .jax_steps import rule_of, step_of
from .noise import Noise
from .recording import (
    MULTIPLIES_PER_ELEMENT,
    Arguments,
    Described,
    FrontEnd,
    IsRandom,
    Recording,
    Segments,
    Unreplayable,
    chosen_from,
)
from .rules import EXACT, MULTIPLY, OPAQUE, Step
from .values import Function, InDoubt, Value

_OPAQUE = ("pallas_call", "pure_callback", "io_callback", "ffi_call")
_MOST_TURNS = 100_000  # of a while loop
_USUAL_TURNS = 16
_MOST_TRACES = 64


def _scan_counts(params: Any) -> tuple[int, int]:
    """Its constants and its carried values."""
    if "num_consts" in params:
        return params["num_consts"], params["num_carry"]
    constants, carried, _ = params["ft_in"].unpack()  # since JAX 0.11
    return len(list(constants)), len(list(carried))


def _moved(noise: Noise, function: Callable[..., Any], *operands: Value) -> Value:
    """The result of a step that does not round."""
    return noise.apply(Step(EXACT, None), lambda *samples: [function(*samples)], operands)[0]


def _sort_with_labels(
    step: Step, function: Function, operands: list[Value], noise: Noise
) -> list[Value]:
    """An argsort sorts positions along with its keys, and for a descending one both reversed."""
    assert step.selecting is not None
    axis, labels = step.selecting.axis, operands[1].samples[0]
    back = np.argsort(labels, axis)
    shared = all(sample is labels for sample in operands[1].samples)
    if not shared or labels.dtype.kind not in "iu" or (np.argsort(back, axis) != labels).any():
        return noise.apply(step._replace(selecting=None), function, operands)
    keys = [_moved(noise, lambda x: np.take_along_axis(x, back, axis), operands[0])]
    return noise.apply(step, lambda x: function(np.take_along_axis(x, labels, axis), labels), keys)


class Traced(Recording):
    """One jaxpr serves all cases of a shape, each of which gets it `on` its own arguments."""

    def __init__(
        self, closed: Any, names: Sequence[str], upstream: Collection[str], on_gpu: bool
    ) -> None:
        super().__init__()
        self._closed, self._names, self._upstream, self._on_gpu = closed, names, upstream, on_gpu
        self.draw: str | None = None  # the first primitive that is random
        self._steps: dict[int, tuple[Step, Function]] = {}
        self._bodies: dict[int, tuple[Any, list[int]]] = {}
        self._last_uses: dict[int, dict[Any, int]] = {}
        self._shapes = {n: aval.shape for n, aval in zip(names, closed.in_avals, strict=True)}
        self.dtypes = [aval.dtype.name for aval in closed.out_avals]
        self._survey(closed, [frozenset([name]) for name in names], 1)

    @functools.cached_property
    def text(self) -> tuple[str, list[np.ndarray]]:
        """With its constants, and without the addresses of functions."""
        return re.sub(r" at 0x\w+", "", str(self._closed)), [*map(np.asarray, self._closed.consts)]

    def _survey(
        self, closed: Any, origins: list[frozenset[str]], turns: int
    ) -> list[frozenset[str]]:
        """Notes the work of each step, and which integer arguments index what."""
        jaxpr = getattr(closed, "jaxpr", closed)
        known = dict(zip(jaxpr.invars, origins, strict=True))

        def origin(var: Any) -> frozenset[str]:
            plain = isinstance(var, Literal) or getattr(var.aval.dtype, "kind", "key") not in (
                "i",
                "u",
            )
            return frozenset() if plain else known.get(var, frozenset())

        for equation in jaxpr.eqns:
            name, params = equation.primitive.name, equation.params
            if name.startswith(("threefry", "rng_")):
                raise Unreplayable(f"calls {name}, whose draws cannot be replayed. Use jax.random")
            if name in _OPAQUE:
                raise Unreplayable(f"calls {name}, which cannot run in float64")
            given = [origin(var) for var in equation.invars]
            results = [frozenset().union(*given)] * len(equation.outvars)
            if body := body_of(equation):
                self._bodies[id(equation)] = body
                results = self._survey(body[0], [given[place] for place in body[1]], turns)
            elif name == "scan":
                self.looped = True
                self._survey(params["jaxpr"], given, turns * params["length"])
            elif name == "while":
                self.looped = True
                loop, condition = params["body_jaxpr"], params["cond_jaxpr"]
                self._survey(loop, given[params["cond_nconsts"] :], turns * _USUAL_TURNS)
                self._survey(condition, [frozenset()] * len(condition.in_avals), turns)
            elif name == "cond":
                for branch in params["branches"]:
                    self._survey(branch, given[1:], turns)
            elif has_keys(equation):
                self.draw = self.draw or (name if is_a_draw(equation) else None)
                results = [frozenset()] * len(results)
            elif equation.outvars:
                self._note(equation, given, turns)
                if how := self._steps[id(equation)][0].selecting:
                    length = equation.invars[0].aval.shape[how.axis]
                    results = [frozenset([chosen_from(length)])] * len(results)
            known.update(zip(equation.outvars, results, strict=True))
        return [origin(var) for var in jaxpr.outvars]

    def _note(self, equation: Any, origins: list[frozenset[str]], turns: int) -> None:
        name, step = equation.primitive.name, step_of(equation, self._on_gpu)
        self._steps[id(equation)] = step, function_for(equation)
        if step.rule is OPAQUE and step.dtype and rule_of(equation) is None:
            self.unknown.add(name)
        sizes = [var.aval.size for var in (*equation.invars, *equation.outvars)]
        terms = step.terms if name == "dot_general" else 0
        if name.startswith("conv_"):
            terms = sizes[1] // 4
        self.work += [(name, max(sizes) + sizes[-1] * terms / MULTIPLIES_PER_ELEMENT)] * turns
        self.held.append((name, sizes[-1]))
        if name.startswith("ragged_dot"):
            numbers = equation.params.get("ragged_dot_dimension_numbers")
            axis = numbers.lhs_ragged_dimensions[0] if numbers else 0
            total = equation.invars[0].aval.shape[axis]
            for origin in origins[2] - self.indexed.keys():
                if self._shapes.get(origin) == equation.invars[2].aval.shape:
                    self.segments[origin] = Segments("sizes", total)
        if name == "gather" or name.startswith("scatter"):
            numbers = equation.params["dimension_numbers"]
            axes: Any = getattr(numbers, "start_index_map", None) or getattr(
                numbers, "scatter_dims_to_operand_dims", ()
            )
            if len(axes) == 1:
                size = equation.invars[0].aval.shape[axes[0]]
                for origin in origins[1]:
                    self.note_index(origin, size, overwrites=name == "scatter")

    def replay(self, noise: Noise, masks: Collection[str]) -> list[Value]:
        inputs = [noise.given(self.arguments[name], name in masks) for name in self._names]
        for name, value in zip(self._names, inputs, strict=True):
            value.in_backward = name in self._upstream
        return self._run(self._closed, inputs, noise)

    def _run(self, closed: Any, inputs: Sequence[Value], noise: Noise) -> list[Value]:
        jaxpr = getattr(closed, "jaxpr", closed)
        values = dict(zip(jaxpr.invars, inputs, strict=True))
        for var, constant in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            values[var] = _constant(noise, constant, var.aval)

        def read(var: Any) -> Value:
            return _constant(noise, var.val, var.aval) if isinstance(var, Literal) else values[var]

        last_use = self._last_uses.get(id(jaxpr))
        if last_use is None:
            uses = [*(equation.invars for equation in jaxpr.eqns), jaxpr.outvars]
            last_use = {id(var): place for place, used in enumerate(uses) for var in used}
            self._last_uses[id(jaxpr)] = last_use
        for place, equation in enumerate(jaxpr.eqns):
            if equation.outvars:
                results = self._equation(equation, [read(var) for var in equation.invars], noise)
                values.update(zip(equation.outvars, results, strict=True))
            for var in (*equation.invars, *equation.outvars):
                if last_use.get(id(var), place) == place and not isinstance(var, Literal):
                    values.pop(var, None)
        return [read(var) for var in jaxpr.outvars]

    def _equation(self, equation: Any, operands: list[Value], noise: Noise) -> list[Value]:
        name, params = equation.primitive.name, equation.params
        if body := self._bodies.get(id(equation)):
            return self._run(body[0], [operands[place] for place in body[1]], noise)
        if name == "scatter-sub":  # it is run as a sum, whose terms' sizes add up
            operands[2] = _moved(noise, lambda x: np.asarray(-x), operands[2])
        if name == "scan":
            return self._scan(equation, operands, noise)
        if name == "while":
            return self._while(params, operands, noise)
        if name != "cond" and id(equation) not in self._steps:
            return [noise.constant(x) for x in drawn(equation, self.arguments.get(DRAWS))]
        if name == "sort" and self._steps[id(equation)][0].selecting:
            return _sort_with_labels(*self._steps[id(equation)], operands, noise)
        if name != "cond":
            return noise.apply(*self._steps[id(equation)], operands)
        # Each sample takes its own branch.
        taken = [int(sample) for sample in operands[0].samples]
        branches = {n: self._run(params["branches"][n], operands[1:], noise) for n in set(taken)}
        return _by_sample([branches[number] for number in taken])

    def _scan(self, equation: Any, operands: list[Value], noise: Noise) -> list[Value]:
        params, (fixed, count) = equation.params, _scan_counts(equation.params)
        carried, sliced = operands[fixed : fixed + count], operands[fixed + count :]
        order = -1 if params["reverse"] else 1
        turns = []
        for turn in range(params["length"])[::order]:
            rows = [value.part(turn) for value in sliced]
            results = self._run(params["jaxpr"], [*operands[:fixed], *carried, *rows], noise)
            carried = results[:count]
            turns.append(results[count:])
        stacked = [
            _moved(noise, lambda *rows: np.stack(rows), *(turn[n] for turn in turns[::order]))
            if turns
            else noise.constant(np.zeros(var.aval.shape, wide_type(var.aval.dtype)))
            for n, var in enumerate(equation.outvars[count:])
        ]
        return [*carried, *stacked]

    def _while(self, params: Any, operands: list[Value], noise: Noise) -> list[Value]:
        """Each sample leaves the loop in its own turn."""
        asking, fixed = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        carried = operands[fixed:]
        for _ in range(_MOST_TURNS):
            (going,) = self._run(params["cond_jaxpr"], [*operands[:asking], *carried], noise)
            if not any(sample.any() for sample in going.samples):
                return carried
            after = self._run(params["body_jaxpr"], [*operands[asking:fixed], *carried], noise)
            pairs = zip(after, carried, strict=True)
            carried = [_moved(noise, _where_going, going, new, old) for new, old in pairs]
        if going.samples[0].any():
            raise ValueError(f"its while loop does not end within {_MOST_TURNS:,} turns")
        raise InDoubt


def _where_going(going: Any, new: Any, old: Any) -> Any:
    """Under vmap each row has a condition of its own."""
    return np.where(going.reshape(going.shape + (1,) * (new.ndim - going.ndim)), new, old)


def _by_sample(results: list[list[Value]]) -> list[Value]:
    """From each sample's own list of values, that sample."""
    return [
        Value([value.samples[sample] for sample, value in enumerate(same)], same[0].storage)
        for same in zip(*results, strict=True)
    ]


def _constant(noise: Noise, constant: Any, aval: Any) -> Value:
    if not isinstance(aval.dtype, np.dtype):  # a key, of which only the shape is needed
        return noise.constant(np.zeros(aval.shape, np.uint32))
    wide = np.asarray(constant).astype(wide_type(aval.dtype))
    value, dtype = noise.constant(wide), aval.dtype.name
    if dtype in FLOATS and is_16_bit(dtype) and not wide.ndim and wide * 16 != np.rint(wide * 16):
        # JAX has rounded a Python number to the operand's type, and a kernel may not.
        return noise.apply(Step(MULTIPLY, dtype), lambda x: [x], [value])[0]
    return value


class JaxFrontEnd(FrontEnd):
    def __init__(self, reference: Any, device: str) -> None:
        self._reference, self._device = reference, device
        self.arrays = Arrays()
        self._traces: dict[str, Traced] = {}
        self._described: dict[str, dict[Any, Described]] = {}

    def _abstract(self, arguments: Arguments) -> tuple[dict[str, Any], dict[str, Any]]:
        arrays = {n: a for n, a in arguments.items() if isinstance(a, np.ndarray)}
        shapes = {name: jax.ShapeDtypeStruct(a.shape, a.dtype) for name, a in arrays.items()}
        return shapes, {name: a for name, a in arguments.items() if name not in (*arrays, DRAWS)}

    def describe(self, convention: Convention, arguments: Arguments) -> dict[Any, Described]:
        shapes, scalars = self._abstract(arguments)
        key = repr((convention, shapes, scalars))
        names: list[Any] = []

        def forward(arrays: dict[str, Any]) -> list[Any]:
            results = convention.named(convention.call(self._reference, scalars | arrays))
            names.extend(results)
            return list(results.values())

        if key not in self._described:
            pairs = zip(jax.eval_shape(forward, shapes), names, strict=True)
            self._described[key] = {name: (x.shape, x.dtype.name) for x, name in pairs}
        return self._described[key]

    def differentiable(self, convention: Convention, arguments: Arguments) -> list[Any]:
        described = self.describe(convention, arguments)
        return [name for name, (_, dtype) in described.items() if dtype in FLOATS]

    def own(self, convention: Convention, arguments: Arguments) -> list[np.ndarray]:
        if convention.is_random:  # a real call would make other draws
            recording = self.record(convention, arguments)
            pairs = zip(self._exactly(recording), recording.dtypes, strict=True)
            return [np.asarray(value).astype(dtype) for value, dtype in pairs]
        place = functools.partial(get_backend("jax").to_device, device=self._device)
        values = {n: place(a) if isinstance(a, np.ndarray) else a for n, a in arguments.items()}
        return [np.asarray(x) for x in call_jax(self._reference, convention, values, {})]

    def evidence(self, convention: Convention, arguments: Arguments) -> Any:
        return self._traced(convention, arguments).text

    def vetted(self, convention: Convention, arguments: Arguments) -> list[list[np.ndarray]]:
        """A second trace differs if Python draws random numbers, and needs no compiling."""
        self._traces.clear()
        return [self._exactly(self.record(convention, arguments))]

    def _exactly(self, recording: Recording) -> list[np.ndarray]:
        noise = Noise(self.arrays, Arithmetic(Contract("float64", "float64")), (), 0)
        return [value.samples[0] for value in recording.replay(noise, ())]

    def record(self, convention: Convention, arguments: Arguments, nudge: float = 0.0) -> Recording:
        return self._traced(convention, arguments).on(arguments)

    def _traced(self, convention: Convention, arguments: Arguments) -> Traced:
        shapes, scalars = self._abstract(arguments)
        key = repr((convention, shapes, scalars))
        if key not in self._traces:
            function = functools.partial(jax_outputs, self._reference, convention, scalars, {})
            closed = jax.make_jaxpr(
                lambda *arrays: function(dict(zip(shapes, arrays, strict=True)))
            )(*shapes.values())
            if len(self._traces) >= _MOST_TRACES:
                self._traces.clear()
            upstream = [name for _, name in convention.upstream]
            self._traces[key] = Traced(closed, list(shapes), upstream, self._device != "cpu")
        if (draw := self._traces[key].draw) and not convention.is_random:
            raise IsRandom(draw)
        return self._traces[key]
