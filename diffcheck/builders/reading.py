"""Turns what a builder returns into a case, with an operator for that case alone."""

import dataclasses
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..backends.convention import SECOND_FORWARD, Convention, as_pairs, leaves, rebuilt
from ..declare.built import is_constructed
from ..dtypes import FLOATS, narrow, widen
from ..errors import OutsideDomain, UsageError, describe, users_line
from ..generate.arguments import Array, Sizes
from ..generate.by_name import call_by_name
from ..generate.case import Case
from ..generate.choices import listing
from ..generate.layouts import strides_for, takes_effect
from ..infer.example import Example, framework_of, name_of, read_example, whereabouts
from ..infer.operator import ReferenceOperator
from ..infer.pairing import kernel_call
from ..infer.reference_worker import ReferenceWorker
from ..infer.replayer import Study
from ..infer.results import learn_results, noting_draws
from ..oracle.contract import default_contract
from ..vary.draws import FRESH, Draws, Support

_OWN_LAYOUTS = ("transposed", "channels_last")
_TABLES = re.compile(r"weight|^w(\d|_|$)|table|cos|sin|emb|bias|scale|lora|^grad", re.IGNORECASE)


class Read(NamedTuple):
    example: Example
    call: Convention  # the kernel's
    layouts: dict[str, str]  # that the builder gave


def given_by(returned: Any) -> Any:
    """The arguments, by position or by name."""
    is_several = isinstance(returned, (Mapping, tuple, list))
    return (
        returned
        if isinstance(returned, Mapping)
        else tuple(returned)
        if is_several
        else (returned,)
    )


def constructor_arguments(init: Any, values: Mapping[str, Any]) -> Any:
    try:
        given = given_by(call_by_name(init, values) if callable(init) else init)
    except Exception as error:
        raise UsageError(f"init raised {describe(error)}{users_line(error)}") from None
    return ((), dict(given)) if isinstance(given, Mapping) else (given, {})


def construction(given: Any, init: Any) -> str:
    shown = ", ".join([*map(repr, init[0]), *(f"{k}={v!r}" for k, v in init[1].items())])
    return f"{name_of(given)}({shown})"


def _instance(given: Any, init: Any, device: str, dtype: str) -> Any:
    """A module's parameters take the type of its input, unless its constructor chose one."""
    if init is None or not is_constructed(given):
        return given
    try:
        made = given(*init[0], **init[1])
    except Exception as error:
        raise UsageError(
            f"init does not fit: {construction(given, init)} raised {describe(error)}"
            f"{users_line(error)}"
        ) from None
    if hasattr(made, "named_parameters"):
        is_default = {str(p.dtype) for p in made.parameters()} == {"torch.float32"}
        made.to(device)
        if is_default and "torch.float32" not in repr(init):
            made.to(getattr(sys.modules["torch"], dtype))
    return made


def read(
    reference: Any, kernel: Any, given: Any, init: Any, grad: Any, config: list[str], order: int = 1
) -> Read:
    pairs = as_real(given)
    _, device, dtype = whereabouts(pairs)
    reference, kernel = (_instance(each, init, device, dtype) for each in (reference, kernel))
    example = read_example(reference, pairs, grad, may_be_empty=True, order=order)
    own = example.convention
    tree = own.kwargs if isinstance(given, Mapping) else own.args
    at = dict(leaves(given))
    values = {name: at[place] for place, name in leaves(tree) if framework_of(at.get(place))}
    complexes = tuple(name for name, value in values.items() if "complex" in str(value.dtype))
    example.convention = own._replace(complexes=complexes, init=init)
    call = kernel_call(example, reference, kernel, config, None)
    held = own.state.keys() - call.state.keys()
    example.convention = example.convention._replace(
        wanted=tuple(name for name in own.wanted if name not in held)
    )
    layouts = {
        name: layout
        for name, value in values.items()
        for layout in _OWN_LAYOUTS
        if name not in complexes and _has_layout(value, example.arguments[name], layout)
    }
    return Read(example, call, layouts)


def as_real(given: Any) -> Any:
    """With each complex array as pairs, whose float type is then that of the case."""
    return rebuilt(given, lambda _, leaf: _as_leaf(leaf))


def _as_leaf(value: Any) -> Any:
    if framework_of(value) is None or "complex" not in str(value.dtype):
        return value
    if framework_of(value) == "torch":
        return as_pairs(value.detach()).requires_grad_(value.requires_grad)
    return as_pairs(value)


def _has_layout(value: Any, array: np.ndarray, layout: str) -> bool:
    if framework_of(value) == "jax" or not takes_effect(array, layout):
        return False
    own = value.stride() if hasattr(value, "stride") else np.array(value.strides) // value.itemsize
    steps = zip(array.shape, own, strides_for(array, layout), strict=True)
    return all(size == 1 or first == second for size, first, second in steps)


def redraw_parameters(found: Read, draws: Draws, is_own: bool) -> None:
    """A norm's weights start as ones, which would hide a kernel that ignores them."""
    arguments = found.example.arguments
    for name in sorted(found.example.trained & found.call.state.keys()):
        array = arguments[name]
        if array.dtype.name in FLOATS and array.size:
            number = draws.number(Support.NORMAL, array.shape, name)
            wide = widen(array).astype(np.float64)
            values = draws.values(number, wide.mean(), wide.std() or 0.5, FRESH)
            if values is not None and not is_own:
                arguments[name] = narrow(values, array.dtype.name)


def convert(example: Example, dtype: str) -> None:
    own = example.dtype
    for name, array in example.arrays.items():
        if array.dtype.name == own != dtype and name not in example.convention.complexes:
            example.arguments[name] = narrow(widen(array), dtype)


class BuiltOperator(ReferenceOperator):
    """Its one case has no sizes to vary."""

    redraw: Callable[[int], Case | None] = staticmethod(lambda seed: None)

    def __init__(self, worker: ReferenceWorker, found: Read, elements: int) -> None:
        example, own = found.example, found.example.convention
        forms: dict[str, Any] = {
            name: Array(" ".join(map(str, a.shape)), dtype=a.dtype.name)
            if isinstance(a, np.ndarray)
            else listing([None])
            for name, a in example.arguments.items()
        }
        super().__init__(worker, own, forms, {}, example.dtype)
        self.convention = found.call._replace(
            wanted=own.wanted, results=own.results, written=own.written, upstream=own.upstream
        )
        self.example = Case(self.name, example.dtype, {}, example.arguments, found.layouts)
        self._elements = elements
        self.footprint = self.cost
        # These get no other layout, and no NaN in their unused parts.
        self.fixed_layouts = {*own.state, *dict(own.lists), *own.complexes, *found.layouts}
        self.always_contiguous = frozenset({*own.state, *filter(_TABLES.search, self.arrays)})

    def redrawn(self, seed: int) -> Case | None:
        return self.redraw(seed)

    def cost(self, sizes: Sizes) -> int:
        return self._elements


class Operators:
    """Remembers what the reference returns and writes, for each structure of its arguments."""

    def __init__(self, worker: ReferenceWorker) -> None:
        self.worker = worker
        self._known: dict[str, tuple[Convention, list[str]]] = {}
        self._is_random = False  # as it is on the builder's defaults

    def for_case(self, found: Read, draws: Draws, most_work: float) -> tuple[BuiltOperator, float]:
        """With the work of its replay. Raises OutsideDomain if the reference refuses the case."""
        example, worker = found.example, self.worker
        worker.use(example.dtype)
        size = sum(array.size for array in example.arrays.values())
        example.convention = example.convention._replace(is_random=self._is_random)

        def ask() -> Study:
            return worker.ask("steps", example.convention, example.arguments, size=size)

        steps = ask() if self._known else noting_draws(example, ask)
        self._is_random = example.convention.is_random
        work = (len(steps.work) / 200 + sum(n for _, n in steps.work) / 2**20) * (
            3**example.convention.order if example.convention.wanted else 1
        )
        work = max(work, size / 2**20)  # a numpy reference shows no steps
        if work > most_work:
            raise TooMuchWork
        described = worker.ask("describe", example.convention, example.arguments, size=size)
        key = repr(
            (list(example.arguments), example.convention.wanted, list(described), steps.written)
        )
        if key not in self._known:
            learnt = dataclasses.replace(example, arguments=dict(example.arguments))
            usual = worker.expenses.example
            study = learn_results(worker, learnt, default_contract(example.dtype))[1]
            worker.expenses.example = usual or worker.expenses.example
            self._known[key] = learnt.convention, study.rounding_points
        known, points = self._known[key]
        held = example.convention.state.keys() - found.call.state.keys()
        example.convention = example.convention._replace(
            results=known.results,
            written=tuple(name for name in known.written if name not in held),
            upstream=known.upstream,
        )
        for result, name in known.upstream:
            shape, dtype = described[(known.results or {})[result]]
            number = draws.number(Support.NORMAL, shape, name)
            values = draws.values(number, 0, 1, FRESH)
            values = np.resize(np.arange(7) - 2.5, shape) if values is None else values
            example.arguments[name] = narrow(values, dtype)
        if known.upstream and example.framework == "torch":
            example.arguments[SECOND_FORWARD] = draws.seed % 3 == 2
        largest = int(max([size, *(elements for _, elements in steps.held)]))
        operator = BuiltOperator(worker, found, largest)
        operator.rounding_points = points
        return operator, work


class TooMuchWork(OutsideDomain):
    pass
