"""The settings of a check under pytest."""

from collections.abc import Mapping
from typing import Any

import pytest

from ..errors import unknown
from ..settings import Settings, project_settings

_BOUNDS = ("examples", "seconds", "budget")
_OPTIONS = (*_BOUNDS, "seed", "in_process", "out", "stop_at_first")


def settings_for(item: pytest.Item) -> Settings:
    """Those of the check that `item` is. Its share of the total budget starts with this call.

    Raises UsageError if its marker has a wrong setting.
    """
    settings = settings_of(item.config, _marked(item), str(item.path))
    return _with_share(item.config, settings, is_whole_item=True)


def settings_for_call(
    config: pytest.Config, item: pytest.Item | None, file: str | None, given: Mapping[str, Any]
) -> Settings:
    """Those of a `check` that `item` makes. What the call itself has `given` comes first."""
    own = {key: value for key, value in given.items() if value is not None or key == "state_dir"}
    layers = _over(_asked_for(config, _marked(item) if item else {}), own)
    return _with_share(config, project_settings(file, **layers), is_whole_item=False)


def settings_of(
    config: pytest.Config, marked: Mapping[str, Any] | None = None, file: str | None = None
) -> Settings:
    """Flags come before what a `diffcheck` marker says, and that before the project's settings."""
    return project_settings(file, **_asked_for(config, marked or {}))


def _marked(item: pytest.Item) -> dict[str, Any]:
    marks = reversed(list(item.iter_markers("diffcheck")))
    return {key: value for mark in marks for key, value in mark.kwargs.items()}


def _asked_for(config: pytest.Config, marked: Mapping[str, Any]) -> dict[str, Any]:
    flags = {key: config.getoption(f"diffcheck_{key}") for key in _OPTIONS}
    if flags["seed"] is None and (text := config.getoption("hypothesis_seed", None)) is not None:
        flags["seed"] = int(text) if text.isdigit() else int.from_bytes(text.encode())
    for key in marked:
        if key not in _OPTIONS:
            raise unknown("setting", key, _OPTIONS, "in the diffcheck marker")
    return _over(marked, {key: value for key, value in flags.items() if value is not None})


def _over(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """A bound replaces all those below it."""
    replaced = _BOUNDS if upper.keys() & set(_BOUNDS) else ()
    return {key: value for key, value in lower.items() if key not in replaced} | dict(upper)


def _with_share(config: pytest.Config, settings: Settings, is_whole_item: bool) -> Settings:
    budget: Any = config.pluginmanager.get_plugin("diffcheck-budget")
    return settings if budget is None else budget.with_share(settings, is_whole_item)
