"""Python computes 1 - beta**step in float64, and a kernel need not.

So the reference is recorded again for each such step on its scalars, with that one a rounding off.
"""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..backends.convention import Convention, Place, rebuilt
from ..oracle.replay.recording import Arguments, Recording
from .decay_rates import has_rates, rates_converted
from .example import signature_of

_MOST_STEPS = 24
_turns = itertools.count()


def recordings_with_rounding(
    reference: Any,
    convention: Convention,
    arguments: Arguments,
    unit: float | None,
    record: Callable[[Convention, Arguments], Recording],
) -> Iterator[Recording]:
    """Without a `unit`, only the one in which every step is rounded to float32."""
    convention, arguments = _with_defaults(reference, convention, arguments)
    floats = [name for name, value in arguments.items() if type(value) is float]
    if not (floats or has_rates(reference)):
        return
    for chosen in range(_MOST_STEPS if unit else 1):
        steps: list[float] = []
        kind = _rounding_at(chosen, steps, unit)
        # A trace is remembered by its scalars' text.
        rounding = {name: kind(arguments[name]) for name in floats} | {"turn ": next(_turns)}
        with rates_converted(reference, kind):
            try:
                recording = record(convention, {**arguments, **rounding})
            except Exception:  # it insists on a plain float
                return
            if len(steps) <= chosen:
                return
            steps.clear()  # a numpy reference is called anew in each replay
            yield recording


def _rounding_at(chosen: int, steps: list[float], unit: float | None) -> type:
    """A float type, of whose operands and results the `chosen` one is off by `unit`."""

    def rounded(x: float) -> float:
        near = float(np.float32(x))
        if near == x:
            return near
        steps.append(x)
        return near if unit is None else float(x) * (1 - unit * (len(steps) == chosen + 1))

    def method(function: Callable[..., Any], reflected: bool) -> Callable[..., Any]:
        def apply(self: float, other: Any) -> Any:
            if not isinstance(other, (int, float)):
                return function(*(float(self), other)[:: -1 if reflected else 1])
            result = function(*(rounded(float(self)), other)[:: -1 if reflected else 1])
            return kind(rounded(result)) if type(result) is float else result

        return apply

    methods = {}
    for name in ("add", "sub", "mul", "truediv", "pow"):
        methods[f"__{name}__"] = method(getattr(operator, name), reflected=False)
        methods[f"__r{name}__"] = method(getattr(operator, name), reflected=True)
    kind = type("Rounding", (float,), methods)
    return kind


def _with_defaults(
    reference: Any, convention: Convention, arguments: Arguments
) -> tuple[Convention, Arguments]:
    """The floats that the example leaves to their defaults, as arguments too."""
    if (signature := signature_of(reference)) is None:
        return convention, arguments
    more, keywords = {}, dict(convention.kwargs)

    def named(key: str, place: Place, value: Any) -> str:
        more[name := f"{key}{place}"] = value
        return name

    with contextlib.suppress(TypeError):
        given = signature.bind(*convention.args, **keywords).arguments
        for key, parameter in signature.parameters.items():
            is_numeric = isinstance(parameter.default, (float, tuple))
            if is_numeric and key not in given and parameter.kind != parameter.POSITIONAL_ONLY:
                keywords[key] = rebuilt(parameter.default, functools.partial(named, key))
    return convention._replace(kwargs=keywords), {**arguments, **more}
