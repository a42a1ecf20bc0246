"""What `run` and `replay` share: settings, progress on the way, and the report at the end."""

import argparse
import contextlib
import functools
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..declare.implementation import Implementation
from ..errors import UsageError
from ..reporting.files import write_reports
from ..reporting.report import Report, report_text
from ..reporting.text import cell, printable, title
from ..results import Result, Status, in_order
from ..search.loop import search
from ..settings import Settings, load_settings
from ..storage.case_file import Saved
from .targets import Selection

Job = tuple[Implementation, str, Sequence[Saved] | None]

_QUIET_SECONDS = 10  # between lines about one long check, where there is no terminal to redraw
_COLOURS = {
    r"FAILED|ERROR": "bold red",
    r"\bpassed \d+": "green",
    r"INCONCLUSIVE|\bknown\b": "yellow",
}


def selection_from(arguments: argparse.Namespace) -> Selection:
    return Selection(
        tuple(arguments.targets),
        arguments.op,
        arguments.backend,
        arguments.device,
        tuple(arguments.dtype),
    )


def settings_from(arguments: argparse.Namespace) -> Settings:
    for flag in ("json", "html"):
        if (path := getattr(arguments, flag)) and Path(path).is_dir():
            raise UsageError(f"--{flag} takes a file, and {path} is a folder")
    if arguments.out and Path(arguments.out).is_file():
        raise UsageError(f"--out takes a folder, and {arguments.out} is a file")
    if arguments.sanitizer:
        from ..execution.sanitizer import find_sanitizer

        find_sanitizer()
    keys = ("seed", "examples", "seconds", "budget", "out", "in_process")
    given = {key: getattr(arguments, key, None) for key in keys}
    return load_settings(sanitize=tuple(arguments.sanitizer or ()), **given)


class Session:
    def __init__(self, total: int, results: list[Result]) -> None:
        self.results, self.interrupted = results, False
        self._total, self._done = total, 0
        self._status: Any = None
        self._stream = sys.stderr
        self._last_line = time.monotonic()

    @contextlib.contextmanager
    def showing_progress(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self._stream.isatty():
                from rich.console import Console

                self._status = stack.enter_context(Console(file=self._stream).status("starting"))
            try:
                yield
            except KeyboardInterrupt:
                self.interrupted = True

    def run(self, jobs: Sequence[Job], settings: Settings) -> None:
        for implementation, dtype, only in jobs:
            progress = functools.partial(self._working, f"{implementation.name} {dtype}")
            self.add(search(implementation, dtype, settings, progress, only))
            if self.interrupted:
                break

    def _working(self, subject: str, text: str) -> None:
        line = printable(f"[{self._done}/{self._total}] {subject}: {text}")
        if self._status is not None:
            from rich.text import Text

            self._status.update(Text(line))
        elif time.monotonic() - self._last_line > _QUIET_SECONDS:
            self._say(line)

    def add(self, result: Result) -> None:
        self.results.append(result)
        self.interrupted |= result.interrupted
        self._done += 1
        if self._status is not None:
            self._working(title(result), cell(result))
        if result.status not in (Status.SKIPPED, Status.ERROR):
            outcome = f"{title(result)}: {cell(result)} ({result.seconds:.1f} s)"
            self._say(printable(f"[{self._done}/{self._total}] {outcome}"))

    def _say(self, line: str) -> None:
        self._last_line = time.monotonic()
        if self._status is None:
            print(line, file=self._stream, flush=True)
        else:
            self._status.console.print(
                line, markup=False, highlight=False, emoji=False, style="dim"
            )

    def finish(self, arguments: argparse.Namespace) -> int:
        report = Report(in_order(self.results))
        _show(f"\n{report_text(report)}" + ("\ninterrupted" if self.interrupted else ""))
        write_reports(report, arguments.json, arguments.html)
        return 130 if self.interrupted else report.exit_status


def _show(text: str) -> None:
    if not sys.stdout.isatty():
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding))
        return
    from rich.console import Console
    from rich.text import Text

    styled = Text(text)
    for pattern, style in _COLOURS.items():
        styled.highlight_regex(pattern, style)
    Console().print(styled, soft_wrap=True)
