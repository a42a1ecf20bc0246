"""The user's files that this process has read, to tell later whether it is out of date."""

import contextlib
import functools
import importlib.util
import os
import sys
import tempfile
from collections import deque
from pathlib import Path
from typing import Any

from ..errors import is_users
from ..settings import user_cache

_WRITES = os.O_WRONLY | os.O_RDWR
_EVENTS = frozenset({"open", "import", "ctypes.dlopen", "os.listdir", "os.scandir"})
_TEMPORARY, _MOST_TEMPORARY = ("tempfile.mkstemp", "tempfile.mkdtemp"), 64


def stamp(file: str | Path) -> list[int] | None:
    """It changes with any write, even one that puts the modification time back."""
    try:
        status = Path(file).stat()
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def source_of(file: str) -> str:
    with contextlib.suppress(ValueError):
        return importlib.util.source_from_cache(file)
    return file


def caches() -> list[Path]:
    """Folders whose contents follow from other files, or that hold no files at all."""
    named = [os.environ.get(name) for name in ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")]
    return [
        *map(Path, ("/proc", "/sys", "/dev", *filter(None, named))),
        *Path(tempfile.gettempdir()).glob("torchinductor_*"),
        user_cache(),
        Path.home() / ".triton",
    ]


class FilesRead:
    def __init__(self) -> None:
        self.stamps: dict[str, list[int] | None] = {}
        self.count = 0  # of reads, repeats included
        self._has_native_code = False
        self._ignored = tuple(f"{folder}/" for folder in caches())
        # Its own, as a compiler makes, reads and removes them.
        self._temporary: deque[str] = deque(maxlen=_MOST_TEMPORARY)

    def ignore(self, folder: str) -> None:
        self._ignored = (*{*self._ignored, f"{folder}/"},)

    def are_unchanged(self) -> bool:
        """False too if it has loaded the user's compiled code, whose sources are not known."""
        same = all(stamp(file) == then for file, then in self.stamps.items())
        return same and not self._has_native_code

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _TEMPORARY:
            self._temporary.append(os.fsdecode(arguments[0]))
        elif event in _EVENTS:
            with contextlib.suppress(TypeError, ValueError, OSError):  # a descriptor is no path
                self._note(event, arguments)

    def _note(self, event: str, arguments: tuple[Any, ...]) -> None:
        given = os.fsdecode(arguments[event == "import"])
        is_native = event in ("import", "ctypes.dlopen")
        is_listing = event.startswith("os.")
        if (event == "open" and arguments[2] & _WRITES) or (is_native and "/" not in given):
            return
        if is_listing and not is_users(sys._getframe(2).f_code.co_filename):
            return  # each import lists folders
        file = source_of(os.path.abspath(given))  # noqa: PTH100 (Path.absolute keeps "..")
        if not is_users(file) or file.startswith((*self._ignored, *self._temporary)):
            return
        if event == "open" and Path(file).is_dir():
            return  # as tempfile does to make a file there
        self.count += 1
        self._has_native_code |= is_native
        if file not in self.stamps:
            self.stamps[file] = stamp(file)


@functools.cache
def files_read() -> FilesRead:
    """From its first call on. A hook cannot be removed, so it is only for our own processes."""
    files = FilesRead()
    sys.addaudithook(files.hear)
    return files


def installed() -> object:
    """It changes with Python, with the installed packages, and with diffcheck's own files."""
    ours = [(str(file), stamp(file)) for file in sorted(Path(__file__).parents[1].rglob("*.py"))]
    packages = {file.name for folder in sys.path for file in Path(folder).glob("*.dist-info")}
    return ours, sorted(packages), sys.prefix, sys.version
