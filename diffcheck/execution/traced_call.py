"""A guarded call that also tells which path it took."""

from collections.abc import Callable
from typing import Any

from ..reading.tracing import Tracer
from .guarded_call import Call, LastResult, Outcome, perform


class TracedKernel:
    def __init__(self, kernel: Callable[..., Any]) -> None:
        self._kernel, self._tracer = kernel, Tracer(kernel)

    def perform(self, adapter: Any, device: str, call: Call, last: LastResult) -> Outcome:
        with self._tracer.following() as trace:
            outcome = perform(self._kernel, adapter, device, call, last)
        return outcome._replace(trace=trace())
