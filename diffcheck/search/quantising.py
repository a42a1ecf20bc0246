"""Further cases for an operator that is seen to quantise: its inputs at the edges of its codes."""

import itertools
from collections.abc import Iterator

import numpy as np

from ..dtypes import FLOATS, Format, format_of, widen
from ..inputs.case import Case
from ..inputs.choices import derive_seed
from ..inputs.code_edges import EDGES
from ..inputs.domain import Domain
from ..inputs.expansion import with_values
from ..oracle.expectation import Expectation
from .probes import LARGE

_EVERY = 3  # of the drawn cases that pass
_IN_A_BYTE = ("uint8", "int4", "uint4", "float4_e2m1fn")  # what an unsigned byte may hold


class CodeEdges:
    def __init__(self, domain: Domain, seed: int) -> None:
        self._domain, self._turns = domain, itertools.count()
        self._rng = np.random.default_rng(derive_seed(seed, domain.operator.name))

    def after(self, case: Case, expectation: Expectation) -> Iterator[Case]:
        formats, rng, forms = _formats(expectation), self._rng, self._domain.operator.arrays
        signed = {
            name: array
            for name, array in case.arrays.items()
            if array.dtype.name in FLOATS and forms[name].role == "values" and array.ndim
        }
        if (
            not (formats and signed and all(case.sizes.values()))
            or self._domain.cost(case.sizes) > LARGE
        ):
            return
        turn, between = divmod(next(self._turns), _EVERY)
        if not between:
            largest = max(array.size for array in signed.values())
            name = str(
                rng.choice([n for n, a in signed.items() if a.size == largest or not turn % 4])
            )
            shape, storage = signed[name].shape, formats[rng.integers(len(formats))]
            values = list(EDGES.values())[turn % len(EDGES)](rng, shape, storage) * self._scale(
                case, name
            )
            limit = self._domain.operator.largest
            yield with_values(self._domain, case, {name: values.clip(-limit, limit)})

    def _scale(self, case: Case, name: str) -> np.ndarray | float:
        """A power of two, or another argument that may be the scale or its inverse."""
        rng, shape = self._rng, case.arguments[name].shape
        given = [np.array(value) for value in case.scalars.values() if type(value) is float]
        given += [widen(a) for n, a in case.arrays.items() if n != name and a.dtype.name in FLOATS]
        fitting = [
            scale
            for array in given
            for scale in (array, array[..., None])
            if scale.ndim <= len(shape)
            and all(n in (1, m) for n, m in zip(scale.shape[::-1], shape[::-1], strict=False))
            and ((scale > 0) & (scale < np.inf)).all()
        ]
        if fitting and rng.random() < 0.8:
            return np.asarray(fitting[rng.integers(len(fitting))] ** rng.choice([1, 1, -1]))
        return float(2.0 ** rng.integers(-10, 3))


def _formats(expectation: Expectation) -> list[Format]:
    """Those of the outputs, or else the usual ones if the spec only rounds along its way."""
    names: list[str] = []
    for expected in expectation.outputs:
        own = expected.storage or expected.dtype
        if format_of(own).bits <= 8 and own not in ("bool", "float8_e8m0fnu"):
            names += _IN_A_BYTE if own == "uint8" else [own]
    if not names and expectation.arithmetic.rounds:
        names = ["float8_e4m3fn" if expectation.arithmetic.has_float8 else "int8"]
    return list(map(format_of, names))
