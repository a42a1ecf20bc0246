"""Further workers for one kernel, whose only use is to fill a compiler's cache on disk."""

import contextlib
import os
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import channel
from .guarded_call import Call, Outcome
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

    def rehearse(self, call: Call) -> None:
        """Nothing of the outcome counts, not even a crash."""
        with contextlib.suppress(EOFError, ConnectionError):
            channel.send(self._connection, call)
            while not isinstance(channel.receive(self._connection), (Outcome, str)):
                pass  # the answers to its set-up

    def stop(self) -> None:
        self._connection.close()
        if self._server.healthy:
            with contextlib.suppress(OSError):
                self._server.reap(self._pid)
