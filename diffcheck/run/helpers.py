"""Forked copies of this process, which work out on idle cores what the search will need next.

They only save time. Whatever goes wrong in one, the search does that piece of work itself.
"""

import contextlib
import os
import select
import signal
import socket
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

from . import channel
from .worker import die_with_parent, keep_freed_memory


class Helper:
    """Answers in the order of asking, with None where `work` raised."""

    def __init__(self, work: Callable[[Any], object]) -> None:
        self._connection, theirs = socket.socketpair()
        # JAX and Python warn of locks that other threads hold. A stuck helper is given up.
        with warnings.catch_warnings(action="ignore"):
            self._pid = os.fork()
        if not self._pid:
            self._connection.close()
            _serve(theirs, work)
        theirs.close()
        self._poller = select.poll()
        self._poller.register(self._connection, select.POLLIN)
        self.busy = 0  # questions whose answers have not been taken

    def ask(self, question: Any) -> bool:
        """False if it cannot be pickled, or the helper has died."""
        with contextlib.suppress(Exception):
            channel.send(self._connection, question)
            self.busy += 1
            return True
        return False

    def answer(self, seconds: float) -> Any:
        """Raises TimeoutError, or EOFError if the helper has died."""
        if not self._poller.poll(1000 * seconds):
            raise TimeoutError
        self.busy -= 1
        return channel.receive(self._connection)

    def stop(self) -> None:
        self._connection.close()
        with contextlib.suppress(ChildProcessError, ProcessLookupError):
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)


def _serve(connection: socket.socket, work: Callable[[Any], object]) -> NoReturn:
    def send(answer: object) -> None:
        try:
            channel.send(connection, answer)
        except Exception:  # it cannot be pickled
            channel.send(connection, None)

    try:
        die_with_parent()
        keep_freed_memory()
        os.nice(10)  # or each question would take the core from the search that asks it
        sender = ThreadPoolExecutor(1)  # so that a full socket does not stop the work
        while True:
            question, answer = channel.receive(connection), None
            with contextlib.suppress(Exception):
                answer = work(question)
            sender.submit(send, answer)
    finally:
        os._exit(0)
