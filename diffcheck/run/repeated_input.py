"""A large input that is made, guarded and compared on the kernel's device."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backends.adapter import Adapter
from ..faults import Fault
from ..generate.layouts import ALIGNMENT, Placed, bits, dense_strides, place, poison_bits
from ..generate.repeated import Repeated, fill
from .guarded_call import GuardedArray, MadeOnDevice

_BLOCKS_AT_ONCE = 32  # bounds the memory of a comparison


@dataclass(frozen=True, eq=False)
class RepeatedInput(Repeated, MadeOnDevice):
    """For an adapter whose arrays can be sliced, assigned to and compared as numpy's are."""

    def guarded(self, adapter: Adapter, device: str, poison: str, guard: int) -> GuardedArray:
        return _GuardedOnDevice(adapter, device, self, poison, guard)


class _GuardedOnDevice(GuardedArray):
    def __init__(
        self, adapter: Adapter, device: str, source: Repeated, poison: str, guard: int
    ) -> None:
        self.adapter, self._source, self._poison, self._guard = adapter, source, poison, guard
        width, shape = source.dtype.itemsize, source.shape
        self._block = adapter.to_device(source.block.view(f"i{width}").copy(), device)
        band = np.full(guard, poison_bits(source.dtype, poison), f"u{width}").view(f"i{width}")
        self._band = adapter.to_device(band, device)
        self.buffer = _allocated(adapter, device, source.size + 2 * guard, source.dtype)
        raw, end = self.buffer.view(self._block.dtype), guard + source.size
        raw[:guard] = raw[end:] = self._band
        self._inside, self._bands = raw[guard:end], (raw[:guard], raw[end:])
        fill(self._inside, self._block)
        self.value = adapter.view(self.buffer, shape, dense_strides(shape), guard)
        self._placement = adapter.placement(self.value)

    def is_as_it_was(self) -> bool:
        inside, block = self._inside, self._block
        whole = len(inside) // len(block) * len(block)
        rows, rest = inside[:whole].reshape(-1, len(block)), inside[whole:]
        step = 1 if isinstance(block, np.ndarray) else _BLOCKS_AT_ONCE
        return not (rest != block[: len(rest)]).any() and not any(
            (rows[start : start + step] != block).any() for start in range(0, len(rows), step)
        )

    def damage(self, name: str, writable: bool) -> Fault | None:
        if not any((band != self._band).any() for band in self._bands) and (
            writable
            or (self.adapter.placement(self.value) == self._placement and self.is_as_it_was())
        ):
            return None
        # Only a fault is worth a copy on the host, where the usual code puts it into words.
        self.array = self._source.array()
        self.placed: Placed | None = place(self.array, "", self._poison, self._guard)
        self.before = bits(self.placed.buffer)
        return super().damage(name, writable)


def _allocated(adapter: Adapter, device: str, length: int, dtype: np.dtype[Any]) -> Any:
    if device != "cpu":
        return adapter.allocate(length, dtype, device)
    raw = np.empty(length * dtype.itemsize + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return adapter.to_device(raw[start : start + length * dtype.itemsize].view(dtype), device)
