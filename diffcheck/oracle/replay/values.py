"""Each value of a replay is carried in samples: one exact, and others with errors of their own."""

import enum
from typing import Any


class Sample(enum.Enum):
    INDEPENDENT = enum.auto()
    BY_VALUE = enum.auto()  # equal values err alike, as in real rounding
    ALIKE = enum.auto()  # all elements err alike, as by a rounded constant


class Value:
    __slots__ = (
        "binary",
        "cancelled",
        "in_backward",
        "owed",
        "quantised",
        "samples",
        "storage",
        "whole",
    )

    def __init__(
        self,
        samples: list[Any],
        storage: str | None = None,
        binary: bool = False,
        in_backward: bool = False,
    ) -> None:
        self.samples, self.in_backward = samples, in_backward
        self.storage = storage  # the 16-bit type of an input that it depends on
        self.binary = binary  # a mask of 0 and 1, on which arithmetic is exact
        self.whole = False  # made of floored or rounded numbers, by steps that kept them whole
        self.owed = 0.0  # a relative error that the samples do not show
        self.quantised: Any = None  # how far a rounding point may have moved it
        self.cancelled: Any = None  # how much larger its terms are, where there are such points

    def part(self, key: Any) -> "Value":
        parts = {id(sample): sample[key, ...] for sample in self.samples}  # shared samples stay so
        return Value(
            [parts[id(sample)] for sample in self.samples],
            self.storage,
            self.binary,
            self.in_backward,
        )


class InDoubt(Exception):
    """The samples take different paths through the computation."""
