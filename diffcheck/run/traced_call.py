"""A guarded call that also reports which path it took, and how it came to raise."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from ..introspect.tracing import Trace, Tracer
from .exceptions import is_mistake
from .guarded_call import Call, LastResult, Outcome
from .tuned_call import perform_tuned


class TracedKernel:
    def __init__(self, kernel: Callable[..., Any]) -> None:
        self._kernel, self._tracer = kernel, Tracer(kernel)

    def perform(self, adapter: Any, device: str, call: Call, last: LastResult) -> Outcome:
        trace: Callable[[], Trace | None] = lambda: None  # noqa: E731
        mistake = False

        @contextlib.contextmanager
        def watching(device: str) -> Iterator[list[str]]:
            nonlocal trace, mistake
            following = self._tracer.following() if call.traced else contextlib.nullcontext(trace)
            try:
                with adapter.watching(device) as overruns, following as trace:
                    yield overruns
            except Exception as error:
                mistake = is_mistake(error)
                raise

        watched = copy.copy(adapter)  # so that the guards are laid and read at full speed
        watched.watching = watching
        outcome = perform_tuned(self._kernel, watched, device, call, last)
        if mistake and outcome.fault:
            outcome = outcome._replace(fault=dataclasses.replace(outcome.fault, mistake=True))
        if path := trace():
            path.launched.update(outcome.launched)  # on a GPU, a backward has a thread of its own
        return outcome._replace(trace=path)
