"""The option `at`: sizes at which a case must run, however large."""

import numbers
from collections.abc import Mapping
from typing import Any

from ..errors import UsageError, unknown
from .arguments import UNBOUNDED, Sizes
from .domain import Domain, show_rule, show_sizes
from .space import Allowed, at_least

_USUAL_INNER, _USUAL_OUTER = 64, 2


def parse_at(at: Any) -> list[dict[str, int]]:
    """Checks what can be checked without a domain."""
    entries = [] if at is None else [at] if isinstance(at, Mapping) else at
    if not isinstance(entries, (list, tuple)) or not all(isinstance(e, Mapping) for e in entries):
        raise UsageError(
            f"at must be a list of sizes by dimension, as in at=[dict(m=4096, n=4096)], not {at!r}"
        )
    for entry in entries:
        for name, size in entry.items():
            is_whole = isinstance(size, numbers.Integral) and not isinstance(size, bool)
            if not (is_whole and 0 < size < UNBOUNDED):
                raise UsageError(
                    f"at gives {name} the size {size!r}, which is no whole number from 1 to "
                    f"{UNBOUNDED - 1:,}. Several sizes take an entry each"
                )
    return [{str(name): int(size) for name, size in entry.items()} for entry in entries]


def completed_sizes(domain: Domain, entry: Sizes, example: Sizes) -> dict[str, int]:
    """The axes that `entry` leaves out get the example's size, or else a small usual one."""
    operator = domain.operator
    axes = dict.fromkeys(axis for space in domain.spaces for axis in space.axes)
    for name in entry:
        if name not in axes:
            raise unknown("dimension", name, axes, f"of {operator.name} in at")

    def pick(axis: str, allowed: Allowed) -> int:
        usual = _USUAL_INNER if operator.is_inner(axis) else _USUAL_OUTER
        return at_least(allowed, example.get(axis, usual))

    spaces = [space for space in domain.spaces if entry.keys() <= set(space.axes)]
    for space in sorted(spaces, key=lambda space: space.axes != tuple(example)):
        if (sizes := space.fixing(entry).solve(pick)) is not None:
            return sizes
    rules = [*domain.declared_dims.items(), *operator.dims.items()]
    shown = "; ".join(f"{name}: {show_rule(rule)}" for name, rule in rules)
    problem = f"breaks the rules for the sizes of {operator.name}"
    detail = f" ({shown})" if shown else ""
    raise UsageError(f"at asks for {show_sizes(entry)}, which {problem}{detail}")
