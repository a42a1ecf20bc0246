"""Running one tool on one entry."""

import sys
import time
from collections.abc import Sequence

import diffcheck

from .baselines.fixed import kernelbench, opinfo
from .baselines.plain_hypothesis import plain_hypothesis
from .catalogue import ENTRIES
from .entry import Entry
from .faulty.fault import Fault
from .outcome import Outcome, Rejection

BASELINES = {"kernelbench": kernelbench, "opinfo": opinfo, "hypothesis": plain_hypothesis}
TOOLS = ("diffcheck", *BASELINES)


def run_diffcheck(entry: Entry, seed: int, examples: int | None) -> tuple[int, Rejection | None]:
    budget = {} if examples is None else {"examples": examples}
    report = diffcheck.check(
        entry.operator,
        entry.kernel(),
        dtypes=list(entry.dtypes),
        seed=seed,
        state_dir=None,
        stop_at_first=True,
        **budget,
        **entry.options,
    )
    count, seconds = sum(result.examples for result in report.results), 0.0
    for result in report.results:
        if result.failures:
            failure = result.failures[0]
            detail = f"{failure.kind} in {result.dtype} at {failure.shapes}"
            first = seconds + (result.first_failure_seconds or 0.0)
            return count, Rejection(failure.elements, first, detail)
        seconds += result.seconds
    if report.passed or isinstance(entry, Fault):
        return count, None
    # No verdict counts against diffcheck both ways: a miss above, a false alarm here.
    return count, Rejection(0, seconds, ", ".join(result.status for result in report.results))


def run(tool: str, entry: Entry, seed: int, examples: int | None = None) -> Outcome:
    started = time.perf_counter()
    if tool == "diffcheck":
        count, rejection = run_diffcheck(entry, seed, examples)
    else:
        trials = BASELINES[tool](entry, seed, examples)
        count, rejection = trials.count, trials.rejection
    seconds = time.perf_counter() - started
    witness = entry.witness_elements if isinstance(entry, Fault) else None
    return Outcome(tool, entry.name, seed, witness, seconds, count, rejection)


def in_turn(tools: Sequence[str], examples: int | None, name: str, seed: int) -> list[Outcome]:
    """The tools take turns on one entry, so that a change in machine load falls on all of them."""
    outcomes = []
    for tool in tools:
        outcomes.append(outcome := run(tool, ENTRIES[name], seed, examples))
        verdict = f"rejected: {outcome.rejection.detail}" if outcome.rejection else "passed"
        print(f"{name}, {tool}, {outcome.seconds:.2f} s, {verdict}", file=sys.stderr)
    return outcomes
