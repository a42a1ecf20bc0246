"""Output for GitHub Actions: failures as annotations, and nothing else as a command."""

import os
import re
from pathlib import Path

import pytest

from ..results import Failure, Result

# The runner skips leading blanks, and finds its older syntax anywhere in a line.
_COMMAND = re.compile(r"(?:^|(?<=\r))((?:[^\S\r\n]|\x1b\[[\d;]*m)*:)(?=:)|(##)(?=\[)", re.M)
_MOST_CHARACTERS = 4000  # GitHub cuts a message off at about this length


def is_on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def defused(text: str) -> str:
    """With nothing that the runner would take for a workflow command."""
    return _COMMAND.sub(r"\g<0> ", text) if is_on_github() else text


def defuse(report: pytest.TestReport) -> None:
    """pytest prints a kernel's messages too, as part of the test's failure."""
    if report.failed and (text := defused(report.longreprtext)) != report.longreprtext:
        report.longrepr = text
    elif crash := getattr(report.longrepr, "reprcrash", None):
        crash.message = defused(crash.message)  # the short summary has it without a margin
    elif isinstance(report.longrepr, tuple):  # a skip
        report.longrepr = (*report.longrepr[:2], defused(report.longrepr[2]))
    if hasattr(report, "wasxfail"):
        report.wasxfail = defused(report.wasxfail)
    report.sections = [(title, defused(text)) for title, text in report.sections]


def annotation(result: Result, failure: Failure, root: Path) -> str:
    """`root` is the folder that relative paths start from."""
    from ..report.failures import failure_text
    from ..report.plain import printable

    test = result.test or {}
    file = failure.file or test.get("file")
    line = failure.line if failure.file else failure.line or test.get("line")
    name = test.get("id", result.implementation)
    properties = {
        "file": file and _in_workspace(root / file),
        "line": file and line,
        "title": printable(f"diffcheck: {failure.kind} in {name}"),
    }
    listed = ",".join(f"{key}={_property(str(v))}" for key, v in properties.items() if v)
    return f"::error {listed}::{_data(failure_text(result, failure)[:_MOST_CHARACTERS])}"


def _in_workspace(path: Path) -> str:
    workspace = Path(os.environ.get("GITHUB_WORKSPACE") or Path.cwd())
    for form in (os.path.abspath, os.path.realpath):  # either may be reached through a link
        if (own := Path(form(path))).is_relative_to(form(workspace)):
            return own.relative_to(form(workspace)).as_posix()
    return own.as_posix()


def _data(text: str) -> str:
    text = text.replace("##[", "## [")
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
