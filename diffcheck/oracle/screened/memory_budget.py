"""Whether a case fits in memory, before any of it is made."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...generate.arguments import Sizes
from ...generate.domain import Domain, show_sizes
from ...run.limits import free_host_memory
from ..oracle import Oracle
from .separability import Separability
from .split_axes import sizes_with


class Bytes(NamedTuple):
    host: float
    device: float


class MemoryBudget:
    def __init__(
        self, oracle: Oracle, domain: Domain, device: str, free_on_device: Callable[[], float]
    ) -> None:
        self._oracle, self._domain = oracle, domain
        self._device, self._free_on_device = device, free_on_device

    def measure(self) -> None:
        """Sets `free`, once the workers have given back what they keep only to save time."""
        self._oracle.free_memory()
        on_device = self._free_on_device()
        self.free = Bytes(free_host_memory(), on_device)
        self.free_to_oracle = on_device if self._oracle.is_on_device else self.free.host

    def share_to_judge(self, separability: Separability, sizes: Sizes) -> float:
        """Of the free memory, what it takes to give such a case its tolerances in one piece."""
        return self._to_judge(separability, sizes) / max(self.free_to_oracle, 1)

    def shortage(self, separability: Separability, sizes: Sizes) -> str | None:
        """Says what is lacking at this moment, if anything is."""
        self.measure()
        if self._fits(separability, sizes):
            return None
        needed = self._needed(separability, sizes)
        side = int(needed.host <= self.free.host)
        place = ("host memory", f"memory on {self._device}")[side]
        fitting = self._fitting(separability, sizes)
        return (
            "checking it takes about "
            f"{needed[side] / 2**30:,.1f} GiB of {place}, and {self.free[side] / 2**30:,.1f} GiB "
            "are free" + (f". {show_sizes(fitting)} would fit" if fitting else "")
        )

    def _fits(self, separability: Separability, sizes: Sizes) -> bool:
        needed = self._needed(separability, sizes)
        return needed.host <= self.free.host and needed.device <= self.free.device

    def _fitting(self, separability: Separability, sizes: Sizes) -> Sizes | None:
        space = self._domain.space_of(sizes)
        while space and not self._fits(separability, sizes):
            halves = (
                space.nearest({**sizes, axis: max(sizes[axis] // 2, 1)})
                for axis in sorted(sizes, key=lambda axis: -sizes[axis])
            )
            volume = math.prod(sizes.values())
            smaller = next((s for s in halves if s and 0 < math.prod(s.values()) < volume), None)
            if smaller is None:
                return None
            sizes = smaller
        return sizes if space else None

    def _needed(self, separability: Separability, sizes: Sizes) -> Bytes:
        dtype, forms = separability.dtype, self._domain.operator.arrays.values()
        inputs = sum(math.prod(f.shape(sizes)) * np.dtype(f.dtype or dtype).itemsize for f in forms)
        count, width = separability.output_elements(sizes), np.dtype(dtype).itemsize
        groups = separability.groups() if separability.expectation else [([], [])]
        least = (sizes_with(sizes, dict.fromkeys(splits, 1)) for splits, _ in groups)
        judging = max(self._to_judge(separability, part) for part in least)
        # The search holds the inputs, the kernel's result and a plain one to screen it by.
        held = inputs + count * (width + max(width, 4))
        calling = inputs + 2 * count * width
        if self._device == "cpu":
            return Bytes(held + max(calling, judging), 0)
        held += count * width  # of a repeated call
        if self._oracle.is_on_device:
            return Bytes(held + count * width, max(calling, judging))
        return Bytes(held + max(count * width, judging), calling)

    def _to_judge(self, separability: Separability, sizes: Sizes) -> int:
        inputs, outputs = self._domain.elements(sizes), separability.output_elements(sizes)
        return self._oracle.bytes_to_judge(sizes, inputs, outputs)
