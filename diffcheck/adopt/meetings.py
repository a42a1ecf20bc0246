"""The steps at which two results may be compared, and what those steps are shown instead.

No assertion helper is patched. At a step that is known to be a comparison, the kernel's operand is
replaced by the reference's. So the test's own tolerance holds, and it runs on to its end.
"""

import linecache
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from .graph import COPIES, Node, View
from .memory import Memory, is_plain
from .stack import ASSERTING, Place, Stack, place_at

Fake = Callable[[Any], Any]  # from the reference's operand, what stands in for the kernel's

DIRECT = ("allclose", "equal", "eq", "ne")  # they can be nothing but a comparison
_DIFFERENCES = ("sub", "rsub", "dist", "mse_loss", "smooth_l1_loss")
PRODUCTS = ("mul", "add", "dot")  # as in a cosine, or in 2xy / (x² + y²)
_FINITENESS = ("isnan", "isinf", "isposinf", "isneginf", "eq", "ne")
_ASSERTS_FINITE = re.compile(r"assert.*is_?(nan|inf|finite)")


class Equality(NamedTuple):
    side: int  # the operand that is replaced
    is_the_kernels: bool  # or else it is a yardstick, as the error of a reference in 16 bits is


@dataclass(eq=False)
class Meeting:
    key: tuple[str, tuple[tuple[CodeType, int], ...]]  # the same in each run
    place: Place
    step: str
    operands: tuple[View, View]
    names: tuple[str, str]  # of the test's variables, or empty
    is_asserted: bool  # it is the test's own, as far as the call stack shows
    result: Node | None = None  # None if Python gets the answer at once
    was_replaced: bool = False

    @property
    def codes(self) -> list[CodeType]:
        return [code for code, _ in self.key[1]]


class Meetings:
    """`equalities` has each comparison that is known.

    `fakes` is by place. One of None leaves the comparison there as it is.
    """

    def __init__(
        self,
        stack: Stack,
        memory: Memory,
        equalities: Mapping[Hashable, Equality],
        fakes: Mapping[Place, Fake | None],
    ) -> None:
        self._stack, self._memory, self._equalities, self._fakes = stack, memory, equalities, fakes
        self.all: list[Meeting] = []
        self.read: list[Node] = []  # whose values Python has been given
        self._last_escape: tuple[View, Any, Place] | None = None

    def at_step(
        self, name: str, args: Sequence[Any], views: list[View]
    ) -> tuple[Sequence[Any], Meeting | None]:
        if name == "nonzero":
            self.read += [view.node for view in views]
        is_pair = len(views) == 2 and views[0] != views[1]
        is_mixed = is_pair and views[0].node.follows_a_kernel != views[1].node.follows_a_kernel
        may_compare = name in (*DIRECT, *_DIFFERENCES) or (is_mixed and name in PRODUCTS)
        if is_pair and may_compare and _are_alike(*args[:2]) and not _are_offsets(name, *views):
            if (meeting := self._met(name, views[0], views[1])) is not None:
                return (*self._replaced(meeting, args[:2]), *args[2:]), meeting
        elif name in _FINITENESS and self._equalities and self._asserts_finite(views[0]):
            # A NaN that the test sees first must not keep it from the comparison that judges it.
            return [x.nan_to_num() if isinstance(x, torch.Tensor) else x for x in args], None
        return args, None

    def at_read(self, name: str, args: Sequence[Any], views: list[View]) -> Sequence[Any]:
        """At a step that gives Python a number or a truth value."""
        self.read += [view.node for view in views]
        if name == "local_scalar_dense" and args[0].is_floating_point():
            return [self.at_escape(args[0], views[0], "item")]
        return self.at_step(name, args, views)[0]

    def at_escape(self, tensor: Any, view: View, how: str) -> Any:
        """Two tensors that leave torch one after the other may be compared by numpy or Python."""
        if (frame := self._stack.comparing_frame()) is None:
            return tensor
        place = place_at(frame.f_code, frame.f_lasti, frame.f_lineno)
        last, self._last_escape = self._last_escape, (view, tensor, place)
        if last is None or last[0] == view or not _are_alike(last[1], tensor):
            return tensor
        is_near = abs(last[2].line - place.line) <= (0 if how == "item" else 3)
        is_of_a_kernel = view.node.follows_a_kernel or last[0].node.follows_a_kernel
        if not (is_near and is_of_a_kernel and (meeting := self._met(how, last[0], view))):
            return tensor
        self._last_escape = None
        if meeting.key not in self._equalities or (fake := self._fake(place)) is None:
            return tensor
        meeting.was_replaced = True
        return fake(last[1].detach()).to(tensor.dtype).reshape(tensor.shape)

    def _met(self, step: str, first: View, second: View) -> Meeting | None:
        frame = self._stack.comparing_frame()
        if frame is None or self._stack.is_in_a_library():
            return None
        place, key = (
            place_at(frame.f_code, frame.f_lasti, frame.f_lineno),
            (step, self._stack.key()),
        )
        names = (self._name_of(first, frame, place), self._name_of(second, frame, place))
        self.all.append(
            Meeting(key, place, step, (first, second), names, self._stack.is_asserting())
        )
        return self.all[-1]

    def _fake(self, place: Place) -> Fake | None:
        return self._fakes.get(place, torch.clone)

    def _replaced(self, meeting: Meeting, operands: Sequence[Any]) -> list[Any]:
        known, fake = self._equalities.get(meeting.key), self._fake(meeting.place)
        if known is None or fake is None:
            return list(operands)
        side, fake = known.side, fake if known.is_the_kernels else torch.clone
        meeting.was_replaced = True
        reference = operands[1 - side]
        if reference.is_floating_point() and reference.element_size() > 1:
            reference = reference.nan_to_num(0.0, 0.0, 0.0)
        return [fake(reference), reference][:: -1 if side else 1]

    def _asserts_finite(self, view: View) -> bool:
        """On a line of its own, or within a comparison that is replaced."""
        if not view.form.dtype.is_floating_point or self._stack.is_in_a_library():
            return False
        frames = self._stack.users_frames()
        if frames and ASSERTING.search(frames[0].f_code.co_name):
            frame = self._stack.comparing_frame() or frames[0]
            return bool(self._fakes.get(place_at(frame.f_code, frame.f_lasti, frame.f_lineno)))
        if not (frames and view.node.follows_a_kernel):
            return False
        line = linecache.getline(frames[0].f_code.co_filename, frames[0].f_lineno)
        return bool(_ASSERTS_FINITE.search(line))

    def _name_of(self, view: View, frame: FrameType, place: Place) -> str:
        """The longest name in the comparison's source that holds it, as `layer.weight.grad`."""
        node, nodes = view.node, [view.node]
        while node.step and node.step.name in COPIES and len(node.parents) == 1:
            nodes.append(node := node.parents[0])
        for words in sorted(re.findall(r"[A-Za-z_][\w.]*", place.source), key=len, reverse=True):
            first, *rest = words.split(".")
            value = frame.f_locals.get(first)
            for count, word in enumerate([*rest, ""], 1):
                if isinstance(value, torch.Tensor) and word != "grad":
                    if is_plain(value) and self._memory.known(value) in nodes:
                        return ".".join([first, *rest][:count])
                    break
                is_stored = isinstance(value, (torch.Tensor, torch.nn.Module))
                value = getattr(value, word, None) if is_stored else None
        return ""


def _are_offsets(step: str, first: View, second: View) -> bool:
    """A test computes with those, as in `end - start`, and equal ones would lead it astray."""
    if first.node.dtype.is_floating_point or second.node.dtype.is_floating_point:
        return False
    has_kernel = first.node.follows_a_kernel or second.node.follows_a_kernel
    return first.node is second.node or not (has_kernel or step in DIRECT)


def _are_alike(first: Any, second: Any) -> bool:
    if not (isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor)):
        return False
    return bool(first.numel()) and first.squeeze().shape == second.squeeze().shape
