"""The JSON and HTML reports."""

import json
from pathlib import Path

from ..errors import UsageError
from ..store.atomic import write_atomically
from .report import Report


def write_reports(report: Report, json_path: str | None, html_path: str | None) -> None:
    """One that cannot be written does not cost the other."""
    problems = []
    for path, render in ((json_path, _json), (html_path, _html)):
        try:
            if path:
                write_atomically(Path(path), render(report).encode(errors="replace"))
        except UsageError as error:
            problems.append(str(error))
    if problems:
        raise UsageError("; ".join(problems))


def _json(report: Report) -> str:
    return f"{json.dumps(report.to_json(), indent=1, allow_nan=False)}\n"


def _html(report: Report) -> str:
    from .html import page

    return page(report)
