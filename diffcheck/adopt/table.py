"""A test's table in pyproject.toml, which restricts its search."""

import fnmatch
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..errors import UsageError, unknown
from ..generate.arguments import UNBOUNDED
from ..generate.space import SizeRule

OWN_VALUES, OWN_LAYOUTS = "own-values", "own-layouts"
OWN_SWITCHES, OWN_TOLERANCE = "own-switches", "own-tolerance"
_SWITCHES = {
    **dict.fromkeys((OWN_VALUES, OWN_LAYOUTS, OWN_SWITCHES, OWN_TOLERANCE), bool),
    "not-searched": str,
}
_BOUNDS = ("min", "max", "multiple-of")


@dataclass
class Table:
    rules: dict[str, SizeRule] = field(default_factory=dict)
    own_values: bool = False
    own_layouts: bool = False
    own_switches: bool = False
    own_tolerance: bool = False
    not_searched: str | None = None


def heading(test: str) -> str:
    return f"[tool.diffcheck.tests.{json.dumps(test, ensure_ascii=False)}]"


def table_for(test: str, sizes: set[str], tables: Mapping[str, Mapping[str, Any]]) -> Table:
    """`sizes` names the parameters that can be restricted. A key may be a pattern or a name."""
    table = Table()
    for key, entries in tables.items():
        is_exact = test == key or test.endswith((f"::{key}", f"/{key}"))
        if is_exact or fnmatch.fnmatchcase(test, key) or test.startswith(f"{key}::"):
            try:
                for name, value in entries.items():
                    _enter(table, name, value, sizes, is_exact)
            except UsageError as error:
                raise UsageError(f"pyproject.toml, {heading(key)}: {error}") from None
    return table


def _enter(table: Table, name: str, value: Any, sizes: set[str], is_exact: bool) -> None:
    if (switch := name.replace("_", "-")) in _SWITCHES and name not in sizes:
        if type(value) is not _SWITCHES[switch]:
            wanted = "true or false" if _SWITCHES[switch] is bool else "a reason, in quotes"
            raise UsageError(f"{switch} must be {wanted}, not {value!r}")
        setattr(table, switch.replace("-", "_"), value)
    elif name in sizes:
        table.rules[name] = SizeRule.parse(name, _allowed(name, value), ())
    elif is_exact:  # a table for several tests may name what only some of them have
        raise unknown("size parameter", name, [*sizes, *_SWITCHES])


def _allowed(name: str, value: Any) -> Any:
    numbers = (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    )
    if not all(type(number) is int and number > 0 for number in numbers):
        raise UsageError(
            f"{name} must be a list of sizes, or a table such as "
            f"{{ min = 16, max = 256, multiple-of = 16 }}, not {value!r}"
        )
    if not isinstance(value, dict):
        return value
    bounds = {key.replace("_", "-"): number for key, number in value.items()}
    for key in bounds.keys() - set(_BOUNDS):
        raise unknown("bound", key, _BOUNDS, f"of {name}")
    step = bounds.get("multiple-of", 1)
    return range(
        -(-bounds.get("min", 1) // step) * step, bounds.get("max", UNBOUNDED - 1) + 1, step
    )
