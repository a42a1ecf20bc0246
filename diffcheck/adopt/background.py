"""Has other cores compile what a case of a test needs, while other cases run."""

import contextlib
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

from ..run.compile_locks import compile_in_turn
from ..run.compilers import Compilers
from ..run.cores import own_cores
from ..run.triton_internals import replacing_the_compiler
from .stop import Compiling

_MOST_COMPILERS = 8


class Background:
    """`folder` is removed by whoever gave it."""

    def __init__(self, folder: str) -> None:
        self._locks = tempfile.mkdtemp(dir=folder)
        self._compilers = Compilers(min(own_cores(), _MOST_COMPILERS), self._locks)
        self._jobs: list[tuple[Any, ...]] | None = None  # while a run may wait

    def in_charge(self) -> contextlib.AbstractContextManager[None]:
        """For every run, as a kernel keeps the compiler of its first launch."""
        if "triton" not in sys.modules:
            return contextlib.nullcontext()
        return replacing_the_compiler(self._compile)

    @contextlib.contextmanager
    def putting_off(self, may_wait: bool) -> Iterator[list[tuple[Any, ...]]]:
        """A run within it stops at a new compilation. The list then has that, and it has begun."""
        jobs: list[tuple[Any, ...]] = []
        self._jobs = jobs if may_wait else None
        try:
            yield jobs
        finally:
            self._jobs = None
        self._compilers.start(jobs)  # only now, so that no copy inherits the recording

    def _compile(self, *job: Any) -> Any:
        if self._jobs is None or not self._compilers.is_new(job):
            return compile_in_turn(self._locks, *job)
        self._jobs.append(job)
        raise Compiling
