"""Finds where a torch reference takes an index that a kernel could not.

Python wraps a negative index, cuts a slice short and lets the later store win. That is how a
reference gives an answer for metadata that contradicts itself.
"""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ..backends.convention import Convention
from ..backends.torch_call import torch_forward, with_parameters

Event = tuple[str, str]  # what happened, and at which line


class _Watcher(torch.overrides.TorchFunctionMode):
    def __init__(self, arguments: list[torch.Tensor]) -> None:
        super().__init__()
        self.events: set[Event] = set()
        self._stores: dict[int, torch.Tensor | None] = dict.fromkeys(map(id, arguments))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        result = func(*args, **(kwargs or {}))
        if name in ("__getitem__", "__setitem__"):
            found = list(_strays(args[0].shape, args[1]))
            if name == "__setitem__" and self._stores_again(args[0], args[1]):
                found.append("stores twice to one place")
            caller = sys._getframe(1)
            line = f"{caller.f_code.co_name}, line {caller.f_lineno}"
            self.events.update((what, line) for what in found)
        return result

    def _stores_again(self, tensor: torch.Tensor, key: Any) -> bool:
        if id(tensor) not in self._stores:
            return False
        stored = self._stores[id(tensor)]
        if stored is None:
            stored = self._stores[id(tensor)] = torch.zeros_like(tensor, dtype=torch.bool)
        before, count = int(stored.sum()), stored[key].numel()
        stored[key] = True
        return int(stored.sum()) - before < count


def _strays(shape: torch.Size, key: Any) -> Iterator[str]:
    parts = [part for part in (key if isinstance(key, tuple) else (key,)) if part is not None]

    def width(part: Any) -> int:
        return part.ndim if isinstance(part, torch.Tensor) and part.dtype == torch.bool else 1

    axis = 0
    for part in parts:
        if part is Ellipsis:
            axis += len(shape) - sum(width(other) for other in parts if other is not Ellipsis)
            continue
        if isinstance(part, slice) and part.stop is not None:
            start, stop = (0 if end is None else int(end) for end in (part.start, part.stop))
            if stop > shape[axis] or start < 0:
                yield "slices past the end of an axis"
        elif not isinstance(part, (slice, bool)) and (torch.as_tensor(part) < 0).any():
            yield "wraps a negative index"
        axis += width(part)


def forgiven(
    reference: Any, convention: Convention, arguments: Mapping[str, Any], arrays: Mapping[str, Any]
) -> set[Event]:
    """`arrays` are the arguments' tensors, on the reference's device."""
    values = with_parameters(reference, convention, {**arguments, **arrays})
    with _Watcher(list(arrays.values())) as watcher:
        torch_forward(reference, convention._replace(wanted=()), values, {})
    return watcher.events
