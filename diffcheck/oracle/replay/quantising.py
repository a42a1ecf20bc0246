"""In x * (q * s - z), a kernel may quantise x for one term and take it whole for the other."""

from collections.abc import Sequence
from typing import Any

from .rules import MULTIPLY, Step, Way
from .values import Function, Value


def error_of_terms(step: Step, function: Function, operands: Sequence[Value], result: Value) -> Any:
    """What that adds to a product, or None. Other steps note on `result` what a later one needs."""
    way, exact = step.rule.way, [operand.samples[0] for operand in operands]
    if way is Way.ADD and step.dtype and all(x.dtype == result.samples[0].dtype for x in exact):
        result.cancelled = (sum(map(abs, exact)) - abs(result.samples[0])).clip(0, None)
    elif way in (Way.EXACT, Way.CAST) and step.dtype and len(operands) == 1:
        for name in ("quantised", "cancelled"):
            if (note := getattr(operands[0], name)) is not None:
                setattr(result, name, abs(function(note * 1)[0]))
    elif (step.rule is MULTIPLY or way is Way.MATRIX) and len(operands) > 1:
        *addends, a, b = operands
        for sizes in ((a.quantised, b.cancelled), (a.cancelled, b.quantised)):
            if sizes[0] is not None and sizes[1] is not None:
                return function(*(x * 0 for x in exact[: len(addends)]), *sizes)[0]
    return None
