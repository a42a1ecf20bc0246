"""Finds operators by name."""

from ..entry_points import entry_points, load
from ..errors import UsageError, unknown
from ..generate.operator import Operator

_operators: dict[str, Operator] = {}


def add_operator(operator: Operator) -> None:
    # A user's own "softmax" keeps its name even if the bundled one is imported later.
    point = entry_points("operators").get(operator.name)
    if point is not None and point.module == operator.spec.__module__:
        _operators.setdefault(operator.name, operator)
    else:
        _operators[operator.name] = operator


def operator_names() -> list[str]:
    return sorted({*_operators, *entry_points("operators")})


def get_operator(operator: object) -> Operator:
    """The operator of that name. It can be called, as its plain numpy spec."""
    if isinstance(operator, Operator):
        return operator
    if not isinstance(operator, str):
        raise UsageError(
            f"an operator is a name or a function decorated with @diffcheck.operator, "
            f'not {operator!r}. The operator comes first, as in implementation("softmax"). '
            "A plain reference needs example=, the arguments of one call"
        )
    name = {known.lower(): known for known in operator_names()}.get(operator.lower(), operator)
    name = operator if operator in _operators else name
    if name not in _operators and name in entry_points("operators"):
        load(entry_points("operators")[name])
    if name not in _operators:
        raise unknown("operator", operator, operator_names())
    return _operators[name]
