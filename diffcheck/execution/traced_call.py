"""A guarded call that also tells which path it took."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any

from ..reading.tracing import Trace, Tracer
from .guarded_call import Call, LastResult, Outcome, perform


class TracedKernel:
    def __init__(self, kernel: Callable[..., Any]) -> None:
        self._kernel, self._tracer = kernel, Tracer(kernel)

    def perform(self, adapter: Any, device: str, call: Call, last: LastResult) -> Outcome:
        if not call.traced:
            return perform(self._kernel, adapter, device, call, last)
        traces: list[Callable[[], Trace | None]] = [lambda: None]

        @contextlib.contextmanager
        def watching(device: str) -> Iterator[list[str]]:
            with adapter.watching(device) as overruns, self._tracer.following() as traces[0]:
                yield overruns

        tracing = copy.copy(adapter)  # so that the guards are laid and read at full speed
        tracing.watching = watching
        outcome = perform(self._kernel, tracing, device, call, last)
        return outcome._replace(trace=traces[0]())
