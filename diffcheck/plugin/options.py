"""The settings of a check under pytest."""

from collections.abc import Mapping
from typing import Any

import pytest

from ..errors import unknown
from ..settings import Settings, project_settings

_BOUNDS = ("examples", "seconds", "budget")
_OPTIONS = (*_BOUNDS, "seed", "in_process", "out", "stop_at_first")


def settings_for(item: pytest.Item) -> Settings:
    """Those of the check that `item` is. Raises UsageError if its marker has a wrong one."""
    marks = reversed(list(item.iter_markers("diffcheck")))
    marked = {key: value for mark in marks for key, value in mark.kwargs.items()}
    return settings_of(item.config, marked, str(item.path))


def settings_of(
    config: pytest.Config, marked: Mapping[str, Any] | None = None, file: str | None = None
) -> Settings:
    """Flags come before what a `diffcheck` marker says, and that before the project's settings."""
    flags = {key: config.getoption(f"diffcheck_{key}") for key in _OPTIONS}
    if flags["seed"] is None and (text := config.getoption("hypothesis_seed", None)) is not None:
        flags["seed"] = int(text) if text.isdigit() else int.from_bytes(text.encode())
    given = dict(marked or {})
    for key in given:
        if key not in _OPTIONS:
            raise unknown("setting", key, _OPTIONS, "in the diffcheck marker")
    if any(flags[key] is not None for key in _BOUNDS):
        given = {key: value for key, value in given.items() if key not in _BOUNDS}
    return project_settings(file, **given | {key: v for key, v in flags.items() if v is not None})
