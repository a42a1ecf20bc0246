"""What `run` and `replay` share: progress on the way, and the report at the end."""

import argparse
import contextlib
import functools
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TextIO

from ..report.files import write_reports
from ..report.plain import counted, printable, title
from ..report.report import Report
from ..report.text import verdict_text
from ..results import Headline, Result, Status, in_order

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_QUIET_SECONDS = 10  # between lines about one long check, where there is no terminal to redraw
_COLOURS = {
    r"FAILED|ERROR": "bold red",
    r"PASSED|\bpassed\b": "green",
    r"INCONCLUSIVE|\bknown\b": "yellow",
}


@dataclass(frozen=True)
class Check:
    result: Result  # as it is before it begins
    run: Any = field(compare=False)  # takes a function to tell of progress, and gives the result


@dataclass(frozen=True)
class Work:
    checks: list[Check]
    settled: list[Result]  # those that need no run, such as a broken plugin's
    unchecked: list[str] = field(default_factory=list)

    def without_code(self) -> "Work":
        return replace(self, checks=[Check(check.result, None) for check in self.checks])


class Console:
    def __init__(self) -> None:
        self.results: list[Result] = []
        self.interrupted = False
        self.work: Work | None = None
        self._done: set[int | None] = set()
        self._status: Any = None
        self._last_line = time.monotonic()

    @contextlib.contextmanager
    def on_signal(self, stop: Callable[[], None]) -> Iterator[None]:
        """A CI's time limit and a closed terminal end a run as Ctrl-C does."""
        can_listen = threading.current_thread() is threading.main_thread()
        heard = [n for n in STOP_SIGNALS if can_listen and signal.getsignal(n) != signal.SIG_IGN]
        before = {number: signal.signal(number, lambda *_: stop()) for number in heard}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def begin(self, work: Work) -> None:
        self.work = work
        self.results += work.settled

    def run_here(self, prepare: Callable[[], Work]) -> None:
        def stop() -> None:
            self.interrupted = True
            raise KeyboardInterrupt

        with contextlib.suppress(KeyboardInterrupt), self.on_signal(stop):
            self.begin(work := prepare())
            for position, check in enumerate(work.checks):
                if not self.interrupted:
                    self.add(check.run(functools.partial(self.working, check.result)), position)

    def working(self, check: Result, text: str) -> None:
        if isinstance(text, Headline):
            return self._say(f"{self._count()} {text}")
        line = printable(f"{self._count()} {check.implementation} {check.dtype}: {text}")
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live
            from rich.text import Text

            if self._status is None:
                # Refreshed from here: a thread of its own would be in the way of the next fork.
                self._status = Live(
                    console=Console(stderr=True),
                    auto_refresh=False,
                    transient=True,
                    redirect_stdout=False,
                    redirect_stderr=False,
                )
                self._status.start()
            with _if_anyone_listens(sys.stderr):
                self._status.update(Text(line, no_wrap=True), refresh=True)
        elif time.monotonic() - self._last_line > _QUIET_SECONDS:
            self._say(line)

    def add(self, result: Result, position: int | None) -> None:
        self.results.append(result)
        self._done.add(position)
        self.interrupted |= result.interrupted
        if result.status not in (Status.SKIPPED, Status.ERROR):
            cases = counted(result.examples, "case")
            outcome = f"{title(result)}: {verdict_text(result)} ({cases}, {result.seconds:.1f} s)"
            self._say(printable(f"{self._count()} {outcome}"))

    def _count(self) -> str:
        return f"[{len(self._done)}/{len(self.work.checks) if self.work else 0}]"

    def _say(self, line: str) -> None:
        self._last_line = time.monotonic()
        with _if_anyone_listens(sys.stderr):
            if self._status is None:
                print(line, file=sys.stderr, flush=True)
            else:
                self._status.console.print(
                    line, markup=False, highlight=False, emoji=False, style="dim"
                )

    def finish(self, arguments: argparse.Namespace) -> int:
        if self._status is not None:
            with _if_anyone_listens(sys.stderr):
                self._status.stop()
        work = self.work or Work([], [])
        left = [title(c.result) for n, c in enumerate(work.checks) if n not in self._done]
        report = Report(in_order(self.results), left + work.unchecked)
        try:
            write_reports(report, arguments.json, arguments.html)
        finally:
            with _if_anyone_listens(sys.stdout):
                text = report.text(arguments.verbose)
                _show(f"\n{text}" + ("\ninterrupted" if self.interrupted else ""))
        return 130 if self.interrupted else report.exit_status


@contextlib.contextmanager
def _if_anyone_listens(stream: TextIO) -> Iterator[None]:
    """A closed pipe or terminal costs what was printed to it, and not the verdict."""
    try:
        yield
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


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
