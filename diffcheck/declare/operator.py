"""Declares an operator."""

import inspect
from collections.abc import Callable
from typing import Any

from ..errors import UsageError, unknown
from ..generate.operator import Operator
from . import registry

_OPTIONS = ("name", "dtypes", "dims", "outputs", "inner", "independent", "work", "mutates")


def operator(**declaration: Any) -> Callable[[Callable[..., Any]], Operator]:
    """Makes a plain numpy function an operator.

    A keyword that names one of the function's parameters declares it: by a shape string, an
    `Array` or a Hypothesis strategy. Other keywords are options:

    name         what the operator is called; by default, as the function
    dtypes       the storage types to check by default
    dims         the allowed sizes; by default from 1 up, and from 0 for a starred name
    outputs      names for the results, each with its type, or None for the case's
    mutates      the arguments that the spec writes into, which are judged after the call
    inner        the dimensions that kernels tile; by default each array's last two
    independent  a dimension whose slices the spec treats alone, and every output's first axis
    work         a function of dimensions: roughly how many elements the spec touches
    """

    def declare(spec: Callable[..., Any]) -> Operator:
        parameters = inspect.signature(spec).parameters
        valid = (*parameters, *_OPTIONS)
        for key in declaration:
            if key not in valid:
                raise unknown("parameter or option", key, valid, f"of {spec.__name__}")
        for key, parameter in parameters.items():
            if key not in declaration and parameter.default is parameter.empty:
                raise UsageError(
                    f"{spec.__name__}'s parameter {key!r} is not declared. Give it a shape, "
                    f'as in {key}="*batch n", or a Hypothesis strategy'
                )
        arguments = {key: declaration[key] for key in parameters if key in declaration}
        options = {key: value for key, value in declaration.items() if key not in parameters}
        declared = Operator(spec, arguments, **options)
        registry.add_operator(declared)
        return declared

    return declare
