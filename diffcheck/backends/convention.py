"""How flat, named arguments make a call to a reference or its kernel. Reproducers carry a copy."""

import copy
import dataclasses
import math
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..faults import Kind

Place = tuple[Any, ...]  # the keys and positions that lead to a leaf

SECOND_FORWARD = "second_forward"  # an argument: whether another call comes before the backward

_CLOSED = (str, int, float, types.NoneType, types.ModuleType)
_MOST_INSTANCES = 4
_instances: dict[tuple[type, str], Any] = {}


class Misfit(Exception):
    """A call breaks the convention: mostly, a result is not built as the reference's is."""

    def __init__(self, message: str, kind: Kind = Kind.SHAPE) -> None:
        super().__init__(message)
        self.kind = kind


class Convention(NamedTuple):
    args: tuple[Any, ...]  # nested as the example is, with a name at each leaf
    kwargs: Mapping[str, Any]
    state: Mapping[str, str]  # by name, what a module calls that parameter or buffer
    wanted: tuple[str, ...] = ()  # the arguments that require a gradient
    results: Mapping[str, Place] | None = None  # None until the reference has been called
    written: tuple[str, ...] = ()  # the arguments that the reference writes into
    upstream: tuple[tuple[str, str], ...] = ()  # results, each with its gradient's argument
    lists: tuple[tuple[str, str], ...] = ()  # integer arrays that are passed as a "list" or "tuple"
    complexes: tuple[str, ...] = ()  # arrays of pairs that are passed as complex numbers
    init: tuple[tuple[Any, ...], Mapping[str, Any]] | None = None  # for a function that is a class
    keys: tuple[str, ...] = ()  # arrays of bits that are passed as JAX's typed keys
    is_random: bool = False
    order: int = 1  # of the highest derivative

    @property
    def outputs(self) -> list[str]:
        """All that is judged, in the order in which a call gives it."""
        gradients = [f"grad_{name}" for name in self.wanted if self.upstream]
        return [*(self.results or ()), *self.written, *gradients, *self.second_derivatives]

    @property
    def second_derivatives(self) -> list[str]:
        """Of the gradients' products with `direction`, by each input and each upstream gradient."""
        by = (*self.wanted, *(name for _, name in self.upstream))
        return [f"grad2_{name}" for name in by if self.upstream and self.order > 1]

    def call(self, function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
        for name, kind in self.lists:
            values = {**values, name: (list if kind == "list" else tuple)(values[name].tolist())}
        values = {**values, **{name: _as_complex(values[name]) for name in self.complexes}}
        for name in self.keys:
            values = {**values, name: sys.modules["jax"].random.wrap_key_data(values[name])}
        return self.instance(function)(*filled(self.args, values), **filled(self.kwargs, values))

    def instance(self, function: Any) -> Any:
        """What is called. A module gets its state with each call, so it is built only once."""
        if self.init is None or not isinstance(function, type):
            return function
        if (key := (function, repr(self.init))) not in _instances:
            if len(_instances) >= _MOST_INSTANCES:
                del _instances[next(iter(_instances))]
            _instances[key] = function(*self.init[0], **self.init[1])
        return _instances[key]

    def named(self, result: Any) -> dict[Any, Any]:
        """The parts of a result by name, or by place while they have no names."""
        found = {place: as_pairs(leaf) for place, leaf in leaves(result) if leaf is not None}
        if self.results is None:
            return found
        if self.results and found.keys() != set(self.results.values()):
            shown = [
                ", ".join("result" + "".join(f"[{key!r}]" for key in place) for place in places)
                for places in (found, self.results.values())
            ]
            raise Misfit(f"returned {shown[0] or 'nothing'}, where the reference has {shown[1]}")
        return {name: found[place] for name, place in self.results.items()}


def direction(shape: Any, number: int) -> np.ndarray:
    """What the gradient of that number is multiplied by, to be differentiated again.

    It has no 0 and no short period, and is exact in every float type.
    """
    mixed = (np.arange(math.prod(shape), dtype=np.uint64) + np.uint64(7919 * number + 1)) ** 2
    steps = (mixed * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(60)
    return ((steps.astype(np.float32) - 7.5) / 4).reshape(shape)


def leaves(tree: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    if (parts := _parts_of(tree)) is None:
        yield place, tree
    for key, part in parts or ():
        yield from leaves(part, (*place, key))


def rebuilt(tree: Any, change: Callable[[Place, Any], Any], place: Place = ()) -> Any:
    if (parts := _parts_of(tree)) is None:
        return change(place, tree)
    new = {key: rebuilt(part, change, (*place, key)) for key, part in parts}
    if isinstance(tree, Mapping):
        return new
    if isinstance(tree, (tuple, list)):
        return getattr(tree, "_make", list if isinstance(tree, list) else tuple)(new.values())
    twin = copy.copy(tree)
    for key, part in new.items():
        object.__setattr__(twin, key, part)  # it may be frozen
    return twin


def _parts_of(tree: Any, depth: int = 4) -> list[tuple[Any, Any]] | None:
    """None for a leaf. An object is opened if it holds an array, or has a name at each leaf."""
    if isinstance(tree, (Mapping, tuple, list)):
        return list(tree.items() if isinstance(tree, Mapping) else enumerate(tree))
    if not depth or isinstance(tree, _CLOSED) or callable(tree) or hasattr(type(tree), "shape"):
        return None
    slots = [f.name for f in dataclasses.fields(tree)] if dataclasses.is_dataclass(tree) else []
    parts = {n: getattr(tree, n) for n in slots if hasattr(tree, n)} | getattr(tree, "__dict__", {})
    inside, pending = [], list(parts.values())
    while pending:
        deeper = _parts_of(part := pending.pop(), depth - 1)
        inside += [part] if deeper is None else []
        pending += [each for _, each in deeper or ()]
    has_array = any(hasattr(type(x), "shape") and hasattr(x, "__dlpack__") for x in inside)
    is_open = has_array or (inside and all(type(x) is str for x in inside))
    return list(parts.items()) if is_open else None


def as_pairs(x: Any) -> Any:
    """A complex array as a real one, with a last axis of two. Anything else as it is."""
    if "complex" not in str(getattr(x, "dtype", "")):
        return x
    if hasattr(x, "resolve_conj"):
        return sys.modules["torch"].view_as_real(x.resolve_conj())
    return x.__array_namespace__().stack([x.real, x.imag], axis=-1)


def _as_complex(x: Any) -> Any:
    is_torchs = hasattr(x, "resolve_conj")
    return sys.modules["torch"].view_as_complex(x) if is_torchs else x[..., 0] + 1j * x[..., 1]


def filled(tree: Any, values: Mapping[str, Any]) -> Any:
    return rebuilt(tree, lambda _, name: values[name])


def call_forward(
    function: Callable[..., Any],
    convention: Convention,
    values: Mapping[str, Any],
    config: Mapping[str, Any],
) -> list[Any]:
    """For a framework that has no gradients."""
    function = convention.instance(function)
    result = convention.call(lambda *args, **kwargs: function(*args, **kwargs, **config), values)
    return [*convention.named(result).values(), *(values[name] for name in convention.written)]
