"""The noise model's array operations, on torch tensors."""

import functools
from typing import Any, NamedTuple

import numpy as np
import torch

from ...backends import get_backend
from ...generate.layouts import dense_strides
from ...generate.repeated import Repeated, fill
from ...run.cores import is_gpu_busy
from .arrays import POOL, Arrays
from .aten_tape import widened

_UPLOADED = 2**23  # elements of input that stay on the device, for further samples
_WORTH_A_WAIT = 2**24  # elements, on which a shortcut saves more than a busy GPU makes it cost

_strides = functools.lru_cache(maxsize=256)(dense_strides)


class _Uploaded(NamedTuple):
    array: np.ndarray  # held, so that its id stays its own
    wide: Any
    has_tiny_values: dict[float, bool]


class TorchArrays(Arrays):
    library = torch

    def __init__(self, device: str) -> None:
        super().__init__()
        self.device = device
        self._uploaded: dict[int, _Uploaded] = {}
        self._offsets = {x: torch.tensor(x, dtype=torch.float64, device="cpu") for x in (0.0, 1.0)}

    def wide(self, array: np.ndarray) -> Any:
        return widened(tensor_of(array, self.device))

    def given(self, array: np.ndarray) -> Any:
        if self.device == "cpu" or array.size > _UPLOADED:
            return self.wide(array)
        kept = self._uploaded
        entry = kept.pop(id(array), None) or _Uploaded(array, self.wide(array), {})
        while sum(other.array.size for other in kept.values()) + array.size > _UPLOADED:
            del kept[next(iter(kept))]
        kept[id(array)] = entry
        return entry.wide

    def has_tiny_values(self, array: np.ndarray, given: Any, least: float) -> bool:
        known = entry.has_tiny_values if (entry := self._uploaded.get(id(array))) else {}
        if least not in known:
            known[least] = super().has_tiny_values(array, given, least)
        return known[least]

    def beside(self, array: np.ndarray, other: Any) -> Any:
        return widened(tensor_of(array, str(other.device)))

    def to_numpy(self, x: Any) -> np.ndarray:
        return np.asarray(x.cpu().numpy(), order="C")

    def is_inexact(self, x: Any) -> bool:
        return x.dtype in (torch.float64, torch.complex128)

    def is_real(self, x: Any) -> bool:
        return x.dtype is torch.float64

    def is_complex(self, x: Any) -> bool:
        return x.dtype is torch.complex128

    def nonzero(self, x: Any) -> Any:
        return (x != 0).double()

    def peak(self, x: Any) -> float:
        if not x.numel():
            return 0.0
        least, most = torch.aminmax(x)
        return max(most.item(), -least.item())

    def is_known_below(self, x: Any, limit: float) -> bool:
        """To look is to wait for a turn on the GPU, and a replay would look at every step."""
        is_dear = x.is_cuda and x.numel() < _WORTH_A_WAIT and is_gpu_busy()
        return not is_dear and super().is_known_below(x, limit)

    def stored(self, x: Any, dtype: str) -> Any:
        return x.to(getattr(torch, dtype)).double()

    def taken(self, x: Any, index: Any, axis: int) -> Any:
        return x.gather(axis, index)

    def flushed(self, x: Any, least: float) -> Any:
        return torch.hardshrink(x, least)

    def hashed(self, x: Any, odd: int, scale: float, offset: float) -> Any:
        mixed = (x.resolve_neg().view(torch.int64) * odd).double()
        return torch.add(self._offsets[offset], mixed, alpha=scale * 2.0**-63, out=mixed)

    def drawn(self, like: Any, start: int, scale: float, offset: float) -> Any:
        if (pool := self._pools.get((scale, offset))) is not None and like.numel() <= POOL:
            drawn = pool.as_strided(shape := like.shape, _strides(shape), start)
        else:
            drawn = super().drawn(like, start, scale, offset)
        return drawn if self.device == "cpu" else drawn.to(like.device)


def tensor_of(array: np.ndarray | Repeated, device: str) -> Any:
    if isinstance(array, Repeated):
        block = tensor_of(array.block, device)
        flat, bits = block.new_empty(array.size), getattr(torch, f"int{8 * array.dtype.itemsize}")
        fill(flat.view(bits), block.view(bits))
        return flat.reshape(array.shape).detach()
    return get_backend("torch").to_device(np.array(array, order="C"), device)
