"""Gives each sequence of a batch its own positions, where a test repeats one `arange` for all.

Equal rows hide a kernel that reads only the first. Each row is rotated, as in a packed batch, so
it stays in range and has no position twice.
"""

from typing import Any

import torch

from ..vary.draws import Support
from .graph import COPIES, Node, Origin
from .inputs import Inputs
from .memory import Memory, is_plain
from .stack import Stack

REPEATING = ("expand", "repeat")
_ORDERING = ("lt", "le", "gt", "ge")


def of_their_own(stack: Stack, memory: Memory, inputs: Inputs, func: Any, args: Any) -> Any:
    """In place of what `func` repeats. None if the test is to get that as it is."""
    row = args[0]
    node = memory.known(row) if is_plain(row) else None
    while node and node.step and node.step.name in COPIES and len(node.parents) == 1:
        node = node.parents[0]
    if node not in inputs.ranges or row.is_floating_point() or not stack.is_the_tests_call():
        return None
    shape = tuple(func(*args).shape)
    if len(shape) != 2 or row.shape not in (shape[1:], (1, shape[1])):
        return None
    number = inputs.draws.number(Support.POSITIONS, shape, None)
    inputs.note_line(number)
    if (places := inputs.draws.values(number, 0, 1)) is None:
        return None
    rows = row.flatten()[torch.from_numpy(places).long()]
    memory.leaf(rows, Origin.REWEIGHTED)
    return rows


def make_a_mask(nodes: set[Node]) -> bool:
    """Then their order matters, as in `positions < length`."""
    compared = (p for n in nodes if n.step and n.step.name in _ORDERING for p in n.parents)
    return any(p.origin is Origin.REWEIGHTED and not p.dtype.is_floating_point for p in compared)
