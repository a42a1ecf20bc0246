"""A kernel in its worker. It outlasts a search, as the next dtype mostly follows."""

import os
from collections import deque
from collections.abc import Callable

from ..backends import BUILT_IN
from ..declare.implementation import Implementation
from ..declare.requirements import missing_module, require_a_real_device
from ..dtypes import LOW_BIT_FLOATS, NIBBLES, PACKED
from ..errors import UsageError
from ..generate.case import Case
from ..model.executor import REMEMBERED
from ..run import transport
from ..run.caller_state import CallerState
from ..run.limits import AdaptiveTimeout
from ..run.runner import Runner, Unavailable, WorkerRunner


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
        self.has_autotuner = self.launches_triton = False  # as far as calls have shown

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
        if hasattr(self, "runner"):
            self.runner.stop()
            self.runner.stop_replicas()

    def _started_runner(self) -> Runner:
        declared = self.declared
        here = Runner(declared.kernel, declared.adapter, declared.device)
        if not self._in_process:
            try:
                runner = self._worker()
                runner.start()
                return runner
            except transport.Unsendable as error:
                here.notes.append(
                    f"ran in this process, where nothing contains a crash or a hang, because the "
                    f"kernel cannot be sent to a worker ({error}). "
                    "Define it at the top level of an importable file"
                )
        if self.sanitizer is not None:
            raise UsageError(
                "the sanitizer watches a worker process, so the kernel has to be importable, "
                "and cannot run in this process"
            )
        if unset := [name for name, v in declared.env.items() if os.environ.get(name) != v]:
            here.notes.append(f"ran in this process, and so without its env: {', '.join(unset)}")
        return here

    def _worker(self) -> Runner:
        declared = self.declared
        packed = transport.pack(declared.kernel, declared.home)
        state = CallerState(declared.kernel, packed.home)
        others = declared.operator.preload or declared.frameworks
        preload = list(dict.fromkeys([*declared.adapter.requires, *others]))
        arguments = (packed, declared.adapter, declared.device, preload, self.variables, state)
        if self.sanitizer is None:
            return WorkerRunner(*arguments)
        from ..run.sanitizer import SanitizedRunner

        return SanitizedRunner(self.sanitizer, *arguments)


def _require_support(declared: Implementation, dtype: str) -> None:
    if reason := missing_module(declared.requires):
        raise Unavailable(reason)
    forms = declared.operator.arrays.values()
    for needed in (dtype, *(form.storage or form.dtype for form in forms)):
        is_special = needed == dtype or needed in (*LOW_BIT_FLOATS, *NIBBLES)
        if needed and is_special and not declared.adapter.has_dtype(needed):
            advice = "".join(
                f": declare it packed, as {x2}" for x2 in PACKED if PACKED[x2] == needed
            )
            raise Unavailable(f"the {declared.backend} backend has no {needed}{advice}")
