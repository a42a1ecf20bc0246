"""The files and environment variables on which the result of one audit depends."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import is_users
from ..run.files import caches, source_of
from .solutions.file_log import LOG_VARIABLE, watch_files

_C_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".h", ".hpp", ".cuh", ".inl", ".inc")
_INCLUDE = re.compile(r'#\s*include\s*["<]([^">\n]+)[">]')
_FILE_NAME = re.compile(r"""["']([\w./-]{1,200}\.[A-Za-z]\w*)\\?["']""")
_VARIABLE = re.compile(r"""(?:environ(?:\.\w+)?|getenv)\s*[\[(]\s*\\?["'](\w+)""")


def variable_stamp(name: str) -> str:
    """A hash, as the value may be a secret."""
    return hashlib.sha256(ascii(os.environ.get(name)).encode()).hexdigest()[:16]


@contextlib.contextmanager
def file_uses() -> Iterator[dict[str, list[Any]]]:
    """What this process and its workers have done with files, by kind, once the block has ended."""
    uses: dict[str, list[Any]] = defaultdict(list)
    with tempfile.NamedTemporaryFile("r", prefix="diffcheck-files-") as log:
        watch_files()
        os.environ[LOG_VARIABLE] = log.name
        try:
            yield uses
        finally:
            del os.environ[LOG_VARIABLE]
        for how, what in map(json.loads, dict.fromkeys(log)):
            uses[how].append(what)


def dependencies(
    uses: dict[str, list[Any]], own: Sequence[Path], outputs: Iterable[Path]
) -> tuple[set[str], set[str]]:
    """Files, which need not exist, and variables. `own` are the solution and the problem."""
    files = {*map(source_of, uses["read"]), *(str(file.absolute()) for file in own)}
    # An earlier audit in this process may have imported them.
    files |= users_module_files()
    folders = {file.absolute().parent for file in own}
    for name in {name.partition(".")[0] for name in uses["imported"]} - sys.stdlib_module_names:
        files |= {str(f / end) for f in folders for end in (f"{name}.py", f"{name}/__init__.py")}
    for folder, *words in uses["ran"]:
        files.update(_read_by_command(Path(folder), words))
    ignored = tuple(f"{path.absolute()}/" for path in (*outputs, *caches()))

    def without_outputs(found: set[str]) -> set[str]:
        return {file for file in found - {*uses["written"]} if not f"{file}/".startswith(ignored)}

    files = without_outputs(files)
    variables: set[str] = set()
    # Compiled libraries open files unseen, so a file also counts if the code names it.
    for source in [Path(f) for f in files if is_users(f) and f.endswith((".py", ".json"))]:
        text = _text(source)
        variables.update(_VARIABLE.findall(text))
        for name in set(_FILE_NAME.findall(text)):
            files |= {os.path.normpath(folder / name) for folder in (source.parent, Path.cwd())}
    return without_outputs(files), variables


def users_module_files() -> set[str]:
    files = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
    return {file for file in files if isinstance(file, str) and is_users(file)}


def _read_by_command(folder: Path, words: list[str]) -> Iterator[str]:
    """The sources of a build, and the headers that they include."""
    if words and Path(words[0]).name == "ninja":
        yield from _ninja_inputs(folder)
        return
    pairs = list(zip(["", *words], words, strict=False))
    includes = [folder / w.removeprefix("-I") for flag, w in pairs if "-I" in (flag, w[:2])]
    named = (folder / word for flag, word in pairs if flag != "-o" and len(word) < 255)
    waiting, seen = [file for file in named if file.is_file()], set()
    while waiting:
        if (file := waiting.pop().resolve()) not in seen:
            seen.add(file)
            if file.suffix in _C_SUFFIXES:
                names, folders = _INCLUDE.findall(_text(file)), (file.parent, *includes)
                waiting += [f / name for name in names for f in folders if (f / name).is_file()]
    yield from map(str, seen)


def _ninja_inputs(folder: Path) -> Iterator[str]:
    if (folder / "build.ninja").is_file():
        ninja = shutil.which("ninja") or Path(sys.executable).with_name("ninja")
        listed = subprocess.run([ninja, "-t", "deps"], cwd=folder, capture_output=True, check=False)
        lines = map(os.fsdecode, listed.stdout.splitlines())
        files = (os.path.normpath(folder / line.strip()) for line in lines if line.startswith(" "))
        yield from filter(is_users, files)


def _text(file: Path) -> str:
    try:
        return file.read_text("utf-8", errors="replace")
    except OSError:
        return ""
