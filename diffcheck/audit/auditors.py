"""The processes in which a session's audits run.

A problem's code would reseed the caller's torch, and nothing could hold it to a deadline there.
"""

import contextlib
import math
import os
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..engine.status import decide
from ..errors import DiffcheckError, signal_name
from ..results import Result
from ..run import channel
from ..run.cores import SHARING, sharing
from ..run.gpus import variables_for
from ..run.server import python_command
from .job import Job, out_of_time

_PATIENCE = 1.0  # seconds, for one that is late with another problem
_STUCK = 60.0  # seconds past its deadline
_CLOSING_SECONDS = 5.0
_TO_ANSWER = 0.02  # seconds before a deadline, at which waiting ends


class _Late(Exception):
    pass


class _Auditor:
    def __init__(self, slot: int) -> None:
        self.slot, self.variables = slot, _environment(slot)
        self.job: Job | None = None  # that it has not finished
        self.last_problem: Path | None = None
        self.is_ready = False  # it has imported torch
        self._connection, theirs = channel.pair()
        with theirs:
            self._process = subprocess.Popen(
                python_command(f"{__package__}.auditor", "serve", theirs.fileno()),
                env=self.variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    @property
    def is_usable(self) -> bool:
        is_stuck = self.job is not None and time.monotonic() > self.job.deadline + _STUCK
        is_alive = self._process.poll() is None
        return is_alive and not is_stuck and self.variables == _environment(self.slot)

    def begin(self, job: Job, processes: int) -> None:
        self.job, self.last_problem = job, job.pair.problem
        channel.send(self._connection, (job, str(Path.cwd()), list(sys.path), processes))

    def wait(self, deadline: float, hear: Callable[[Result], None] = lambda so_far: None) -> None:
        """Until it has no job. Raises _Late, or EOFError if it has died."""
        poller = select.poll()
        poller.register(self._connection, select.POLLIN)
        while self.job is not None:
            left = deadline - time.monotonic()
            if not poller.poll(None if left == math.inf else 1000 * max(left, 0)):
                raise _Late
            result, is_final = channel.receive(self._connection)
            self.is_ready, self.job = True, None if is_final else self.job
            if result is not None:
                hear(result)

    def stop(self) -> int:
        """Its workers end with it. Returns its exit status."""
        self._connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_CLOSING_SECONDS if self.job is None else 0)
        self._process.kill()
        return self._process.wait()


class Auditors:
    """Each thread that audits gets one, and they take the machine's GPUs in turn."""

    def __init__(self, first_slot: int = 0) -> None:
        self._first_slot, self._lock, self._pid = first_slot, threading.Lock(), os.getpid()
        self._at_once = 1  # the most that have run together
        self._idle: list[_Auditor] = []
        self._busy: dict[int, _Auditor] = {}  # by slot

    def expect(self, count: int) -> None:
        """So that the first of so many does not take all cores and memory for its own."""
        self._at_once = max(self._at_once, count)

    def audit(self, job: Job) -> Result:
        started, results = time.monotonic(), [out_of_time(job.unstarted())]
        deadline = job.deadline - _TO_ANSWER
        with self._taken(job) as auditor, contextlib.suppress(_Late):
            try:
                auditor.wait(deadline)
                auditor.begin(job, max(self._at_once, sharing()))
                auditor.wait(deadline, results.append)
            except (EOFError, ConnectionError):
                auditor.job = None
                results.append(_after_its_death(results[-1], auditor.stop()))
        results[-1].seconds = round(time.monotonic() - started, 3)
        return results[-1]

    def close(self) -> None:
        with self._lock:
            every, self._idle = [*self._idle, *self._busy.values()], []
        for auditor in every if self._pid == os.getpid() else ():
            auditor.stop()

    @contextlib.contextmanager
    def _taken(self, job: Job) -> Iterator[_Auditor]:
        with self._lock:
            if self._pid != os.getpid():  # they are the parent's
                self._idle, self._busy, self._pid = [], {}, os.getpid()
            self._idle.sort(key=lambda each: (not each.job, each.last_problem == job.pair.problem))
            auditor = self._idle.pop() if self._idle else self._new()
            self._busy[auditor.slot] = auditor
            self.expect(len(self._busy))
        try:
            if not _is_worth_waiting_for(auditor, job):
                auditor.stop()
                auditor = self._busy[auditor.slot] = _Auditor(auditor.slot)
            yield auditor
        except BaseException:
            auditor.stop()
            raise
        finally:
            with self._lock:
                self._idle.append(self._busy.pop(auditor.slot))

    def _new(self) -> _Auditor:
        return _Auditor(self._first_slot + len(self._busy))


def _is_worth_waiting_for(auditor: _Auditor, job: Job) -> bool:
    """One that missed a deadline goes on, as to start anew would miss the next one too."""
    if not auditor.is_usable:
        return False
    is_on_its_way = not auditor.is_ready or auditor.last_problem == job.pair.problem
    try:
        auditor.wait(min(job.deadline - _TO_ANSWER, time.monotonic() + _PATIENCE))
    except _Late:
        return is_on_its_way
    except (EOFError, ConnectionError):
        return False
    return True


def _after_its_death(so_far: Result, code: int) -> Result:
    how = f"was killed by {signal_name(-code)}" if code < 0 else f"exited with status {code}"
    so_far.notes = so_far.notes[:-1] if so_far.failures else so_far.notes
    return decide(so_far, (), DiffcheckError(f"the process that ran this audit {how}"))


def _environment(slot: int) -> dict[str, Any]:
    passing = ("PYTEST_CURRENT_TEST", SHARING)
    return {n: value for n, value in os.environ.items() if n not in passing} | variables_for(slot)
