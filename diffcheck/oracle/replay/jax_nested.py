"""Primitives that carry jaxprs of their own, other than loops and branches."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from ...dtypes import ALL_FLOATS, NIBBLES

# Their jaxprs combine scalars. Those of other primitives may be their whole body.
_COMBINING = ("reduce", "scatter", "select_and_scatter")


def wide_type(dtype: Any) -> Any:
    name = np.dtype(dtype).name
    if name in ALL_FLOATS or "complex" in name:
        return np.dtype("float64" if name in ALL_FLOATS else "complex128")
    return np.dtype(NIBBLES.get(name, name))


def body_of(equation: Any) -> tuple[Any, list[int]] | None:
    """The jaxpr that gives its results, and the places of the operands that this takes."""
    name, params, count = equation.primitive.name, equation.params, len(equation.invars)
    if name == "custom_linear_solve":
        lengths = params["const_lengths"]
        first = lengths.matvec + lengths.vecmat
        places = [*range(first, first + lengths.solve), *range(sum(lengths), count)]
        return params["jaxprs"].solve, places
    if name in ("scan", "while", "cond") or name.startswith(_COMBINING):
        return None
    wanted = _shapes(equation.invars), _shapes(equation.outvars)
    for body in params.values():
        jaxpr = getattr(body, "jaxpr", body)
        if isinstance(jaxpr, Jaxpr) and (_shapes(jaxpr.invars), _shapes(jaxpr.outvars)) == wanted:
            return body, list(range(count))
    return None


def _shapes(variables: Any) -> list[Any]:
    return [getattr(variable.aval, "shape", None) for variable in variables]


def combiner_of(equation: Any) -> str | None:
    """The one primitive by which a general reduction combines its elements, if it is one."""
    body = equation.params["jaxpr"]
    steps = getattr(body, "jaxpr", body).eqns
    is_plain = len(steps) == 1 and not any(isinstance(var, Literal) for var in steps[0].invars)
    return steps[0].primitive.name if is_plain else None


def wide_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """For float64 operands. JAX's 64-bit mode must be on."""
    return {key: _wide(value) for key, value in params.items()}


def _wide(param: Any) -> Any:
    if isinstance(param, np.dtype):
        return wide_type(param)
    if isinstance(param, ClosedJaxpr):
        return _retraced(param.jaxpr, param.consts)
    if isinstance(param, Jaxpr):
        return _retraced(param, ()).jaxpr
    return tuple(map(_wide, param)) if type(param) is tuple else param


def _retraced(jaxpr: Any, consts: Any) -> Any:
    def run(*operands: Any) -> list[Any]:
        values: dict[Any, Any] = dict(zip(jaxpr.invars, operands, strict=True))
        for var, constant in zip(jaxpr.constvars, consts, strict=True):
            values[var] = np.asarray(constant, wide_type(var.aval.dtype))

        def read(var: Any) -> Any:
            dtype = wide_type(var.aval.dtype)
            if isinstance(var, Literal):
                return np.asarray(var.val, dtype)
            return values[var]

        for equation in jaxpr.eqns:
            primitive, given = equation.primitive, [read(var) for var in equation.invars]
            if found := body_of(equation):
                body = _wide(found[0])
                inner = getattr(body, "jaxpr", body), getattr(body, "consts", ())
                results = jax.core.eval_jaxpr(*inner, *(given[place] for place in found[1]))
            else:
                results = primitive.bind(*given, **wide_params(equation.params))
                results = results if primitive.multiple_results else [results]
            values.update(zip(equation.outvars, results, strict=True))
        return [read(var) for var in jaxpr.outvars]

    avals = (var.aval for var in jaxpr.invars)
    return jax.make_jaxpr(run)(*(jax.ShapeDtypeStruct(a.shape, wide_type(a.dtype)) for a in avals))
