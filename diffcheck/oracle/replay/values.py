"""Each value of a replay is carried in samples: one exact, and others with errors of their own."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

Results = Sequence[Any]  # of one step, in one sample
Function = Callable[..., Results]  # takes one sample of each operand


class Sample(enum.Enum):
    INDEPENDENT = enum.auto()
    BY_VALUE = enum.auto()  # equal values err alike, as in real rounding
    ALIKE = enum.auto()  # all elements err alike, as by a rounded constant


@dataclass(slots=True, eq=False)
class Value:
    samples: list[Any]
    storage: str | None = None  # the 16-bit type of an input that it depends on
    binary: bool = False  # a mask of 0 and 1, on which arithmetic is exact
    in_backward: bool = False
    routed: bool = False  # it follows from a tie that the samples have broken in different ways
    whole: bool = False  # made of floored or rounded numbers, by steps that kept them whole
    owed: float = 0.0  # a relative error that the samples do not show
    quantised: Any = None  # how far a rounding point may have moved it
    cancelled: Any = None  # how much larger its terms are, where there are such points

    def mapped(self, change: Callable[[Any], Any]) -> list[Any]:
        """Each sample, changed. Shared samples stay so."""
        changed = {id(sample): change(sample) for sample in distinct(self.samples)}
        return [changed[id(sample)] for sample in self.samples]

    def part(self, key: Any) -> "Value":
        samples = self.mapped(lambda sample: sample[key, ...])
        return Value(samples, self.storage, self.binary, self.in_backward)


def distinct(samples: Sequence[Any]) -> list[Any]:
    return list({id(sample): sample for sample in samples}.values())


class InDoubt(Exception):
    """The samples take different paths through the computation."""
