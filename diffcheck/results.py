"""What a check returns. All of it but `Failure.case` is plain data, as in the JSON report."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, final

from .faults import Kind, Trigger, Word
from .options import Options

if TYPE_CHECKING:
    from .generate.case import Case


class Status(Word):
    PASSED = "passed"
    FAILED = "failed"
    KNOWN = "known"
    SKIPPED = "skipped"
    INCONCLUSIVE = "inconclusive"
    ERROR = "error"


class Grade(Word):
    """How a solution to a benchmark's problem came out, the worst first."""

    OWN_INPUT = "own-input"
    OTHER_VALUES = "other-values"
    OTHER_SHAPES = "other-shapes"
    LESS_PRECISE = "less-precise"
    HELD = "held"


class Headline(str):
    """Of all the progress of a check, a line that is to stay on the screen."""


NO_CAUSE = "time ran out before its cause was found, so it may be only rounding"  # as a hint
LOADER = ".loader"  # the suffix of a file beside a reproducer that finds a kernel no import does
LISTED = "listed in the baseline"  # as the reason of a known failure

_LISTS = ("failures", "known", "unsettled")
_RARITY = {Trigger.SHAPE: 2, Trigger.SCALAR: 2, Trigger.LAYOUT: 3, Trigger.VALUES: 3}
_RARITY |= {Trigger.EXTREME: 4}


@final
@dataclass
class Failure:
    kind: Kind
    message: str
    shapes: dict[str, list[int]]
    elements: int
    ratio: float | None
    reproducer: str | None = None
    saved_case: str | None = None
    original_elements: int = 0
    original_ratio: float | None = None
    inputs: list[str] = field(default_factory=list)
    where: str | None = None
    depends: list[str] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)
    detail: str = ""
    needs_kernel: bool = False  # the kernel has no file, so the reproducer must be handed it
    flaky: bool = False
    minimal: bool = True  # false if time or Ctrl-C cut the shrinking short
    known: str | None = None  # the reason, for a known finding
    pictures: list[dict[str, Any]] = field(default_factory=list, repr=False)
    case: "Case | None" = field(default=None, repr=False, compare=False)
    trigger: list[Trigger] = field(default_factory=list)  # empty if ordinary input shows it
    grade: Grade | None = None  # in an audit
    # For a mismatch that only a guess supports: what it needs, and options to exclude or include it
    guess: dict[str, str] | None = None
    # From a builder or an existing test:
    parameters: dict[str, str] = field(default_factory=dict)  # shrunk, each as its repr
    restrict: list[str] = field(default_factory=list)  # what to paste, to leave them out
    # From an existing test:
    file: str | None = None  # of the comparison
    line: int | None = None
    compared: list[str] = field(default_factory=list)  # the source of each comparison that fails
    command: str | None = None  # that reruns it
    row: str | None = None  # to add to its parametrize


@final
@dataclass
class Result:
    operator: str
    implementation: str
    backend: str
    device: str
    dtype: str
    status: Status = Status.PASSED  # engine/status.py decides it
    reason: str | None = None  # if skipped, inconclusive or in error
    examples: int = 0
    seconds: float = 0.0
    first_failure_seconds: float | None = None
    seed: int = 0
    contract: str = ""
    failures: list[Failure] = field(default_factory=list)
    known: list[Failure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    coverage: dict[str, Any] = field(default_factory=dict, repr=False)
    interrupted: bool = False
    oracle: str = ""  # "bound", "replay" or "bound and replay", once a case has been judged
    declaration: str = ""  # what an example showed, as options that can be pasted
    holds: Options | None = None  # None if no options were found under which it held
    grade: Grade | None = None  # in an audit that came to a verdict
    audit: dict[str, Any] | None = None  # its files, and the sizes and arguments that were run
    unsettled: list[Failure] = field(default_factory=list)  # mismatches beyond the example
    test: dict[str, Any] | None = None  # under pytest: its id, file and line
    adopted: dict[str, Any] | None = None  # under --diffcheck: how that test was searched
    cut_short: bool = False  # time, an error or `stop_at_first` ended it, so faults may be missing

    def to_json(self) -> dict[str, Any]:
        lists = {key: [_fields(f, "case") for f in getattr(self, key)] for key in _LISTS}
        return _fields(self) | lists | {"holds": None if self.holds is None else str(self.holds)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Result":
        def graded(given: Mapping[str, Any]) -> dict[str, Any]:
            return {"grade": given.get("grade") and Grade(given["grade"])}

        def failure(given: dict[str, Any]) -> Failure:
            trigger = [Trigger(each) for each in given.get("trigger", ())]
            words: dict[str, Any] = {"kind": Kind(given["kind"]), "trigger": trigger}
            return Failure(**given | words | graded(given))

        read: dict[str, Any] = {key: list(map(failure, data.get(key, ()))) for key in _LISTS}
        read["holds"] = None if data.get("holds") is None else Options(data["holds"])
        return cls(**{**data, **read, **graded(data), "status": Status(data["status"])})


def not_searched(test: str, reason: str) -> Result:
    result = Result("test", test, "torch", "cpu", "-", Status.SKIPPED, f"it {reason}")
    result.adopted = {"searched": False}
    return result


def gravity(failure: Failure, among: Sequence[Failure]) -> tuple[float, ...]:
    """Least for the worst: by how ordinary the input is, and then by how large the error.

    An imprecision comes after all mistakes, and after it the overflow that it leads to.
    """
    up_to_it = among[: next(n for n, other in enumerate(among) if other is failure) + 1]
    of_rounding = any(other.kind == Kind.PRECISION for other in up_to_it)
    ratio = max(failure.ratio, failure.original_ratio or 0) if failure.ratio else math.inf
    rarity = sum(_RARITY[trigger] for trigger in failure.trigger)
    return (True, len(up_to_it), 0) if of_rounding else (False, rarity, -ratio)


def worst_first(failures: Sequence[Failure]) -> list[Failure]:
    return sorted(failures, key=lambda failure: gravity(failure, failures))


def show_ratio(ratio: float) -> str:
    shown = float(f"{ratio:.3g}")
    return "just over 1" if shown == 1 else f"{shown:,g}"


def in_order(results: Iterable[Result]) -> list[Result]:
    """Sorted, so that a report does not depend on which process finished first."""
    widths = {"float32": 0, "float16": 1, "bfloat16": 2}
    return sorted(
        results, key=lambda r: (r.operator, r.implementation, r.device, widths.get(r.dtype, 3))
    )


def _fields(record: Any, *omitted: str) -> dict[str, Any]:
    names = (each.name for each in dataclasses.fields(record))
    return {name: getattr(record, name) for name in names if name not in omitted}
