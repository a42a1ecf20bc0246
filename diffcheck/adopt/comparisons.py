"""Finds the comparisons of a run, and which side of each is the reference."""

import linecache
import re
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass

import torch

from .facts import Basis
from .graph import COPIES, Node, Origin, View, ancestors
from .meetings import DIRECT, PRODUCTS, Meeting, Meetings
from .memory import Memory

_MOST = 48  # comparisons that are judged in one run
_STATISTICS = {"mean", "std", "var"}
_OF_A_REFERENCE = re.compile(
    r"(?<![a-z])(ref|reference|expect(ed)?|want|gold(en)?|naive|baseline|eager|truth|gt)(?![a-z])",
    re.IGNORECASE,
)
_CODES = (torch.int8, torch.uint8)


@dataclass(eq=False)
class Comparison:
    meeting: Meeting
    side: int  # the operand that is the kernel's
    basis: Basis
    kernels: set[Node]  # what only that operand descends from
    references: set[Node]  # and what only the other does
    is_unreplayed: bool = False

    @property
    def kernel(self) -> View:
        return self.meeting.operands[self.side]

    @property
    def reference(self) -> View:
        return self.meeting.operands[1 - self.side]

    @property
    def is_with_an_input(self) -> bool:
        return not any(n.kernel or (n.step and n.step.name not in COPIES) for n in self.references)

    @property
    def name(self) -> str:
        return self.meeting.names[self.side] or "result"


def accepted(meetings: Meetings, memory: Memory, rejected: Collection[Hashable]) -> list[Meeting]:
    """Those whose result Python reads, and on which nothing that is compared later is computed."""
    read = ancestors(meetings.read)
    in_use = ancestors(
        node
        for node in memory.nodes
        if node.origin is Origin.KERNEL or (node.step and node.step.in_backward)
    )
    found, escapes = [], []
    for meeting in reversed(meetings.all):
        result = meeting.result
        if meeting.key in rejected or (result and (result not in read or result in in_use)):
            continue
        if result is None and meeting.step not in DIRECT:
            escapes.append(meeting)
        elif not _follows(meeting, meetings.all) or meeting.step not in DIRECT:
            found.append(meeting)
            in_use |= ancestors([view.node for view in meeting.operands], in_use)
    results = {meeting.result for meeting in found}
    given = {p for node in memory.nodes if node.origin is Origin.KERNEL for p in node.parents}
    for meeting in escapes:
        nodes = {view.node for view in meeting.operands}
        if not (nodes <= given or ancestors(nodes) & results):
            found.append(meeting)
    return sorted(found, key=meetings.all.index)


def _follows(meeting: Meeting, others: list[Meeting]) -> bool:
    """Whether it works on the outcome of a comparison at the same place, as a helper may."""
    if meeting.operands[0].form.dtype != torch.bool:
        return False
    return any(other.place == meeting.place for other in others[: others.index(meeting)])


def comparisons_of(
    found: list[Meeting], memory: Memory, sides: Mapping[Hashable, int]
) -> list[Comparison]:
    """`sides` has the kernel's operand of those that an earlier run has shown."""
    has_kernel = any(node.origin is Origin.KERNEL for node in memory.nodes)
    kept = found if len(found) <= _MOST else found[: _MOST // 2] + found[-_MOST // 2 :]
    each = (_comparison(meeting, has_kernel, sides.get(meeting.key)) for meeting in kept)
    return [comparison for comparison in each if comparison is not None]


def _comparison(meeting: Meeting, has_kernel: bool, known: int | None) -> Comparison | None:
    lineages = [ancestors([view.node]) for view in meeting.operands]
    shared = lineages[0] & lineages[1]
    own = [lineage - shared for lineage in lineages]
    launched = [[node.kernel for node in nodes if node.kernel] for nodes in own]
    by_hand = [any(node.is_by_hand for node in nodes) for nodes in own]
    if bool(launched[0]) != bool(launched[1]):
        side = int(bool(launched[1]))
    elif known is not None:
        side = known
    elif launched[0] or not has_kernel:
        side = 1 - _reference_side(meeting, own)
    elif by_hand[0] != by_hand[1]:  # a kernel's backward, in plain torch
        side = int(by_hand[1])
    elif any(node.kernel for node in shared):  # a kernel's result, held to a property of its own
        return Comparison(meeting, 0, Basis.ASSERTION, own[0], own[1])
    else:  # as between a reference in two types, which must not stop the test either
        idle = Comparison(meeting, 0, Basis.NOTHING, own[0], own[1])
        is_float = meeting.operands[0].node.dtype.is_floating_point
        return idle if is_float and meeting.is_asserted and _is_near(meeting) else None
    kernels, references = own[side], own[1 - side]
    hides_inputs = any(kernel.hides_inputs for kernel in launched[side])
    computes = any(node.step and node.step.name not in COPIES for node in references)
    is_related = any(node.origin is not Origin.BLANK for node in shared)
    is_related |= hides_inputs and (computes or bool(launched[1 - side]))
    if (
        not is_related
        or _are_drawn_apart(kernels, references)
        or _is_statistical(kernels, references)
    ):
        basis = Basis.ASSERTION
    elif launched[1 - side] or not computes or _quantises(kernels, references | shared):
        basis = Basis.KERNEL
    else:
        basis = Basis.REFERENCE
    is_doubtful = known is None and (not has_kernel or meeting.step in PRODUCTS)
    if is_doubtful and (basis is Basis.ASSERTION or not _is_near(meeting)):
        return None
    if is_doubtful and not has_kernel and basis is not Basis.REFERENCE:
        return None
    if meeting.step == "add":  # of two squares, beside the product that is judged
        basis = Basis.NOTHING
    return Comparison(meeting, side, basis, kernels, references)


def _reference_side(meeting: Meeting, own: list[set[Node]]) -> int:
    """By what the test calls it, or by autograd's backward, or else the one of fewer steps."""

    def evidence(side: int) -> tuple[bool, bool, bool, int]:
        steps = [node.step for node in own[side] if node.step]
        words = {linecache.getline(*step.line) for step in steps if step.line != meeting.place[:2]}
        words |= {step.site[0].co_name for step in steps if step.site and not step.is_the_tests}
        is_named = bool(_OF_A_REFERENCE.search(meeting.names[side]))
        has_no_backward = "backward" not in words
        return is_named, has_no_backward, any(map(_OF_A_REFERENCE.search, words)), -len(steps)

    return int(evidence(1) >= evidence(0))


def _is_near(meeting: Meeting) -> bool:
    """A product, or a difference in plain torch code, may be a step of the computation."""
    if meeting.step in DIRECT or any(view.node.data is None for view in meeting.operands):
        return meeting.step in DIRECT
    first, second = (view.value.squeeze().cfloat().nan_to_num() for view in meeting.operands)
    return bool((first - second).norm() <= 0.5 * second.norm())


def _are_drawn_apart(kernels: set[Node], references: set[Node]) -> bool:
    """Whether each side has a random tensor of its own, as when a test copies only some weights."""
    first, second = (
        {node.size for node in nodes if node.origin is Origin.DRAW}
        for nodes in (kernels, references)
    )
    return bool(first & second)


def _is_statistical(kernels: set[Node], references: set[Node]) -> bool:
    """Whether the test holds the mean of a result to that of its input, as it may after dropout."""
    after = {n.step.name for n in kernels if n.step and n.follows_a_kernel and n.step.is_the_tests}
    others = {node.step.name for node in references if node.step} - {*COPIES, "mul", "div"}
    return bool(after & others) and others <= _STATISTICS


def _quantises(kernels: set[Node], others: set[Node]) -> bool:
    """Whether only the kernel's side holds codes, and so approximates by design."""

    def has_codes(nodes: set[Node]) -> bool:
        made = (node for node in nodes if node.origin in (Origin.KERNEL, Origin.STEP))
        return any(
            node.dtype in _CODES or (node.dtype.is_floating_point and node.dtype.itemsize == 1)
            for node in made
        )

    return has_codes(kernels) and not has_codes(others)
