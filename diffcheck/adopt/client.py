"""The worker in which tests are run again. A crash there costs only the test that caused it."""

import contextlib
import importlib
import math
import shutil
import tempfile
import time
from collections.abc import Sequence
from typing import Any

from ..backends import get_backend
from ..backends.adapter import Adapter
from ..run import transport
from ..run.deadline import OutOfBudget
from ..run.guarded_call import Outcome
from ..run.limits import COMPILE_SECONDS
from ..run.runner import WorkerRunner
from ..run.worker import Request
from .stop import Unsearchable

_HOST = "diffcheck.adopt.host"
_PRELOAD = ("torch", _HOST, "torch._inductor.output_code")
_CLOSING_SECONDS = 30.0


class Client:
    """`arguments` are pytest's."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments = list(arguments)
        self._runner: WorkerRunner | None = None
        self._file: str | None = None  # that its session has collected
        self._temporary: str | None = None

    def open(self, file: str, cutoff: float) -> None:
        if self._file == file:
            return
        self._end_session()
        self._temporary = self._temporary or tempfile.mkdtemp(prefix="diffcheck-")
        if self._runner is None:
            adapter, nothing = Adapter(get_backend("torch")), transport.Packed()
            self._runner = WorkerRunner(nothing, adapter, "cpu", _PRELOAD, {})
        request = Request(_open, (self._arguments, file, self._temporary))
        if (problem := self._exchange(request, COMPILE_SECONDS, cutoff)) is not None:
            self.stop()
            said = problem if isinstance(problem, str) else problem.fault.message
            raise Unsearchable(f"cannot be collected in a worker ({said})")
        self._file = file

    def ask(self, file: str, seconds: float, cutoff: float, method: str, *arguments: Any) -> Any:
        """Returns an Outcome if the worker died or hung. Raises OutOfBudget at `cutoff`."""
        self.open(file, cutoff)
        answer = self._exchange(Request(_ask, (method, *arguments)), seconds, cutoff)
        if isinstance(answer, Outcome):
            self.stop()
        return answer

    def _exchange(self, request: Request, seconds: float, cutoff: float) -> Any:
        def limit() -> float:
            if time.monotonic() > cutoff:
                raise OutOfBudget
            return seconds

        assert self._runner is not None
        try:
            return self._runner.submit(request, limit, 0)()
        except BaseException:
            self.stop()
            raise

    def tears_down(self) -> bool:
        """Whether the wider fixtures of the open file, if there is one, do so without an error."""
        if self._file is None:
            return True
        return self.ask(self._file, _CLOSING_SECONDS, math.inf, "tears_down") is not False

    def _end_session(self) -> None:
        if self._file is not None:
            self._file = None
            if isinstance(
                self._exchange(Request(_ask, ("close",)), _CLOSING_SECONDS, math.inf), Outcome
            ):
                self.stop()

    def stop(self) -> None:
        runner, self._runner, self._file = self._runner, None, None
        if runner is not None:
            runner.stop()

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self._end_session()
        self.stop()
        if self._temporary is not None:
            shutil.rmtree(self._temporary, ignore_errors=True)


def _open(loaded: Any, *arguments: Any) -> Any:
    """The host is found by name, so that the caller need not import torch's compiler."""
    return importlib.import_module(_HOST).open_session(*arguments)


def _ask(host: Any, method: str, *arguments: Any) -> Any:
    return getattr(host, method)(*arguments)
