"""A test's dataflow. Each node is what one block of memory held, from one write to the next."""

import enum
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

COPIES = ("to_copy", "clone", "copy")  # steps that change at most a type


class Origin(enum.Enum):
    STEP = enum.auto()  # an ATen operation on other nodes
    GIVEN = enum.auto()  # made from numbers, or before the test began
    BLANK = enum.auto()  # allocated, and not yet written
    DRAW = enum.auto()
    REWEIGHTED = enum.auto()  # weights or positions that have been moved off their constant
    UPSTREAM = enum.auto()  # the same of an upstream gradient
    KERNEL = enum.auto()


class Form(NamedTuple):
    """How a tensor reads its memory."""

    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    is_conjugate: bool

    @classmethod
    def of(cls, tensor: Any) -> "Form":
        shape = tuple(tensor.shape)
        return cls(tensor.dtype, shape, tensor.stride(), tensor.storage_offset(), tensor.is_conj())

    def over(self, flat: Any) -> Any:
        """`flat` holds a complex number as two real ones."""
        real = self.dtype.to_real()
        flat = flat if flat.dtype == real else flat.view(real)
        if not self.dtype.is_complex:
            return flat.as_strided(self.shape, self.strides, self.offset)
        strides = (*(2 * stride for stride in self.strides), 1)
        tensor = torch.view_as_complex(flat.as_strided((*self.shape, 2), strides, 2 * self.offset))
        return tensor.conj() if self.is_conjugate else tensor


@dataclass(frozen=True, slots=True)
class View:
    node: "Node"
    form: Form

    @property
    def value(self) -> Any:
        return self.form.over(self.node.data)


@dataclass(eq=False, slots=True)
class Step:
    func: Any
    name: str
    args: Any  # with a View for each tensor
    kwargs: Any
    in_backward: bool
    site: Any  # the instruction that called it
    line: tuple[str, int]  # of the test, on which it ran
    is_the_tests: bool  # the test's own code called it, and no function under test
    is_by_hand: bool  # it is part of a backward that autograd has not derived


class Arithmetic(NamedTuple):
    """What is known of a kernel's inside."""

    products: frozenset[str] = frozenset()  # the operand types of its matrix products, or "tf32"
    is_opaque: bool = False  # there may be products of any sort
    hides_inputs: bool = False


@dataclass(eq=False, slots=True)
class Node:
    order: int
    origin: Origin
    dtype: Any  # a real one
    size: int  # in elements of that
    data: Any  # flat. None if it is too large to keep.
    parents: tuple["Node", ...] = ()
    step: Step | None = None
    place: int | None = None  # among the step's results. None if the step wrote it in place.
    form: Form | None = None  # of that result, or of the part that was written
    before: "Node | None" = None  # what was written over
    kernel: Arithmetic | None = None
    follows_a_kernel: bool = False

    @property
    def is_by_hand(self) -> bool:
        return self.step is not None and self.step.is_by_hand


def ancestors(nodes: Iterable[Node], stop: Container[Node] = ()) -> set[Node]:
    """With the nodes themselves, but with none of `stop`, nor what is reached only through it."""
    seen = {node for node in nodes if node not in stop}
    pending = list(seen)
    while pending:
        for parent in pending.pop().parents:
            if parent not in seen and parent not in stop:
                seen.add(parent)
                pending.append(parent)
    return seen


def views_in(tree: Any) -> Iterator[View]:
    if isinstance(tree, View):
        yield tree
    elif isinstance(tree, (tuple, list)):
        for part in tree:
            yield from views_in(part)


def flat_of(tensor: Any) -> Any:
    """All of the memory that a tensor is in."""
    tensor = tensor.detach()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.conj() if tensor.is_conj() else tensor)
    size = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.as_strided((size,), (1,), 0)


def have_same_bits(first: Any, second: Any) -> Any:
    """As a tensor, so that several answers can be fetched at once."""
    return (first.view(torch.uint8) == second.view(torch.uint8)).all()
