"""How long to search and where to write: from arguments, else [tool.diffcheck], else defaults."""

import dataclasses
import math
import os
import sys
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .errors import UsageError, unknown

BUDGETS = {"quick": 100, "default": 400, "thorough": 5000}  # examples for each dtype

_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("seed", "examples"), (int,)),
    **dict.fromkeys(("seconds", "shrink_seconds", "explain_seconds"), (int, float)),
    **dict.fromkeys(("spec_seconds", "cache_mib"), (int, float)),
    **dict.fromkeys(("budget", "out", "state_dir", "cases", "cache_dir"), (str,)),
    **dict.fromkeys(("in_process", "stop_at_first"), (bool,)),
}
SETTINGS = tuple(_TYPES)
_PATHS = ("out", "state_dir", "cases", "cache_dir")
_HYPOTHESIS_DEFAULT_EXAMPLES = 100


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    examples: int | None = BUDGETS["default"]  # None: until `seconds` have passed
    seconds: float | None = None
    shrink_seconds: float = 20.0
    explain_seconds: float = 60.0
    cache_dir: str | None = None  # for a reference's answers
    cache_mib: float = 1024
    out: str | None = None  # reproducers; by default in state_dir
    state_dir: str | None = ".diffcheck"  # past failures
    cases: str | None = "diffcheck-cases"  # pinned cases
    in_process: bool = False
    sanitize: tuple[str, ...] = ()
    spec_seconds: float = 30.0  # the least that one run of a spec gets before it is called hung
    more_cases: str | None = None  # those pinned in a second project: see `project_settings`
    stop_at_first: bool = False
    # By `time.monotonic`, when the check has to end, shrinking included: its share of a total.
    deadline: float | None = None
    latest: float | None = None  # to which a slow start may push that
    may_overrun: bool = False  # up to `latest`, for as long as it lacks a verdict
    total_ends: float = math.inf  # when the whole run has to
    # The tables under [tool.diffcheck.tests], for `pytest --diffcheck`
    tests: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, hash=False)

    @property
    def cutoff(self) -> float:
        """When the check is stopped, whatever it is doing."""
        return math.inf if self.deadline is None else max(self.deadline, self.latest or -math.inf)

    @property
    def reproducers(self) -> Path | None:
        if self.out is not None:
            return Path(self.out)
        return None if self.state_dir is None else Path(self.state_dir) / "reproducers"


def load_settings(start: Path | None = None, **given: Any) -> Settings:
    """A `given` value of None means not given, but for state_dir, where it means none."""
    settings = Settings()
    given = {key: value for key, value in given.items() if value is not None or key == "state_dir"}
    given |= {key: str(given[key]) for key in _PATHS if isinstance(given.get(key), Path)}
    numbered = [key for key, value in given.items() if hasattr(value, "item")]
    given |= {key: given[key].item() for key in numbered}  # numpy's scalars
    for layer in (_project_table(start or Path.cwd()), _hypothesis_profile(), given):
        settings = _apply(settings, dict(layer))
    if settings.cache_dir is None and settings.state_dir is not None:
        return dataclasses.replace(settings, cache_dir=str(user_cache() / "references"))
    return settings


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "diffcheck"


def project_settings(file: str | None, **given: Any) -> Settings:
    """For a kernel that is declared in `file`, whose project need not be the current folder's.

    Its own table counts if that project lies inside the current one, or the current one has none.
    The pins of both are replayed.
    """
    here = load_settings(**given)
    own = _project(Path(file).parent) if file else None
    current = _project(Path.cwd())
    if own is None or own == current or not _is_set_up(own):
        return here
    there = load_settings(own, **given)
    if current is None or own.is_relative_to(current) or not _is_set_up(current):
        here, there = there, here
    return dataclasses.replace(here, more_cases=None if there.cases == here.cases else there.cases)


def _project(start: Path) -> Path | None:
    """The nearest folder with a pyproject.toml, or else with pinned cases."""
    folders = (start.resolve(), *start.resolve().parents)
    marks = ("pyproject.toml", str(Settings.cases))
    return next((folder for mark in marks for folder in folders if (folder / mark).exists()), None)


def _is_set_up(project: Path) -> bool:
    table = _project_table(project)
    return len(table) > 1 or Path(table["cases"]).is_dir()


def _apply(settings: Settings, layer: dict[str, Any]) -> Settings:
    for key, value in layer.items():
        wrong_type = key in _TYPES and not isinstance(value, _TYPES[key]) and value is not None
        if wrong_type or (isinstance(value, bool) and _TYPES.get(key) != (bool,)):
            raise UsageError(f"{key} must be of type {_TYPES[key][-1].__name__}, not {value!r}")
        if key.endswith(("examples", "seconds")) and value is not None and not value > 0:
            raise UsageError(f"{key} must be above 0, not {value!r}")
    if (budget := layer.pop("budget", None)) is not None:
        if budget.lower() not in BUDGETS:
            raise unknown("budget", budget, BUDGETS)
        layer.setdefault("examples", BUDGETS[budget.lower()])
    if "seconds" in layer or "examples" in layer:  # a bound replaces those of the layers below
        layer = {"seconds": None, "examples": None} | layer
    return dataclasses.replace(settings, **layer)


def _project_table(start: Path) -> dict[str, Any]:
    project = _project(start)
    if project is None:
        return {}
    file = project / "pyproject.toml"
    if not file.is_file():
        return {"cases": str(project / str(Settings.cases))}
    try:
        table = tomllib.loads(file.read_text("utf-8-sig")).get("tool", {}).get("diffcheck", {})
        if not isinstance(table, dict):
            raise UsageError("tool.diffcheck must be a table, headed [tool.diffcheck]")
        table = {key.replace("-", "_"): value for key, value in table.items()}
        for key in table:
            if key not in (*_TYPES, "tests"):
                raise unknown("setting", key, (*_TYPES, "tests"))
        _require_tables(table.get("tests", {}))
        _apply(Settings(), dict(table))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, UsageError) as error:
        raise UsageError(f"{file}: {error}") from None
    # Pinned cases belong to the project, wherever in it a run starts.
    table.setdefault("cases", Settings.cases)
    return table | {key: str(file.parent / table[key]) for key in _PATHS if key in table}


def _require_tables(tests: object) -> None:
    if not isinstance(tests, dict) or not all(isinstance(own, dict) for own in tests.values()):
        raise UsageError('tests must hold only tables, each headed [tool.diffcheck.tests."<test>"]')


def _hypothesis_profile() -> dict[str, Any]:
    if "hypothesis" not in sys.modules:
        return {}
    from hypothesis import currently_in_test_context, settings

    if currently_in_test_context():  # the settings in force are that test's, not a profile's
        return {}
    examples = settings().max_examples
    return {} if examples == _HYPOTHESIS_DEFAULT_EXAMPLES else {"examples": examples}
