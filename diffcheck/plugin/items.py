"""One pytest item for each implementation and dtype, and its result's way to the controller."""

import json
import socket
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..errors import UsageError, unknown
from ..reporting.text import failure_text, result_text
from ..results import Result, Status
from ..settings import Settings, load_settings
from ..storage.atomic import write_atomically

if TYPE_CHECKING:
    from ..declare.implementation import Implementation

SETTINGS = pytest.StashKey[Settings]()
_BOUNDS = ("examples", "seconds", "budget")
_OPTIONS = (*_BOUNDS, "seed", "in_process", "out")


def settings_of(config: pytest.Config, marked: Mapping[str, Any] | None = None) -> Settings:
    """Flags come before what a `diffcheck` marker says, and that before the project's settings."""
    if SETTINGS in config.stash:
        return config.stash[SETTINGS]
    flags = {key: config.getoption(f"diffcheck_{key}") for key in _OPTIONS}
    if flags["seed"] is None and (text := config.getoption("hypothesis_seed", None)) is not None:
        flags["seed"] = int(text) if text.isdigit() else int.from_bytes(text.encode())
    given = dict(marked or {})
    for key in given:
        if key not in _OPTIONS:
            raise unknown("setting", key, _OPTIONS, "in the diffcheck marker")
    if any(flags[key] is not None for key in _BOUNDS):
        given = {key: value for key, value in given.items() if key not in _BOUNDS}
    return load_settings(**given | {key: v for key, v in flags.items() if v is not None})


def items_for(collector: pytest.Collector, declared: "list[Implementation]") -> list[pytest.Item]:
    items: list[pytest.Item] = []
    seen: Counter[str] = Counter()
    for implementation in declared:
        for dtype in implementation.dtypes:
            name = f"{implementation.name}[{dtype}]"
            seen[name] += 1
            name = name if seen[name] == 1 else f"{name[:-1]}-{seen[name]}]"
            items.append(
                Check.from_parent(collector, name=name, implementation=implementation, dtype=dtype)
            )
    return items


class Check(pytest.Item):
    def __init__(self, *, implementation: "Implementation", dtype: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.implementation, self.dtype = implementation, dtype
        self.add_marker("diffcheck")
        self.own_markers.extend(getattr(implementation.kernel, "pytestmark", ()))
        self.extra_keyword_matches |= {
            implementation.operator.name,
            implementation.backend,
            implementation.device,
        }

    def runtest(self) -> None:
        from ..search.loop import search

        try:
            marks = reversed(list(self.iter_markers("diffcheck")))
            settings = settings_of(self.config, {k: v for m in marks for k, v in m.kwargs.items()})
        except UsageError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        result = search(self.implementation, self.dtype, settings)
        self.diffcheck_parcel = _pack(result)
        for failure in result.failures:
            if failure.reproducer:
                self.user_properties.append(("reproducer", failure.reproducer))
                self.user_properties.append(
                    ("reproducer_source", Path(failure.reproducer).read_text("utf-8"))
                )
        for note in result.notes:
            if "no longer reproduces" in note:
                self.warn(pytest.PytestWarning(note))
        if result.interrupted:
            raise KeyboardInterrupt(result_text(result))
        if result.status == Status.SKIPPED:
            pytest.skip(result.reason or "")
        if result.status == Status.KNOWN:
            print("\n\n".join(failure_text(result, failure) for failure in result.known))
            pytest.xfail("; ".join(failure.known or "" for failure in result.known))
        if result.status != Status.PASSED:
            pytest.fail(result_text(result), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        code = getattr(self.implementation.kernel, "__code__", None)
        here = code is not None and code.co_filename == str(self.path)
        return self.path, code.co_firstlineno - 1 if code and here else 0, self.name


def _pack(result: Result) -> dict[str, Any]:
    """The result with its files, since the worker may be on another machine."""
    paths = [
        p for f in (*result.failures, *result.known) for p in (f.reproducer, f.saved_case) if p
    ]
    files = {path: Path(path).read_bytes() for path in paths}
    return {"result": json.dumps(result.to_json()), "files": files, "from": _whereabouts()}


def unpack(parcel: dict[str, Any], config: pytest.Config) -> Result:
    result = Result.from_json(json.loads(parcel["result"]))
    folder = settings_of(config).reproducers
    if parcel["from"] == _whereabouts() or folder is None:
        return result
    for failure in (*result.failures, *result.known):
        for field in ("reproducer", "saved_case"):
            if remote := getattr(failure, field):
                local = folder / Path(remote).name
                try:
                    write_atomically(local, parcel["files"][remote])
                    setattr(failure, field, str(local))
                except UsageError as error:
                    result.notes.append(f"{remote} stays on the worker: {error}")
    return result


def _whereabouts() -> str:
    return f"{socket.gethostname()}:{Path.cwd()}"
