"""Results as plain text, for terminals, logs and assertion messages."""

import os
import re
import shlex
import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..results import Failure, Result, Status, show_ratio
from . import grades
from .adopted import adopted_text
from .distinct import by_kernel, distinct_faults

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_MOST_REASONS_NAMED = 3
_MOST_UNCHECKED = 20
_MOST_UNREACHED = 6
_UNREACHED = {"unreached": "no case reached", "never_launched": "no case launched"}
_WORST_FIRST = ("failed", "error", "inconclusive", "passed", "known", "skipped")


def title(result: Result) -> str:
    if result.adopted is not None:
        return result.implementation
    device = "" if result.device == "cpu" else f" on {result.device}"
    backend = f"{result.backend}{device}"
    return f"{result.operator} / {result.implementation} ({backend}) / {result.dtype}"


def printable(text: str) -> str:
    """Kernels' names and messages must not steer the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def _wrapped(line: str) -> str:
    return textwrap.fill(line, 100, subsequent_indent="  ")


def _listed(label: str, names: Sequence[str], most: int) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return printable(f"{label}: {'; '.join(names[:most])}{more}")


def failure_rows(failure: Failure) -> dict[str, list[str]]:
    shrunk = f"from {failure.original_elements:,} to {failure.elements:,} input elements"
    if failure.original_ratio and failure.ratio:
        ratios = f"{show_ratio(failure.original_ratio)} to {show_ratio(failure.ratio)}"
        shrunk += f"; error from {ratios} times the tolerance"
    if not failure.minimal:
        shrunk += " (may not be minimal)"
    shows_shrinking = failure.original_elements > failure.elements or not failure.minimal
    if failure.command:  # its parameters say how small it is
        shrunk, shows_shrinking = "perhaps not to the least parameters", not failure.minimal
    rows: dict[str, Sequence[str | None]] = {
        "verdict": [failure.grade and grades.WORDS[failure.grade]],
        "what": [failure.message],
        "at": [failure.file and f"{failure.file}:{failure.line}", *failure.compared[:1]],
        "also at": failure.compared[1:],
        "input": failure.inputs,
        "where": [failure.where],
        "trigger": [", ".join(failure.trigger)],
        "depends": ["; ".join(failure.depends)],
        "cause": failure.hints,
        "known": [failure.known],
        "shrunk": [shrunk] if shows_shrinking else [],
        "detail": failure.detail.rstrip().splitlines()[-16:],
        "rerun": [failure.command or _rerun(failure)],
        "add row": [failure.row],
        "keep": [failure.saved_case and f"diffcheck pin {_argument(failure.saved_case)}"],
    }
    if failure.restrict:
        where = " to pyproject.toml" if failure.command else ""
        rows["exclude"] = [f"if that is not the kernel's to get right, add{where}"]
        rows["exclude"] = [*rows["exclude"], *(f"  {line}" for line in failure.restrict)]
    if guess := failure.guess:
        rows["settle"] = [
            "if the kernel need not take that, add",
            f"  {guess['exclude']}",
            "if it has to, this makes it a failure:",
            f"  {guess['include']}",
        ]
    return {label: [text for text in texts if text] for label, texts in rows.items()}


def failure_text(result: Result, failure: Failure, also_in: Sequence[str] = ()) -> str:
    lines = [f"{'KNOWN' if failure.known else 'FAILED'} {title(result)}: {failure.kind}"]
    if failure.guess:
        lines = [f"INCONCLUSIVE {title(result)}: {failure.kind}"]
        lines.append(f"  needs    {failure.guess['needs']}, which the example does not show")
    if also_in:
        lines.append(f"  also in  {', '.join(also_in)}")
    for label, texts in failure_rows(failure).items():
        lines += [f"  {'' if n else label:<8} {text}" for n, text in enumerate(texts)]
    if compared := result.coverage.get("properties", {}).get("compare"):
        lines.append(f"  overall  {compared['text']}")
    if "replay" in result.oracle and result.adopted is None:
        lines.append(f"  oracle   {result.oracle}")
    if result.declaration:
        lines.append(f"  inferred {result.declaration}")
    return printable("\n".join(lines))


def _rerun(failure: Failure) -> str | None:
    if failure.reproducer and failure.needs_kernel:
        return f'runpy.run_path({failure.reproducer!r})["reproduce"](kernel)'
    return failure.reproducer and f"python {_argument(failure.reproducer)}"


def _argument(path: str) -> str:
    relative = os.path.relpath(path)
    if relative.startswith(".."):
        return shlex.quote(path)
    return shlex.quote(f"./{relative}" if relative[0] == "-" else relative)


def result_text(result: Result) -> str:
    """Everything about one result that needs more than a cell of the table."""
    if result.failures:
        entries = [failure_text(result, failure) for failure in result.failures]
        return "\n\n".join([*entries, *holds_lines([result])])
    if result.unsettled and result.status == Status.INCONCLUSIVE:
        return "\n\n".join(failure_text(result, failure) for failure in result.unsettled)
    inferred = f"\n  inferred {result.declaration}" if result.declaration else ""
    return printable(f"{result.status.upper()} {title(result)}: {result.reason}{inferred}")


def holds_lines(results: list[Result]) -> list[str]:
    """For each kernel that failed, the options under which it held, with its dtypes."""
    dtypes: dict[tuple[str, str, str], list[str]] = {}
    for result in results:
        if result.failures and result.holds:
            key = (result.operator, result.implementation, result.holds)
            dtypes.setdefault(key, []).append(result.dtype)
    return [
        printable(f"{operator} / {name} held in {', '.join(own)} under\n  {holds}")
        for (operator, name, holds), own in dtypes.items()
    ]


def unreached_text(coverage: dict[str, Any]) -> list[str]:
    named = {label: coverage.get(key) for key, label in _UNREACHED.items()}
    return [_listed(label, names, _MOST_UNREACHED) for label, names in named.items() if names]


def _reached_in_no_dtype(results: list[Result]) -> list[str]:
    """A branch for one dtype is no gap in the check of another."""
    ran = [result.coverage for result in results if "unreached" in result.coverage]
    if not ran:
        return []
    common = {k: [x for x in ran[0][k] if all(x in other[k] for other in ran)] for k in _UNREACHED}
    return [_wrapped(line) for line in unreached_text(common)]


def cell(result: Result) -> str:
    if result.grade:
        return grades.verdict(result)
    if result.status == Status.FAILED:
        more = len(result.failures) - 1
        return f"FAILED: {result.failures[0].kind}" + (f" and {more} more" if more else "")
    if result.status == Status.PASSED:
        return f"passed {result.examples}"
    is_quiet = result.status in (Status.KNOWN, Status.SKIPPED)
    return result.status if is_quiet else result.status.upper()


def matrix(results: list[Result]) -> tuple[list[str], dict[tuple[str, ...], dict[str, Result]]]:
    """The dtypes, and for each operator, implementation and backend its results by dtype."""
    seen = dict.fromkeys(result.dtype for result in results)
    usual = ("float32", "float16", "bfloat16", "float64")
    dtypes = [dtype for dtype in dict.fromkeys([*usual, *seen]) if dtype in seen]
    rows: dict[tuple[str, ...], dict[str, Result]] = {}
    for result in results:
        backend = result.backend + ("" if result.device == "cpu" else f" {result.device}")
        key: tuple[str, ...] = (result.operator, result.implementation, backend)
        while result.dtype in rows.get(key, {}):
            key = (*key, "")  # two declarations under one name keep a row each
        rows.setdefault(key, {})[result.dtype] = result
    # A row of nothing but skips is told in the line that gives their reason.
    ran = {
        k: row for k, row in rows.items() if any(r.status != Status.SKIPPED for r in row.values())
    }
    return dtypes, ran


def table_text(results: list[Result]) -> str:
    dtypes, rows = matrix(results)
    lines = [["operator", "implementation", "backend", *dtypes]]
    for key, row in rows.items():
        lines.append([*key[:3], *(cell(row[d]) if d in row else "-" for d in dtypes)])
    return columns(lines)


def columns(lines: list[list[str]]) -> str:
    """A table whose first line is its heading."""
    widths = [max(len(line[column]) for line in lines) for column in range(len(lines[0]))]
    lines = [lines[0], ["-" * len(heading) for heading in lines[0]], *lines[1:]]
    return printable("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def _share(part: int, whole: int) -> str:
    return f"{100 * part // whole}%"  # rounded down, so that 100% means all


def _layouts(coverage: dict[str, Any]) -> str:
    names = list(coverage["layouts"]) or ["contiguous"]
    return names[0] if len(names) == 1 else f"{len(names)} layouts"


def _autotune_line(kernel: str, counts: dict[str, int]) -> str:
    reasons = {"pruned": "always pruned", "discarded": "discarded by the compiler"}
    rest = "".join(f", {counts[key]} {text}" for key, text in reasons.items() if counts[key])
    checked = f"{counts['checked']} of {counts['configs']} configs checked"
    return printable(f"autotuned {kernel}: {checked}{rest}")


def _error_line(errors: dict[str, dict[str, float]]) -> str:
    typical = (f"{own['typical']:.2g} in {name}" for name, own in errors.items())
    return f"typical relative error against float64: {', '.join(typical)}"


def coverage_text(result: Result) -> str:
    coverage = result.coverage
    sizes = ", ".join(
        f"{axis} {size['min']:,}" + (f" to {size['max']:,}" if size["distinct"] > 1 else "")
        for axis, size in coverage["sizes"].items()
    )
    parts = [f"held at {sizes}" if sizes else "held", _layouts(coverage), result.contract]
    if result.oracle:
        parts.append(f"judged by {result.oracle}")
    outputs = coverage.get("outputs", {})
    several = {f"of {name} ": [counts] for name, counts in outputs.items() if len(outputs) > 1}
    for label, counts in (several or {"": list(coverage["sharpness"].values())}).items():
        keys = ("cases", "zeros_caught", "one_percent_caught")
        cases, zeros, percent = (sum(band[key] for band in counts) for key in keys)
        if cases:
            parts.append(
                f"a typical element {label}would fail as 0 in {_share(zeros, cases)} of cases, "
                f"and 1% off in {_share(percent, cases)}"
            )
    parts += [f"{coverage[key]} {key}" for key in ("refused", "unjudged") if coverage[key]]
    if coverage["left_out"]:
        parts.append(f"left out: {'; '.join(coverage['left_out'])}")
    lines = [_wrapped(f"{result.dtype}: " + "; ".join(parts))]
    if coverage.get("error"):
        lines.append(_wrapped(printable(_error_line(coverage["error"]))))
    lines += [_wrapped(printable(each["text"])) for each in coverage.get("properties", {}).values()]
    for key, label in (("assumed", "assumed from the example"), ("also_held", "also held with")):
        if coverage.get(key):
            lines.append(_wrapped(printable(f"{label}: {'; '.join(coverage[key])}")))
    lines += [_autotune_line(*item) for item in coverage.get("autotune", {}).items()]
    if result.declaration:
        lines.append(f"inferred: {result.declaration}")
    return "\n".join(lines)


def remarks(results: list[Result], unchecked: Sequence[str] = ()) -> list[str]:
    """Known findings, skips and notes, each said once however many results share it."""
    grouped: dict[tuple[str, str], list[str]] = {}
    for result in results:
        said = [("known", failure.known or "") for failure in result.known]
        said += [("note", note) for note in result.notes]
        if result.status == Status.SKIPPED:
            said.append(("skipped", result.reason or ""))
        for remark in said:
            grouped.setdefault(remark, []).append(result.implementation)
    lines = []
    for (label, text), names in sorted(grouped.items()):
        names = list(dict.fromkeys(names))
        are_few = len(names) <= _MOST_REASONS_NAMED
        who = ", ".join(names) if are_few else f"{len(names)} implementations"
        lines.append(_wrapped(printable(f"{label}: {who}: {text}")))
    if unchecked:
        lines.append(_wrapped(_listed("never checked", unchecked, _MOST_UNCHECKED)))
    return lines


def totals(results: list[Result]) -> str:
    counts = Counter(result.status for result in results)
    found = [status for status in map(Status, _WORST_FIRST) if counts[status]]
    line = ", ".join(f"{counts[status]} {status.replace('error', 'in error')}" for status in found)
    seeds = ", ".join(map(str, sorted({result.seed for result in results})))
    is_decided = counts[Status.PASSED] or counts[Status.FAILED] or counts[Status.ERROR]
    idle = "" if is_decided else "; nothing passed"
    cases = sum(result.examples for result in results)
    return f"{line} ({cases:,} {'case' if cases == 1 else 'cases'}, seed {seeds}){idle}"


def is_audit(results: Sequence[Result]) -> bool:
    return any(result.audit is not None for result in results)


def results_text(results: list[Result], details: bool = True, unchecked: Sequence[str] = ()) -> str:
    if adopted := [result for result in results if result.adopted is not None]:
        others = [result for result in results if result.adopted is None]
        before = [results_text(others, details, unchecked)] if others or unchecked else []
        before += [failure_text(r, failure) for r in adopted for failure in r.failures if details]
        return "\n\n".join([*before, *map(printable, adopted_text(adopted))])
    if not results:
        return "\n".join([*remarks([], unchecked), "nothing was checked"])
    sections, rows = [], matrix(results)[1]
    if details:
        for own in by_kernel(results):
            sections += [failure_text(*fault) for fault in distinct_faults(own)]
            doubtful = [r for r in own if r.status in (Status.ERROR, Status.INCONCLUSIVE)]
            first_by_reason = {r.reason: r for r in reversed(doubtful)}
            sections += map(result_text, reversed(first_by_reason.values()))
    if is_audit(results):
        sections.append(columns([grades.HEADINGS, *map(grades.row, grades.worst_first(results))]))
        if len(results) == 1:
            sections.append(printable("\n".join(grades.what_ran(results[0]))))
        else:
            sections.append(grades.counts_text(results))
    elif rows:
        sections.append(table_text(results))
    if len(rows) == 1:
        sections.append("\n".join(coverage_text(r) for r in results if r.status == Status.PASSED))
        sections.append("\n".join(_reached_in_no_dtype(results)))
    sections += ["\n".join(remarks(results, unchecked))]
    # Nobody can paste options into an audit.
    holds = holds_lines(results) if details and not is_audit(results) else ()
    sections += ["\n".join(holds), totals(results)]
    return "\n\n".join(filter(None, sections))
