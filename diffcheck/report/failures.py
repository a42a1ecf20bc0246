"""A failure in words: what is wrong, on what input, and what to try."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from ..backends.convention import SECOND_FORWARD
from ..faults import WRONG_NUMBERS, Kind, Trigger
from ..results import LOADER, Failure, Result, show_ratio
from . import grades
from .advice import has_lost_a_special, is_of_a_gradient, what_to_try
from .plain import Rows, block, filled, title, with_axes_spelt_out

# Each has the kind's own name in it, which is what JSON, a baseline and `Known` take.
_KINDS = {
    Kind.VALUE: "wrong value",
    Kind.PRECISION: "low precision",
    Kind.NON_FINITE: "non-finite value",
    Kind.LAW: "broken law",
    Kind.SHAPE: "wrong shape",
    Kind.DTYPE: "wrong dtype",
    Kind.OUT_OF_BOUNDS: "out-of-bounds access",
    Kind.UNWRITTEN: "unwritten output",
    Kind.DISTRIBUTION: "wrong distribution",
}
_ORACLES = {
    "bound": "a worst-case bound on the spec's rounding error",
    "replay": "running the reference in float64, with random rounding errors added",
    "bound and replay": "a worst-case bound on the spec's rounding error, and from sampling it",
}
_TRIGGERS = {
    Trigger.SHAPE: "some shapes",
    Trigger.SCALAR: "some scalar arguments",
    Trigger.LAYOUT: "some memory layouts",
    Trigger.VALUES: "some values",
    Trigger.EXTREME: "extreme or non-finite values",
}
_DETAIL_LINES, _DETAIL_LINES_IN_FULL = 6, 16


def fault_text(failure: Failure) -> str:
    is_lost = failure.kind == Kind.NON_FINITE and has_lost_a_special(failure)
    return ("lost " if is_lost else "") + _KINDS.get(failure.kind, failure.kind)


def tolerance_text(result: Result) -> str | None:
    return f"the tolerance comes from {_ORACLES[result.oracle]}" if result.oracle else None


def failure_text(
    result: Result, failure: Failure, also_in: Sequence[str] = (), verbose: bool = False
) -> str:
    label = "INCONCLUSIVE" if failure.guess else "KNOWN" if failure.known else "FAILED"
    heading = f"{label} {title(result, also_in)}: {fault_text(failure)}"
    return block(heading, failure_rows(result, failure, verbose))


def failure_rows(result: Result, failure: Failure, verbose: bool) -> dict[str, list[str]]:
    takes_options = result.adopted is None and result.audit is None
    passes = "; ".join(f"it {each}" for each in failure.depends)
    passes = passes.replace(f"with {SECOND_FORWARD}=False", "without the other forward call")
    detail = failure.detail.rstrip().splitlines()
    compared = result.coverage.get("properties", {}).get("compare")
    rows: Rows = {
        "verdict": [failure.grade and grades.WORDS[failure.grade]],
        "what": [failure.message],
        "at": [failure.file and f"{failure.file}:{failure.line}", *failure.compared[:1]],
        "input": _inputs(result, failure),
        "shrunk": [_shrunk(failure, verbose)],
        "but": [with_axes_spelt_out(passes, result)],
        "cause": failure.hints,
        "overall": [compared and compared["text"]],
        "known": [failure.known],
        "detail": detail[-(_DETAIL_LINES_IN_FULL if verbose else _DETAIL_LINES) :],
        "try": [*what_to_try(failure, takes_options), *_ways_out(result, failure)],
        "rerun": [failure.command or _rerun(failure), _loader(failure)],
        "add row": [failure.row and f"{failure.row}, to keep this case among your own"],
    }
    if (result.adopted or {}).get("is_rerun"):  # nothing was shrunk, or looked into
        rows = {**rows, "shrunk": [], "try": []}
    return filled({**rows, **(_the_rest(result, failure) if verbose else {})})


def _the_rest(result: Result, failure: Failure) -> Rows:
    kept = failure.saved_case and (failure.reproducer or failure.saved_case)
    needs = " and ".join(_TRIGGERS[each] for each in failure.trigger)
    return {
        "keep": [kept and f"diffcheck pin {_argument(kept)}  # as a regression case"],
        "also at": failure.compared[1:],
        "where": [failure.where],
        "trigger": [needs and f"it fails only with {needs}"],
        "method": [tolerance_text(result)],
        "inferred": [result.declaration],
    }


def _inputs(result: Result, failure: Failure) -> list[str]:
    """The upstream gradient is not the user's own argument, and plays no part in a forward."""
    is_forward = failure.kind in WRONG_NUMBERS and not is_of_a_gradient(failure)
    lines = []
    for line in failure.inputs:
        if "grad=[" not in result.declaration or not line.startswith("grad_out"):
            lines.append(line)
        elif not is_forward:
            lines.append(f"{line} (the upstream gradient)")
    return lines


def _loader(failure: Failure) -> str | None:
    has_one = failure.reproducer and Path(failure.reproducer).with_suffix(LOADER).is_file()
    is_used = has_one and not failure.needs_kernel
    return f"(it finds your kernel through the {LOADER} file beside it)" if is_used else None


def _shrunk(failure: Failure, verbose: bool) -> str | None:
    if failure.command:  # its parameters say how small it is
        return None if failure.minimal else "a smaller input may fail too"
    words = []
    if failure.original_elements > failure.elements:
        words.append(f"from {failure.original_elements:,} input elements to {failure.elements:,}")
    if verbose and words and failure.original_ratio and failure.ratio:
        ratios = f"{show_ratio(failure.original_ratio)} to {show_ratio(failure.ratio)}"
        words.append(f"the error went from {ratios} times the tolerance")
    return "; ".join(words if failure.minimal else [*words, "a smaller input may fail too"])


def _ways_out(result: Result, failure: Failure) -> list[str]:
    if guess := failure.guess:
        needs = with_axes_spelt_out(guess["needs"], result)
        return [
            f"this shows only with {needs}, which your example does not have.",
            "If such input cannot occur, add this option:",
            f"  {guess['exclude']}",
            "If it can, add this one, and the check fails until the kernel handles it:",
            f"  {guess['include']}",
        ]
    where = " to pyproject.toml" if failure.command else ""
    opening = f"if such input cannot occur, add this{where}:"
    return [opening, *(f"  {line}" for line in failure.restrict)] if failure.restrict else []


def _rerun(failure: Failure) -> str | None:
    if failure.reproducer and failure.needs_kernel:
        return f'runpy.run_path({failure.reproducer!r})["reproduce"](kernel)'
    return failure.reproducer and f"python {_argument(failure.reproducer)}"


def _argument(path: str) -> str:
    relative = os.path.relpath(path)
    if relative.startswith(".."):
        return shlex.quote(path)
    return shlex.quote(f"./{relative}" if relative[0] == "-" else relative)
