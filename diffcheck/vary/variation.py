"""One run of a builder or a test, and how it came out."""

import ast
import enum
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..errors import UsageError
from ..faults import WRONG_NUMBERS, Fault, Kind
from ..generate.case import Tuning
from ..run.tuned_call import Launch


@dataclass(frozen=True)
class Variation:
    row: str = ""  # the id of the parameters that it starts from
    changes: Mapping[str, Any] = field(default_factory=dict)  # to those
    draws: Mapping[int, str] = field(default_factory=dict)  # patterns, by the number of the draw
    seed: int = 0
    tuning: Tuning = field(default_factory=dict)
    layouts: Mapping[str, str] = field(default_factory=dict)
    dirty: bool = False  # memory that the reference ignores holds NaN

    def but(self, **parts: Any) -> "Variation":
        return replace(self, **parts)

    @property
    def is_own(self) -> bool:
        """Whether its parameters and values are the user's own."""
        return not (self.changes or self.draws or self.seed or self.layouts or self.dirty)

    def __str__(self) -> str:
        """In double quotes, which need no escaping on a command line."""
        text = repr({name: part for name, part in vars(self).items() if part})
        return text if '"' in text or "\\" in text else text.replace("'", '"')

    @classmethod
    def parse(cls, text: str) -> "Variation":
        try:
            given = cls(**ast.literal_eval(text))
            if all(type(part) is type(vars(cls())[name]) for name, part in vars(given).items()):
                return given
        except (ValueError, SyntaxError, TypeError):
            pass
        raise UsageError(f"{text!r} is no case. Copy it whole from the command of a failure")


class Ending(enum.Enum):
    PASSED = enum.auto()
    FAILED = enum.auto()
    UNJUDGED = enum.auto()  # it ran, but no tolerance could be had
    INVALID = enum.auto()  # the builder, the test or the reference raised
    REFUSED = enum.auto()  # the kernel did, and meant it
    TOO_LARGE = enum.auto()


@dataclass
class Trial:
    ending: Ending
    reason: str = ""
    fault: Fault | None = None
    wrong: tuple[str, ...] = ()  # the outputs or comparisons that are
    draws: tuple[str, ...] = ()  # the kind of each random draw
    launches: tuple[Launch, ...] = ()
    kernels: frozenset[str] = frozenset()  # the names of all that it launched
    compiled: frozenset[str] = frozenset()  # the specialisations that it needed
    work: float = 0.0  # beyond that of a small case, in small cases
    constants: frozenset[int] = frozenset()  # that were compiled in
    unit: float = 0.0  # the rounding error that it was allowed
    was_skipped: bool = False  # before it did anything, as by a mark
    is_waiting: bool = False  # for a compiler, so it has not been run to its end
    evidence: Any = None  # for whoever writes the failure up

    @property
    def ran(self) -> bool:
        return self.ending in (Ending.PASSED, Ending.UNJUDGED)

    @property
    def sort(self) -> Kind | None:
        """Its kind of fault. One mistake may show as any kind of wrong number."""
        kind = self.fault.kind if self.fault else None
        return Kind.VALUE if kind in (*WRONG_NUMBERS, Kind.UNWRITTEN) else kind

    def fails_as(self, other: "Trial") -> bool:
        shares = not other.wrong or bool(set(self.wrong) & set(other.wrong))
        return self.fault is not None and self.sort == other.sort and shares
