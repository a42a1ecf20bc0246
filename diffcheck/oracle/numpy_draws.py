"""Finds out whether a numpy function draws random numbers, and makes its draws repeatable."""

import contextlib
import inspect
import random
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..errors import is_users
from ..generate.seeds import named_seeds

_GENERATORS = (np.random.Generator, np.random.RandomState)
_METHODS = [name for name in dir(np.random.RandomState) if name in vars(np.random)]
_FUNCTIONS = [name for name in _METHODS if not name.startswith("_") and "state" not in name]
_default_rng, _RandomState = np.random.default_rng, np.random.RandomState
_LEAST = 2.0**-24


class _Source:
    """Stands for every generator. Each draw is its lowest for a `pin` of 0, its highest for 1."""

    def __init__(self, pin: int | None) -> None:
        self._pin, seed = pin, 2 if pin is None else pin
        self._real = _default_rng(seed), _RandomState(seed)
        self.has_drawn = self.was_seeded = False

    def seed(self, seed: Any = None) -> "_Source":
        self.was_seeded |= seed is not None
        return self

    def __getattr__(self, name: str) -> Any:
        real = getattr(next((x for x in self._real if hasattr(x, name)), self._real[0]), name)

        def draw(*args: Any, **kwargs: Any) -> Any:
            self.has_drawn, sample = True, real(*args, **kwargs)
            if self._pin is None or (ends := _ENDS.get(name)) is None:
                return sample
            end = np.asarray(ends(*args, **kwargs)[self._pin])
            return np.broadcast_to(end, np.shape(sample)).astype(np.asarray(sample).dtype)[()]

        return draw


def _uniform(low: Any = 0.0, high: Any = 1.0, *_: Any, **__: Any) -> tuple[Any, Any]:
    return low + (high - low) * _LEAST, high - (high - low) * _LEAST


def _integers(low: Any, high: Any = None, *_: Any, **options: Any) -> tuple[Any, Any]:
    low, high = (0, low) if high is None else (low, high)
    return low, high - (not options.get("endpoint"))


def _binomial(n: Any, p: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
    return n * (np.asarray(p) > 0), n * (np.asarray(p) >= 1)


_ENDS: dict[str, Callable[..., tuple[Any, Any]]] = {
    **dict.fromkeys(("rand", "random", "random_sample"), lambda *_, **__: _uniform()),
    **dict.fromkeys(("integers", "randint"), _integers),
    "uniform": _uniform,
    "binomial": _binomial,
}


def pinned(function: Callable[..., Any], pin: int | None) -> Callable[..., Any]:
    return lambda *args, **kwargs: _called(function, _Source(pin), args, kwargs)


def is_random(
    function: Callable[..., Any],
    call: Callable[[Callable[..., Any]], object],
    arguments: Mapping[str, Any],
) -> bool:
    """`call` calls it with `arguments`. What it draws from a seed of its own is only a constant."""
    source = _Source(None)
    call(lambda *args, **kwargs: _called(function, source, args, kwargs))
    return source.has_drawn and (not source.was_seeded or bool(named_seeds(arguments)))


def may_draw(function: Callable[..., Any], arguments: Mapping[str, Any]) -> bool:
    """By the names in its code, which saves most functions a call."""
    if any(isinstance(value, _GENERATORS) for value in arguments.values()):
        return True
    return any("random" in names or held for _, names, held in _reached(function))


def seed_generators(function: Callable[..., Any], seed: int) -> None:
    """The global ones, and those that its module keeps."""
    random.seed(seed)
    np.random.seed(seed)
    for namespace, _, held in _reached(function):
        for generator in (namespace[name] for name in held):
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)(seed).state


def _called(function: Callable[..., Any], source: _Source, args: Any, kwargs: Any) -> Any:
    def given(value: Any) -> Any:
        return source if isinstance(value, _GENERATORS) else value

    stand_ins = {name: getattr(source, name) for name in _FUNCTIONS}
    stand_ins |= dict.fromkeys(("default_rng", "RandomState"), source.seed)
    with contextlib.ExitStack() as undo:
        for namespace, _, held in list(_reached(function)):
            own = {n: source.seed if namespace[n] is _default_rng else source for n in held}
            undo.callback(namespace.update, {name: namespace[name] for name in own})
            namespace.update(own)
        undo.callback(vars(np.random).update, {name: vars(np.random)[name] for name in stand_ins})
        vars(np.random).update(stand_ins)
        return function(*map(given, args), **{key: given(value) for key, value in kwargs.items()})


def _reached(function: Any) -> Iterator[tuple[dict[str, Any], set[str], list[str]]]:
    """For it and the user's functions that it names: globals, names, and those of generators."""
    waiting, seen = [getattr(function, "func", function)], set()
    while waiting:
        if not inspect.isfunction(each := waiting.pop()) or each in seen:
            continue
        seen.add(each)
        names, namespace = set(_names_in(each.__code__)), each.__globals__
        values = {name: namespace[name] for name in names if name in namespace}
        held = [n for n, v in values.items() if isinstance(v, _GENERATORS) or v is _default_rng]
        yield namespace, names, held
        callees = filter(inspect.isfunction, values.values())
        waiting += [callee for callee in callees if is_users(callee.__code__.co_filename)]


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names_in(inner)
