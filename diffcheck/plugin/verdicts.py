"""Turns a check's result into the outcome of its pytest item."""

from pathlib import Path
from typing import Any

import pytest

from ..report.text import failure_text, result_text
from ..results import Result, Status


def conclude(item: pytest.Item, result: Result) -> None:
    """Ends `item`'s `runtest`: it returns only if the item passes."""
    __tracebackhide__ = True
    file, line, _ = item.location
    result.test = {"id": item.nodeid, "file": file, "line": (line or 0) + 1}
    outbox: Any = item.config.pluginmanager.get_plugin("diffcheck-outbox")
    outbox.post(result, item.nodeid)
    for failure in result.failures:
        if failure.reproducer:
            item.user_properties.append(("reproducer", failure.reproducer))
            source = Path(failure.reproducer).read_text("utf-8")
            item.user_properties.append(("reproducer_source", source))
    for note in result.notes:
        if "no longer reproduces" in note:
            item.warn(pytest.PytestWarning(note))
    if result.interrupted:
        raise KeyboardInterrupt(result_text(result))
    if result.status == Status.SKIPPED:
        pytest.skip(result.reason or "")
    if result.status == Status.KNOWN:
        print("\n\n".join(failure_text(result, failure) for failure in result.known))
        pytest.xfail("; ".join(failure.known or "" for failure in result.known))
    if result.status != Status.PASSED:
        pytest.fail(result_text(result), pytrace=False)
