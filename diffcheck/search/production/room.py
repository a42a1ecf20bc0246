"""Whether a case fits in memory, before any of it is made."""

import math
from typing import NamedTuple

import numpy as np

from ...errors import UsageError
from ...execution.limits import COLD_SECONDS, free_device_memory, free_host_memory
from ...execution.worker import Request
from ...inputs.arguments import Sizes, dimensions
from ...inputs.domain import show_sizes
from ...references.operator import ReferenceOperator
from ..trial import Trial
from .cuts import sizes_with
from .outline import Outline

_GIVEN_BYTES = 24  # for each element of a reference's arguments
_TRACKED_BYTES = 56  # for each element of a spec's arguments and results, with its temporaries
_REPLAYED_BYTES = {False: 80, True: 112}  # of a reference's largest array, by whether it has grads


class Bytes(NamedTuple):
    host: float
    device: float


class Room:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._domain = trial, trial.implementation.domain
        declared, operator = trial.implementation, trial.operator
        self._reference = operator if isinstance(operator, ReferenceOperator) else None
        self.replays_on_device = bool(self._reference and not self._reference.replays_on_host)
        self._on_device = declared.device != "cpu"
        self.measure()

    def measure(self) -> None:
        """Updates `free`, once the workers have given back what they only keep in case."""
        declared, free = self._trial.implementation, None
        if self._reference:
            self._reference.free_memory()
        if self._on_device:
            request = Request(free_device_memory, (declared.adapter, declared.device))
            free = self._trial.runner.submit(request, COLD_SECONDS, 0)()
        self.free = Bytes(free_host_memory(), free if isinstance(free, int) else math.inf)

    def share_to_judge(self, outline: Outline, sizes: Sizes) -> float:
        """Of the free memory, what it takes to give such a case its tolerances in one piece."""
        free = self.free.device if self.replays_on_device else self.free.host
        return self._to_judge(outline, sizes) / max(free, 1)

    def require(self, outline: Outline, sizes: Sizes, what: str) -> None:
        if shortage := self.shortage(outline, sizes):
            raise UsageError(f"{what} at {show_sizes(sizes)} does not fit: {shortage}")

    def shortage(self, outline: Outline, sizes: Sizes) -> str | None:
        """Says what is lacking at this moment, if anything is."""
        self.measure()
        if self._fits(outline, sizes):
            return None
        needed = self._needed(outline, sizes)
        side = int(needed.host <= self.free.host)
        place = ("host memory", f"memory on {self._trial.implementation.device}")[side]
        fitting = self._fitting(outline, sizes)
        return (
            "checking it takes about "
            f"{needed[side] / 2**30:,.1f} GiB of {place}, and {self.free[side] / 2**30:,.1f} GiB "
            "are free" + (f". {show_sizes(fitting)} would fit" if fitting else "")
        )

    def _fits(self, outline: Outline, sizes: Sizes) -> bool:
        needed = self._needed(outline, sizes)
        return needed.host <= self.free.host and needed.device <= self.free.device

    def _fitting(self, outline: Outline, sizes: Sizes) -> Sizes | None:
        space = self._domain.space_of(sizes)
        while space and not self._fits(outline, sizes):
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

    def _needed(self, outline: Outline, sizes: Sizes) -> Bytes:
        dtype, forms = self._trial.contract.dtype, self._trial.operator.arrays.values()
        inputs = sum(math.prod(f.shape(sizes)) * np.dtype(f.dtype or dtype).itemsize for f in forms)
        count, width = outline.output_elements(sizes), np.dtype(dtype).itemsize
        groups = outline.groups() if outline.expectation else [([], [])]
        least = (sizes_with(sizes, dict.fromkeys(cuts, 1)) for cuts, _ in groups)
        judging = max(self._to_judge(outline, part) for part in least)
        # The search holds the inputs, the kernel's result and a plain one to screen it by.
        held = inputs + count * (width + max(width, 4))
        calling = inputs + 2 * count * width
        if not self._on_device:
            return Bytes(held + max(calling, judging), 0)
        held += count * width  # of a repeated call
        if self.replays_on_device:
            return Bytes(held + count * width, max(calling, judging))
        return Bytes(held + max(count * width, judging), calling)

    def _to_judge(self, outline: Outline, sizes: Sizes) -> int:
        elements = self._domain.elements(sizes)
        if self._reference is None:
            return _TRACKED_BYTES * (elements + outline.output_elements(sizes))
        each = _REPLAYED_BYTES[bool(self._reference.convention.upstream)]
        return each * self._reference.footprint(dimensions(sizes)) + _GIVEN_BYTES * elements
