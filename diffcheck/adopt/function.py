"""A test function's parameters: those of its rows, and the sizes that its body names."""

from collections.abc import Mapping
from typing import Any

from ..errors import unknown
from ..generate.arguments import UNBOUNDED
from ..generate.space import SizeRule
from ..vary.parameters import Parameters, Row
from ..vary.variation import Variation
from .literals import sizes_in


class Function:
    """`rows` has the parameters of each parametrisation, by its id."""

    def __init__(self, id: str, file: str, rows: Mapping[str, Row], function: Any) -> None:
        self.id, self.file, self.rows = id, file, rows
        # A test that has sizes among its parameters has said which are free.
        found = {} if self.size_names() else sizes_in(function)
        taken = {name for row in rows.values() for name in row}
        self.named = {name: each for name, each in found.items() if name not in taken}
        own = {name: each.value for name, each in self.named.items()}
        self.rows = {key: {**row, **own} for key, row in rows.items()}

    def size_names(self) -> set[str]:
        plain = Parameters(self.rows)
        return {axis.name for row in self.rows for axis in plain.sizes(Variation(row))}

    def rules(self) -> dict[str, SizeRule]:
        bounded = (pair for pair in self.named.items() if pair[1].allowed != range(1, UNBOUNDED))
        return {name: SizeRule.parse(name, each.allowed, ()) for name, each in bounded}

    def require_a_case(self, variation: Variation) -> None:
        where = "in --diffcheck-case"
        if variation.row not in self.rows:
            raise unknown("parametrisation", variation.row, self.rows, where)
        for name in variation.changes.keys() - self.rows[variation.row].keys():
            raise unknown("parameter", name, self.rows[variation.row], where)
