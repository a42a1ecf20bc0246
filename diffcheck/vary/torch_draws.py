"""Puts a pattern into the result of one of torch's random operations."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ..oracle.replay.aten_indices import require_in_range
from ..oracle.replay.aten_steps import name_of
from ..oracle.replay.torch_internals import DispatchMode, named_arguments
from .draws import MOST_ELEMENTS, Draws, Support

_TELLING = 16  # elements, which tell one draw from another
Given = Mapping[str, Any]

# For each operation, its support and the two numbers that `Draws.values` takes.
_SUPPORTS: dict[str, tuple[Support, Callable[[Given], tuple[Any, Any]]]] = {
    name: (support, numbers)
    for names, support, numbers in (
        ("randn randn_like normal", Support.NORMAL, lambda a: (a.get("mean", 0), a.get("std", 1))),
        ("rand rand_like uniform", Support.UNIFORM, lambda a: (a.get("from", 0), a.get("to", 1))),
        ("randint randint_like", Support.INTEGERS, lambda a: (a.get("low", 0), a["high"])),
        ("random", Support.INTEGERS, lambda a: (a.get("from", 0), a.get("to"))),
        ("randperm", Support.PERMUTATION, lambda a: (0, a["n"])),
    )
    for name in names.split()
}


def redraw(draws: Draws, func: Any, args: Sequence[Any], kwargs: Given, result: Any) -> int | None:
    """Returns the number of the draw, if it is one that can be varied."""
    if (row := _SUPPORTS.get(name_of(func))) is None or result.is_meta:
        return None
    first, second = row[1](named_arguments(func, args, kwargs))
    if not (isinstance(first, (int, float)) and isinstance(second, (int, float))):
        return None
    target = torch.view_as_real(result) if result.is_complex() else result
    if target.numel() > MOST_ELEMENTS:
        return None
    start = tuple(target.reshape(-1)[:_TELLING].tolist())
    number = draws.number(row[0], tuple(target.shape), start)
    if (values := draws.values(number, first, second)) is not None:
        target.copy_(torch.from_numpy(values))
    return number


class Redrawing(DispatchMode):
    """For a builder. `allocating` is told the elements of each new tensor, and may raise."""

    def __init__(self, draws: Draws, allocating: Callable[[int], None]) -> None:
        super().__init__()
        self._draws, self._allocating = draws, allocating

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(func), kwargs or {}
        require_in_range(name, args)  # on a GPU, a stray index would cost the caller its context
        self._allocating(requested_elements(func, args, kwargs))
        result = func(*args, **kwargs)
        if "empty" in name and isinstance(result, torch.Tensor):
            result.zero_()  # what it happens to hold could not be built again
        redraw(self._draws, func, args, kwargs, result)
        return result


def requested_elements(func: Any, args: Sequence[Any], kwargs: Given) -> int:
    """Of the tensor that an operation is about to make, if it is given the size. Otherwise 0."""
    if func.is_view:
        return 0
    size = named_arguments(func, args, kwargs).get("size")
    return torch.Size(size).numel() if isinstance(size, (list, tuple)) else 0
