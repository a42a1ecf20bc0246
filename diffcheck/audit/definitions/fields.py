"""Reads JSON field by field, so that each complaint can say where in which file it arises."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from ...errors import UsageError

_REQUIRED: Any = object()
_TYPES = {dict: "an object", list: "a list", str: "a string", int: "a whole number"}
_TYPES |= {float: "a number", bool: "true or false"}
_VERSIONS = ("schema_version", "format_version", "spec_version", "schema", "version")
_NEWER = "The file may be of a newer format than this diffcheck knows"


class Fields:
    def __init__(self, data: Any, file: object, place: str = "") -> None:
        self._file, self._place = file, place
        if not isinstance(data, dict):
            raise self.error("", f"must be an object, not {_shown(data)}")
        self.data: dict[str, Any] = data

    @classmethod
    def parse(cls, content: bytes | str, file: object) -> "Fields":
        def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            keys = [key for key, _ in pairs]
            if twice := [key for key in keys if keys.count(key) > 1]:
                raise ValueError(f"the key {twice[0]!r} stands twice in one object")
            return dict(pairs)

        try:
            return cls(json.loads(content, object_pairs_hook=unique), file)
        except UsageError:
            raise
        except ValueError as error:
            raise UsageError(f"{file} is not valid JSON: {error}") from None

    @classmethod
    def read(cls, file: Path) -> "Fields":
        fields = cls.parse(file.read_bytes(), file)
        if key := next((key for key in _VERSIONS if key in fields.data), None):
            raise fields.error(
                key,
                f"is {_shown(fields.data[key])}, but the formats that diffcheck reads have no "
                f"version. {_NEWER}",
            )
        return fields

    def error(self, key: str, problem: str) -> UsageError:
        place = ".".join(filter(None, (self._place, key))) or "the whole"
        return UsageError(f"{self._file}: {place} {problem}")

    def get(self, key: str, *types: type, default: Any = _REQUIRED) -> Any:
        if (value := self.data.get(key)) is None and default is not _REQUIRED:
            return default
        if key not in self.data:
            raise self.error(key, "is missing")
        if type(value) not in types:
            raise self.error(key, f"must be {_TYPES[types[0]]}, not {_shown(value)}")
        return value

    def choice(self, key: str, known: Collection[str], default: Any = _REQUIRED) -> Any:
        value = self.get(key, str, default=default)
        return value if value is default else self.known(key, value, known)

    def known(self, key: str, value: str, known: Collection[str]) -> str:
        if value not in known:
            raise self.error(key, f"is {value!r}, which is none of {', '.join(known)}. {_NEWER}")
        return value

    def strings(self, key: str, default: Any = _REQUIRED) -> Any:
        values = self.get(key, list, default=default)
        if values and not all(isinstance(value, str) for value in values):
            raise self.error(key, f"must be a list of strings, not {_shown(values)}")
        return values

    def part(self, key: str, default: Any = _REQUIRED) -> "Fields":
        return self._inner(key, self.get(key, dict, default=default))

    def parts(self, key: str, kind: type = dict) -> Iterator[tuple[str, "Fields"]]:
        """Of an object, or a list, of objects."""
        whole = self.get(key, kind)
        for name, part in whole.items() if kind is dict else enumerate(whole):
            yield str(name), self._inner(f"{key}.{name}", part)

    def ignored(self, known: Collection[str]) -> list[str]:
        unknown = ", ".join(key for key in self.data if key not in known)
        name = Path(str(self._file)).name
        note = f"{name} has fields that diffcheck does not know, and ignored: {unknown}"
        return [note] if unknown else []

    def _inner(self, key: str, data: Any) -> "Fields":
        return Fields(data, self._file, f"{self._place}.{key}".lstrip("."))


def _shown(value: Any) -> str:
    return json.dumps(value)[:60]
