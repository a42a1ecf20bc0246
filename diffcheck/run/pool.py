"""The workers that a session keeps from one check to the next."""

import contextlib
from collections.abc import Hashable, Iterator
from contextvars import ContextVar
from typing import Any, Protocol

_MOST_IDLE = 4  # each holds some hundred megabytes of its device


class Kept(Protocol):
    def is_current(self) -> bool: ...

    def stop(self) -> None: ...


class Pool:
    def __init__(self) -> None:
        self._idle: dict[Hashable, Kept] = {}
        # Or it keeps only references, and one's worker may be given another: as in an audit, where
        # they have all been loaded in this process too.
        self.takes_kernels = True

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Within it, workers are taken from here and come back here."""
        token = current_pool.set(self)
        try:
            yield
        finally:
            current_pool.reset(token)

    def take(self, key: Hashable) -> Any:
        """None unless a new worker would have loaded just the same."""
        worker = self._idle.pop(key, None)
        if worker is None or worker.is_current():
            return worker
        worker.stop()
        return None

    def keep(self, key: Hashable, worker: Kept) -> None:
        if key in self._idle or len(self._idle) >= _MOST_IDLE:
            self._idle.pop(key if key in self._idle else next(iter(self._idle))).stop()
        self._idle[key] = worker

    def close(self) -> None:
        while self._idle:
            self._idle.popitem()[1].stop()


current_pool: ContextVar[Pool | None] = ContextVar("pool", default=None)
