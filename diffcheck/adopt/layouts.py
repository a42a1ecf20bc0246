"""Gives a test's random tensors other layouts, where the code under test has to cope with them.

A test says nothing of layouts. Autograd chooses that of an upstream gradient, so a backward has to
take any. Other input gets them only if the code shows, by a call of `contiguous`, that it means to.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ..generate.layouts import strides_for, takes_effect
from ..oracle.replay.aten_steps import name_of
from ..oracle.replay.torch_internals import is_in_backward
from .facts import LAYOUTS
from .graph import COPIES, Node, Origin, View, ancestors, flat_of
from .memory import Memory
from .stack import Stack

_CARRYING = (*COPIES, "softmax", "log_softmax")  # beside the pointwise steps


class Layouts:
    """Of one run. `wishes` has a layout for some draws, by their numbers."""

    def __init__(self, stack: Stack, memory: Memory, wishes: Mapping[str, str]) -> None:
        self._stack, self._memory, self._wishes = stack, memory, wishes
        self.strides: dict[int, tuple[int, ...]] = {}  # of the draws that have another layout
        self._drawn: dict[Node, tuple[int, np.ndarray]] = {}  # its number, and one of its shape
        self._laid_out: dict[Node, str] = {}
        # What kernels were given:
        self._careful: set[Node] = set()  # behind a call of `contiguous`
        self._careless: set[Node] = set()
        self._in_functions: set[Node] = set()  # careful if a backward is
        self._backward: set[Node] = set()
        self._strided: set[Node] = set()  # by the test's own choice
        self._written: set[Node] = set()
        self._has_a_careful_backward = False
        self.launches = 0

    def of_draw(self, number: int, node: Node, tensor: Any) -> Any:
        """Returns the tensor that the test gets. Only its own draws are input to a kernel."""
        if not self._stack.is_the_tests_call() or self._stack.is_making_weights():
            return tensor
        self._drawn[node] = number, _shaped(tensor)
        if (layout := self._wishes.get(str(number))) is None:
            return tensor
        if (copy := _in_layout(tensor, layout)) is not tensor:
            node = self._memory.add(copy, Origin.GIVEN, (node, layout), [node])
            self.strides[number] = copy.stride()
        self.note_layout(node, layout)
        return copy

    def of_step(
        self, func: Any, args: Any, kwargs: Any, views: Sequence[View], result: Any
    ) -> tuple[Any, str | None]:
        """Returns the tensor that the test gets, and its layout if that is another.

        A test mostly clones, casts or scales what it draws, which would undo a layout. A buffer
        that it makes like such a tensor stays contiguous.
        """
        if not self._laid_out or not self._stack.is_the_tests_call():
            return result, None
        if name_of(func).endswith("_like") and self._memory.known(args[0]) in self._laid_out:
            return result.contiguous(), None
        carries = name_of(func) in _CARRYING or torch.Tag.pointwise in func.tags
        carries &= kwargs.get("memory_format") in (None, torch.preserve_format)
        carries &= not any(view.node.follows_a_kernel for view in views)
        layouts = (self._laid_out.get(view.node) for view in views if carries)
        layout = next(filter(None, layouts), None)
        return _in_layout(result, layout), layout

    def note_layout(self, node: Node, layout: str) -> None:
        self._laid_out[node] = layout

    def note_launch(self, given: Sequence[Any], nodes: list[Node], written: Sequence[Any]) -> None:
        """`nodes` has what each tensor that it was given held before."""
        self.launches += 1
        is_careful = self._stack.makes_contiguous()
        if is_in_backward():
            self._backward.update(nodes)
            self._has_a_careful_backward |= is_careful
            return
        others = self._in_functions if self._stack.is_in_a_function() else self._careless
        (self._careful if is_careful else others).update(nodes)
        for tensor, node in zip(given, nodes, strict=True):
            self._strided.update(() if tensor.is_contiguous() else [node])
            self._written.update([node] if any(tensor is each for each in written) else ())

    def open_draws(self) -> dict[str, list[str]]:
        """By each layout that they may get. A strided vector is too rare to ask of a forward."""
        forward = ancestors(self._careful | self._careless | self._in_functions)
        inputs, gradients = self._open_among(forward), ancestors(self._backward, forward)
        drawn = [
            (str(number), x)
            for node, (number, x) in self._drawn.items()
            if node in gradients or (node in inputs and x.ndim > 1)
        ]
        return {each: [name for name, x in drawn if takes_effect(x, each)] for each in LAYOUTS}

    def _open_among(self, inputs: set[Node]) -> set[Node]:
        careless = self._careless | (set() if self._has_a_careful_backward else self._in_functions)
        # A cache or an `out` has a layout of its own, unless the care can be for nothing else.
        floats = sum(node.dtype.is_floating_point for node in inputs & self._drawn.keys())
        fixed = self._strided | (self._written if floats > 1 else set())
        computed = {n for n in inputs if n.kernel or (n.step and not n.step.is_the_tests)}
        return inputs - ancestors(careless) - ancestors(fixed, computed)


def _shaped(tensor: Any) -> np.ndarray:
    return np.broadcast_to(0, tensor.shape)


def _in_layout(tensor: Any, layout: str | None) -> Any:
    """A copy with zeros in its gaps, or `tensor` itself if the layout would change nothing."""
    if layout is None or not takes_effect(shaped := _shaped(tensor), layout):
        return tensor
    copy = tensor.new_empty_strided(tensor.shape, strides_for(shaped, layout))
    flat_of(copy).zero_()
    return copy.copy_(tensor)
