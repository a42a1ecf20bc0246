"""Logs the files that an audit's processes use. Reproducers carry a copy, which logs nothing."""

import contextlib
import functools
import json
import os
import shlex
import sys
import sysconfig
import traceback
from pathlib import Path
from typing import Any

LOG_VARIABLE = "DIFFCHECK_FILE_LOG"

_FILE_EVENTS = {"open", "ctypes.dlopen", "import", "os.listdir", "os.scandir", "os.rename"}
_FILE_EVENTS |= {"subprocess.Popen", "os.system"}


@functools.cache
def watch_files() -> None:
    sys.addaudithook(_on_audit_event)


def log_use(how: str, what: Any) -> None:
    if log := os.environ.get(LOG_VARIABLE):
        # One append for each line, as several processes share the log.
        descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(descriptor, f"{json.dumps([how, what])}\n".encode())
        finally:
            os.close(descriptor)


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _FILE_EVENTS and arguments[0] != os.environ.get(LOG_VARIABLE, arguments[0]):
        # A descriptor is no path, and the audit may have ended.
        with contextlib.suppress(TypeError, ValueError, OSError):
            _log_event(event, arguments)


def _log_event(event: str, arguments: tuple[Any, ...]) -> None:
    def path(given: Any) -> str:
        return os.path.abspath(os.fsdecode(given))  # noqa: PTH100 (Path.absolute keeps "..")

    if event == "open":
        is_written = arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)
        log_use("written" if is_written else "read", path(arguments[0]))
    elif event == "os.rename":
        log_use("written", path(arguments[1]))
    elif event == "ctypes.dlopen":
        log_use("read", path(arguments[0]))
    elif event == "import":
        log_use(*(("read", path(arguments[1])) if arguments[1] else ("imported", arguments[0])))
    elif event == "os.system":
        log_use("ran", [path("."), *shlex.split(os.fsdecode(arguments[0]))])
    elif event == "subprocess.Popen":
        words = [os.fsdecode(word) for word in arguments[1]]
        words = shlex.split(words[2]) if words[1:2] == ["-c"] else words
        log_use("ran", [path(arguments[2] or "."), *words])
    elif _is_asked_by_user():
        log_use("read", path(arguments[0] or "."))


def _is_asked_by_user() -> bool:
    """Imports and libraries list folders, such as the current one, that bear on no result."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(3)))
    standard = ("<frozen os>", sysconfig.get_path("stdlib"))
    caller = next((f for f in files if not f.startswith(standard) or "-packages/" in f), "<")
    return not ("-packages/" in caller or caller.startswith(("<", str(Path(__file__).parents[2]))))
