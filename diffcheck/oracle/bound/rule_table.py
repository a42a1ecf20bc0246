"""Which elementwise rule each ufunc takes."""

import math

import numpy as np

from ..contract import Arithmetic
from .elementwise import (
    ERF_UNITS,
    EXP_UNITS_PER_ARGUMENT,
    FUNCTION_UNITS,
    POWER_UNITS_PER_LOG,
    Rule,
    add,
    divide,
    exp,
    extreme,
    log,
    logaddexp,
    logistic,
    monotone,
    multiply,
    periodic,
    power,
    sign_only,
    sqrt,
    square,
    stepwise,
    subtract,
    tanh,
)
from .interval import Interval, measure


def _constant(arithmetic: Arithmetic, number: float) -> Interval:
    return measure(np.array(number), None, arithmetic.largest)


RULES: dict[str, Rule] = {
    "add": add,
    "subtract": subtract,
    "multiply": multiply,
    "divide": divide,
    "power": power,
    "float_power": power,
    "exp": exp,
    "log": log,
    "sqrt": sqrt,
    "logaddexp": logaddexp,
    "square": square,
    "tanh": tanh,
    "cbrt": monotone(np.cbrt, per_log=POWER_UNITS_PER_LOG),
    **{
        ufunc.__name__: monotone(ufunc, absolute=FUNCTION_UNITS, per_log=EXP_UNITS_PER_ARGUMENT)
        for ufunc in (np.sinh, np.expm1)
    },
    "reciprocal": lambda m, x: divide(m, _constant(m, 1.0), x),
    "exp2": lambda m, x: exp(m, multiply(m, x, _constant(m, math.log(2)))),
    "hypot": lambda m, a, b: sqrt(m, add(m, square(m, a), square(m, b))),
    "tan": lambda m, x: divide(m, RULES["sin"](m, x), RULES["cos"](m, x)),
    "floor_divide": lambda m, a, b: RULES["floor"](m, divide(m, a, b)),
    "remainder": lambda m, a, b: subtract(m, a, multiply(m, b, RULES["floor_divide"](m, a, b))),
    "copysign": lambda m, a, b: multiply(
        m, RULES["absolute"](m, a), stepwise(lambda x: np.copysign(1.0, x))(m, b)
    ),
    "cosh": lambda m, x: multiply(
        m, add(m, exp(m, x), exp(m, RULES["negative"](m, x))), _constant(m, 0.5)
    ),
    **{name: periodic(getattr(np, name)) for name in ("sin", "cos")},
    **{name: extreme(getattr(np, name)) for name in ("maximum", "minimum", "fmax", "fmin")},
    **{name: stepwise(getattr(np, name)) for name in ("floor", "ceil", "trunc", "rint", "sign")},
    **{
        name: sign_only(getattr(np, name))
        for name in ("negative", "positive", "absolute", "fabs", "conjugate")
    },
}

# These are matched by name, so that scipy.special's ufuncs work without importing scipy. Kernels
# compute most of them by way of 1 + x or 1 - x, which makes their error absolute.
MONOTONE_UNITS = {
    **dict.fromkeys(("deg2rad", "rad2deg", "radians", "degrees"), 0),
    **dict.fromkeys(("log2", "log10", "log1p", "logit"), FUNCTION_UNITS),
    **dict.fromkeys(("arctan", "arcsin", "arccos"), FUNCTION_UNITS),
    **dict.fromkeys(("arcsinh", "arccosh", "arctanh", "log_expit"), FUNCTION_UNITS),
    **dict.fromkeys(("erf", "erfc", "ndtr"), ERF_UNITS),
}


def rule_for(ufunc: np.ufunc) -> Rule | None:
    name = ufunc.__name__
    if name == "expit":
        rule = monotone(ufunc, absolute=FUNCTION_UNITS)
        return lambda m, x: logistic(m, rule(m, x), _constant(m, 1.0))
    if name == "erfinv":  # XLA computes it from 1 - x * x, whose rounding counts as one of x
        rule = monotone(ufunc, absolute=FUNCTION_UNITS)
        return lambda m, x: rule(m, multiply(m, x, _constant(m, 1.0))._replace(whole=False))
    if name in MONOTONE_UNITS:
        return monotone(ufunc, absolute=MONOTONE_UNITS[name])
    return RULES.get(name)
