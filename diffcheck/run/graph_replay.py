"""Captures a call in a CUDA graph, and replays it. Reproducers carry a copy of this file."""

import contextlib
import gc
import re
import traceback
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..faults import Kind
from .guarded_call import Invocation, failed

_WARM_UPS = 2  # as torch advises, so that what a kernel builds once is not captured
_NOT_THE_KERNELS = re.compile(r"(torch|triton|contextlib|diffcheck\.(backends|run))\b")
CAPTURE = "capture"  # the cause of a fault: it cannot be captured


class _Captured(NamedTuple):
    graph: Any
    buffers: list[Any]  # whose addresses the graph has
    result: Any


_captured: list[_Captured] = []
_streams: dict[str, Any] = {}


class InGraph(NamedTuple):
    """The call is a replay, of a new capture or else of the last one, on the call's own values."""

    captures: bool

    def drive(self, invocation: Invocation) -> Any:
        import torch

        arrays = (*invocation.inputs.values(), *invocation.outs)
        given = [x.buffer.detach() for x in arrays]
        with torch.cuda.device(invocation.device):
            if self.captures:
                before = [buffer.clone() for buffer in given]
                try:
                    _captured[:] = [_capture(invocation, given, before)]
                except _CannotCapture as error:
                    return failed(Kind.CUDA_GRAPH, error.args[0], CAPTURE, error.args[1])
            graph, buffers, result = _captured[0]
            _copy(before if self.captures else given, buffers)
            graph.replay()
            _copy(buffers, given)  # with the guard bands, which are then read as after any call
        return result


class _CannotCapture(Exception):
    pass


def _copy(sources: list[Any], targets: list[Any]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.copy_(source)


def _capture(invocation: Invocation, buffers: list[Any], before: list[Any]) -> _Captured:
    import torch

    _captured.clear()
    # The harness would copy these from the device, where the kernel's caller has Python's lists.
    convention, arguments = invocation.call.convention, invocation.call.arguments
    lists = {name: arguments[name] for name, _ in (convention.lists if convention else ())}
    if invocation.device not in _streams:
        _streams[invocation.device] = torch.cuda.Stream()
    graph, first = torch.cuda.CUDAGraph(), None
    with torch.cuda.stream(_streams[invocation.device]), warnings.catch_warnings(action="ignore"):
        torch.cuda.synchronize()
        for _ in range(_WARM_UPS):
            invocation(**lists)
            _copy(before, buffers)
            for guarded in invocation.inputs.values():
                guarded.renew()
        torch.cuda.synchronize()
        # What another thread or a finalizer asks of CUDA meanwhile is no fault of the kernel's.
        with _collecting_no_garbage():
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                result = invocation(**lists)
            except Exception as error:
                first = error
            try:
                graph.capture_end()
            except Exception as error:
                first = first or error
    with contextlib.suppress(Exception):
        torch.cuda.synchronize()
    if first is not None:
        raise _CannotCapture(*_told(first))
    return _Captured(graph, buffers, result)


@contextlib.contextmanager
def _collecting_no_garbage() -> Iterator[None]:
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


def _told(error: BaseException) -> tuple[str, str]:
    """The message, with the kernel's line, and the traceback."""
    own = traceback.StackSummary.extract(
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals is not globals()
        and not _NOT_THE_KERNELS.match(frame.f_globals.get("__name__", ""))
    )
    headline = str(error).strip().partition("\n")[0][:200]
    message = f"cannot be captured in a CUDA graph: {headline}"
    if frame := next(reversed(own), None):
        place = f"{frame.filename}:{frame.lineno}"
        message = (
            f"cannot be captured in a CUDA graph, because of {place}: {frame.line} ({headline})"
        )
    return message, "".join(own.format()[-4:])
