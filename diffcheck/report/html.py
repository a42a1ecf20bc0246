"""One self-contained page. Every value passes through the template's escaping."""

import base64
import hashlib
import itertools
from collections.abc import Iterator
from importlib import resources

import jinja2

from ..options import Options
from ..results import Grade, Result, Status
from . import grades, text
from .failures import failure_rows, fault_text
from .passes import pass_rows
from .plain import printable
from .report import Report

_WORST_FIRST = (Status.FAILED, Status.ERROR, Status.INCONCLUSIVE, Status.KNOWN, Status.PASSED)


def page(report: Report) -> str:
    files = resources.files(__package__)
    script = files.joinpath("report.js").read_text("utf-8")
    environment = jinja2.Environment(
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.from_string(files.joinpath("report.html.jinja").read_text("utf-8")).render(
        results=sorted(report.results, key=_rank),
        unchecked=report.unchecked,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        text=text,
        verdict=grades.verdict,
        rank=_rank,
        fault_text=fault_text,
        failure_rows=failure_rows,
        pass_rows=pass_rows,
        runs=_runs,
    )


def _rank(result: Result) -> int:
    """Least for the worst verdict."""
    grades = [*Grade, None]
    status = [*_WORST_FIRST, Status.SKIPPED].index(result.status)
    return status * len(grades) + grades.index(result.grade)


def _runs(row: str) -> Iterator[tuple[int, int, str]]:
    """A picture's row as (start, length, style)."""
    start = 0
    for mark, cells in itertools.groupby(row):
        length = len(list(cells))
        yield start, length, {"x": "wrong", "?": "unjudged", ".": "right"}[mark]
        start += length


def _shown(value: object) -> object:
    return printable(value) if isinstance(value, Options) or type(value) is str else value
