"""Stops a torch call before a step that is large, where only its results' shapes are wanted."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .aten_steps import name_of
from .recording import MULTIPLIES_PER_ELEMENT
from .torch_internals import DispatchMode

_MOST_ELEMENTS = 2**24
_FACTORIES = ("empty", "zeros", "ones", "full")


class TooLarge(BaseException):
    """Not an Exception, so that the reference does not catch it."""


class SmallStepsOnly(DispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _elements(func, args) > _MOST_ELEMENTS:
            raise TooLarge
        return func(*args, **(kwargs or {}))


def _elements(func: Any, args: Sequence[Any]) -> float:
    """Of its operands or its result, or the equal of its products."""
    name, tensors = name_of(func), [arg for arg in args if isinstance(arg, torch.Tensor)]
    sizes = [tensor.numel() for tensor in tensors]
    if name in _FACTORIES:
        return math.prod(args[0])
    if name == "repeat":
        return sizes[0] * math.prod(args[1])
    if name in ("mm", "bmm", "addmm", "baddbmm"):
        a, b = tensors[-2:]
        return math.prod(a.shape[:-1]) * b.shape[-1] * (1 + a.shape[-1] / MULTIPLIES_PER_ELEMENT)
    if name == "convolution":
        places = math.prod(side + 2 * max(args[4]) for side in args[0].shape[2:])
        return len(args[0]) * places * sizes[1] / MULTIPLIES_PER_ELEMENT
    if torch.Tag.pointwise in func.tags and math.prod(sizes) > _MOST_ELEMENTS:
        return math.prod(torch.broadcast_shapes(*(tensor.shape for tensor in tensors)))
    return max(sizes, default=0)
