"""Which elementwise rule each ufunc takes."""

import math

import numpy as np

from ..contract import Arithmetic
from .elementwise import (
    ERF_UNITS,
    FUNCTION_UNITS,
    Rule,
    add,
    divide,
    exp,
    extreme,
    log,
    logaddexp,
    monotone,
    multiply,
    periodic,
    power,
    sign_only,
    sqrt,
    stepwise,
    subtract,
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
    "square": lambda m, x: multiply(m, x, x),
    "reciprocal": lambda m, x: divide(m, _constant(m, 1.0), x),
    "exp2": lambda m, x: exp(m, multiply(m, x, _constant(m, math.log(2)))),
    "hypot": lambda m, a, b: sqrt(m, add(m, multiply(m, a, a), multiply(m, b, b))),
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
    **dict.fromkeys(("cbrt", "deg2rad", "rad2deg", "radians", "degrees"), 0),
    **dict.fromkeys(("log2", "log10", "log1p", "expm1", "expit", "logit"), FUNCTION_UNITS),
    **dict.fromkeys(("tanh", "sinh", "arctan", "arcsin", "arccos"), FUNCTION_UNITS),
    **dict.fromkeys(("arcsinh", "arccosh", "arctanh", "log_expit", "erfinv"), FUNCTION_UNITS),
    **dict.fromkeys(("erf", "erfc", "ndtr"), ERF_UNITS),
}


def rule_for(ufunc: np.ufunc) -> Rule | None:
    name = ufunc.__name__
    if name in MONOTONE_UNITS:
        return monotone(ufunc, absolute=MONOTONE_UNITS[name])
    return RULES.get(name)
