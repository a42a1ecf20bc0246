"""Watches an example function make its tensors, to tell a range that it computes from a habit."""

import contextlib
import enum
import numbers
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from ..backends.convention import leaves


class Origin(enum.Enum):
    BOUNDED = enum.auto()  # its sign or range was computed
    CHOSEN = enum.auto()  # by top-k, and so distinct in each row
    SHUFFLED = enum.auto()  # distinct, though perhaps only as that was handy


_BOUNDING = "sigmoid log_sigmoid logsigmoid softmax log_softmax softplus exp exp2 abs relu square"
_BOUNDING += " sqrt rsqrt clamp clip clamp_min clamp_max amax norm neg"
_BY_FUNCTION = dict.fromkeys(_BOUNDING.split(), Origin.BOUNDED) | {"topk": Origin.CHOSEN}
_BY_FUNCTION |= dict.fromkeys(("randperm", "argsort", "multinomial"), Origin.SHUFFLED)
_SHIFTING = ("add", "radd", "sub", "rsub", "uniform")


class Origins:
    def __init__(self) -> None:
        self._seen: dict[int, tuple[weakref.ref[Any], frozenset[Origin]]] = {}

    def of(self, value: Any) -> frozenset[Origin]:
        seen = self._seen.get(id(value))
        return seen[1] if seen and seen[0]() is value else frozenset()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        if "torch" not in sys.modules:
            yield
            return
        torch, note = sys.modules["torch"], self._note

        class Watcher(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined]
            def __torch_function__(
                self, func: Any, types: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                result = func(*args, **(kwargs or {}))
                name = getattr(func, "__name__", "").strip("_")
                made = args[0] if name == "setitem" else result
                tensors = [x for _, x in leaves(made) if isinstance(x, torch.Tensor)]
                note(name, [x for _, x in leaves((args, kwargs or {}))], tensors)
                return result

        with Watcher():
            yield

    def _note(self, function: str, operands: list[Any], results: list[Any]) -> None:
        found: set[Origin] = set()
        if not function.endswith("_like") and not function.startswith("new_"):
            found = {origin for operand in operands for origin in self.of(operand)}
        if function in _BY_FUNCTION:
            found.add(_BY_FUNCTION[function])
        constants = [x for x in operands if isinstance(x, numbers.Real)]
        if function in _SHIFTING and constants and constants[0] != 0:
            found.add(Origin.BOUNDED)
        for result in results:
            self._seen[id(result)] = weakref.ref(result), frozenset(found)
