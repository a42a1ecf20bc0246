"""Compiles Triton kernels into its disk cache, in copies of this process that never use the GPU."""

import contextlib
import io
import multiprocessing
import os
import pickle
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any

from ..introspect.static import is_triton_kernel
from .compile_locks import locked
from .triton_internals import build, replacing_the_compiler
from .worker import die_with_parent

_kernels: dict[int, Any] = {}  # by id, which is the same in a forked copy


class _Pickler(pickle.Pickler):
    def persistent_id(self, thing: Any) -> int | None:
        if not is_triton_kernel(thing):
            return None
        _kernels[id(thing)] = thing
        return id(thing)


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, key: int) -> Any:
        return _kernels[key]


class Compilers:
    def __init__(self, count: int, locks: str) -> None:
        """`locks` is a folder."""
        self._count, self._locks, self._known = count, locks, 0
        self._pool: ProcessPoolExecutor | None = None
        self._started: dict[bytes, Future[None]] = {}

    @contextlib.contextmanager
    def taking_over(self) -> Iterator[None]:
        """Within it, a launch that needs a compilation has that started, and is left out."""
        jobs: list[tuple[Any, ...]] = []
        with replacing_the_compiler(lambda *job: jobs.append(job)):
            yield
        self.start(jobs)

    def is_new(self, job: tuple[Any, ...]) -> bool:
        """False too for one that cannot be sent to another process."""
        pickled = _pickled(job)
        return pickled is not None and pickled not in self._started

    def start(self, jobs: list[tuple[Any, ...]]) -> None:
        for job in [job for job in map(_pickled, jobs) if job]:
            if job not in self._started:
                self._started[job] = Future()
                # Python warns of forking with threads. A pool that has broken only costs time.
                with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
                    pool = self._pool_for_all_kernels()
                    self._started[job] = pool.submit(_compile, job, self._locks)

    def _pool_for_all_kernels(self) -> ProcessPoolExecutor:
        if self._pool is None or self._known < len(_kernels):
            if self._pool is not None:
                self._pool.shutdown(wait=False)
            forking, self._known = multiprocessing.get_context("fork"), len(_kernels)
            self._pool = ProcessPoolExecutor(self._count, forking, _prepare)
        return self._pool


def _pickled(job: tuple[Any, ...]) -> bytes | None:
    with contextlib.suppress(Exception), io.BytesIO() as content:
        pickler = _Pickler(content)
        pickler.fast = True  # so that equal jobs have equal bytes
        pickler.dump(job)
        return content.getvalue()
    return None


def _prepare() -> None:
    die_with_parent()
    sys.settrace(None)
    os.nice(5)  # the check itself comes first


def _compile(pickled: bytes, locks: str) -> None:
    with contextlib.suppress(Exception):  # it will happen again when the launch has its turn
        job = _Unpickler(io.BytesIO(pickled)).load()
        with locked(locks, job, waits=False):
            build(*job)
