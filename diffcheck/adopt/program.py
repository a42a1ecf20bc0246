"""The reference's side of some comparisons, as steps that can be run again."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..backends import get_backend
from ..oracle.replay.aten_binding import tensors_in
from ..oracle.replay.aten_recorder import Recorder
from ..oracle.replay.aten_tape import Tape
from ..oracle.replay.rules import EXP, MULTIPLY, RULES
from .comparisons import Comparison
from .graph import Form, Node, Origin, Step, View, ancestors


class Program:
    """A node that any of the references computes for itself is a step. The rest is input."""

    def __init__(self, comparisons: Sequence[Comparison]) -> None:
        self._outputs = [each.reference for each in comparisons]
        own = {node for each in comparisons for node in each.references if node.step}
        ends = [view.node for view in self._outputs]
        reached = ancestors(ends, _Outside(own))
        self.steps = sorted(reached, key=lambda node: node.order)
        given = {*ends, *(parent for node in reached for parent in node.parents)} - reached
        self.inputs = {f"x{node.order}": node for node in sorted(given, key=lambda n: n.order)}

    @property
    def elements(self) -> list[int]:
        return [node.size for node in (*self.inputs.values(), *self.steps)]

    @property
    def is_looped(self) -> bool:
        steps = {node.step for node in self.steps if node.step and not node.step.in_backward}
        sites = Counter((s.site, s.name) for s in steps if RULES.get(s.name) in (MULTIPLY, EXP))
        return max(sites.values(), default=0) > 2

    def recorded(self, device: str, narrowed_to: Any) -> Tape:
        """With `narrowed_to`, any wider input may first be rounded to that type."""
        to_numpy = get_backend("torch").from_device
        tensors = {name: _held(node).to(device, copy=True) for name, node in self.inputs.items()}
        tape = Tape({name: to_numpy(tensor).copy() for name, tensor in tensors.items()})
        recorder = Recorder(tape, tensors, 0.0, set())
        with recorder, torch.no_grad():
            flats = {self.inputs[name]: _rounded(x, narrowed_to) for name, x in tensors.items()}
            run = _Run(flats, device, self.steps, self._outputs)
            for node in self.steps:
                assert node.step is not None
                recorder.in_backward = node.step.in_backward
                run.compute(node, node.step)
            outputs = [as_real(run.tensor(view)).clone() for view in self._outputs]
        tape.outputs = [recorder.slot_of(output) for output in outputs]
        tape.dtypes = [str(output.dtype).removeprefix("torch.") for output in outputs]
        tape.looped = self.is_looped
        return tape


class _Outside:
    def __init__(self, nodes: set[Node]) -> None:
        self._nodes = nodes

    def __contains__(self, node: object) -> bool:
        return node not in self._nodes


class _Run:
    """A result stays a tensor until some step reads its memory in another form."""

    def __init__(
        self, flats: dict[Node, Any], device: str, steps: list[Node], outputs: list[View]
    ) -> None:
        self._flats, self._device = flats, device
        self._results: dict[Node, Any] = {}
        self._returned: dict[Step, list[Any]] = {}
        self._last_reader = {parent: node.step for node in steps for parent in node.parents}
        self._last_reader |= dict.fromkeys(view.node for view in outputs)
        self._written: dict[Step, list[Node]] = {}
        for node in steps:
            if node.step and node.before:
                self._written.setdefault(node.step, []).append(node)

    def tensor(self, view: View) -> Any:
        if view.node in self._results and view.form == view.node.form:
            return self._results[view.node]
        return view.form.over(self._flat(view.node))

    def _flat(self, node: Node) -> Any:
        if node not in self._flats:
            assert node.form is not None
            result, strides = self._results[node], node.form.strides
            if as_real(result).numel() == node.size:
                order = sorted(range(len(strides)), key=strides.__getitem__, reverse=True)
                dense = result.permute(order).clone(memory_format=torch.contiguous_format)
                self._flats[node] = as_real(dense).view(-1)
            else:
                self._flats[node] = torch.zeros(node.size, dtype=node.dtype, device=self._device)
                node.form.over(self._flats[node]).copy_(result)
        return self._flats[node]

    def compute(self, node: Node, step: Step) -> None:
        if step not in self._returned:
            self._returned[step] = self._called(step)
        if node.place is not None:
            self._results[node] = self._returned[step][node.place]

    def _called(self, step: Step) -> list[Any]:
        targets = {}
        for node in self._written.get(step, ()):
            assert node.before is not None
            flat = self._flat(node.before)
            is_needed = self._last_reader[node.before] is not step or not node.before.step
            targets[node.before] = self._flats[node] = flat.clone() if is_needed else flat

        def filled(arg: Any) -> Any:
            if isinstance(arg, View):
                return arg.form.over(targets[arg.node]) if arg.node in targets else self.tensor(arg)
            if isinstance(arg, Form):  # memory that is about to be written over
                return torch.zeros(arg.shape, dtype=arg.dtype, device=self._device)
            if isinstance(arg, torch.device):
                return torch.device(self._device)
            return list(map(filled, arg)) if isinstance(arg, tuple) else arg

        kwargs = {key: filled(arg) for key, arg in step.kwargs if key != "pin_memory"}
        call: Callable[..., Any] = step.func
        return tensors_in(call(*filled(step.args), **kwargs))


def as_real(tensor: Any) -> Any:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _held(node: Node) -> Any:
    return torch.zeros_like(node.data) if node.origin is Origin.BLANK else node.data


def _rounded(x: Any, dtype: Any) -> Any:
    if dtype is None or not x.is_floating_point() or x.element_size() <= dtype.itemsize:
        return x
    return x.to(dtype).to(x.dtype)
