"""What a check returns. All of it but `Failure.case` is plain data, as in the JSON report."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, final

from . import released
from .faults import Kind, Word

if TYPE_CHECKING:
    from .inputs.case import Case


if not TYPE_CHECKING:
    __getattr__ = released.forwarding(__name__)


class Status(Word):
    PASSED = "passed"
    FAILED = "failed"
    KNOWN = "known"
    SKIPPED = "skipped"
    INCONCLUSIVE = "inconclusive"
    ERROR = "error"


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


@final
@dataclass
class Result:
    operator: str
    implementation: str
    backend: str
    device: str
    dtype: str
    status: Status = Status.PASSED  # search/verdict.py decides it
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

    def to_json(self) -> dict[str, Any]:
        lists = {
            key: [_fields(f, "case") for f in getattr(self, key)] for key in ("failures", "known")
        }
        return _fields(self) | lists

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Result":
        lists: dict[str, Any] = {
            key: [Failure(**f | {"kind": Kind(f["kind"])}) for f in data[key]]
            for key in ("failures", "known")
        }
        return cls(**{**data, **lists, "status": Status(data["status"])})


# Each is told of every result of `check`. The pytest plugin adds one.
listeners: list[Callable[[Result], None]] = []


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
    return {
        f.name: getattr(record, f.name) for f in dataclasses.fields(record) if f.name not in omitted
    }
