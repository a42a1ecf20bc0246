"""A guarded call and its repeats. It also reports which path it took, and how it came to raise."""

import contextlib
import copy
import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..generate.layouts import bits
from ..introspect.tracing import Trace, Tracer
from .compile_locks import taking_turns
from .exceptions import is_mistake
from .guarded_call import Call, LastResult, Outcome, Repeats
from .tuned_call import perform_tuned


class TracedKernel:
    def __init__(self, kernel: Callable[..., Any]) -> None:
        self._kernel, self._tracer = kernel, Tracer(kernel)
        self._is_as_kept: Callable[[list[Any]], bool] | None = None

    def perform(self, adapter: Any, device: str, call: Call, last: LastResult) -> Outcome:
        if call.kept_results in ("drop", "replace"):
            self._is_as_kept = None
        shared = Repeats(self._is_as_kept if call.kept_results == "compare" else None)
        outcome = self._repeated(adapter, device, call, last, shared)
        if call.kept_results == "replace" and outcome.is_autotuned:
            self._is_as_kept = shared.has_its_outputs
        return outcome

    def _repeated(
        self, adapter: Any, device: str, call: Call, last: LastResult, shared: Repeats
    ) -> Outcome:
        """Until an outcome differs from the first."""
        started, first = time.monotonic(), self._once(adapter, device, call, last, shared)
        repeat = call._replace(traced=False)
        while first.calls < call.repeats and first.has_only_outputs:
            if time.monotonic() - started > call.repeating_seconds:
                break
            if first.calls == 1 and not adapter.keeps_apart(device):  # it may reuse that memory
                first = first._replace(outputs=[output.copy() for output in first.outputs])
            with adapter.in_one_thread():
                again = self._once(adapter, device, repeat, None, shared)
            first = first._replace(calls=first.calls + 1)
            is_same = again.outputs is first.outputs or have_same_bits(first.outputs, again.outputs)
            if not (again.has_only_outputs and is_same and again.is_as_kept == first.is_as_kept):
                return first._replace(last=again)
        return first

    def _once(
        self, adapter: Any, device: str, call: Call, last: LastResult | None, shared: Repeats
    ) -> Outcome:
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
        with contextlib.nullcontext() if device == "cpu" else taking_turns(call.locks):
            outcome = perform_tuned(self._kernel, watched, device, call, last, shared)
        if mistake and outcome.fault:
            outcome = outcome._replace(fault=dataclasses.replace(outcome.fault, mistake=True))
        if path := trace():
            path.launched.update(outcome.launched)  # on a GPU, a backward has a thread of its own
        return outcome._replace(
            trace=path, operators=outcome.operators if call.driver else adapter.operators()
        )


def have_same_bits(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> bool:
    return len(first) == len(second) and all(
        a.dtype == b.dtype and a.itemsize <= 8 and np.array_equal(bits(a), bits(b))
        for a, b in zip(first, second, strict=True)
    )
