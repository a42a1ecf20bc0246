"""Forked copies of this process, which work out on idle cores what the search will need next.

They only save time. Whatever goes wrong in one, the search does that piece of work itself.
"""

import contextlib
import mmap
import os
import pickle
import select
import signal
import socket
import time
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from . import channel
from .worker import die_with_parent, keep_freed_memory

_MEMORY = 2**27  # bytes that a helper shares; only what it uses is ever touched
_HEAD = 64  # they hold how many answers have been taken


class Helper:
    """Answers in the order of asking. Arrays cross in shared memory, far faster than a socket."""

    def __init__(self, work: Callable[..., Any], prepare: Callable[[], object]) -> None:
        self._memory = np.frombuffer(mmap.mmap(-1, _MEMORY), np.uint8)
        self._taken = self._memory[:8].view(np.int64)
        self._connection, theirs = socket.socketpair()
        # JAX and Python warn of locks that other threads hold. A stuck helper is given up.
        with warnings.catch_warnings(action="ignore"):
            self._pid = os.fork()
        if not self._pid:
            self._connection.close()
            self._serve(theirs, work, prepare)
        theirs.close()
        self._poller = select.poll()
        self._poller.register(self._connection, select.POLLIN)
        self._answers: deque[list[tuple[int, int]]] = deque()
        self.busy = 0  # questions that it has not answered

    def ask(self, question: Any) -> None:
        self.busy += 1
        with contextlib.suppress(ConnectionError):  # waiting for the answer will tell
            channel.send(self._connection, question)

    def listen(self, seconds: float = 0) -> bool:
        """Whether the next answer is there. Raises EOFError if the helper has died."""
        while self.busy and self._poller.poll(0 if self._answers else 1000 * seconds):
            self._answers.append(channel.receive(self._connection))
            self.busy -= 1
        return bool(self._answers)

    def take(self) -> Any:
        parts = [self._memory[start:stop].copy() for start, stop in self._answers.popleft()]
        self._taken[0] += 1
        return pickle.loads(parts[0].data, buffers=parts[1:]) if parts else None

    def stop(self) -> None:
        self._connection.close()
        with contextlib.suppress(ChildProcessError, ProcessLookupError):
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)

    def _serve(
        self, connection: socket.socket, work: Callable[..., Any], prepare: Callable[[], object]
    ) -> NoReturn:
        try:
            die_with_parent()
            keep_freed_memory()
            prepare()
            self._held: list[tuple[int, int, int]] = []  # each answer's start, stop and number
            for number in range(2**62):
                question = channel.receive(connection)
                try:
                    places = self._stored(work(*question), number)
                except Exception:
                    places = []
                channel.send(connection, places)
        finally:
            os._exit(0)

    def _stored(self, answer: Any, number: int) -> list[tuple[int, int]]:
        buffers: list[pickle.PickleBuffer] = []
        body = pickle.dumps(answer, 5, buffer_callback=buffers.append)
        parts = [memoryview(body), *(buffer.raw() for buffer in buffers)]
        size = sum(part.nbytes for part in parts)
        if size > _MEMORY - _HEAD:
            return []
        while (start := self._room(size)) is None:
            time.sleep(0.001)
        self._held.append((start, start + size, number))
        places = []
        for part in parts:
            places.append((start, start := start + part.nbytes))
            self._memory[slice(*places[-1])] = np.frombuffer(part, np.uint8)
        return places

    def _room(self, size: int) -> int | None:
        """The lowest, so that few pages are touched."""
        self._held = sorted(held for held in self._held if held[2] >= self._taken[0])
        start = _HEAD
        for low, high, _ in self._held:
            if low - start >= size:
                break
            start = high
        return start if start + size <= _MEMORY else None
