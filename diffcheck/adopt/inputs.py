"""The tensors that a test makes from nothing: records each, and varies those that may be."""

from typing import Any

import torch

from ..oracle.replay.aten_steps import name_of
from ..vary.draws import CONSTANTS, Draws, Support
from ..vary.torch_draws import redraw
from ..vary.variation import Variation
from .graph import Form, Node, Origin
from .layouts import Layouts
from .memory import Memory
from .stack import Stack

_CONSTANT_TENSORS = ("ones", "zeros", "full")


class Inputs:
    """Of one run."""

    def __init__(self, stack: Stack, memory: Memory, variation: Variation) -> None:
        self._stack, self._memory, self._variation = stack, memory, variation
        self.draws = Draws(variation.draws, variation.seed)
        self.layouts = Layouts(stack, memory, variation.layouts)
        self.ranges: set[Node] = set()  # from `arange`
        self._lines: dict[int, int] = {}  # of the test, by draw

    def made(self, func: Any, args: Any, result: Any) -> None:
        if "empty" in name_of(func):
            self._memory.blank(result)
        elif name_of(func) in _CONSTANT_TENSORS and self.reweighted(result):
            self._memory.leaf(result, Origin.REWEIGHTED)
        else:  # known by its arguments, as a look at its values waits for a GPU
            numbers = [x for x in args if not isinstance(x, torch.Tensor)]
            key = (func, repr(numbers), Form.of(result), result.device)
            node = self._memory.add(result, Origin.GIVEN, key)
            self.ranges.update([node] if name_of(func) == "arange" else ())

    def drawn(self, func: Any, args: Any, kwargs: Any, result: Any, may_move: bool) -> Any:
        """Returns `result`, or a copy in another layout."""
        number = redraw(self.draws, func, args, kwargs, result)
        node = self._memory.leaf(result, Origin.DRAW)
        if number is None:
            return result
        self.note_line(number)
        return self.layouts.of_draw(number, node, result) if may_move else result

    def reweighted(self, tensor: Any) -> bool:
        """A norm's weights start as ones, which would hide a kernel that ignores them."""
        if not (tensor.is_floating_point() and tensor.numel() and self._stack.is_making_weights()):
            return False
        value = float(tensor.reshape(-1)[0])
        number = self.draws.number(Support.WEIGHTS, tuple(tensor.shape), value)
        values = self.draws.values(number, value, abs(value) or 1.0)
        if values is not None:
            tensor.copy_(torch.from_numpy(values))
        return values is not None

    def note_line(self, number: int) -> None:
        self._lines.setdefault(number, self._stack.line(self._stack.users_frames())[1])

    def described(self) -> list[str]:
        """A line for each change to them."""
        layouts = (
            (number, f"{self._variation.layouts[str(number)]}, with strides {list(strides)}")
            for number, strides in self.layouts.strides.items()
        )
        lines = []
        for number, change in (*self._variation.draws.items(), *layouts):
            if number < len(self.draws.kinds):
                kind, shape = self.draws.kinds[number], self.draws.shapes[number]
                words = [CONSTANTS.get(kind, f"the {kind} draw")]
                words += [str(list(shape))] if shape else []
                words += [f"on line {self._lines[number]}"] if number in self._lines else []
                lines.append(f"{' '.join(words)}: {change}")
        return lines
