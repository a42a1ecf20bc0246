"""Records a test's dataflow while it runs."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ..oracle.replay.aten_binding import tensors_in, written_by
from ..oracle.replay.aten_indices import require_in_range
from ..oracle.replay.aten_steps import name_of, uses_tf32
from ..oracle.replay.rules import MATRIX, RULES
from ..oracle.replay.torch_internals import (
    BesideTheCompiler,
    device_kernel,
    higher_order_name,
    implicit_parts,
    is_in_backward,
    returns_tensors,
)
from ..vary.torch_draws import requested_elements
from . import positions
from .graph import COPIES, Arithmetic, Form, Node, Origin, Step, View, views_in
from .inputs import Inputs
from .meetings import Meetings
from .memory import Memory, is_plain, is_whole
from .stack import Stack
from .stop import TooLarge

OPAQUE = Arithmetic(is_opaque=True)

_MOST_STEPS = 12_000
_MOST_MADE = 2**27  # elements of a tensor that is only made or cast, as an unused weight is
_MOST_COMPUTED = {"cpu": 2**21, "cuda": 2**24}
_FILLS = ("fill", "zero")
_TORCHS_OWN = ("aten", "prims", "prim", "profiler")


class Dataflow(BesideTheCompiler):
    """A run that grows too large is stopped if it is `optional`, and otherwise goes on unseen."""

    def __init__(
        self, stack: Stack, memory: Memory, meetings: Meetings, inputs: Inputs, optional: bool
    ) -> None:
        super().__init__()
        self.stack, self.memory, self.meetings, self.inputs = stack, memory, meetings, inputs
        self.layouts, self._optional = inputs.layouts, optional
        self.is_paused = self.has_given_up = self.uses_tf32 = False
        self.steps = self.largest = 0
        self.device = "cpu"
        self.lines: set[tuple[str, int]] = set()  # of the test, on which some step ran
        self.depth = 0  # of custom operators

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        before, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = before

    @contextlib.contextmanager
    def within_limits(self) -> Iterator[None]:
        try:
            yield
        except TooLarge:
            self.give_up()

    def give_up(self) -> None:
        self.has_given_up = True
        self.memory.forget()
        if self._optional:
            raise TooLarge

    @property
    def is_recording(self) -> bool:
        return not (self.is_paused or self.has_given_up)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_higher_order = higher_order_name(func) is not None
        if not self.is_recording:
            return func(*args, **kwargs)
        if not is_higher_order and (parts := implicit_parts(func)) is not None:
            with self:  # as in inference mode, where no autograd has taken it apart
                return parts(*args, **kwargs)
        if not is_higher_order and (rows := self._positions(func, args)) is not None:
            return rows
        if not is_higher_order and _changes_no_value(func):
            return func(*args, **kwargs)
        tensors = tensors_in([*args, *kwargs.values()])
        if not all(map(is_plain, tensors)):
            return func(*args, **kwargs)
        results: list[Any] = []  # it has the result as soon as there is one
        with self.within_limits():
            if is_higher_order or func.namespace not in _TORCHS_OWN:
                self._custom(func, args, kwargs, tensors, results)
            else:
                with self.paused():
                    self._aten(func, args, kwargs, results)
        return results[0] if results else func(*args, **kwargs)

    def _positions(self, func: Any, args: Any) -> Any:
        if name_of(func) in positions.REPEATING:
            with self.within_limits(), self.paused():
                return positions.of_their_own(self.stack, self.memory, self.inputs, func, args)
        return None

    def note_sizes(self, tensors: Sequence[Any]) -> None:
        for tensor in tensors:
            self.largest = max(self.largest, tensor.numel())
            self.device = self.device if tensor.is_cpu else tensor.device.type
        if self.largest > _MOST_COMPUTED["cpu" if self.device == "cpu" else "cuda"]:
            raise TooLarge

    def _custom(self, func: Any, args: Any, kwargs: Any, given: list[Any], out: list[Any]) -> None:
        self.stack.note_launch()
        self.note_sizes(given)
        with self.paused():
            parents = [self.memory.view(tensor).node for tensor in given]
        self.depth += 1
        launches = self.layouts.launches
        try:
            if higher_order_name(func) or not given:
                out.append(func(*args, **kwargs))
            else:
                with self:  # so that what it allocates is poisoned, and what it launches guarded
                    out.append(device_kernel(func, any(x.is_cuda for x in given))(*args, **kwargs))
        finally:
            self.depth -= 1
        written = [] if higher_order_name(func) else written_by(func, args, kwargs)
        if self.is_recording:
            with self.paused():
                if launches == self.layouts.launches:  # or else those inside it tell more
                    self.layouts.note_launch(given, parents, written)
                self.wrote([*written, *tensors_in(out[0])], parents, OPAQUE)

    def wrote(self, tensors: Sequence[Any], parents: Sequence[Node], kernel: Arithmetic) -> None:
        for tensor in filter(is_plain, tensors):
            self.memory.written_by_kernel(tensor, parents, kernel)

    def _aten(self, func: Any, args: Any, kwargs: Any, out: list[Any]) -> None:
        name, memory = name_of(func), self.memory
        self.steps += 1
        if self.steps > _MOST_STEPS or requested_elements(func, args, kwargs) > _MOST_MADE:
            raise TooLarge
        is_drawn = torch.Tag.nondeterministic_seeded in func.tags and "attention" not in name
        is_made = name.endswith("_like") or name.startswith("new_")
        written = written_by(func, args, kwargs)
        viewed = () if is_made else self._viewed((args, tuple(kwargs.items())))
        views = list(views_in(viewed))
        if not returns_tensors(func):
            is_the_tests = not (self.depth or is_in_backward())
            args = self.meetings.at_read(name, args, views) if is_the_tests else args
            return out.append(func(*args, **kwargs))
        require_in_range(name, args)  # on a GPU, a stray index would cost the worker
        in_backward, meeting = is_in_backward(), None
        if not (self.depth or in_backward or written):
            args, meeting = self.meetings.at_step(name, args, views)
        out.append(func(*args, **kwargs))
        is_new = not (self.depth or in_backward or written or meeting) and is_plain(out[0])
        layout = None
        if is_new:
            out[0], layout = self.layouts.of_step(func, args, kwargs, views, out[0])
        results = [x for x in written or tensors_in(out[0]) if is_plain(x)]
        if is_drawn or not views:
            for result in results:
                if is_drawn:
                    drawn = self._drawn(func, args, kwargs, result, views, is_new)
                    out[0] = drawn if is_new else out[0]
                else:
                    self.inputs.made(func, args, result)
            return None
        if name not in (*COPIES, *_FILLS):
            self.note_sizes(results)
        self.uses_tf32 |= RULES.get(name) is MATRIX and uses_tf32(name, results[0])
        step = self._step(func, name, viewed, in_backward)
        for place, result in enumerate(results):
            before = next(v for v in views if v.node is memory.known(result)) if written else None
            node = self._stored(step, place, result, views, before, is_own=meeting is not None)
            if meeting is not None:
                meeting.result = node
            if layout is not None:
                self.layouts.note_layout(node, layout)

    def _stored(
        self, step: Step, place: int, result: Any, views: list[View], was: View | None, is_own: bool
    ) -> Node:
        overwrites = was is not None and is_whole(result) and step.name in ("copy", *_FILLS)
        if overwrites and len(views) == 1:
            if self.inputs.reweighted(result):
                return self.memory.leaf(result, Origin.REWEIGHTED)
            return self.memory.add(
                result, Origin.GIVEN, (step.func, step.args[1:], Form.of(result))
            )
        if overwrites:  # what it held does not matter
            step.args = (Form.of(result), *step.args[1:])
            views = views[1:]
        key = None if is_own else (step.func, step.args, step.kwargs, place, result.stride())
        try:
            hash(key)
        except TypeError:
            key = None
        node = self.memory.add(result, Origin.STEP, key, [view.node for view in views])
        if node.step is None:
            node.step, node.form = step, Form.of(result)
            node.place, node.before = (None, was.node) if was and not overwrites else (place, None)
        return node

    def _drawn(
        self, func: Any, args: Any, kwargs: Any, result: Any, views: list[View], is_new: bool
    ) -> Any:
        """Returns `result`. If it `is_new`, that may be a copy in another layout."""
        is_dropout = "dropout" in name_of(func)
        if not (self.depth or is_in_backward() or is_dropout):
            return self.inputs.drawn(func, args, kwargs, result, is_new)
        node = self.memory.leaf(result, Origin.DRAW)
        if is_dropout:  # it passes values on, in a way that no replay repeats
            self.memory.written_by_kernel(result, [node, *(v.node for v in views)], OPAQUE)
        return result

    def _viewed(self, tree: Any) -> Any:
        if isinstance(tree, torch.Tensor):
            return self.memory.view(tree)
        return tuple(map(self._viewed, tree)) if isinstance(tree, (tuple, list)) else tree

    def _step(self, func: Any, name: str, viewed: Any, in_backward: bool) -> Step:
        frames = self.stack.users_frames()
        self.lines.add(line := self.stack.line(frames))
        site = (frames[0].f_code, frames[0].f_lasti) if frames else None
        is_the_tests = bool(frames) and self.stack.is_the_tests(frames[0].f_code)
        args, kwargs = viewed
        is_by_hand = in_backward and self.stack.is_in_a_function()
        return Step(func, name, args, kwargs, in_backward, site, line, is_the_tests, is_by_hand)


def _changes_no_value(func: Any) -> bool:
    is_view = func.is_view or torch.Tag.inplace_view in func.tags
    return is_view or name_of(func) in ("unsafe_view", "set", "record_stream", "is_pinned")
