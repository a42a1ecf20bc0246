"""Turns a recorded ATen call into a function of its tensors alone, in float64."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .aten_tape import WIDE, widened
from .torch_internals import aliasing_of

_NARROW = (torch.float32, torch.float16, torch.bfloat16)
# The usual operations, by the functions of the same name, which take half as long to call.
_FREQUENT = {
    "Tensor": "add sub mul div",
    "Scalar": "mul div",
    "default": "neg abs exp log sqrt rsqrt reciprocal sigmoid tanh maximum minimum mm bmm",
    "self": "where",
    "Tensor_Scalar": "pow",
    "int": "select transpose",
}
_DIRECT = {
    getattr(getattr(torch.ops.aten, name), overload): getattr(torch, name)
    for overload, names in _FREQUENT.items()
    for name in names.split()
}


class _Operand(int):
    """Stands among an operation's arguments for its tensor of that position."""


def template_of(arg: Any, tensors: list[Any], widens: bool = True) -> Any:
    """`arg` with its types widened, and its tensors moved to `tensors`."""
    if isinstance(arg, torch.Tensor):
        tensors.append(arg)
        return _Operand(len(tensors) - 1)
    if isinstance(arg, (list, tuple)):
        return [template_of(part, tensors, widens) for part in arg]
    return WIDE.get(arg, arg) if widens and isinstance(arg, torch.dtype) else arg


def _fill(arg: Any, tensors: Sequence[Any]) -> Any:
    kind = type(arg)
    if kind is _Operand:
        return tensors[arg]
    return [_fill(part, tensors) for part in arg] if kind is list else arg


def tensors_in(returned: Any) -> list[Any]:
    if type(returned) is torch.Tensor:
        return [returned]
    if isinstance(returned, (tuple, list)):
        return [tensor for part in returned for tensor in tensors_in(part)]
    return [returned] if isinstance(returned, torch.Tensor) else []


def written_by(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    if not (places := aliasing_of(func)[0]):
        return []
    return tensors_in([args[at] if at < len(args) else kwargs.get(key) for at, key in places])


def bound(func: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Callable[..., Any]:
    """The operation as a function of its tensors alone."""
    if name in ("view", "unsafe_view") and isinstance(args[1], list):
        func = torch.reshape  # in float64 an operand may have other strides
    elif name in ("empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided"):
        return lambda *tensors: [func(*_fill(args, tensors), **kwargs).zero_()]
    leading = 0
    while leading < len(args) and type(args[leading]) is _Operand:
        leading += 1
    rest = args[leading:]
    if leading and not kwargs:
        func = _DIRECT.get(func, func)

    def function(*tensors: Any) -> list[Any]:
        if len(tensors) == leading:
            returned = func(*tensors, *rest, **kwargs)
        else:
            named = {key: _fill(arg, tensors) for key, arg in kwargs.items()}
            returned = func(*_fill(args, tensors), **named)
        results = [returned] if type(returned) is torch.Tensor else tensors_in(returned)
        if results and results[0].dtype in _NARROW:
            raise TypeError(f"it returns {results[0].dtype}")
        return results

    return function


def as_recorded(func: Any, args: Any, kwargs: Any) -> Callable[..., Any]:
    """The operation on float64 tensors, computed in the types that it was given."""
    recorded: list[Any] = []
    template = template_of([args, list(kwargs.values())], recorded, widens=False)
    dtypes, keys = [tensor.dtype for tensor in recorded], list(kwargs)

    def function(*tensors: Any) -> list[Any]:
        given, named = _fill(template, [x.to(t) for x, t in zip(tensors, dtypes, strict=True)])
        return [widened(x) for x in tensors_in(func(*given, **dict(zip(keys, named, strict=True))))]

    return function


def or_else(wide: Callable[..., Any], narrow: Callable[..., Any]) -> Callable[..., Any]:
    """Compiled code often takes only the types that it is used on."""

    def function(*tensors: Any) -> Any:
        try:
            return wide(*tensors)
        except (RuntimeError, TypeError, ValueError, AssertionError):
            return narrow(*tensors)

    return function
