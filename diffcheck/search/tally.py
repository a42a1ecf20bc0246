"""All that coverage counts of one attempt, without its arrays."""

from typing import NamedTuple

from ..inputs.case import Case
from ..inputs.layouts import takes_effect
from ..oracle.expectation import Expectation
from ..oracle.sharpness import Sharpness, sharpness_of


class Tally(NamedTuple):
    layouts: set[str]  # those that a kernel could tell from "contiguous", and that one
    is_empty: bool
    sharpness: dict[str, Sharpness]  # of each output that has elements and is not left open

    @classmethod
    def of(cls, case: Case, expectation: Expectation) -> "Tally":
        given = {(name, case.layouts.get(name, "contiguous")) for name in case.arrays}
        layouts = {layout for name, layout in given if takes_effect(case.arguments[name], layout)}
        filled = [expected for expected in expectation.outputs if expected.value.size]
        left_open = expectation.arithmetic.left_open
        measured = {e.name: sharpness_of(e) for e in filled if e.name not in left_open}
        return cls(layouts, not filled, measured)
