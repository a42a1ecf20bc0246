"""The words for how solutions came out of an audit."""

from collections import Counter
from collections.abc import Sequence

from ..results import Grade, Result

WORDS = {
    Grade.OWN_INPUT: "wrong at its own shape and values",
    Grade.OTHER_VALUES: "wrong on other values",
    Grade.OTHER_SHAPES: "wrong at other shapes",
    Grade.LESS_PRECISE: "less precise",
    Grade.HELD: "passed",
}
HEADINGS = ["solution", "problem", "dtype", "verdict", "kinds", "cases", "seconds"]


def verdict(result: Result) -> str:
    return WORDS[result.grade] if result.grade else result.status


def worst_first(results: Sequence[Result]) -> list[Result]:
    return sorted(results, key=lambda result: [*Grade, None].index(result.grade))


def row(result: Result) -> list[str]:
    kinds = ", ".join(dict.fromkeys(failure.kind for failure in result.failures)) or "-"
    dtype = result.dtype if result.examples else "-"
    counts = f"{result.examples:,}", f"{result.seconds:.1f}"
    return [result.implementation, result.operator, dtype, verdict(result), kinds, *counts]


def counts(results: Sequence[Result]) -> dict[str, int]:
    """By grade, or by status for those that have none."""
    found = Counter(str(result.grade or result.status) for result in results)
    return dict.fromkeys(map(str, Grade), 0) | found


def counts_text(results: Sequence[Result]) -> str:
    found = Counter(verdict(result) for result in worst_first(results))
    return "; ".join(f"{words}: {count}" for words, count in found.items())


def what_ran(result: Result) -> list[str]:
    facts = result.audit or {}
    size, lines = facts.get("ran_size"), []
    if size and size == facts.get("own_size"):
        lines.append(f"the problem's own size ran: {size}")
    if facts.get("workloads_run"):
        lines.append(f"{facts['workloads_run']} workloads ran, up to {size or 'their one size'}")
    how = "also passed" if result.grade == Grade.HELD else "had no further fault"
    return lines + [f"it {how} when built with {each}" for each in facts.get("held_with", ())]
