"""A second worker for one kernel, which goes through coming cases to find what Triton will compile.

It launches no Triton kernel and is never judged. The kernel's own worker waits for a binary that is
being compiled, and itself compiles one that has not been begun.
"""

import contextlib
import os
import pickle
import shutil
import socket
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from . import channel
from .compilers import Compilers
from .guarded_call import Call
from .server import Server
from .tuned_call import perform_tuned
from .worker import Request, requests

_MOST_WAITING = 512  # calls; a scout that is further behind has hung
_MEMORY_SHARE = 1 / 8  # of the device, as a size may be computed from a result that is not there


class Scout:
    """`set_up` has the messages by which a worker loads the kernel."""

    def __init__(self, server: Server, set_up: Sequence[Any], compilers: int) -> None:
        self._server, self._sender = server, ThreadPoolExecutor(1)
        self._sent = self._given = 0
        self.locks = tempfile.mkdtemp(prefix="diffcheck-")
        self._connection, theirs = socket.socketpair()
        with theirs, Path(os.devnull).open("wb") as log:
            self._pid = server.fork(theirs.fileno(), log.fileno())
        for message in (
            *set_up,
            Request(_scout, (set_up[0].adapter, set_up[0].device, compilers, self.locks)),
        ):
            self.look_at(message)

    def look_at(self, call: Any) -> None:
        if self._given - self._sent < _MOST_WAITING:
            self._given += 1
            self._sender.submit(self._send, call)

    def _send(self, message: Any) -> None:
        with contextlib.suppress(Exception):
            channel.send(self._connection, message)
        self._sent += 1

    def stop(self) -> None:
        self._server.reap(self._pid, waits=False)
        shutil.rmtree(self.locks, ignore_errors=True)
        with self._connection:
            self._connection.shutdown(socket.SHUT_RDWR)
            self._sender.shutdown(cancel_futures=True)


def _scout(kernel: Any, pickled_adapter: bytes, device: str, count: int, locks: str) -> None:
    adapter, compilers = pickle.loads(pickled_adapter), Compilers(count, locks)
    with contextlib.suppress(Exception):
        import torch

        torch.cuda.set_per_process_memory_fraction(_MEMORY_SHARE)
    for call in requests():
        assert isinstance(call, Call)
        with compilers.taking_over():
            perform_tuned(kernel, adapter, device, call)
