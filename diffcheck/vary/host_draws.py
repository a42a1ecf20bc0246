"""Puts patterns into the random draws of Python, numpy and JAX, and seeds every generator."""

import contextlib
import functools
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import numpy as np

from .draws import Draws, Support

Numbers = Callable[..., tuple[Any, Any]]  # from a call's arguments, those of `Draws.values`
Table = Mapping[str, tuple[Support, Numbers]]

_TELLING = 16  # elements, which tell one draw from another


def _standard(*args: Any, **kwargs: Any) -> tuple[int, int]:
    return 0, 1


def _half_open(low: Any, high: Any = None, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
    low, high = (0, low) if high is None else (low, high)
    return low, high + bool(kwargs.get("endpoint"))


def _count(x: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
    return 0, None if np.ndim(x) else x


_OF_NUMPY: Table = {
    **dict.fromkeys(("randn", "standard_normal"), (Support.NORMAL, _standard)),
    **dict.fromkeys(("rand", "random", "random_sample"), (Support.UNIFORM, _standard)),
    **dict.fromkeys(("randint", "integers"), (Support.INTEGERS, _half_open)),
    "normal": (Support.NORMAL, lambda loc=0, scale=1, size=None: (loc, scale)),
    "uniform": (Support.UNIFORM, lambda low=0, high=1, size=None: (low, high)),
    "permutation": (Support.PERMUTATION, _count),
}
_OF_JAX: Table = {
    "normal": (Support.NORMAL, _standard),
    "uniform": (
        Support.UNIFORM,
        lambda key, shape=(), dtype=None, minval=0, maxval=1, **_: (minval, maxval),
    ),
    "randint": (Support.INTEGERS, lambda key, shape, minval, maxval, *_, **__: (minval, maxval)),
    "permutation": (Support.PERMUTATION, lambda key, x, *_, **__: _count(x)),
}
_OF_PYTHON: Table = {"randint": (Support.INTEGERS, lambda a, b: (a, b + 1))}


def _redrawing(draws: Draws, draw: Callable[..., Any], support: Support, numbers: Numbers) -> Any:
    @functools.wraps(draw)
    def redrawn(*args: Any, **kwargs: Any) -> Any:
        result = draw(*args, **kwargs)
        caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        if caller in ("diffcheck", "torch", "triton", "hypothesis") or "Tracer" in str(
            type(result)
        ):
            return result
        first, second = numbers(*args, **kwargs)
        drawn = np.asarray(result)
        if second is None or np.ndim(first) or np.ndim(second) or drawn.dtype.kind == "c":
            return result
        number = draws.number(support, drawn.shape, tuple(drawn.ravel()[:_TELLING].tolist()))
        values = draws.values(number, np.asarray(first).item(), np.asarray(second).item())
        if values is None:
            return result
        if isinstance(result, np.ndarray):
            result[...] = values
            return result
        if np.isscalar(result):
            scalar: Any = type(result)
            return scalar(values)
        return sys.modules["jax"].device_put(values.astype(drawn.dtype), result.sharding)

    return redrawn


def _generator_type(draws: Draws, base: type) -> type:
    names = _OF_NUMPY.keys() & set(dir(base))

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        base.__init__(self, *args, **kwargs)  # type: ignore[misc]
        for name in names:
            setattr(self, name, _redrawing(draws, getattr(self, name), *_OF_NUMPY[name]))

    return type(base.__name__, (base,), {"__init__": __init__})


@contextlib.contextmanager
def host_draws(draws: Draws, seed: int, namespace: dict[str, Any]) -> Iterator[None]:
    """`namespace` may hold generators of its own. Afterwards every generator is as it was."""
    generator = _generator_type(draws, np.random.Generator)
    default_rng, seeds = np.random.default_rng, np.random.SeedSequence(seed)

    def seeded_rng(seed: Any = None) -> Any:
        own = default_rng(seeds.spawn(1)[0] if seed is None else seed)
        is_ours = sys._getframe(1).f_globals.get("__name__", "").startswith("diffcheck.")
        return own if is_ours or own is seed else generator(own.bit_generator)

    jax = sys.modules.get("jax")
    with contextlib.ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed % 2**32)
        for home, table in (
            (np.random, _OF_NUMPY),
            (random, _OF_PYTHON),
            (jax and jax.random, _OF_JAX),
        ):
            for name in table.keys() & set(dir(home)):
                redrawn = _redrawing(draws, getattr(home, name), *table[name])
                undo.enter_context(mock.patch.object(home, name, redrawn))
        for name, value in list(namespace.items()):
            if type(value) is np.random.Generator:
                undo.callback(namespace.__setitem__, name, value)
                namespace[name] = generator(np.random.PCG64(seeds.spawn(1)[0]))
        undo.enter_context(mock.patch.object(np.random, "default_rng", seeded_rng))
        yield
