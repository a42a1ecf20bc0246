"""What a worker is asked, and tells, of one run of a test. It needs no torch."""

import enum
from dataclasses import dataclass, field

from .stack import Place

LAYOUTS = ("transposed", "chunked", "stepped")  # that a test's tensors get


class Basis(enum.StrEnum):
    """What a comparison is judged by, the sharpest first."""

    REFERENCE = "a reference"
    KERNEL = "another kernel"
    ASSERTION = "its own assertions"
    NOTHING = "nothing"  # neither side is a kernel's


@dataclass(frozen=True)
class How:
    deadline: float  # by `time.monotonic`, which all processes of a machine share
    judges: bool = True
    finishes: bool = False  # though it grows too large to record
    keeps_order: bool = True  # each size is above or below each other as in its row
    keeps_tolerance: bool = False  # a mismatch counts only if the test's assertion fails too
    switches: str = ""  # the same for cases that differ only in sizes and draws
    has_a_one: bool = False  # among its sizes, which are not all its row's
    may_wait: bool = False  # for a binary, while other cases run


@dataclass
class Facts:
    bases: set[Basis] = field(default_factory=set)
    has_kernel: bool = False
    multiplies: bool = False  # matrices
    device: str = "cpu"
    precision: str = ""  # that it was held to
    passed_as_written: bool | None = None  # for a row that was run with its own assertions
    was_skipped: bool = False
    unsearchable: str | None = None
    out_of_time: bool = False
    references: dict[str, float] = field(default_factory=dict)  # see `judge.checksums`
    open_draws: dict[str, list[str]] = field(default_factory=dict)  # by a layout that they may get
    # Of a failure:
    place: Place | None = None
    basis: Basis | None = None
    shapes: dict[str, list[int]] = field(default_factory=dict)
    draws: list[str] = field(default_factory=list)
    where: str | None = None


@dataclass
class WeakAssertion:
    place: Place
    accepts: str
    row: str
