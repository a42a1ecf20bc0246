"""Float scalars that remember their error, since `1 - alpha` magnifies the rounding of alpha."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

_FUNCTION_UNITS = 8
_NUDGE = 2.0**-24


class Parameter(float):
    """A float to all of Python. `error` is its radius in units of one rounding."""

    error: float

    def __new__(cls, value: float, error: float | None = None) -> Self:
        parameter = super().__new__(cls, value)
        parameter.error = _rounding(value) if error is None else error
        return parameter

    def __neg__(self) -> "Parameter":
        return Parameter(-float(self), self.error)

    def __abs__(self) -> "Parameter":
        return Parameter(abs(float(self)), self.error)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(hasattr(item, "arithmetic") for item in (*inputs, *options.get("out", ()))):
            return NotImplemented  # a tracked array takes it from here
        plain = [float(item) if isinstance(item, Parameter) else item for item in inputs]
        result = getattr(ufunc, method)(*plain, **options)
        is_scalar = isinstance(result, float) and method == "__call__"
        return _by_slopes(ufunc, inputs) if is_scalar else result


def _by_slopes(function: Callable[..., Any], inputs: Sequence[Any]) -> Parameter:
    """A function of scalars. Each one's error counts by the function's slope along it."""
    plain = [np.float64(item) for item in inputs]
    with np.errstate(all="ignore"):
        value = function(*plain)
        error = _FUNCTION_UNITS * abs(value)
        for position, item in enumerate(inputs):
            step = _NUDGE * getattr(item, "error", 0)
            nudged = [x + step * (n == position) for n, x in enumerate(plain)]
            error += abs(function(*nudged) - value) / _NUDGE
    return Parameter(value, float(error) if np.isfinite(error) else 0.0)


def _rounding(value: float) -> float:
    with np.errstate(over="ignore"):
        return 0.0 if float(np.float32(value)) == value or value != value else abs(value)


def _method(name: str, reflected: bool) -> Callable[[Parameter, Any], Any]:
    def method(self: Parameter, other: Any) -> Any:
        if not isinstance(other, (int, float)):
            return NotImplemented
        other = other if isinstance(other, Parameter) else Parameter(other)
        a, b = (other, self) if reflected else (self, other)
        x, y = float(a), float(b)
        if name == "pow":
            return _by_slopes(np.power, (a, b))
        value = getattr(operator, name)(x, y)
        if name == "mul":
            error = a.error * abs(y) + b.error * abs(x)
        elif name == "truediv":
            error = (a.error + b.error * abs(value)) / abs(y)
        else:
            error = a.error + b.error
        return Parameter(value, error + _rounding(value))

    return method


for _name in ("add", "sub", "mul", "truediv", "pow"):
    setattr(Parameter, f"__{_name}__", _method(_name, reflected=False))
    setattr(Parameter, f"__r{_name}__", _method(_name, reflected=True))
