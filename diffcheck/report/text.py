"""Results as plain text, for terminals, logs and assertion messages."""

import re
import textwrap
from collections import Counter
from collections.abc import Sequence

from ..results import Result, Status
from . import grades
from .adopted import adopted_text
from .distinct import by_kernel, distinct_faults
from .failures import failure_text
from .passes import pass_text, unreached
from .plain import block, columns, counted, printable, some_of, title, with_axes_spelt_out

NOTHING = "nothing was checked"

_MOST_KERNELS = 3  # that are named in a remark, or told in full in place of a table
_MOST_UNCHECKED = 20
_WORST_FIRST = ("failed", "error", "inconclusive", "passed", "known", "skipped")
_BAD = (Status.FAILED, Status.ERROR, Status.INCONCLUSIVE)
_DTYPES = ("float32", "float16", "bfloat16", "float64")


def results_text(
    results: list[Result], unchecked: Sequence[str] = (), verbose: bool = False, faults: bool = True
) -> str:
    """Without `faults` it is a summary, for where each has been shown already."""
    if adopted := [result for result in results if result.adopted is not None]:
        others = [result for result in results if result.adopted is None]
        before = [results_text(others, unchecked, verbose, faults)] if others or unchecked else []
        if faults:
            before += [failure_text(r, f, (), verbose) for r in adopted for f in r.failures]
        return "\n\n".join([*before, *map(printable, adopted_text(adopted, verbose))])
    if not results:
        return "\n".join([*remarks([], unchecked), NOTHING])
    kernels = [own for own in by_kernel(results) if any(r.status != Status.SKIPPED for r in own)]
    are_few = len(kernels) <= _MOST_KERNELS
    sections = []
    for own in kernels:
        sections += _faults(own, verbose) if faults else []
        passed = [result for result in own if result.status == Status.PASSED]
        if passed and (are_few or verbose):
            sections.append(pass_text(passed, verbose))
        elif are_few and faults and verbose:
            sections.append(printable("\n".join(unreached(own))))
    if is_audit(results):
        sections += _audit_summary(results)
    elif not are_few or (not faults and any(r.status in _BAD for r in results)):
        sections.append(_table(kernels))
    sections += ["\n".join(remarks(results, unchecked)), totals(results)]
    return "\n\n".join(filter(None, sections))


def _faults(results: list[Result], verbose: bool) -> list[str]:
    """Of one kernel."""
    sections = [failure_text(*fault, verbose) for fault in distinct_faults(results)]
    doubtful = [r for r in results if r.status in (Status.ERROR, Status.INCONCLUSIVE)]
    first_by_reason = {r.reason: r for r in reversed(doubtful)}
    sections += [result_text(each, verbose) for each in reversed(first_by_reason.values())]
    # Nobody can paste options into an audit.
    return sections if is_audit(results) else [*sections, *holds_lines(results)]


def result_text(result: Result, verbose: bool = False) -> str:
    """Of one result that is no pass."""
    shown = result.failures or (result.unsettled if result.status == Status.INCONCLUSIVE else [])
    if shown:
        entries = [failure_text(result, failure, (), verbose) for failure in shown]
        return "\n\n".join([*entries, *holds_lines([result])])
    heading = f"{result.status.upper()} {title(result)}: {result.reason}"
    return block(heading, {"inferred": [result.declaration]})


def holds_lines(results: list[Result]) -> list[str]:
    """For a kernel that failed, the options under which it passed, with its dtypes."""
    dtypes: dict[str, list[str]] = {}
    for result in results:
        if result.failures and result.holds:
            dtypes.setdefault(result.holds, []).append(result.dtype)
    first = results[0]
    return [
        printable(
            f"{first.implementation} passes in {', '.join(own)} if you limit its input with:\n"
            f"  {holds}{_legend(holds, first)}"
        )
        for holds, own in dtypes.items()
    ]


def _legend(options: str, result: Result) -> str:
    names = {name: with_axes_spelt_out(name, result) for name in re.findall(r'"(\w+)"', options)}
    words = [f"{name} is {axis}" for name, axis in names.items() if axis != name]
    steps = re.findall(r"range\((\d+), 2\*\*31, \1\)", options)
    words += [f"range({n}, 2**31, {n}) is any multiple of {n}" for n in dict.fromkeys(steps)]
    words += ["max_abs also leaves out NaN and infinities"] if "max_abs=" in options else []
    return f"\n  ({'; '.join(words)})" if words else ""


def verdict_text(result: Result) -> str:
    if result.grade:
        return grades.verdict(result)
    if result.status == Status.FAILED:
        more = len(result.failures) - 1
        return f"FAILED: {result.failures[0].kind}" + (f" and {more} more" if more else "")
    if result.status == Status.KNOWN:
        return "known fault"
    return result.status.upper() if result.status in _BAD else result.status


def _table(kernels: list[list[Result]]) -> str:
    seen = dict.fromkeys(result.dtype for own in kernels for result in own)
    dtypes = [dtype for dtype in dict.fromkeys([*_DTYPES, *seen]) if dtype in seen]
    lines = [["operator", "implementation", "backend", *dtypes]]
    for own in kernels:
        first, rows = own[0], list[dict[str, str]]()
        for result in own:  # two declarations under one name keep a row each
            if (row := next((row for row in rows if result.dtype not in row), None)) is None:
                rows.append(row := {})
            row[result.dtype] = verdict_text(result)
        backend = first.backend + ("" if first.device == "cpu" else f" {first.device}")
        names = first.operator, first.implementation, backend
        lines += [[*names, *(row.get(dtype, "-") for dtype in dtypes)] for row in rows]
    return columns(lines)


def _audit_summary(results: list[Result]) -> list[str]:
    table = columns([grades.HEADINGS, *map(grades.row, grades.worst_first(results))])
    if len(results) > 1:
        return [table, grades.counts_text(results)]
    return [table, printable("\n".join(grades.what_ran(results[0])))]


def remarks(results: list[Result], unchecked: Sequence[str] = ()) -> list[str]:
    """Known faults, skips and notes, each said once however many results share it."""
    grouped: dict[tuple[str, str], dict[str, None]] = {}
    for result in results:
        said = [("known fault", failure.known or "") for failure in result.known]
        said += [("note", note) for note in result.notes]
        if result.status == Status.SKIPPED:
            said.append(("skipped", result.reason or ""))
        for remark in said:
            grouped.setdefault(remark, {})[result.implementation] = None
    lines = []
    for (label, text), names in sorted(grouped.items()):
        who = ", ".join(names) if len(names) <= _MOST_KERNELS else f"{len(names)} implementations"
        lines.append(f"{label}: {who}: {text}")
    if unchecked:
        lines.append(f"never checked: {some_of(unchecked, _MOST_UNCHECKED)}")
    return [textwrap.fill(printable(line), 100, subsequent_indent="  ") for line in lines]


def totals(results: list[Result]) -> str:
    counts = Counter(result.status for result in results)
    found = [status for status in map(Status, _WORST_FIRST) if counts[status]]
    line = ", ".join(f"{counts[status]} {status.replace('error', 'in error')}" for status in found)
    seeds = ", ".join(map(str, sorted({result.seed for result in results})))
    is_decided = counts[Status.PASSED] or counts[Status.FAILED] or counts[Status.ERROR]
    idle = "" if is_decided else "; nothing passed"
    cases = counted(sum(result.examples for result in results), "case")
    return f"{line} ({cases} tried, seed {seeds}){idle}"


def is_audit(results: Sequence[Result]) -> bool:
    return any(result.audit is not None for result in results)
