"""Lets a kernel's worker wait for a binary that another process has begun to compile."""

import contextlib
import fcntl
import functools
import hashlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .triton_internals import name_of_job, real_compile, replacing_the_compiler


@contextlib.contextmanager
def locked(folder: str, job: tuple[Any, ...], waits: bool) -> Iterator[None]:
    """Unless it `waits`, it raises BlockingIOError if another process has the lock."""
    name = hashlib.sha256(name_of_job(*job).encode()).hexdigest()
    with Path(folder, name).open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
        yield


def compile_in_turn(folder: str | None, *job: Any) -> Any:
    with contextlib.ExitStack() as undo:
        if folder is not None:
            with contextlib.suppress(Exception):  # the lock only saves time
                undo.enter_context(locked(folder, job, waits=True))
        undo.callback(sys.settrace, sys.gettrace())
        sys.settrace(None)  # the compiler is none of the kernel's code
        return real_compile(*job)


def taking_turns(folder: str | None) -> contextlib.AbstractContextManager[None]:
    """For each call from the first on, as a kernel keeps the compiler of its first launch."""
    if "triton" not in sys.modules:
        return contextlib.nullcontext()
    return replacing_the_compiler(functools.partial(compile_in_turn, folder))
