"""Further workers for one kernel, each driven by a helper of the search."""

import contextlib
import os
import socket
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..faults import Kind
from . import channel
from .guarded_call import Call, Outcome, failed
from .server import Server


class Twin:
    def __init__(self, server: Server, set_up: Sequence[Any]) -> None:
        self._server = server
        self._connection, theirs = socket.socketpair()
        with theirs, Path(os.devnull).open("wb") as log:
            self._pid = server.fork(theirs.fileno(), log.fileno())
        with contextlib.suppress(ConnectionError):
            for message in set_up:
                channel.send(self._connection, message)

    def run(self, call: Call, meanwhile: Callable[[], object] | None = None) -> Outcome:
        """It has no limits of its own: whoever waits for it gives it up."""
        try:
            channel.send(self._connection, call)
            with contextlib.suppress(Exception):  # it is raised again, once the answer is read
                (meanwhile or list)()
            while not isinstance(reply := channel.receive(self._connection), (Outcome, str)):
                pass  # the answers to its set-up
        except (EOFError, ConnectionError):
            return failed(Kind.CRASH, "ended its process", "death")
        return Outcome([], refusal=reply) if isinstance(reply, str) else reply

    def stop(self) -> None:
        self._connection.close()
        if self._server.healthy:
            with contextlib.suppress(OSError):
                self._server.reap(self._pid)
