"""The parameters that an example leaves at their defaults, and other values for scalars."""

import functools
import inspect
import math
import re
import typing
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from .example import signature_of

TILE_NAME = re.compile(r"block|tile|chunk|split|warp|stage|unroll|^b_?[a-z]$", re.IGNORECASE)

_LARGEST = 1e6  # a larger float stands for infinity
_MULTIPLIER = re.compile("scale$|factor$|temperature")  # which kernels often skip at 1
_WORDS = (("mean", "sum", "none"), ("none", "tanh"), ("constant", "reflect", "replicate"))
# What to try in place of None, by the parameter's annotation or else its name.
_BY_TYPE: dict[str, list[Any]] = {"bool": [False, True], "float": [0.3, 2.0], "int": [1, 3]}
_BY_NAME = {"float": re.compile("scale$|cap$|temperature|^eps"), "int": re.compile("window")}


def shared_defaults(
    reference: Any, kernel: Any, given: Any, named: Collection[str]
) -> dict[str, Any]:
    """Those that both sides take. `named` are in `params`, and need not have the same default.

    Otherwise two defaults that differ stay unsaid, so that the difference shows.
    """
    theirs, own = (_left_out(function, given) for function in (reference, kernel))
    return {
        name: parameter.default
        for name, parameter in theirs.items()
        if name in own
        if name in named
        or (repr(own[name].default) == repr(parameter.default) and _may_vary(parameter))
    }


def tile_sizes(kernel: Any, given: Any, passed: Collection[str]) -> dict[str, int]:
    """The kernel's own tuning parameters, with their defaults."""
    return {
        name: parameter.default
        for name, parameter in _left_out(kernel, given).items()
        if type(parameter.default) is int and parameter.default > 0
        if TILE_NAME.search(name) and name not in passed
    }


def other_tile_sizes(size: int) -> list[int]:
    return sorted({max(size // 2, 1), 2 * size} - {size})


def _left_out(function: Any, given: Any) -> dict[str, inspect.Parameter]:
    signature = signature_of(function)
    if signature is None or isinstance(function, np.ufunc):  # whose `where` leaves results unset
        return {}
    parameters = list(signature.parameters.values())
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    taken = set(given) if isinstance(given, Mapping) else {p.name for p in positional[: len(given)]}
    if isinstance(function, functools.partial):
        taken |= function.keywords.keys()
    return {
        p.name: p
        for p in parameters
        if p.default is not p.empty and p.kind != p.POSITIONAL_ONLY
        if p.name not in taken and not p.name.startswith("_")
    }


def _may_vary(parameter: inspect.Parameter) -> bool:
    default = parameter.default
    if type(default) is tuple:
        return bool(default) and all(type(part) in (int, float) for part in default)
    return bool(variants(parameter.name, default, parameter.annotation))


def variants(name: str, value: Any, annotation: Any = None) -> list[Any]:
    """Values near the example's, of which the reference may accept some."""
    if type(value) is bool:
        return [not value]
    if type(value) is int:
        return _integers(name, value)
    if type(value) is float:
        neutral = [1.0] if _MULTIPLIER.search(name) and 0 < value < _LARGEST else []
        return [other for other in dict.fromkeys([*_floats(value), *neutral]) if other != value]
    if type(value) is str:
        listed = [word for word in typing.get_args(annotation) if isinstance(word, str)]
        usual = [word for words in _WORDS if value in words for word in words]
        return [word for word in dict.fromkeys(listed or usual) if word != value]
    if value is None:
        kinds = [kind for kind in _BY_TYPE if re.search(rf"(?<![\w.]){kind}\b", str(annotation))]
        kinds += [kind for kind, pattern in _BY_NAME.items() if pattern.search(name)]
        is_array = re.search("Tensor|Array|ndarray|uple|ist|Sequence", str(annotation))
        return _BY_TYPE[kinds[0]] if kinds and not is_array else []
    return []


def _integers(name: str, value: int) -> list[int]:
    if value > 0:
        return sorted({1, max(value - 1, 1), value + 1, 2 * value, 8 * value + 1} - {value})
    if "window" in name:  # where 0 or -1 turns it off
        return [1, 3, 17]
    if value == 0:
        return [1]
    return [value - 1, 0] if value >= -8 else []


def _floats(value: float) -> list[float]:
    if not math.isfinite(value) or abs(value) >= _LARGEST:
        return []
    if value == 0:
        return [0.1]
    size = abs(value)
    factors = [0.5, 2.0]
    if size < 1:
        factors = [0.1, 10, 0.1 / size] if size < 0.01 else [0.5, (1 + size) / 2 / size]
    return [float(f"{value * factor:.5g}") for factor in factors]
