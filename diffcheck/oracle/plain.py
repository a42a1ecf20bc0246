"""A spec on plain arrays: quick, with no tolerance, and so only good for raising a suspicion."""

import numpy as np

from ..dtypes import is_float, name_of
from ..generate.case import Case
from ..generate.operator import Operator
from .bound.outputs import outputs_of


def plain_outputs(operator: Operator, case: Case) -> list[np.ndarray]:
    """Any thread may call it. The case's arrays are left as they are."""
    precision = "float64" if case.dtype == "float64" else "float32"

    def call(copied: tuple[str, ...]) -> list[np.ndarray]:
        given = dict(case.arguments)
        for name, array in case.arrays.items():
            wide = as_floats(array, precision) if is_float(array.dtype) else array
            if wide is array:
                wide = array.copy() if name in copied else array.view()
                wide.flags.writeable = name in copied
            given[name] = wide
        return [np.asarray(part) for part in outputs_of(operator, given)]

    with np.errstate(all="ignore"):
        try:
            return call(operator.mutates)
        except ValueError:  # it may use an argument as scratch space
            return call(tuple(case.arrays))


def as_floats(array: np.ndarray, precision: str) -> np.ndarray:
    if name_of(array.dtype) == "bfloat16" and precision == "float32" and array.ndim:
        # Its own cast is slower, and lets no other thread run.
        return np.asarray(np.left_shift(array.view(np.uint16), 16, dtype=np.uint32)).view(precision)
    return array.astype(precision, copy=False)
