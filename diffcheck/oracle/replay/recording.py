"""What each front end makes of one call of a reference."""

import copy
from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from ...backends.convention import Convention
from .arrays import Arrays
from .noise import Noise
from .values import Value

Arguments = Mapping[str, Any]  # by name: numpy arrays and scalars
Described = tuple[tuple[int, ...], str]  # a shape and a dtype

CONVOLUTION_PRODUCTS = "convolution products"  # stands in `work` beside such a step
MULTIPLIES_PER_ELEMENT = 16  # of a matrix product, in the time of one elementwise operation


class Unreplayable(Exception):
    """The reference is valid, but no oracle. The message follows "the reference"."""


class IsRandom(Unreplayable):
    """It can be replayed once its convention says so."""

    def __init__(self, draw: str) -> None:
        super().__init__(f"is random: it calls {draw}")


def ran_out_of_memory(error: BaseException) -> bool:
    """Each library and device has its own way to say so."""
    said = f"{type(error).__name__} {error}"
    signs = ("MemoryError", "can't allocate memory", "RESOURCE_EXHAUSTED", "std::bad_alloc")
    return any(sign in said for sign in signs)


def not_in_float64(name: str, error: Exception) -> Unreplayable:
    headline = str(error).partition("\n")[0]
    return Unreplayable(f"calls {name}, which cannot run in float64 ({headline})")


class Indexing(NamedTuple):
    size: int  # of the axis that is indexed
    overwrites: bool  # so a repeated index has no defined result


class Segments(NamedTuple):
    """How an integer array cuts an axis of `total` elements."""

    # "offsets" have a leading 0 and the end, "starts" lack the end, and "ends" lack the 0.
    # "sizes" sum to at most the total, and each of "lengths" is at most that.
    kind: Literal["offsets", "starts", "ends", "sizes", "lengths"]
    total: int


def chosen_from(length: int) -> str:
    """Stands in `indexed` for the indices of a selection among so many keys."""
    return f"one of {length}"


class Recording:
    def __init__(self) -> None:
        self.arguments: Arguments = {}
        self.dtypes: list[str] = []  # of the outputs
        self.looped = False
        self.rounds_its_outputs = False  # even the exact sample may have been stored in their type
        self.excerpted: Collection[int] = ()  # outputs of which it gives only chosen elements
        self.needs_replay = True  # to show its rounding points and its steps
        self.read_unit = 0.0  # the rounding of the floats that Python took out of arrays
        self.unknown: set[str] = set()  # operations that have no rule
        self.work: list[tuple[str, float]] = []  # for each step, in elements
        self.held: list[tuple[str, float]] = []  # for each step, the elements of its result
        self.indexed: dict[str, Indexing] = {}  # by integer argument
        self.segments: dict[str, Segments] = {}  # the same
        self.written: list[str] = []

    def on(self, arguments: Arguments) -> "Recording":
        """The same steps on other values."""
        other = copy.copy(self)
        other.arguments = arguments
        return other

    def note_index(self, origin: str, size: int, overwrites: bool) -> None:
        seen = self.indexed.get(origin, Indexing(size, False))
        self.indexed[origin] = Indexing(min(seen.size, size), seen.overwrites or overwrites)

    def replay(self, noise: Noise, masks: Collection[str]) -> list[Value]:
        """The outputs. `masks` names the float arguments that hold only 0 and 1."""
        raise NotImplementedError


class FrontEnd(Protocol):
    arrays: Arrays

    def arrays_for(self, recording: Recording) -> Arrays:
        """Those on which it is replayed soonest."""
        return self.arrays

    def use_one_core(self, alone: bool) -> None:
        """Or else all that this process has. It holds until the next call."""
        return

    def describe(self, convention: Convention, arguments: Arguments) -> dict[Any, Described]:
        """The forward's results, as cheaply as they can be had."""

    def differentiable(self, convention: Convention, arguments: Arguments) -> list[Any]:
        """Those of the results that have a gradient."""

    def own(self, convention: Convention, arguments: Arguments) -> list[np.ndarray]:
        """The outputs of a plain call."""

    def evidence(self, convention: Convention, arguments: Arguments) -> Any:
        """What shows, cheaply, whether the reference has changed. But for JAX it is `own`."""

    def vetted(self, convention: Convention, arguments: Arguments) -> list[list[np.ndarray]]:
        """The outputs of as many plain calls as it takes to see what a recording cannot."""

    def record(self, convention: Convention, arguments: Arguments, nudge: float = 0.0) -> Recording:
        """`nudge` is a relative error for each float that Python takes out of an array."""
