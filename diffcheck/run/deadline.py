"""A time at which all work on a check ends, whichever worker it is waiting for."""

import contextlib
import math
import time
from collections.abc import Iterator
from contextvars import ContextVar

_cutoff = ContextVar("cutoff", default=math.inf)


class OutOfBudget(Exception):
    """It ends a search as Ctrl-C does, so that what has been found is kept."""

    def __init__(self) -> None:
        super().__init__("its share of --diffcheck-total-seconds ran out")


@contextlib.contextmanager
def until(cutoff: float) -> Iterator[None]:
    """`cutoff` is by `time.monotonic`. It replaces an outer one, be that earlier or later."""
    token = _cutoff.set(cutoff)
    try:
        yield
    finally:
        _cutoff.reset(token)


def require_time(cutoff: float = math.inf) -> None:
    if time.monotonic() >= min(cutoff, _cutoff.get()):
        raise OutOfBudget
