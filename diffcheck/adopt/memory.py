"""Knows the node that each block of memory holds now, and notices writes that nobody announced."""

import hashlib
import itertools
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import torch

from ..backends.torch_guard import Allocation
from .graph import Arithmetic, Form, Node, Origin, View, flat_of, have_same_bits
from .stop import TooLarge

_MARK, _UNGUARDED = "_diffcheck_node", "_diffcheck_bytes"
_MOST_KEPT, _MOST_BYTES = 2**24, 2**31  # elements of one node, and the memory of all
_FEW_HASHED, _MOST_HASHED, _MOST_GUARDED = 2**10, 2**20, 64
_UNSEEN = Arithmetic(is_opaque=True, hides_inputs=True)
_tokens = itertools.count()


def is_plain(tensor: Any) -> bool:
    is_dense = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return is_dense and not (tensor.is_meta or tensor.is_nested or tensor.is_quantized)


def is_whole(tensor: Any) -> bool:
    """Whether it takes up all of its memory, guard bands aside."""
    storage = tensor.untyped_storage()
    return bool(tensor.nbytes == getattr(storage, _UNGUARDED, storage.nbytes()))


class Memory:
    """If `watchful`, each read checks the content, as an extension writes behind torch's back."""

    def __init__(self, watchful: bool) -> None:
        self.watchful = watchful
        self.nodes: list[Node] = []
        self.escaped: dict[Node, None] = {}  # handed to numpy or as a pointer, since the last write
        self.has_unseen_writes = False
        self._token, self._bytes = next(_tokens), 0
        self._alike: dict[Hashable, Node] = {}
        self._allocations: list[Allocation] = []

    def known(self, tensor: Any) -> Node | None:
        token, order = getattr(tensor.untyped_storage(), _MARK, (None, 0))
        return self.nodes[order] if token == self._token else None

    def view(self, tensor: Any) -> View:
        node = self.known(tensor)
        if node is None or node.size * node.dtype.itemsize != tensor.untyped_storage().nbytes():
            node = self._first_seen(tensor)
        elif self._differs(node, tensor):
            node = self._written_unseen(tensor, [node])
        return View(node, Form.of(tensor))

    def _differs(self, node: Node, tensor: Any) -> bool:
        if not self.watchful or node.data is None:
            return False
        flat = flat_of(tensor)
        return flat.nbytes != node.data.nbytes or not have_same_bits(node.data, flat)

    def note_escape(self, node: Node) -> None:
        self.escaped[node] = None
        self.watchful = True

    def forget(self) -> None:
        for node in self.nodes:
            node.data = None

    def _first_seen(self, tensor: Any) -> Node:
        has_floats = any(node.dtype.is_floating_point for node in self.escaped)
        if has_floats and tensor.dtype.to_real().is_floating_point and tensor.ndim:
            return self._written_unseen(tensor, [])
        return self.leaf(tensor, Origin.GIVEN)

    def _written_unseen(self, tensor: Any, before: list[Node]) -> Node:
        self.has_unseen_writes = True
        node = self.written_by_kernel(tensor, [*before, *self.escaped], _UNSEEN)
        self.escaped = {}
        return node

    def leaf(self, tensor: Any, origin: Origin) -> Node:
        """Equal values are one node, as when a test reseeds to draw the same weights again."""
        flat = flat_of(tensor)
        # What is kept can be compared in full on its device, so a small sample finds its like.
        most = _FEW_HASHED if len(flat) <= _MOST_KEPT else _MOST_HASHED
        sample = flat[:: math.ceil(len(flat) / most) or 1].contiguous()
        content = hashlib.blake2b(sample.view(torch.uint8).cpu().numpy().data).digest()
        key: Hashable = flat.dtype, len(flat), flat.device, content
        while len(flat) > most and (like := self._alike.get(key)) and like.data is not None:
            if have_same_bits(like.data, flat):
                break
            key = key, "another"
        return self.add(tensor, origin, key)

    def written_by_kernel(self, tensor: Any, parents: Iterable[Node], kernel: Arithmetic) -> Node:
        node = self.add(tensor, Origin.KERNEL, None, tuple(dict.fromkeys(parents)))
        node.kernel, node.follows_a_kernel = kernel, True
        return node

    def add(self, tensor: Any, origin: Origin, key: Hashable, parents: Sequence[Node] = ()) -> Node:
        """Nodes with one `key` are one. So a step that both sides take is part of the input."""
        node = None if key is None else self._alike.get(key)
        flat = flat_of(tensor)
        if node is None or self._differs(node, tensor):  # as after a sum by atomics
            data = flat.clone() if len(flat) <= _MOST_KEPT else None
            self._bytes += 0 if data is None else data.nbytes
            if self._bytes > _MOST_BYTES:
                raise TooLarge
            node = Node(len(self.nodes), origin, flat.dtype, len(flat), data, tuple(parents))
            node.follows_a_kernel = any(parent.follows_a_kernel for parent in parents)
            self.nodes.append(node)
            self._alike[key] = node
        setattr(tensor.untyped_storage(), _MARK, (self._token, node.order))
        return node

    def blank(self, tensor: Any) -> Node:
        """Poisons it. Where extensions may write, it gets a guard band too."""
        if 0 < tensor.numel() <= _MOST_KEPT and tensor.dtype.to_real().is_floating_point:
            may_move = self.watchful and not (tensor.is_complex() or tensor.is_pinned())
            is_dense = tensor.untyped_storage().nbytes() == tensor.nbytes
            if may_move and is_dense and len(self._allocations) < _MOST_GUARDED:
                self._allocations.append(Allocation(tensor, pinned=False))
                setattr(tensor.untyped_storage(), _UNGUARDED, tensor.nbytes)
            else:
                flat_of(tensor).view(torch.uint8).fill_(0xFF)  # NaN in every float type
        return self.add(tensor, Origin.BLANK, None)

    def overruns(self) -> list[str]:
        shapes = [each.shape for each in self._allocations if each.overrun()]
        return [f"wrote past the end of a tensor of shape {shape}" for shape in shapes]
