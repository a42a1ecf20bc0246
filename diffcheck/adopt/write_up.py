"""Makes the result of a search around a test."""

import math
import os
import shlex
import time
from pathlib import Path
from typing import Any

from ..faults import Kind
from ..results import Failure, Result, Status
from ..vary import summary
from ..vary.shrink import Finding
from ..vary.variation import Ending, Variation
from .facts import Basis, Facts
from .search import Search
from .table import OWN_LAYOUTS, OWN_SWITCHES, OWN_TOLERANCE, OWN_VALUES, heading

_LARGEST_STEP = 128  # a likely tile


def result_of(search: Search, marks: list[list[str]], path: str, root: Path) -> Result:
    """`marks` has the names in each parametrize mark, and `path` is the test on a command line."""
    walk = search.walk
    facts: list[Facts] = [trial.evidence for _, trial in walk.trials.values() if trial.evidence]
    device = next((each.device for each in facts if each.device != "cpu"), "cpu")
    result = Result("test", search.function.id, "torch", device, "-", seed=search.seed)
    result.examples, result.coverage = summary.cases_run(walk), summary.coverage_of(walk)
    result.seconds = round(time.monotonic() - search.started, 3)
    result.contract = ", ".join(sorted({each.precision for each in facts} - {""}))
    result.oracle = "replay" if Basis.REFERENCE in search.bases else ""
    result.cut_short = walk.out_of_time or walk.is_over
    result.failures = [_failure(search, finding, marks, path, root) for finding in walk.findings]
    weak = {each.place: each for each in sorted(search.weak, key=lambda w: "zeros" in w.accepts)}
    result.adopted = {
        "searched": True,
        "is_rerun": search.only is not None,  # of one case
        "judged_by": next((str(basis) for basis in Basis if basis in search.bases), None),
        "has_sizes": any(search.parameters.sizes(Variation(row)) for row in search.function.rows),
        "rows": len(search.function.rows),
        "rows_run": len(search.as_written),
        "weak_assertions": [
            {"file": _relative(p.file, root), "line": p.line, "source": p.source}
            | {"accepts": each.accepts, "row": each.row}
            for p, each in sorted(weak.items())
        ],
    }
    if refused := len(walk.with_ending(Ending.REFUSED)):
        result.coverage["refusal"] = summary.usual_reason(walk, Ending.REFUSED)
    if result.coverage["unjudged"]:
        result.coverage["why_unjudged"] = summary.usual_reason(walk, Ending.UNJUDGED)
    if result.coverage["invalid"]:
        result.coverage["why_invalid"] = summary.usual_reason(walk, Ending.INVALID)
    if result.failures:
        result.status = Status.FAILED
    elif not result.coverage["judged"]:
        why = summary.usual_reason(walk, Ending.UNJUDGED, Ending.INVALID, Ending.TOO_LARGE)
        why = result.coverage["refusal"] if refused else why
        result.status, result.reason = Status.SKIPPED, f"no case could be judged: {why}"
    return result


def _failure(
    search: Search, finding: Finding, marks: list[list[str]], path: str, root: Path
) -> Failure:
    walk, variation, fault = search.walk, finding.variation, finding.trial.fault
    assert fault is not None
    facts: Facts = finding.trial.evidence
    values = search.parameters.values(variation)
    inputs = [*filter(None, [summary.assignments(values)]), *facts.draws]
    inputs += [f"autotune config of {name}: {own[0]}" for name, own in variation.tuning.items()]
    first = finding.original[0]
    failure = Failure(
        fault.kind,
        fault.message,
        facts.shapes,
        search.parameters.weight(variation),
        fault.ratio,
        inputs=inputs,
        where=facts.where,
        depends=summary.depends(walk, finding),
        detail=fault.detail,
        flaky=finding.flaky,
        minimal=finding.minimal,
        trigger=summary.triggers(walk, finding),
        original_ratio=(finding.original[1].fault or fault).ratio,
        original_elements=search.parameters.weight(first),
        parameters={name: summary.shown(value) for name, value in values.items()},
        compared=list(finding.wrong),
        command=shlex.join(["pytest", path, "--diffcheck-case", str(variation)]),
        row=_rows_to_add(search, finding, marks),
        restrict=_restriction(search, finding),
    )
    if facts.place is not None:
        failure.file, failure.line = _relative(facts.place.file, root), facts.place.line
        failure.compared = list(dict.fromkeys([*finding.trial.wrong, *finding.wrong]))
    if facts.basis is Basis.KERNEL:
        failure.hints.append("both sides are kernels, so either may be the wrong one")
    if fault.kind is Kind.NON_FINITE and finding.trial.launches and not variation.draws:
        failure.hints.append(
            "the memory around each tensor holds NaN, so look for a load past an end"
        )
    if 0 in search.parameters.sizes(variation).values():
        failure.hints.append("two equal offsets make an empty segment")
    if variation.layouts:
        failure.hints.append(
            "look for a missing .contiguous(), or a stride that the kernel assumes"
        )
    if finding.flaky:
        failure.hints.append("it did not happen again in three more runs, as a race may not")
    return failure


def _relative(file: str, root: Path) -> str:
    return Path(os.path.relpath(file, root)).as_posix()


def _rows_to_add(search: Search, finding: Finding, marks: list[list[str]]) -> str | None:
    """One for each parametrize mark that lacks these values."""
    changes, values = finding.variation.changes, search.parameters.values(finding.variation)
    marked = {name for names in marks for name in names}
    if finding.fails_as_listed:  # its own row shows it
        return None
    named = {name: each.line for name, each in search.function.named.items() if name in changes}
    edits = ", ".join(f"{name} = {values[name]} on line {line}" for name, line in named.items())
    rows = [f"a copy of the test with {edits}"] if named else []
    for names in [*marks, *([name] for name in changes if name not in (*marked, *named))]:
        if changes.keys() & set(names):
            row = ", ".join(summary.shown(values[name]) for name in names)
            rows.append(f'{f"({row})" if len(names) > 1 else row} to "{", ".join(names)}"')
    is_drawn = finding.variation.draws or finding.variation.layouts
    drawn = ", with the input above" if rows and is_drawn else ""
    return "; ".join(rows) + drawn or None


def _restriction(search: Search, finding: Finding) -> list[str]:
    variation, parameters = finding.variation, search.parameters
    sizes = parameters.sizes(variation)
    if variation.layouts:
        return [heading(search.function.id), f"{OWN_LAYOUTS} = true"]
    if variation.changes.keys() & parameters.crossings:
        return [heading(search.function.id), f"{OWN_SWITCHES} = true"]
    changed = [axis.name for axis in sizes if axis.name in variation.changes]
    names = [name for name in changed if name in finding.needs][:1]
    if not finding.minimal:  # the others were most likely changed only by shrinking
        past = (a.name for a, n in sizes.items() if n > max(parameters.listed_sizes(a.name)))
        names = list(past)
    if not names and variation.draws:
        return [heading(search.function.id), f"{OWN_VALUES} = true"]
    if not names and (finding.fails_as_listed or not changed):
        has_numbers = finding.trial.wrong and finding.trial.evidence.basis is Basis.REFERENCE
        return [heading(search.function.id), f"{OWN_TOLERANCE} = true"] if has_numbers else []
    entries = []
    for name in dict.fromkeys(names or changed):
        own = [size for axis, size in sizes.items() if axis.name == name]
        entries.append(f"{name} = {_rule(parameters.listed_sizes(name), own)}")
    return [heading(search.function.id), *entries]


def _rule(listed: list[int], failing: list[int]) -> Any:
    """The widest plain rule that has the test's own sizes, and lacks one of those that fail."""
    step = math.gcd(*listed, _LARGEST_STEP)
    if 0 in failing:
        return "{ min = 1 }"
    if max(failing) > max(listed):
        return f"{{ max = {max(listed)} }}"
    if any(size % step for size in failing):
        return f"{{ multiple-of = {step} }}"
    return f"{{ min = {min(listed)} }}" if min(failing) < min(listed) else listed
