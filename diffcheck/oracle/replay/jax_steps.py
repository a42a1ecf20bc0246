"""What each JAX primitive is to the noise model."""

import ast
import math
from typing import Any

import numpy as np

from ...dtypes import ALL_FLOATS, LOW_BIT_FLOATS
from ..choices import Selecting
from ..points import JAX_PREFIX, Point
from .jax_nested import combiner_of
from .jax_primitives import reduced_type
from .rules import CAST, EXACT, OPAQUE, RULES, SUM, TO_CODE, UNKNOWN, Rule, Step, Way, power_rule

_ELEMENTWISE = ("erf_inv", "igamma", "bessel", "polygamma", "zeta", "nextafter", "regularized")
_BY_COMBINER = {"add": SUM, "mul": RULES["prod"], "max": EXACT, "min": EXACT}


def step_of(equation: Any, on_gpu: bool) -> Step:
    name, params, result = equation.primitive.name, equation.params, equation.outvars[0].aval
    floats = (var.aval.dtype.name for var in equation.outvars)
    dtype = next((d for d in floats if d in ALL_FLOATS or "complex" in d), None)
    dtype = {"complex64": "float32", "complex128": "float64"}.get(dtype or "", dtype)
    rule = rule_of(equation) or (UNKNOWN if name.startswith(_ELEMENTWISE) else OPAQUE)
    first = equation.invars[0].aval if equation.invars else result
    if name == "reduce_precision":
        narrow = reduced_type(params, first.dtype)
        rule = TO_CODE if narrow is None else EXACT if narrow == dtype else CAST
        dtype = narrow or dtype
    elif rule is CAST and dtype in LOW_BIT_FLOATS and first.dtype != result.dtype:
        rule = TO_CODE
    elif rule is CAST and first.dtype.name in ALL_FLOATS and result.dtype.name in ALL_FLOATS:
        holds = first.dtype == result.dtype or first.dtype.itemsize < result.dtype.itemsize
        rule = EXACT if holds else CAST
    full = "HIGHEST" in str(params.get("precision")) or "F32_F32" in str(params.get("precision"))
    tf32 = on_gpu and rule.way is Way.MATRIX and first.dtype == np.float32 and not full
    point = None
    if name == "name" and params["name"].startswith(JAX_PREFIX):
        point = Point(*ast.literal_eval(params["name"].removeprefix(JAX_PREFIX)))
    return Step(
        rule, dtype, _terms(equation, rule, first), False, tf32, _selecting(equation), point
    )


def rule_of(equation: Any) -> Rule | None:
    name = equation.primitive.name
    if name in ("max", "min", "empty2"):
        return EXACT
    if name == "integer_pow":
        return power_rule(equation.params["y"])
    if name in ("reduce", "reduce_window"):
        return _BY_COMBINER.get(combiner_of(equation) or "", OPAQUE)
    if name == "scatter-mul" or (name == "scatter" and equation.params["update_jaxpr"]):
        return OPAQUE
    return RULES.get(name)


def _terms(equation: Any, rule: Rule, first: Any) -> int:
    name, params = equation.primitive.name, equation.params
    if name == "dot_general":
        return math.prod(first.shape[axis] for axis in params["dimension_numbers"][0][0])
    if name in ("reduce_sum", "reduce_prod", "reduce"):
        return math.prod(first.shape[axis] for axis in params.get("axes", params.get("dimensions")))
    if name == "reduce_window":
        return math.prod(params["window_dimensions"])
    if name.startswith("cum"):
        return int(first.shape[params["axis"]])
    if name == "fft":
        return sum(params["fft_lengths"])
    if rule.way is Way.SOLVE:
        return max(first.shape[-2:], default=1)
    if rule.way is Way.OPAQUE:
        return max([1, *(side for var in equation.invars for side in var.aval.shape)])
    return 0


def _selecting(equation: Any) -> Selecting | None:
    name, params = equation.primitive.name, equation.params
    if name in ("argmax", "argmin"):
        return Selecting(params["axes"][0], name == "argmax", stable=True)
    if name == "top_k":
        return Selecting(params.get("axis", -1), True)
    if name == "sort" and params["num_keys"] == 1 and len(equation.invars) == 2:
        return Selecting(params["dimension"], False, stable=params["is_stable"])
    return None
