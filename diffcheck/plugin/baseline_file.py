"""The baseline as a file. Later releases have to open it, so its format is in docs/ci.md."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import UsageError
from ..store.atomic import write_atomically

VERSION = 1

_CONFLICT = re.compile(r"^(<{7}|={7}|>{7})", re.M)
_TYPES: dict[str, type] = {"test": str, "check": str, "kind": str, "exception": str}
_TYPES |= {"trigger": list, "elements": int, "compared": list}
_IN_WORDS = {str: "a string", list: "a list of strings", int: "a whole number above 0"}


class Entry(NamedTuple):
    """One listed fault. What it leaves out matches anything."""

    test: str  # its file is relative to the baseline's folder
    kind: str
    check: str | None = None  # which of the test's `check` calls, and at which dtype
    exception: str | None = None
    trigger: tuple[str, ...] | None = None
    elements: int | None = None  # of the smallest input, where only its shape matters
    compared: tuple[str, ...] | None = None

    def to_json(self) -> dict[str, Any]:
        given = ((key, getattr(self, key)) for key in _TYPES)
        return {key: list(v) if isinstance(v, tuple) else v for key, v in given if v is not None}

    @classmethod
    def from_json(cls, data: Any) -> "Entry":
        if not isinstance(data, dict):
            raise UsageError("must be an object")
        for key in ("test", "kind"):
            if not data.get(key):
                raise UsageError(f'needs a "{key}"')
        for key, value in data.items():
            if key not in _TYPES:
                raise UsageError(f"has the key {key!r}. The keys are: {', '.join(_TYPES)}")
            if not _is_of(_TYPES[key], value):
                raise UsageError(f'must have {_IN_WORDS[_TYPES[key]]} as its "{key}"')
        own: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in data.items()}
        return cls(**own)


def read(path: Path) -> set[Entry]:
    try:
        return _parsed(path.read_bytes().decode("utf-8-sig"))
    except FileNotFoundError:
        problem = "does not exist. Add --diffcheck-update-baseline to write it"
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    except UnicodeDecodeError:
        problem = "is not UTF-8 text"
    except UsageError as error:
        problem = str(error)
    raise UsageError(f"the baseline {path} {problem}")


def write(path: Path, entries: Iterable[Entry]) -> None:
    """One line for each entry, so that a diff or a merge deals in whole faults."""
    lines = ",\n".join(f"    {line}" for line in sorted(json.dumps(e.to_json()) for e in entries))
    faults = f"[\n{lines}\n  ]" if lines else "[]"
    write_atomically(path, f'{{\n  "version": {VERSION},\n  "faults": {faults}\n}}\n'.encode())


def _parsed(text: str) -> set[Entry]:
    if not text.strip():
        raise UsageError("is empty. Delete it, and write it with --diffcheck-update-baseline")
    if conflict := _CONFLICT.search(text):
        line = text.count("\n", 0, conflict.start()) + 1
        raise UsageError(f"has a merge conflict at line {line}")
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"is not valid JSON: {error}") from None
    if not isinstance(data, dict) or "version" not in data:
        raise UsageError('must be an object with a "version" and a list of "faults"')
    if type(data["version"]) is not int or data["version"] != VERSION:
        raise UsageError(f"has version {data['version']!r}, but this diffcheck reads {VERSION}")
    if data.keys() != {"version", "faults"} or not isinstance(data["faults"], list):
        raise UsageError('must have only a "version" and a list of "faults"')
    entries = set()
    for number, each in enumerate(data["faults"], 1):
        try:
            entries.add(Entry.from_json(each))
        except UsageError as error:
            raise UsageError(f"is malformed: fault {number} {error}") from None
    return entries


def _is_of(wanted: type, value: Any) -> bool:
    if type(value) is not wanted:
        return False
    if isinstance(value, list):
        return all(isinstance(each, str) for each in value)
    return not isinstance(value, int) or value > 0
