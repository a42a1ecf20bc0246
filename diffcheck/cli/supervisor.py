"""Runs checks in child processes, so that no signal, crash or hang costs a finished result.

This process imports none of the user's code. Each child does, and then takes checks one by one.
"""

import atexit
import dataclasses
import math
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any

from ..errors import DiffcheckError, signal_name, unforeseen
from ..results import Headline, Result
from ..run.cores import SHARING
from ..run.server import close_servers
from .console import STOP_SIGNALS, Console, Work

Begin = Callable[[int], object]  # the first thing that a child does, given its slot

_FORKING = multiprocessing.get_context("fork")
_AT_FIRST = 3  # children, before it is known how many checks there are
_GRACE_SECONDS = 15.0  # for a child to stop by itself
_POLL_SECONDS = 0.1
_NAME_BYTES = 200


class _Child:
    def __init__(
        self, prepare: Callable[[], Work], processes: int, slot: int, begin: Begin
    ) -> None:
        self.slot, self._begin = slot, begin  # no two that run have the same slot
        self.connection, theirs = _FORKING.Pipe()
        self.check: int | None = None
        self.prepared = self.overdue = False
        # Shared, as a child that crashes or hangs in the spec cannot say so.
        self._spec = _FORKING.RawArray("c", _NAME_BYTES + 1)
        self._deadline = _FORKING.RawValue("d", math.inf)
        self.process = _FORKING.Process(target=self._serve, args=(theirs, prepare, processes))
        self.process.start()
        theirs.close()

    def kill_if_overdue(self) -> None:
        if time.monotonic() > self._deadline.value + _GRACE_SECONDS:
            self.overdue = True
            self.process.kill()

    def death(self) -> DiffcheckError:
        self.process.join()
        code, spec = self.process.exitcode or 0, self._spec.value.decode(errors="replace")
        how = f"was killed by {signal_name(-code)}" if code < 0 else f"exited with status {code}"
        if spec:
            what = "did not return" if self.overdue else f"ran when its process {how}"
            return DiffcheckError(f"{spec} {what}")
        doing = "ran this check" if self.prepared else "imported the targets"
        return DiffcheckError(f"the process that {doing} {how}")

    def _announce(self, spec: str, seconds: float) -> None:
        self._spec.value = spec.encode(errors="replace")[:_NAME_BYTES]
        self._deadline.value = time.monotonic() + seconds if spec else math.inf

    def _serve(self, connection: Connection, prepare: Callable[[], Work], processes: int) -> None:
        """The child's side."""
        self.connection.close()
        atexit._clear()  # the parent's
        listening, last_sent = True, 0.0

        def stop(*_: object) -> None:
            nonlocal listening
            if listening:  # once, so that nothing cuts short the saving of what was found
                listening = False
                raise KeyboardInterrupt

        def progress(text: str) -> None:
            nonlocal last_sent
            if isinstance(text, Headline) or time.monotonic() - last_sent > _POLL_SECONDS:
                last_sent = time.monotonic()
                connection.send(("progress", text))

        for number in STOP_SIGNALS:  # the parent hears the others, and passes them on as this one
            signal.signal(number, stop if number == signal.SIGTERM else lambda *_: None)
        if processes > 1:
            os.environ[SHARING] = str(processes)
        try:
            self._begin(self.slot)
            from ..generate import watchdog
            from ..run.worker import die_with_parent, keep_freed_memory

            die_with_parent()
            keep_freed_memory()
            watchdog.announce = self._announce
            work = prepare()
            connection.send(("prepared", work.without_code()))
            while listening and (position := connection.recv()) is not None:
                result = work.checks[position].run(progress)
                was_listening, listening = listening, False
                connection.send(("result", result.to_json()))
                listening = was_listening
        except (KeyboardInterrupt, EOFError, ConnectionError):
            pass
        except Exception as error:
            message = str(error) if isinstance(error, DiffcheckError) else unforeseen(error)
            connection.send(("error", message))
        finally:
            listening = False
            atexit._run_exitfuncs()  # multiprocessing would not, and the user's files may have some
            close_servers()


class Supervisor:
    def __init__(
        self, prepare: Callable[[], Work], processes: int, console: Console, begin: Begin
    ) -> None:
        self._begin = begin
        self._prepare, self._processes, self._console = prepare, processes, console
        self._children: list[_Child] = []
        self._work: Work | None = None
        self._waiting: list[int] = []
        self._stop_by = math.inf

    def run(self) -> None:
        try:
            with self._console.on_signal(self._stop):
                self._start(min(self._processes, _AT_FIRST))
                while self._children and time.monotonic() < self._stop_by:
                    self._poll()
        finally:
            for child in self._children:
                child.process.kill()
                child.process.join()

    def _stop(self) -> None:
        """A second signal does not wait."""
        first = self._stop_by == math.inf
        self._stop_by = time.monotonic() + (_GRACE_SECONDS if first else 0)
        self._console.interrupted = True
        for child in self._children:
            child.process.terminate()

    def _start(self, count: int) -> None:
        if self._console.interrupted:
            return
        for _ in range(count):
            slot = min(set(range(self._processes + 1)) - {each.slot for each in self._children})
            self._children.append(_Child(self._prepare, self._processes, slot, self._begin))

    def _poll(self) -> None:
        wait([child.connection for child in self._children], _POLL_SECONDS)
        for child in list(self._children):
            child.kill_if_overdue()
            ended = not child.process.is_alive()  # first, so that its last message is not missed
            try:
                while child.connection.poll():
                    self._receive(child, *child.connection.recv())
            except (EOFError, ConnectionError):
                ended = True
            if ended:
                self._reap(child)

    def _receive(self, child: _Child, subject: str, content: Any) -> None:
        if subject == "error":
            raise DiffcheckError(content)
        if subject == "progress":
            self._console.working(self._unstarted(child), content)
            return
        if subject == "result":
            self._console.add(Result.from_json(content), child.check)
        else:
            child.prepared = True
            self._agree_on(content)
        last, child.check = child.check, None
        if self._waiting and not self._console.interrupted:
            child.check = self._next_after(last)
        child.connection.send(child.check)

    def _agree_on(self, work: Work) -> None:
        if self._work is None:
            self._work, self._waiting = work, list(range(len(work.checks)))
            self._console.begin(work)
            self._start(min(self._processes, len(work.checks)) - len(self._children))
        elif work.checks != self._work.checks:
            raise DiffcheckError("the targets declare other kernels each time they are imported")

    def _next_after(self, last: int | None) -> int:
        """A kernel's next dtype finds its worker loaded, so each child keeps to a stretch."""
        if last is not None and last + 1 in self._waiting:
            chosen = last + 1
        else:
            taken = [child.check for child in self._children if child.check is not None]
            chosen = self._waiting[0]
            if chosen - 1 in taken:
                chosen = self._waiting[len(self._waiting) // 2]
        self._waiting.remove(chosen)
        return chosen

    def _unstarted(self, child: _Child) -> Result:
        assert self._work is not None and child.check is not None
        return self._work.checks[child.check].result

    def _reap(self, child: _Child) -> None:
        death = child.death()
        self._children.remove(child)
        child.connection.close()
        if self._console.interrupted:
            return
        if child.check is not None:
            from ..engine.status import decide

            result = decide(dataclasses.replace(self._unstarted(child)), (), death)
            self._console.add(result, child.check)
            if self._waiting:
                self._start(1)
        elif not child.prepared and not self._children and (self._work is None or self._waiting):
            raise death
