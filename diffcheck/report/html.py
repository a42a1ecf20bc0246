"""One self-contained page. Every value passes through the template's escaping."""

import itertools
from collections.abc import Iterator
from importlib import resources

import jinja2

from ..options import Options
from . import grades, text
from .report import Report


def page(report: Report) -> str:
    source = resources.files(__package__).joinpath("report.html.jinja").read_text("utf-8")
    environment = jinja2.Environment(
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    dtypes, rows = text.matrix(report.results)
    anchors = {id(result): f"r{number}" for number, result in enumerate(report.results)}
    return environment.from_string(source).render(
        results=report.results,
        unchecked=report.unchecked,
        dtypes=dtypes,
        rows=rows,
        text=text,
        grades=grades,
        anchor=lambda result: anchors[id(result)],
        runs=_runs,
    )


def _runs(row: str) -> Iterator[tuple[int, int, str]]:
    """A picture's row as (start, length, style)."""
    start = 0
    for mark, cells in itertools.groupby(row):
        length = len(list(cells))
        yield start, length, {"x": "wrong", "?": "unjudged", ".": "holds"}[mark]
        start += length


def _shown(value: object) -> object:
    return text.printable(value) if isinstance(value, Options) or type(value) is str else value
