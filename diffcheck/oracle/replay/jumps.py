"""Steps that are not smooth: comparisons, roundings, casts to codes, and selections."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from ..choices import Selecting
from .arrays import Arrays
from .picking import PUSH, Picker
from .rules import FLOOR, MULTIPLY, ROUND, Rule, Way
from .values import Results, Value, distinct

_ANY_CODE = 100  # and its negative: far enough apart to leave an integer open


def finite(arrays: Arrays, x: Any) -> Any:
    return arrays.library.nan_to_num(x, nan=0.0, posinf=0.0, neginf=0.0)


def pushed(arrays: Arrays, operand: Value, sample: int) -> Any:
    exact, x = operand.samples[0], operand.samples[sample]
    if x is exact or not arrays.is_inexact(x):
        return x
    further = x + (PUSH - 1) * finite(arrays, x - exact)
    if not operand.whole:
        return further
    library = arrays.library
    return library.where(exact == library.round(exact), library.round(x), further)


def breaks_a_tie(
    arrays: Arrays, operands: Sequence[Value], exact: Results, others: Sequence[Results]
) -> bool:
    """Whether noise parts two computed values that are equal, as a ratio and its clipped self."""
    if len(operands) != 2 or len(exact) != 1 or not _is_bool(exact[0].dtype):
        return False
    first, second = (operand.samples[0] for operand in operands)
    if not all(arrays.is_real(o.samples[0]) and len(distinct(o.samples)) > 1 for o in operands):
        return False
    return any(bool(((other[0] != exact[0]) & (first == second)).any()) for other in others)


@functools.cache
def _is_bool(dtype: Any) -> bool:
    return "bool" in str(dtype)


def stays_whole(arrays: Arrays, rule: Rule, operands: Sequence[Value], exact: Any) -> bool:
    """Whether a kernel gets whole numbers too, as in floor(x) + 1, and compares them exactly."""
    if not arrays.is_real(exact):
        return False
    if rule is FLOOR or rule is ROUND:
        return True
    if not any(operand.whole for operand in operands):
        return False
    others = (operand.samples[0] for operand in operands if not operand.whole)
    if any(arrays.is_inexact(x) and math.prod(x.shape) > 1 for x in others):
        return False
    if rule.way in (Way.EXACT, Way.CAST):
        return True
    is_exact = rule.way is Way.ADD or rule is MULTIPLY
    return is_exact and bool((exact == arrays.library.round(exact)).all())


def before_truncation(arrays: Arrays, operand: Value, sample: int, rounded: bool) -> Any:
    """What was `rounded` earlier, and is still whole, is whole in a kernel too.

    NaN and the infinities may become any integer.
    """
    library, exact, x = arrays.library, operand.samples[0], pushed(arrays, operand, sample)
    if rounded:
        x = library.where(exact == library.round(exact), library.round(operand.samples[sample]), x)
    return library.where(abs(x) < math.inf, x, _ANY_CODE * (1.0 if sample % 2 else -1.0))


def selected(
    arrays: Arrays, picker: Picker | None, how: Selecting, keys: Value, exact: Sequence[Any]
) -> list[Value]:
    """The values, if the operation gives them, and the indices."""
    index = exact[-1]
    if picker is not None:
        first, *others = map(arrays.to_numpy, distinct(keys.samples))
        index = arrays.beside(picker.index(how, first, arrays.to_numpy(index)), index)
        for sample in others:
            picker.widen(picker.turn, how, sample)
    indices = Value([index] * len(keys.samples), keys.storage, False, keys.in_backward)
    if len(exact) == 1 or how.axis is None:
        return [indices]
    shape = list(keys.samples[0].shape)
    shape[how.axis] = -1
    axis, at = how.axis, index.reshape(shape)
    samples = keys.mapped(lambda sample: arrays.taken(sample, at, axis).reshape(index.shape))
    return [Value(samples, keys.storage, False, keys.in_backward), indices]
