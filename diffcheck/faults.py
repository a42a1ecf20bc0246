"""The ways in which one call can go wrong. Reproducers carry a copy of this file."""

import enum
from dataclasses import dataclass, field
from typing import Any


class Word(enum.StrEnum):
    """Prints as the plain string that it is in a JSON report."""

    def __repr__(self) -> str:
        return repr(self.value)


class Kind(Word):
    VALUE = "value"
    PRECISION = "precision"
    NON_FINITE = "non-finite"
    LAW = "law"
    SHAPE = "shape"
    DTYPE = "dtype"
    EXCEPTION = "exception"
    CRASH = "crash"
    TIMEOUT = "timeout"
    INPUT_MUTATED = "input-mutated"
    OUT_OF_BOUNDS = "out-of-bounds"
    UNWRITTEN = "unwritten"
    NONDETERMINISTIC = "nondeterministic"
    STATEFUL = "stateful"
    BATCH_DEPENDENT = "batch-dependent"
    CUDA_GRAPH = "cuda-graph"
    DISTRIBUTION = "distribution"
    LESS_ACCURATE = "less-accurate"
    OPCHECK = "opcheck"
    UNFINISHED = "unfinished"
    TAMPERING = "tampering"


class Trigger(Word):
    """What has to differ from ordinary input for a fault to show."""

    SHAPE = "shape"
    SCALAR = "scalar"
    LAYOUT = "layout"
    VALUES = "values"
    EXTREME = "extreme"


WRONG_NUMBERS = (Kind.VALUE, Kind.NON_FINITE, Kind.LAW)


@dataclass(frozen=True)
class Fault:
    kind: Kind
    message: str
    cause: str = ""  # tells faults of one kind apart: an exception's type, a law's name
    output: str | None = None
    index: tuple[int, ...] | None = None
    ratio: float | None = None
    wrong: Any = field(default=None, repr=False)  # a mask over the output
    detail: str = ""  # a traceback, or what the kernel printed
    mistake: bool = False  # an exception that nobody meant, such as a NameError
