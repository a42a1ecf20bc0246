"""Finds the files among solutions that no solution or problem refers to."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

CODE_SUFFIXES = (".py", ".json", ".ipynb", ".cu", ".hip", ".cpp", ".cc", ".cxx", ".c")

_IMPORT = re.compile(rb"^.*\bimport(?:_module|__)?\b(?:[ \t]*\([^)]*)?.*", re.MULTILINE)
_WORD = re.compile(rb"\w+")
_FILE_NAME = re.compile(rb"[\w.+-]{1,255}\.\w+")


def unreferenced(files: Iterable[Path], roots: Iterable[Path]) -> list[Path]:
    """Those of `files` that `roots` neither import nor name, directly or through the others."""
    by_name, reached = defaultdict(list), set(roots)
    candidates = [file for file in files if file not in reached]
    for file in candidates:
        by_name[file.name].append(file)
        if file.suffix == ".py":
            by_name[file.parent.name if file.stem == "__init__" else file.stem].append(file)
    waiting = list(reached)
    while waiting and by_name:
        source = waiting.pop()
        text = source.read_bytes() if source.suffix in CODE_SUFFIXES and source.is_file() else b""
        names = {*_FILE_NAME.findall(text), *_WORD.findall(b" ".join(_IMPORT.findall(text)))}
        found = [file for name in names for file in by_name.pop(name.decode(), ())]
        waiting += found
        reached.update(found)
    return [file for file in candidates if file not in reached]
