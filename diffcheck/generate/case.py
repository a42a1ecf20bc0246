"""One input to a kernel."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .arguments import dimensions
from .layouts import place

# For each autotuned Triton kernel, by name, the label of the config to launch. Where more labels
# follow, the real tuner runs as at a new key: it tries them all, and the first wins.
Tuning = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    operator: str
    dtype: str
    sizes: Mapping[str, int]
    arguments: Mapping[str, Any]  # by name, in order; the arrays are C-contiguous
    layouts: Mapping[str, str] = field(default_factory=dict)  # those that are not contiguous
    config: Mapping[str, Any] = field(default_factory=dict)
    in_place: bool = False
    poison: str = "nan"  # what gaps and guard bands hold; a maximum swallows NaN, but not "huge"
    tuning: Tuning = field(default_factory=dict)
    property_name: str = ""  # that is tested on it by several calls, in place of one call's result

    @property
    def args(self) -> tuple[Any, ...]:
        """Fresh copies of the arguments, in order, as numpy arrays in their layouts."""
        return tuple(
            place(value, self.layouts.get(name, "contiguous"), self.poison).view()
            if isinstance(value, np.ndarray)
            else value
            for name, value in self.arguments.items()
        )

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {name: a for name, a in self.arguments.items() if isinstance(a, np.ndarray)}

    @property
    def scalars(self) -> dict[str, Any]:
        return {name: a for name, a in self.arguments.items() if not isinstance(a, np.ndarray)}

    @property
    def dims(self) -> dict[str, int]:
        return dimensions(self.sizes)

    @property
    def shapes(self) -> dict[str, list[int]]:
        return {name: list(array.shape) for name, array in self.arrays.items()}

    @property
    def elements(self) -> int:
        return sum(array.size for array in self.arrays.values())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Or Hypothesis would show how it was built."""
        printer.text(repr(self))

    def __repr__(self) -> str:
        with np.printoptions(threshold=24, edgeitems=3):
            parts = [f"{name}={value!r}" for name, value in self.arguments.items()]
        if self.layouts:
            parts.append(f"layouts={dict(self.layouts)}")
        return f"Case({self.operator}, {self.dtype}, {', '.join(parts)})"
