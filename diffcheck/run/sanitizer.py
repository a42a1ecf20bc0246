"""Runs a worker under NVIDIA's compute-sanitizer, and turns its reports into failures."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable
from typing import Any

import psutil

from ..errors import UsageError
from ..faults import Fault
from . import worker
from .guarded_call import Call, Outcome
from .runner import Meanwhile, Runner, Unavailable, WorkerRunner
from .sanitizer_reports import Report, objections, unclean_end, verdict, without_aftermath
from .server import python_command, worker_environment

_SLOWDOWN = 20
_ENDING_SECONDS = 60.0  # for the tool to write its last reports
_ENDING_SECONDS_AFTER_KILL = 5.0


def find_sanitizer() -> str:
    homes = [os.environ.get("CUDA_HOME", ""), "/usr/local/cuda"]
    folders = [os.environ.get("PATH", ""), *(f"{home}/bin" for home in homes if home)]
    found = shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
    if found is None:
        raise UsageError("--sanitize needs compute-sanitizer, from the CUDA toolkit, on the PATH")
    return found


def work(descriptor: int, log: int) -> None:
    """A worker that ends as any program does, as os._exit would skip a tool's exit handlers."""
    worker._prepare(log)
    with contextlib.suppress(EOFError, ConnectionError):
        worker._serve(socket.socket(fileno=descriptor), frozenset())


class SanitizedRunner(WorkerRunner):
    def __init__(self, tool: str, *args: Any) -> None:
        super().__init__(*args)
        self.tool = tool
        self._awaiting_reply = False
        self._at_death: list[Report] = []  # all that the tool said if the last worker died
        self._unclaimed: list[list[Report]] = []  # what each ended worker left, and no call got

    def start(self) -> None:
        if self._pid is not None:
            return
        ended, self._at_death = len(self._unclaimed), []
        try:
            super().start()
        except (UsageError, Unavailable) as error:
            if len(self._unclaimed) > ended and (said := without_aftermath(self._unclaimed.pop())):
                raise UsageError(f"compute-sanitizer cannot run here: {said[0]}") from error
            if self._at_death:  # the kernel's import may have crashed, or the tool itself
                raise UsageError(f"{error}. compute-sanitizer: {self._at_death[0]}") from error
            raise

    def run(self, call: Call, seconds: Callable[[], float], meanwhile: Meanwhile = None) -> Outcome:
        # No guard bands: each array is then an allocation of its own, whose edges the tool knows.
        outcome = super().run(call._replace(guard=0), lambda: _SLOWDOWN * seconds(), meanwhile)
        died = self._pid is None
        if not died and not objections(self._written().rpartition("\n")[0]):
            return outcome
        self.stop()  # the tool may hold more reports of this call, which the next must not get
        reports = self._unclaimed.pop()
        fault = verdict(self.tool, without_aftermath(reports) if died else reports)
        return Outcome([], fault) if fault else outcome

    begin = Runner.begin  # each report has to be matched with its call

    def close(self) -> Fault | None:
        """Ends the worker, and judges the reports that came too late for any call's outcome."""
        self.stop()
        unclaimed, self._unclaimed = self._unclaimed, []
        return verdict(self.tool, [report for reports in unclaimed for report in reports])

    def _exchange(self, *args: Any, **kwargs: Any) -> Any:
        self._awaiting_reply = True
        try:
            return super()._exchange(*args, **kwargs)
        finally:
            self._awaiting_reply = False

    def _spare(self) -> None:
        """Each worker is started by the tool."""

    def _launch(self, connection: int, log: int) -> int:
        # With torch's cache, a tensor is a slice of a large block, and an overrun stays inside it.
        variables = {**self._variables, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        options = ["--tool", self.tool, "--show-backtrace", "device", "--print-limit", "10"]
        options += ["--report-api-errors", "no"]  # frameworks probe with calls that may fail
        if self.tool == "memcheck":
            options += ["--padding", "4096"]
        # Apart from what the kernel prints, and never emptied, so that no report can be lost.
        self._reports = tempfile.TemporaryFile()  # noqa: SIM115 (closed by _reap)
        self._process = subprocess.Popen(
            [find_sanitizer(), *options, *python_command(__name__, "work", connection, log)],
            env=worker_environment(variables),
            stdin=subprocess.DEVNULL,
            stdout=self._reports,
            stderr=self._reports,
            pass_fds=[connection, log],
            start_new_session=True,
        )
        return self._process.pid

    def _reap(self, pid: int) -> int:
        """Ends the worker alone, so that the tool writes what it still holds and then exits."""
        descendants = self._descendants()
        killed = self._awaiting_reply
        if killed:
            self._signal(signal.SIGKILL)
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_WR)  # at which an idle worker exits
        patience = _ENDING_SECONDS_AFTER_KILL if killed else _ENDING_SECONDS
        with self._reports:
            try:
                status = self._process.wait(patience)
                ending = [unclean_end(f"status {status}")] if status else []
            except subprocess.TimeoutExpired:
                ending = [unclean_end(f"still running after {patience:g} s")]
            finally:
                for process in descendants:
                    with contextlib.suppress(psutil.Error):
                        process.kill()
                self._process.kill()
            reports = objections(self._written()) + ending
        self._at_death = reports if killed else []
        self._unclaimed.append(without_aftermath(reports) if killed else reports)
        return self._process.wait()

    def _signal(self, number: int) -> None:
        for process in self._descendants():
            with contextlib.suppress(psutil.Error):
                if process.name().startswith("python"):
                    process.send_signal(number)

    def _descendants(self) -> list[psutil.Process]:
        try:
            return psutil.Process(self._process.pid).children(recursive=True)
        except psutil.Error:
            return []

    def _written(self) -> str:
        descriptor = self._reports.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")
