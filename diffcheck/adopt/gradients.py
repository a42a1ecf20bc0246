"""Gives other values to an upstream gradient of ones, which hides a backward that misreads it.

That is the gradient of `loss.backward()`, of `y.backward(torch.ones_like(y))` and of
`y.sum().backward()`.
"""

import contextlib
import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from ..vary.draws import Support
from .comparisons import Comparison
from .dataflow import Dataflow
from .graph import Node, Origin, View, ancestors, views_in
from .memory import is_plain

# The names of the outputs and of their gradients.
_CALLS = {"backward": ("tensors", "grad_tensors"), "grad": ("outputs", "grad_outputs")}
_SUMS = {"SumBackward0": "sum", "MeanBackward0": "mean"}
_COMBINING = ("add", "sub", "neg", "mul", "div", "to_copy")
_NEAR = 0.1  # of an output's norm


class Gradients:
    """Of one run."""

    def __init__(self, flow: Dataflow) -> None:
        self._flow, self._draws = flow, flow.inputs.draws
        self._outputs: list[Any] = []
        # Each gradient in place of ones, with what led to its output and what its backward made.
        self._given: defaultdict[Node, set[Node]] = defaultdict(set)
        self._in_this_call: list[Node] = []
        self._is_inside = False

    def are_shared(self, comparison: Comparison) -> bool:
        """A formula may count on the ones. A kernel that leaves its gradient unread is wrong."""
        if not self._given:
            return True
        sides = comparison.kernel, comparison.reference
        ours, theirs = (ancestors([side.node]) & self._given.keys() for side in sides)
        offered = {given for given, nodes in self._given.items() if nodes & comparison.kernels}
        return ours <= theirs <= ours | offered

    def call(self, name: str, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        flow = self._flow
        if self._is_inside or not flow.is_recording or not flow.stack.is_the_tests_backward():
            return original(*args, **kwargs)
        bound = inspect.signature(original).bind(*args, **kwargs)
        outputs, given = (_listed(bound.arguments.get(each)) for each in _CALLS[name])
        with contextlib.ExitStack() as undo:
            undo.enter_context(mock.patch.object(self, "_is_inside", True))
            if len(given := given or [None] * len(outputs)) == len(outputs):
                with flow.within_limits():
                    varied = [
                        self._varied(*pair, undo) for pair in zip(outputs, given, strict=True)
                    ]
                    bound.arguments[_CALLS[name][1]] = varied
            undo.callback(self._note_backward, len(flow.memory.nodes))
            return original(*bound.args, **bound.kwargs)

    def _note_backward(self, first: int) -> None:
        while self._in_this_call:
            self._given[self._in_this_call.pop()].update(self._flow.memory.nodes[first:])

    def _varied(self, output: Any, given: Any, undo: contextlib.ExitStack) -> Any:
        flow = self._flow
        if not (is_plain(output) and output.is_floating_point() and output.grad_fn):
            return given
        with flow.paused():
            if not _is_ones(output, given):
                return given
            view = flow.memory.view(output)
        for function, terms in _sums_in(output.grad_fn, view.node):
            if (factors := self._drawn(Support.SUMMANDS, terms, output.device)[1]) is not None:
                undo.callback(function.register_hook(functools.partial(_times, factors)).remove)
        number, drawn = self._drawn(Support.GRADIENT, view, output.device)
        if (gradient := given if drawn is None else drawn) is None:
            return None
        with flow.paused():
            return flow.layouts.of_draw(number, flow.memory.view(gradient).node, gradient)

    def _drawn(self, support: Support, output: View, device: Any) -> tuple[int, Any]:
        """The draw's number, and a gradient for `output` unless it stays as it is."""
        flow = self._flow
        with flow.paused():
            number = self._draws.number(support, output.form.shape, self._first_like(output))
            flow.inputs.note_line(number)
            if (values := self._draws.values(number, 0, 1)) is None:
                return number, None
            node = flow.memory.leaf(exact := torch.from_numpy(values), Origin.UPSTREAM)
        self._given[node] |= ancestors([output.node])
        self._in_this_call.append(node)
        return number, exact.to(device, output.form.dtype)

    def _first_like(self, output: View) -> int:
        """Two outputs get one gradient only if they agree, as their axes may differ in order."""
        if output.node.data is None or output.value.numel() == 1:
            return -1
        value = output.value.float().nan_to_num(0.0, 0.0, 0.0)
        near = _NEAR * value.norm()
        for place, other in enumerate(self._outputs):
            if other.shape == value.shape and (other.to(value.device) - value).norm() <= near:
                return place
        self._outputs.append(value)
        return len(self._outputs) - 1


def _sums_in(function: Any, node: Node) -> Iterator[tuple[Any, View]]:
    """Those that the test has made a loss of: autograd's node for each, and its terms."""
    if function is None or node.step is None or not node.step.is_the_tests:
        return
    views = list(views_in(node.step.args))
    if _SUMS.get(function.name()) == node.step.name:
        yield function, views[0]
    elif node.step.name in _COMBINING and node.size == 1:
        for (inner, _), view in zip(function.next_functions, views, strict=False):
            yield from _sums_in(inner, view.node)


def _times(factors: Any, gradients: tuple[Any, ...], _: Any) -> tuple[Any]:
    return (gradients[0] * factors,)


def _listed(tensors: Any) -> list[Any]:
    if isinstance(tensors, (tuple, list)):
        return list(tensors)
    return [] if tensors is None else [tensors]


def _is_ones(output: Any, given: Any) -> bool:
    if given is None:
        return bool(output.numel() == 1)
    return is_plain(given) and given.shape == output.shape and bool((given == 1).all())


@contextlib.contextmanager
def varying_gradients(flow: Dataflow) -> Iterator[Gradients]:
    gradients = Gradients(flow)
    with contextlib.ExitStack() as undo:
        for name in _CALLS:
            original = getattr(torch.autograd, name)
            call = functools.wraps(original)(functools.partial(gradients.call, name, original))
            undo.enter_context(mock.patch.object(torch.autograd, name, call))
        yield gradients
