"""Further workers for one kernel. They only fill its compiler's cache, and are never judged."""

import contextlib
import os
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..faults import Kind
from . import channel, hangs
from .guarded_call import Call, Outcome
from .server import Server


class Replica:
    def __init__(self, server: Server, set_up: Sequence[Any]) -> None:
        self._server = server
        self._connection, theirs = socket.socketpair()
        with theirs, Path(os.devnull).open("wb") as log:
            self._pid = server.fork(theirs.fileno(), log.fileno())
        with contextlib.suppress(ConnectionError):
            for message in set_up:
                channel.send(self._connection, message)

    def compile_for(self, call: Call) -> bool:
        """Returns whether it is still sound. It has no time limit: whoever waits gives it up."""
        try:
            channel.send(self._connection, call)
            while not isinstance(reply := channel.receive(self._connection), (Outcome, str)):
                pass  # the answers to its set-up
        except (EOFError, ConnectionError):
            return False
        return isinstance(reply, str) or reply.fault is None or reply.fault.kind != Kind.CRASH

    def runs_a_compiler(self) -> bool:
        return hangs.signs_of(self._pid).runs_a_compiler

    def stop(self) -> None:
        self._connection.close()
        self._server.reap(self._pid)
