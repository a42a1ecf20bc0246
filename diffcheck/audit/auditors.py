"""The processes in which a session's audits run.

A problem's code would reseed the caller's torch, and nothing could hold it to a deadline there.
"""

import contextlib
import math
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ..engine.status import decide
from ..errors import DiffcheckError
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


class _Parent:
    """The process that imports torch. Each auditor is a copy of it, and ends with it."""

    def __init__(self, at_once: int) -> None:
        self.variables = _environment()
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                python_command(f"{__package__}.auditor", "fork_auditors", theirs.fileno()),
                env=self.variables | _shared_by(at_once),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    @property
    def is_usable(self) -> bool:
        return self._process.poll() is None and self.variables == _environment()

    def fork(self) -> socket.socket:
        """It does not wait for the import."""
        connection, theirs = channel.pair()
        with theirs, contextlib.suppress(OSError):  # the connection will tell that it has died
            socket.send_fds(self._requests, [b"."], [theirs.fileno()])
        return connection

    def stop(self) -> None:
        self._requests.close()
        self._process.kill()
        self._process.wait()


class _Auditor:
    def __init__(self, parent: _Parent, slot: int) -> None:
        self.parent, self.slot, self._connection = parent, slot, parent.fork()
        self.job: Job | None = None  # that it has not finished
        self.last_problem: Path | None = None
        self.pid: int | None = None  # once it has started
        self.is_dead = False

    @property
    def is_usable(self) -> bool:
        is_stuck = self.job is not None and time.monotonic() > self.job.deadline + _STUCK
        has_died = self.is_dead or (self.job is None and self.pid is not None and self._has_news(0))
        return self.parent.is_usable and not (is_stuck or has_died)

    def begin(self, job: Job, at_once: int) -> None:
        self.job, self.last_problem = job, job.pair.problem
        variables = _shared_by(at_once) | variables_for(self.slot, job.device)
        channel.send(self._connection, (job, str(Path.cwd()), list(sys.path), variables))

    def wait(self, deadline: float, hear: Callable[[Result], None] = lambda so_far: None) -> None:
        """Until it has no job. Raises _Late, or EOFError if it has died."""
        while self.job is not None:
            if not self._has_news(deadline - time.monotonic()):
                raise _Late
            if isinstance(message := channel.receive(self._connection), int):
                self.pid = message
            else:
                self.job = None if message[1] else self.job
                hear(message[0])

    def _has_news(self, seconds: float) -> bool:
        poller = select.poll()
        poller.register(self._connection, select.POLLIN)
        return bool(poller.poll(None if seconds == math.inf else 1000 * max(seconds, 0)))

    def stop(self) -> None:
        """Its workers end with it. An idle one is given a moment to remove its files."""
        with self._connection, contextlib.suppress(OSError, ValueError):
            self._connection.shutdown(socket.SHUT_WR)
            is_idle = self.job is None and self.pid is not None
            has_ended = self._has_news(_CLOSING_SECONDS * is_idle)
            if self.pid is not None and not (self.is_dead or (is_idle and has_ended)):
                os.kill(self.pid, signal.SIGKILL)
        self.pid, self.is_dead = None, True


class Auditors:
    """Each thread that audits gets one, and they take the machine's GPUs in turn."""

    def __init__(self, first_slot: int = 0) -> None:
        self._first_slot, self._lock, self._pid = first_slot, threading.Lock(), os.getpid()
        self._at_once = 1  # the most that have run together
        self._parents: list[_Parent] = []  # the last is in use, and another may still be at work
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
                auditor.is_dead = True
                results.append(_after_its_death(results[-1]))
        results[-1].seconds = round(time.monotonic() - started, 3)
        return results[-1]

    def close(self) -> None:
        with self._lock:
            every, self._idle = [*self._idle, *self._busy.values()], []
        for auditor in every if self._pid == os.getpid() else ():
            auditor.stop()
        parents, self._parents = self._parents, []
        for parent in parents if self._pid == os.getpid() else ():
            parent.stop()

    @contextlib.contextmanager
    def _taken(self, job: Job) -> Iterator[_Auditor]:
        with self._lock:
            if self._pid != os.getpid():  # they are the parent's
                self._idle, self._busy, self._parents, self._pid = [], {}, [], os.getpid()
            self._idle.sort(key=lambda each: (not each.job, each.last_problem == job.pair.problem))
            auditor = (
                self._idle.pop() if self._idle else self._new(self._first_slot + len(self._busy))
            )
            self._busy[auditor.slot] = auditor
            self.expect(len(self._busy))
        try:
            if not _is_worth_waiting_for(auditor, job):
                auditor.stop()
                with self._lock:
                    auditor = self._busy[auditor.slot] = self._new(auditor.slot)
            yield auditor
        except BaseException:
            auditor.stop()
            raise
        finally:
            with self._lock:
                self._idle.append(self._busy.pop(auditor.slot))

    def _new(self, slot: int) -> _Auditor:
        if not (self._parents and self._parents[-1].is_usable):
            at_work = [each.parent for each in self._busy.values() if not each.is_dead]
            for parent in [parent for parent in self._parents if parent not in at_work]:
                self._parents.remove(parent)
                parent.stop()
            self._parents.append(_Parent(max(self._at_once, sharing())))
        return _Auditor(self._parents[-1], slot)


def _is_worth_waiting_for(auditor: _Auditor, job: Job) -> bool:
    """One that missed a deadline goes on, as to start anew would miss the next one too."""
    if not auditor.is_usable:
        return False
    is_on_its_way = auditor.pid is None or auditor.last_problem == job.pair.problem
    try:
        auditor.wait(min(job.deadline - _TO_ANSWER, time.monotonic() + _PATIENCE))
    except _Late:
        return is_on_its_way
    except (EOFError, ConnectionError):
        return False
    return True


def _after_its_death(so_far: Result) -> Result:
    so_far.notes = so_far.notes[:-1] if so_far.failures else so_far.notes  # time did not run out
    return decide(so_far, (), DiffcheckError("the process that read the problem has died"))


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}


def _shared_by(processes: int) -> dict[str, str]:
    return {SHARING: str(processes)} if processes > 1 else {}
