"""The JSON and HTML reports."""

import json
from pathlib import Path

from ..storage.atomic import write_atomically
from .report import Report


def write_reports(report: Report, json_path: str | None, html_path: str | None) -> None:
    if json_path:
        text = json.dumps(report.to_json(), indent=1, allow_nan=False)
        write_atomically(Path(json_path), f"{text}\n".encode())
    if html_path:
        from .html import page

        write_atomically(Path(html_path), page(report).encode(errors="replace"))
