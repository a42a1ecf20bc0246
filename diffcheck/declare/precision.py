"""The precision options as a user writes them, checked, and turned into a contract for a dtype."""

import functools
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..dtypes import FLOATS, float_name, format_of
from ..errors import SpecError, UsageError, unknown
from ..generate.by_name import listed
from ..generate.choices import SeededChooser
from ..generate.domain import Domain
from ..generate.expansion import build_case
from ..generate.operator import Operator
from ..generate.recipe import draw_recipe, signature_for
from ..oracle.contract import ALLOWANCES, FP8_SUMS, OWN_TIES, Contract, default_accumulator
from ..oracle.spec_oracle import SpecOracle


@dataclass(frozen=True)
class Precision:
    accumulate: str | None
    allow: tuple[str, ...] | dict[str, tuple[str, ...]]  # by output, with "*" for all
    nonfinite: str
    tolerance: tuple[float, float] | None
    outputs: dict[str, str | None]

    @classmethod
    def parse(
        cls,
        operator: Operator,
        accumulate: Any,
        allow: Any,
        nonfinite: str,
        tolerance: Any,
        outputs: Any = None,
    ) -> "Precision":
        names: Any
        if isinstance(allow, Mapping):
            for output in allow.keys() - {"*"}:
                operator.require_output(output, "allow")
            names = {output: _allowances(operator, own) for output, own in allow.items()}
        else:
            names = _allowances(operator, allow)
        if nonfinite not in ("lenient", "strict"):
            raise unknown("nonfinite setting", nonfinite, ["lenient", "strict"])
        if tolerance is not None:
            pair = listed(tolerance)
            are_valid = (isinstance(x, numbers.Real) and float(x) >= 0 for x in pair)
            if len(pair) != 2 or not all(are_valid):
                raise UsageError(f"tolerance must be (rtol, atol), both >= 0, not {tolerance!r}")
            tolerance = (float(pair[0]), float(pair[1]))
        accumulate = None if accumulate is None else float_name(accumulate)
        if accumulate not in (None, *FLOATS):
            raise UsageError(
                f"no kernel accumulates in {accumulate}. For float8 tensor cores, "
                f'declare allow=["{FP8_SUMS}"]'
            )
        return cls(accumulate, names, nonfinite, tolerance, _output_types(operator, outputs))

    def contract(self, dtype: str) -> Contract:
        scopes = self.allow if isinstance(self.allow, dict) else {"*": self.allow}
        return Contract(
            dtype,
            self.accumulate or default_accumulator(dtype),
            frozenset(scopes.get("*", ())),
            self.nonfinite == "strict",
            self.tolerance,
            tuple((name, own or dtype) for name, own in self.outputs.items()),
            tuple((name, frozenset(own)) for name, own in scopes.items() if own and name != "*"),
        )


def _allowances(operator: Operator, allow: Any) -> tuple[str, ...]:
    names = [str(name) for name in listed(allow or ())]
    names = [n.lower() if n.lower() in ALLOWANCES else n for n in names]
    for name in names:
        if name not in (*ALLOWANCES, OWN_TIES) and name.lstrip("-") not in _points(operator):
            valid = [*ALLOWANCES, OWN_TIES, *_points(operator)]
            raise unknown("name", name, valid, f"in allow for {operator.name}")
    return tuple(names)


def _output_types(operator: Operator, outputs: Any) -> dict[str, str | None]:
    if not isinstance(outputs or {}, Mapping):
        raise UsageError(f'outputs must be a dict such as {{"out": "float32"}}, not {outputs!r}')
    written = operator.convention.written if operator.convention else operator.mutates
    for name in outputs or ():
        operator.require_output(name, "outputs")
        if name in written:
            raise UsageError(f"{name} in outputs is an argument, and so keeps its own type")
    return {name: dtype and format_of(dtype).name for name, dtype in (outputs or {}).items()}


@functools.cache
def _points(operator: Operator) -> tuple[str, ...]:
    """The spec's named rounding points, which show only when it runs."""
    if operator.convention is not None:
        return tuple(operator.rounding_points)
    domain = Domain(operator)
    found: dict[str, bool] = {}
    for seed in range(6):
        chooser, space = SeededChooser(seed), domain.spaces[0]
        signature = signature_for(chooser, domain, space, dict.fromkeys(space.axes, -2), [])
        case = build_case(domain, "float32", draw_recipe(chooser, domain, signature, sweep=True))
        try:
            expectation = SpecOracle(operator).expect(case, Contract("float32", "float32"))
        except SpecError:
            continue  # the search reports it, with the case
        found |= expectation.arithmetic.rounding_points
    return tuple(found)
