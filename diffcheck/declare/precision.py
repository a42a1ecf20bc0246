"""The precision options as a user writes them, checked, and turned into a contract for a dtype."""

import functools
import numbers
from dataclasses import dataclass
from typing import Any

from ..dtypes import float_name
from ..errors import SpecError, UsageError, unknown
from ..inputs.by_name import listed
from ..inputs.choices import SeededChooser
from ..inputs.domain import Domain
from ..inputs.expansion import build_case
from ..inputs.operator import Operator
from ..inputs.recipe import draw_recipe, frame_for
from ..oracle.contract import ALLOWANCES, Contract
from ..oracle.expectation import expect


@dataclass(frozen=True)
class Precision:
    accumulate: str | None
    allow: tuple[str, ...]
    nonfinite: str
    tolerance: tuple[float, float] | None

    @classmethod
    def parse(
        cls, operator: Operator, accumulate: Any, allow: Any, nonfinite: str, tolerance: Any
    ) -> "Precision":
        names = [str(name) for name in listed(allow or ())]
        names = [n.lower() if n.lower() in ALLOWANCES else n for n in names]
        for name in names:
            if name not in ALLOWANCES and name.lstrip("-") not in _points(operator):
                valid = [*ALLOWANCES, *_points(operator)]
                raise unknown("name", name, valid, f"in allow for {operator.name}")
        if nonfinite not in ("lenient", "strict"):
            raise unknown("nonfinite setting", nonfinite, ["lenient", "strict"])
        if tolerance is not None:
            pair = listed(tolerance)
            if len(pair) != 2 or not all(
                isinstance(x, numbers.Real) and float(x) >= 0 for x in pair
            ):
                raise UsageError(f"tolerance must be (rtol, atol), both >= 0, not {tolerance!r}")
            tolerance = (float(pair[0]), float(pair[1]))
        accumulate = None if accumulate is None else float_name(accumulate)
        return cls(accumulate, tuple(names), nonfinite, tolerance)

    def contract(self, dtype: str) -> Contract:
        accumulate = self.accumulate or ("float64" if dtype == "float64" else "float32")
        strict = self.nonfinite == "strict"
        return Contract(dtype, accumulate, frozenset(self.allow), strict, self.tolerance)


@functools.cache
def _points(operator: Operator) -> tuple[str, ...]:
    """The spec's named rounding points, which show only when it runs."""
    if operator.convention is not None:
        return ()
    domain = Domain(operator)
    found: dict[str, bool] = {}
    for seed in range(6):
        chooser, space = SeededChooser(seed), domain.spaces[0]
        frame = frame_for(chooser, domain, space, dict.fromkeys(space.axes, -2), [])
        case = build_case(domain, "float32", draw_recipe(chooser, domain, frame, sweep=True))
        try:
            found |= expect(
                operator, case, Contract("float32", "float32")
            ).arithmetic.rounding_points
        except SpecError:
            continue  # the search reports it, with the case
    return tuple(found)
