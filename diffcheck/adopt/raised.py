"""Reads what a run of a test raised: whose it is, and where."""

import traceback
from collections.abc import Callable
from typing import Any

import torch

from ..errors import describe
from ..faults import Fault, Kind
from ..run.exceptions import unwrapped
from .observe import Run
from .stack import ASSERTING, Place


def broken_device() -> Fault | None:
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except Exception as error:
        return Fault(Kind.CRASH, f"broke the device's context: {headline(error)}", "context")
    return None


def headline(error: BaseException) -> str:
    return describe(unwrapped(error)).strip().partition("\n")[0][:200]


def _frames_of(run: Run) -> list[tuple[Any, int]]:
    assert run.error is not None
    return list(traceback.walk_tb(run.error.__traceback__))


def is_the_kernels(run: Run) -> bool:
    return any(run.flow.stack.is_kernel_code(frame.f_code) for frame, _ in _frames_of(run))


def is_about_results(run: Run) -> bool:
    """Of a failed assertion, which may also be a reference's check of its arguments."""
    code = _frames_of(run)[-1][0].f_code
    is_a_check = run.flow.stack.is_the_tests(code) or ASSERTING.search(code.co_name)
    return bool(is_a_check or run.flow.meetings.all)


def place_of(run: Run) -> Place:
    """The test's line on which it raised."""
    is_the_tests: Callable[[Any], bool] = run.flow.stack.is_the_tests
    frames = _frames_of(run)
    own = [pair for pair in frames if is_the_tests(pair[0].f_code)] or frames
    entry = traceback.StackSummary.extract(iter(own[-1:]))[0]
    return Place(entry.filename, entry.lineno or 0, entry.line or "")
