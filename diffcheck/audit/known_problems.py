"""Keeps what has been learnt of a KernelBench problem, for its further solutions."""

import contextlib
import copy
import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..run.files import files_read, stamp
from ..run.modules import is_users_module
from .job import Job
from .kernelbench.problem import ModelProblem, ModelSetup

_MOST_PROBLEMS = 16


class _Remembering(ModelProblem):
    """To find the sizes and arguments that a model takes, it is built hundreds of times."""

    def __init__(self, file: Path, dtype: str | None, room: int) -> None:
        super().__init__(file, dtype, room)
        self._found: dict[Any, Iterator[ModelSetup]] = {}

    def setups(self, room: int) -> Iterator[ModelSetup]:
        return self._again(("setups", room), functools.partial(super().setups, room))

    def variants(self, one_by_one: bool) -> Iterator[ModelSetup]:
        return self._again(
            ("variants", one_by_one), functools.partial(super().variants, one_by_one)
        )

    def _again(self, key: Any, find: Callable[[], Iterator[ModelSetup]]) -> Iterator[ModelSetup]:
        if key not in self._found:
            (self._found[key],) = itertools.tee(find(), 1)
        try:
            yield from copy.copy(self._found[key])
        except Exception:  # or else the next solution would find that there are no more
            del self._found[key]
            raise


class KnownProblems:
    def __init__(self) -> None:
        self._files = files_read()
        self._own_modules = set(sys.modules)
        self.get = functools.lru_cache(_MOST_PROBLEMS)(_Remembering)

    @contextlib.contextmanager
    def for_one(self, job: Job) -> Iterator[None]:
        """All is forgotten once any file has changed that a problem may have read."""
        stamps = self._files.stamps
        if any(stamp(file) != then for file, then in stamps.items()):
            self.get.cache_clear()
            stamps.clear()
            for name in filter(is_users_module, sys.modules.keys() - self._own_modules):
                del sys.modules[name]
        solution = job.pair.solution.absolute()
        is_only_a_solution = str(solution) not in stamps and job.pair.solution != job.pair.problem
        try:
            yield
        finally:
            if is_only_a_solution:
                stamps.pop(str(solution), None)
