"""The summary of `pytest --diffcheck`."""

from collections import Counter
from collections.abc import Sequence

from ..results import Result, Status
from .passes import covered
from .plain import counted

_MOST_NAMED = 5
_BASES = {
    "a reference": "compared with a torch reference, which was rerun in float64",
    "another kernel": "compared with another kernel",
    "its own assertions": "judged only by assertions of their own",
}


def adopted_text(results: Sequence[Result], verbose: bool) -> list[str]:
    """In sections."""
    results = sorted(results, key=lambda result: result.implementation)
    searched = [result for result in results if (result.adopted or {})["searched"]]
    others = [result for result in results if not (result.adopted or {})["searched"]]
    passes = _passes(searched) if verbose or len(searched) <= _MOST_NAMED else []
    sections = [_not_searched(others), _weak_assertions(searched), passes, _failures(searched)]
    return ["\n".join(lines) for lines in (*sections, _totals(searched, len(results))) if lines]


def _not_searched(results: list[Result]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for result in results:
        by_reason.setdefault(result.reason or "", []).append(result.implementation)
    lines = []
    for reason, tests in sorted(by_reason.items(), key=lambda pair: -len(pair[1])):
        lines += [f"not searched, as {reason}:", *(f"  {test}" for test in tests[:_MOST_NAMED])]
        if len(tests) > _MOST_NAMED:
            lines.append(f"  and {len(tests) - _MOST_NAMED} more, which --diffcheck-json lists")
    return lines


def _weak_assertions(results: list[Result]) -> list[str]:
    every = [each for result in results for each in (result.adopted or {})["weak_assertions"]]
    lines = []
    for accepts in sorted({each["accepts"] for each in every}, reverse=True):
        own = {(e["file"], e["line"]): e["source"] for e in every if e["accepts"] == accepts}
        lines.append(f"assertions that would accept {accepts} from the kernel:")
        lines += [
            f"  {file}:{line}: {source[:100]}" for (file, line), source in sorted(own.items())
        ]
    return lines


def _passes(results: list[Result]) -> list[str]:
    passed = (result for result in results if result.status == Status.PASSED)
    return [f"passed {each.implementation}: {covered([each], verbose=True)}" for each in passed]


def _failures(results: list[Result]) -> list[str]:
    lines = []
    for result in results:
        for failure in (*result.failures, *result.known):
            label = "known " if failure.known else "FAILED"
            lines.append(f"{label} {result.implementation}: {failure.message}")
        if result.status == Status.SKIPPED:
            lines.append(f"skipped {result.implementation}: {result.reason}")
    return lines


def _totals(results: list[Result], functions: int) -> list[str]:
    facts = [result.adopted or {} for result in results]
    line = f"searched {len(results):,} of {functions:,} test functions"
    if not results:
        return [line]
    cases, statuses = sum(r.examples for r in results), Counter(r.status for r in results)
    outcomes = ", ".join(f"{statuses[status]} {status}" for status in Status if statuses[status])
    bases = Counter(each["judged_by"] for each in facts if each["judged_by"])
    lines = [f"{line}, in {counted(cases, 'case')} with seed {results[0].seed}: {outcomes}"]
    if bases:
        lines.append(
            "; ".join(f"{counted(n, 'test')} {_BASES.get(x, x)}" for x, n in bases.most_common())
        )
    if fixed := sum(not each["has_sizes"] for each in facts):
        lines.append(f"in {counted(fixed, 'test')}, no size was varied, as none is a named number")
    if left := sum(each["rows"] - each["rows_run"] for each in facts if not each.get("is_rerun")):
        rows = sum(each["rows"] for each in facts)
        lines.append(
            f"{left:,} of your own {rows:,} parametrize cases were not run as you wrote them"
        )
    tuned = [own for r in results for own in r.coverage.get("autotune", {}).values()]
    if allowed := sum(own["configs"] - own["pruned"] - own["discarded"] for own in tuned):
        checked = sum(own["checked"] for own in tuned)
        lines.append(f"{checked:,} of {allowed:,} autotune configs were checked")
    return lines
