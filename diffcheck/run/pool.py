"""The workers that a session keeps from one check to the next."""

import contextlib
import enum
import weakref
from collections.abc import Hashable, Iterator
from contextvars import ContextVar
from typing import NamedTuple

from .runner import WorkerRunner

_MOST_IDLE = 4  # each holds some hundred megabytes of its device


class Role(enum.Enum):
    KERNEL = enum.auto()
    REFERENCE = enum.auto()


class _Key(NamedTuple):
    role: Role
    identity: Hashable  # of its function; None if it may be given another
    surroundings: Hashable


class Pool:
    def __init__(self) -> None:
        self._idle: dict[_Key, WorkerRunner] = {}
        self._loaded = weakref.WeakKeyDictionary[WorkerRunner, tuple[_Key, Hashable]]()
        self._reloads = False

    @contextlib.contextmanager
    def in_use(self, for_an_audit: bool = False) -> Iterator[None]:
        """Within it, workers are taken from here and come back here.

        A GPU opens for one process at a time. So in an audit one worker takes each reference in
        turn, and another each model of the solution. The second ends with the audit.
        """
        token, self._reloads = current_pool.set(self), for_an_audit
        try:
            yield
        finally:
            current_pool.reset(token)
            if for_an_audit:
                self.stop(Role.KERNEL)

    def like(self, new: WorkerRunner, role: Role, identity: Hashable) -> WorkerRunner:
        """A kept worker that has loaded just what `new` would, or else `new`."""
        is_shared = self._reloads and new.shipment.kernel.stands_alone
        key = _Key(role, None if is_shared else identity, new.surroundings)
        kept = self._idle.pop(key, None)
        if kept is not None and not kept.is_current():
            kept.stop()
        elif kept is not None and (self._loaded[kept][1] == identity or kept.load_as(new)):
            new = kept
        self._loaded[new], new.keep = (key, identity), self._keep
        return new

    def _keep(self, worker: WorkerRunner) -> None:
        key = self._loaded[worker][0]
        if self._idle.get(key) is worker:
            return
        if key in self._idle or len(self._idle) >= _MOST_IDLE:
            self._idle.pop(key if key in self._idle else next(iter(self._idle))).stop()
        self._idle[key] = worker

    def stop(self, *roles: Role) -> None:
        for key in [key for key in self._idle if key.role in roles]:
            self._idle.pop(key).stop()


current_pool: ContextVar[Pool | None] = ContextVar("pool", default=None)
