"""Turns a check's result into the outcome of its pytest item."""

from pathlib import Path

import pytest

from ..report.failures import failure_text
from ..report.text import result_text
from ..results import Result, Status
from .gathering import outbox_of
from .github import defused
from .places import place_of


def conclude(item: pytest.Item, result: Result) -> None:
    """Ends `item`'s `runtest`: it returns only if the item passes."""
    __tracebackhide__ = True
    outbox_of(item.config).post(result, place_of(item))
    for failure in result.failures:
        if failure.reproducer:
            item.user_properties.append(("reproducer", failure.reproducer))
            source = Path(failure.reproducer).read_text("utf-8")
            item.user_properties.append(("reproducer_source", source))
    for note in result.notes:
        if "no longer reproduces" in note:
            item.warn(pytest.PytestWarning(defused(note)))
    if result.interrupted:
        raise KeyboardInterrupt(defused(result_text(result)))
    if result.status == Status.SKIPPED:
        pytest.skip(result.reason or "")
    if result.status == Status.KNOWN:
        print_known([result])
        pytest.xfail("; ".join(dict.fromkeys(failure.known or "" for failure in result.known)))
    if result.status != Status.PASSED:
        pytest.fail(result_text(result, item.config.get_verbosity() > 0), pytrace=False)


def print_known(results: list[Result]) -> None:
    """An xfail has only a short reason, so the rest goes to the test's output."""
    print(defused("\n\n".join(failure_text(r, failure) for r in results for failure in r.known)))
