"""Looks at a tensor's memory, past any override. Reproducers carry a copy of this file."""

import operator
from collections.abc import Callable
from typing import Any


def own_memory(value: Any) -> Any:
    """A plain tensor on the same memory. Raises TypeError if it has no dense memory."""
    import torch

    if not issubclass(type(value), torch.Tensor):
        raise TypeError("it is no torch tensor")
    return without_overrides(_as_plain, value)


def without_overrides(function: Callable[[Any], Any], tensor: Any) -> Any:
    """The base class's handler calls `function` with every subclass's handler turned off."""
    import torch

    base: Any = torch.Tensor
    if type(tensor) is base:
        return function(tensor)
    return base.__torch_function__(function, (), (tensor,))


def _as_plain(value: Any) -> Any:
    """It calls no method that `value` could have replaced."""
    import torch

    base: Any = torch.Tensor
    layout, device = base.layout.__get__(value), base.device.__get__(value)
    if base.is_nested.__get__(value):
        raise TypeError("it is a nested tensor, not one dense array")
    if layout != torch.strided:
        raise TypeError(f"its layout is {layout}, not dense: call .to_dense() on it")
    if device.type == "meta":
        raise TypeError("it is on the meta device, so it holds no values")
    if type(value) is base and device.type not in ("cpu", "cuda"):
        return base.detach(value)  # a lazy device shows no storage
    dtype, shape = base.dtype.__get__(value), base.size(value)
    if not base.numel(value):
        return torch.empty(shape, dtype=dtype, device=device)
    address, reach = extent_of(value)
    if not address or reach > base.untyped_storage(value).nbytes():
        raise TypeError(
            "it has no memory of its own: return the plain tensor that holds the values"
        )
    if type(value) is base:
        return base.detach(value)
    plain = torch.empty(0, dtype=dtype, device=device)
    plain.set_(base.untyped_storage(value), base.storage_offset(value), shape, base.stride(value))
    plain = plain.conj() if base.is_conj(value) else plain
    return -plain if base.is_neg(value) else plain


def extent_of(tensor: Any) -> tuple[int, int]:
    """The address of a tensor's storage, or 0 for none, and how many bytes into it it reaches."""
    import torch

    base: Any = torch.Tensor
    try:
        storage = base.untyped_storage(tensor)
        if storage.device.type == "meta" or not base.numel(tensor):
            return 0, 0
        strides, address = base.stride(tensor), storage.data_ptr()
        span = sum(map(operator.mul, base.size(tensor), strides)) - sum(strides)
        reach = (base.storage_offset(tensor) + span + 1) * base.element_size(tensor)
        return address, reach if address else 0
    except RuntimeError:  # sparse, nested, or a wrapper
        return 0, 0


def address_of(tensor: Any) -> int:
    """Of a plain tensor's storage, or 0 for none."""
    try:
        return int(tensor.untyped_storage().data_ptr())
    except RuntimeError:
        return 0


def as_bytes(tensor: Any) -> Any:
    """A plain tensor's elements, in order."""
    import torch

    flat = tensor.resolve_conj().resolve_neg().reshape(-1)
    if flat.stride() != (1,):
        flat = flat.clone(memory_format=torch.contiguous_format)
    return flat.view(torch.uint8)
