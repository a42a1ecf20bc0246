"""Poisons and guards what a kernel gets from torch.empty. Reproducers carry a copy of this file."""

import dis
import functools
import re
import sys
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..generate.layouts import GUARD, poison_bits
from .torch_memory import address_of, extent_of, without_overrides

_QUERIES = {"__get__", "__len__", "dim", "size", "stride", "numel", "is_contiguous", "data_ptr"}
_COMPILED = (types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)
_BUILT_IN_NAMESPACES = ("aten", "prim", "prims", "profiler", "higher_order")
_MOST_ALLOCATIONS, _MOST_ELEMENTS = 64, 2**26


@functools.cache
def _filling(size: int) -> tuple[int, Any]:
    """The poison for elements of so many bytes, and its type. All ones are NaN in float8."""
    import torch

    poison = -1 if size == 1 else poison_bits(np.dtype(f"f{size}"), "unwritten")
    return poison, getattr(torch, f"int{8 * size}")


class Allocation:
    """Moves a new, dense tensor to poisoned memory, with a guard band behind it.

    The band is in the tensor's storage, so torch grows the tensor into it, where it would have
    allocated anew. What a tensor has grown over is the kernel's to write.
    """

    def __init__(self, tensor: Any, pinned: bool) -> None:
        import torch

        self._size, length, shape = tensor.element_size(), tensor.numel(), tensor.shape
        self._poison, dtype = _filling(self._size)
        self._raw = torch.full(
            (length + GUARD,), self._poison, dtype=dtype, device=tensor.device, pin_memory=pinned
        )
        self._storage = self._raw.untyped_storage()
        tensor.set_(self._storage, 0, shape, tensor.stride())
        self._tensor, self.shape = tensor, list(shape)
        self.address, self._owned = self._storage.data_ptr(), length * self._size
        self._overreached = False

    def note(self, reach: int, may_grow: bool) -> None:
        """A tensor has been seen that reaches so many bytes into this memory."""
        if reach > self._owned:
            self._overreached |= not may_grow
            self._owned = self._owned if self._overreached else reach

    def overrun(self) -> bool:
        if (self._storage.data_ptr(), self._storage.nbytes()) != (self.address, self._raw.nbytes):
            return False  # it has been allocated anew, or freed
        if self._is_band_whole():
            return False
        address, reach = extent_of(self._tensor)
        if address == self.address:
            self.note(reach, may_grow=True)  # an extension may have resized it unseen
        return not self._is_band_whole()

    def _is_band_whole(self) -> bool:
        # A copy, unlike a kernel, need not wait for its turn on a GPU that others use too.
        band = self._raw[-(-self._owned // self._size) :].cpu().numpy()
        return not np.count_nonzero(band != self._poison)


@functools.cache
def _last_question(code: types.CodeType) -> int:
    """The last offset at which `code` looks up the attribute has_torch_function, or -1."""
    lookups = (i for i in dis.get_instructions(code) if i.opname in ("LOAD_ATTR", "LOAD_METHOD"))
    return max((i.offset for i in lookups if i.argval == "has_torch_function"), default=-1)


@functools.cache
def _may_resize(name: str) -> bool:
    """Of torch's compiled functions, only such ones reshape an argument that is not `out`."""
    return bool(re.fullmatch(r"_[^_].*|.*[^_]_|as_strided.*|fused.*", name))


def custom_operator_name(function: Any) -> str | None:
    """For an overload of a `torch.library` operator, or for an operator that has only one."""
    if hasattr(type(function), "overloads") and len(overloads := function.overloads()) == 1:
        function = getattr(function, overloads[0])
    is_operator = hasattr(type(function), "overloadpacket")
    is_custom = is_operator and function.namespace not in _BUILT_IN_NAMESPACES
    return str(function.name()) if is_custom else None


@functools.cache
def guarding_mode() -> Any:
    """Every operation of the kernel goes through it, so the usual ones take few steps."""
    import torch

    allocators = (torch.empty, torch.empty_like, torch.Tensor.new_empty)
    overrides: Any = torch.overrides
    has_torch_function = overrides.has_torch_function

    def has_other_torch_function(arguments: Any) -> Any:
        # A mode is off while it handles a call, so the question is put through it.
        return has_torch_function(arguments) and overrides.handle_torch_function(
            has_torch_function, arguments, arguments
        )

    def is_about_to_ask(frame: types.FrameType) -> bool:
        return frame.f_lasti < _last_question(frame.f_code) and not torch.jit.is_tracing()

    def can_guard(tensor: Any) -> bool:
        if type(tensor) is not torch.Tensor or tensor.requires_grad:
            return False
        numbers = tensor.is_floating_point() or tensor.dtype in (torch.int8, torch.uint8)
        return bool(numbers and address_of(tensor) and 0 < tensor.numel() < _MOST_ELEMENTS)

    class Guarding(torch.overrides.TorchFunctionMode):
        def __init__(self) -> None:
            super().__init__()
            self.allocations: dict[int, Allocation] = {}
            self.operators: set[str] = set()

        def __exit__(self, *error: Any) -> None:
            overrides.has_torch_function = has_torch_function
            super().__exit__(*error)

        def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs = kwargs or {}
            if torch.compiler.is_compiling():
                return func(*args, **kwargs)
            # Code that asks for overrides, as torch.nn's fused paths do, must not see the mode. It
            # looks at its tensors first. The stand-in is there only from then to the next
            # operation, since torch.compile and TorchScript know the original by its identity.
            frame = sys._getframe().f_back
            asks = (
                frame and "has_torch_function" in frame.f_code.co_names and is_about_to_ask(frame)
            )
            overrides.has_torch_function = has_other_torch_function if asks else has_torch_function
            if (name := getattr(func, "__name__", "")) in _QUERIES:
                return func(*args, **kwargs)
            is_usual = (
                type(func) in _COMPILED and kwargs.get("out") is None and not _may_resize(name)
            )
            if is_usual and func in allocators:
                return self._guarded(func(*args, **kwargs), bool(kwargs.get("pin_memory")))
            if not is_usual and (operator := custom_operator_name(func)):
                self.operators.add(operator)
            if is_usual or not self.allocations or torch.jit.is_tracing():
                return func(*args, **kwargs)
            operands = (*args, *kwargs.values())
            # as_strided never grows a storage: without the band, it would have refused.
            if strays := name.startswith("as_strided"):
                self._note(operands, may_grow=True)
            result = func(*args, **kwargs)
            self._note((*operands, result), may_grow=not strays)
            return result

        def _guarded(self, tensor: Any, pinned: bool) -> Any:
            has_room = len(self.allocations) <= _MOST_ALLOCATIONS
            if has_room and not torch.jit.is_tracing() and can_guard(tensor):
                allocation = Allocation(tensor, pinned)
                self.allocations[allocation.address] = allocation
            return tensor

        def _note(self, values: Iterable[Any], may_grow: bool) -> None:
            for value in values:
                if type(value) is torch.Tensor:
                    if address_of(value) in self.allocations:
                        self._note_reach(extent_of(value), may_grow)
                elif isinstance(value, (tuple, list)):
                    self._note(value, may_grow)
                elif isinstance(value, torch.Tensor):
                    self._note_reach(without_overrides(extent_of, value), may_grow)

        def _note_reach(self, extent: tuple[int, int], may_grow: bool) -> None:
            address, reach = extent
            if address in self.allocations:
                self.allocations[address].note(reach, may_grow)

    return Guarding
