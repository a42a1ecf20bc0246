"""A kernel in its worker. It outlasts a search, as the next dtype mostly follows."""

import os
from collections import deque
from collections.abc import Callable
from typing import Any

from ..backends import BUILT_IN
from ..declare.implementation import Implementation
from ..declare.requirements import missing_module, require_a_gpu_for_graphs, require_a_real_device
from ..dtypes import LOW_BIT_FLOATS, NIBBLES, PACKED
from ..errors import UsageError
from ..generate.case import Case
from ..model.executor import REMEMBERED
from ..run.limits import AdaptiveTimeout
from ..run.pool import Role
from ..run.runner import Runner, Unavailable, WorkerRunner
from ..run.sanitizer import SanitizedRunner
from ..run.starting import started
from .compiling import Compiling
from .kept_results import KeptResults
from .long_blocks import LongBlocks


class LoadedKernel:
    """Making one is cheap. Two with the same `key` would start the same worker."""

    runner: Runner

    def __init__(
        self, declared: Implementation, dtype: str, in_process: bool, sanitizer: str | None
    ) -> None:
        _require_support(declared, dtype)
        self.declared, self._in_process, self.sanitizer = declared, in_process, sanitizer
        self.variables = declared.adapter.environment(declared.device, dtype) | declared.env
        self.switches = declared.adapter.switches()
        self.key = (declared, self.variables, self.switches, in_process, sanitizer)
        self.timeouts = AdaptiveTimeout(declared.timeout)
        self.earlier: deque[Callable[[], Case]] = deque(maxlen=REMEMBERED)
        self.has_autotuner = False  # as far as calls have shown
        compiles = declared.device != "cpu" and sanitizer is None
        self.blocks = LongBlocks(compiles)
        self.compiling = Compiling(compiles, self.blocks)
        self.kept = KeptResults()
        self.has_failed = False  # then its worker is not kept
        self._role = None if sanitizer else Role.KERNEL
        self._dtype, self._predecessor = dtype, list[LoadedKernel]()

    def predecessor(self) -> "LoadedKernel":
        """The kernel that this one replaces, in a worker that no pool keeps."""
        if not self._predecessor:
            old = LoadedKernel(self.declared.predecessor(), self._dtype, self._in_process, None)
            old._role, old.compiling = None, Compiling(False, old.blocks)
            self._predecessor.append(old)
            old.start()
        return self._predecessor[0]

    def start(self) -> None:
        try:
            if not hasattr(self, "runner"):
                self.runner = self._started_runner()
            self.runner.start()
        except Unavailable:
            if self.declared.backend in BUILT_IN:
                require_a_real_device(self.declared.device)
            raise

    def stop(self) -> None:
        self.compiling.stop()
        while self._predecessor:
            self._predecessor.pop().stop()
        if hasattr(self, "runner"):
            (self.runner.stop if self.has_failed else self.runner.release)()

    def _started_runner(self) -> Runner:
        declared, worker = self.declared, None if self._in_process else self._worker
        others = declared.operator.preload or declared.frameworks
        preload = list(dict.fromkeys([*declared.adapter.requires, *others]))
        place = declared.adapter, declared.device, preload, self.variables
        runner = started(declared.kernel, declared.home, *place, worker, self._role)
        if self.sanitizer is not None and not runner.isolated:
            raise UsageError(
                "the sanitizer watches a worker process, so the kernel has to be importable, "
                "and cannot run in this process"
            )
        unset = [name for name, value in declared.env.items() if os.environ.get(name) != value]
        if unset and not runner.isolated:
            runner.notes.append(f"ran in this process, and so without its env: {', '.join(unset)}")
        return runner

    def _worker(self, *given: Any) -> WorkerRunner:
        return SanitizedRunner(self.sanitizer, *given) if self.sanitizer else WorkerRunner(*given)


def _require_support(declared: Implementation, dtype: str) -> None:
    if reason := missing_module(declared.requires):
        raise Unavailable(reason)
    require_a_gpu_for_graphs(declared.cuda_graph, declared.adapter, declared.device)
    forms = declared.operator.arrays.values()
    for needed in (dtype, *(form.storage or form.dtype for form in forms)):
        is_special = needed == dtype or needed in (*LOW_BIT_FLOATS, *NIBBLES)
        if needed and is_special and not declared.adapter.has_dtype(needed):
            packed = next((x2 for x2 in PACKED if PACKED[x2] == needed), None)
            advice = f": declare it packed, as {packed}" if packed else ""
            raise Unavailable(f"the {declared.backend} backend has no {needed}{advice}")
