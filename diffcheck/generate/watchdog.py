"""Names a spec, law or hook that hangs or exits. They run in the search's own process."""

import contextlib
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from ..errors import SpecError, users_line
from .arguments import Sizes

_HEADROOM = 20  # times what the largest case so far predicts
_POLL_SECONDS = 0.25
_SIGNAL = signal.SIGURG  # which nothing else here uses, and which is harmless if it comes late

# Told what starts to run and how long it may take, and ("", 0) when it ends. A process that
# supervises this one can then name a crash, or a hang that no signal interrupts.
announce: Callable[[str, float], None] = lambda what, seconds: None  # noqa: E731


class _Overdue(BaseException):
    """No Exception, so that a spec's own `except` does not swallow it."""


class _Clock:
    least = math.inf
    deadline = math.inf
    largest = (1, 0.0)  # the greatest product of sizes so far, and the seconds that it took


@contextlib.contextmanager
def running_spec(what: str, sizes: Sizes) -> Iterator[None]:
    work, started = math.prod(max(size, 1) for size in sizes.values()), time.monotonic()
    most, took = _Clock.largest
    limit = max(_Clock.least, _HEADROOM * took * min(max(work / most, 1), _HEADROOM))
    _Clock.deadline = started + limit
    announce(what, limit)
    try:
        yield
    except SystemExit as error:
        raise SpecError(f"{what} called exit({error.code!r}){users_line(error)}") from None
    except _Overdue as error:
        raise SpecError(
            f"{what} did not return within {limit:.3g} s at {dict(sizes)}{users_line(error)}\n"
            "  If it is only slow, give the operator work=, or raise the setting spec_seconds."
        ) from None
    finally:
        _Clock.deadline = math.inf
        announce("", 0)
    if work >= most:
        _Clock.largest = (work, max(took, time.monotonic() - started))


@contextlib.contextmanager
def patient(factor: float) -> Iterator[None]:
    """For a case that is so many times larger than those that `seconds` is meant for."""
    least, largest = _Clock.least, _Clock.largest
    _Clock.least *= max(factor, 1)
    try:
        yield
    finally:
        _Clock.least, _Clock.largest = least, largest


@contextlib.contextmanager
def watched(seconds: float) -> Iterator[None]:
    """Gives each run of a spec at least `seconds`. Only the main thread can be interrupted."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    done, pid, real_exit = threading.Event(), os.getpid(), os._exit

    def interrupt(*_: object) -> None:
        if time.monotonic() > _Clock.deadline:
            raise _Overdue

    def watch() -> None:
        while not done.wait(_POLL_SECONDS):
            if time.monotonic() > _Clock.deadline:
                signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)

    def exit_audibly(status: int) -> Any:  # the real one would end a test run with status 0
        if os.getpid() != pid:
            real_exit(status)
        raise SystemExit(status)

    _Clock.least, _Clock.largest = seconds, (1, 0.0)
    previous = signal.signal(_SIGNAL, interrupt)
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    vars(os)["_exit"] = exit_audibly
    try:
        yield
    finally:
        vars(os)["_exit"], _Clock.least = real_exit, math.inf
        done.set()
        watcher.join()
        signal.signal(_SIGNAL, previous)
