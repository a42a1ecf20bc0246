"""The ways in which a tensor's values leave torch without passing its dispatcher."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from .dataflow import Dataflow
from .memory import is_plain

_SHOWS_VALUES = ("numpy", "tolist")
_SHARES_MEMORY = ("numpy", "data_ptr", "__dlpack__")


@contextlib.contextmanager
def watching_escapes(flow: Dataflow) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for name in {*_SHOWS_VALUES, *_SHARES_MEMORY}:
            watched = _watched(flow, name, getattr(torch.Tensor, name))
            undo.enter_context(mock.patch.object(torch.Tensor, name, watched))
        yield


def _watched(flow: Dataflow, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def escape(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not flow.is_recording:
            return method(tensor, *args, **kwargs)
        if is_plain(tensor) and flow.stack.is_users_call():
            with flow.paused(), flow.within_limits():
                view = flow.memory.view(tensor)
                if name in _SHARES_MEMORY:
                    flow.memory.note_escape(view.node)
                    flow.stack.note_launch()
                if name in _SHOWS_VALUES and not flow.depth:
                    flow.meetings.read.append(view.node)
                    tensor = flow.meetings.at_escape(tensor, view, name)
        return method(tensor, *args, **kwargs)

    return escape
