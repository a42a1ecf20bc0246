"""Whether rows keep their bits in a part of their batch. Reproducers carry a copy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..generate.layouts import bits


class SameRows(NamedTuple):
    name: str  # of the output
    place: int
    axis: int
    positions: np.ndarray  # along that axis of the whole, for each of the part
    batches: tuple[int, int]  # their sizes

    def problem(self, calls: Sequence[Sequence[np.ndarray]]) -> str | None:
        """`calls` has the outputs for the whole batch, and then for the part."""
        whole, part = (outputs[self.place] for outputs in calls)
        own_rows = np.take(whole, self.positions, self.axis)
        if (own_rows.shape, own_rows.dtype) != (part.shape, part.dtype):
            return f"{self.name} has another shape or type for a part of the batch"
        differs = (bits(own_rows) != bits(part)) & ((own_rows == own_rows) | (part == part))
        if not differs.any():
            return None
        own = [int(i) for i in np.unravel_index(differs.argmax(), differs.shape)]
        first, second = float(own_rows[tuple(own)]), float(part[tuple(own)])
        index = [*own[: self.axis], int(self.positions[own[self.axis]]), *own[self.axis + 1 :]]
        large, small = self.batches
        there = "alone" if small == 1 else f"at position {own[self.axis]} of a batch of {small}"
        digits = ".17g" if part.itemsize == 8 else ".9g"
        changed = np.moveaxis(differs, self.axis, 0).reshape(len(self.positions), -1).any(1).sum()
        rows = len(self.positions)
        return (
            f"{self.name}{index} is {first:{digits}} in a batch of {large}, but {second:{digits}} "
            + there
            + (f" ({changed:,} of {rows:,} rows change their bits)" if rows > 1 else "")
        )
