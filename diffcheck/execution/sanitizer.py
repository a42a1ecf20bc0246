"""Runs a worker under NVIDIA's compute-sanitizer, and turns its reports into failures."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable
from typing import Any

import psutil

from ..errors import UsageError
from ..faults import Kind
from .guarded_call import Call, Outcome, failed
from .runner import Meanwhile, Unavailable, WorkerRunner
from .server import python_command, worker_environment

KINDS = {
    "memcheck": Kind.OUT_OF_BOUNDS,
    "racecheck": Kind.NONDETERMINISTIC,
    "initcheck": Kind.UNWRITTEN,
}
_SLOWDOWN = 20
_PREFIX = "========= "
_FINDING = re.compile(r"Invalid __|Uninitialized |Race reported|hazard detected|Misaligned")
# After these the tool no longer watches, so that a pass would mean nothing.
_BLIND = re.compile(r"Internal Sanitizer Error|not supported|Failed to initialize")


def find_sanitizer() -> str:
    homes = [os.environ.get("CUDA_HOME", ""), "/usr/local/cuda"]
    folders = [os.environ.get("PATH", ""), *(f"{home}/bin" for home in homes if home)]
    found = shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
    if found is None:
        raise UsageError("--sanitize needs compute-sanitizer, from the CUDA toolkit, on the PATH")
    return found


class SanitizedRunner(WorkerRunner):
    def __init__(self, tool: str, *args: Any) -> None:
        super().__init__(*args)
        self.tool = tool
        self._last_words: list[str] = []

    def start(self) -> None:
        if self._pid is not None:
            return
        try:
            super().start()
        except (UsageError, Unavailable) as error:
            said = [line for line in self._tool_lines() if "Error" in line]
            if said:
                raise UsageError(f"compute-sanitizer cannot run here: {said[0]}") from error
            raise
        self._refuse_if_blind(self._tool_lines())

    def _launch(self, connection: int, log: int) -> int:
        # With torch's cache, a tensor is a slice of a large block, and an overrun stays inside it.
        variables = {**self._variables, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        options = ["--tool", self.tool, "--show-backtrace", "device", "--print-limit", "10"]
        options += ["--padding", "4096", "--report-api-errors", "no"] * (self.tool == "memcheck")
        # Apart from what the kernel prints, and never emptied, so that no report can be lost.
        self._reports = tempfile.TemporaryFile()  # noqa: SIM115 (closed by _reap)
        self._process = subprocess.Popen(
            [find_sanitizer(), *options, *python_command("worker", "work", connection, log)],
            env=worker_environment(variables),
            stdin=subprocess.DEVNULL,
            stdout=self._reports,
            stderr=self._reports,
            pass_fds=[connection, log],
            start_new_session=True,
        )
        return self._process.pid

    def _reap(self, pid: int) -> int:
        with self._reports:
            self._last_words = self._read_reports()
        self._signal_all(signal.SIGKILL)
        self._process.kill()
        return self._process.wait()

    def _signal(self, number: int) -> None:
        self._signal_all(number, only_python=True)

    def _signal_all(self, number: int, only_python: bool = False) -> None:
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(self._process.pid).children(recursive=True):
                if not only_python or child.name().startswith("python"):
                    child.send_signal(number)

    def _read_reports(self) -> list[str]:
        lines = os.pread(self._reports.fileno(), 2**20, 0).decode(errors="replace").splitlines()
        return [line.removeprefix(_PREFIX) for line in lines if line.startswith(_PREFIX)]

    def _tool_lines(self) -> list[str]:
        return self._last_words if self._pid is None else self._read_reports()

    def _refuse_if_blind(self, lines: list[str]) -> None:
        if complaint := next(filter(_BLIND.search, lines), None):
            self.stop()
            raise UsageError(f"compute-sanitizer is not checking this kernel: {complaint}")

    def run(self, call: Call, seconds: Callable[[], float], meanwhile: Meanwhile = None) -> Outcome:
        # No guard bands: each array is then an allocation of its own, whose edges the tool knows.
        outcome = super().run(call._replace(guard=0), lambda: _SLOWDOWN * seconds(), meanwhile)
        lines = self._tool_lines()
        first = next((n for n, line in enumerate(lines) if _FINDING.search(line)), None)
        if first is None:
            self._refuse_if_blind(lines)
            return outcome
        report = lines[first : first + 6]
        source = re.search(r"\S+:\d+", "\n".join(line.partition(" in ")[2] for line in report))
        headline = re.sub(r"^(error|warning): | between .*| at .*", "", report[0], flags=re.I)
        message = f"{self.tool}: {headline.strip()}"
        message += f" at {source[0]}" if source else ""
        self.stop()  # the tool may hold more reports of this call, which the next must not get
        return failed(KINDS[self.tool], message, self.tool, "\n".join(report))
