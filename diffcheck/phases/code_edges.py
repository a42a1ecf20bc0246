"""Further cases for an operator that is seen to quantise: its inputs at the edges of its codes."""

import itertools

import numpy as np

from ..dtypes import FLOATS, Format, format_of, widen
from ..engine.search import FollowUp, Search
from ..generate.case import Case
from ..generate.choices import derive_seed
from ..generate.code_edges import EDGES
from ..generate.expansion import with_values
from ..limits import CHEAP_COST
from ..model import Executor, Step, Verdict
from ..oracle.expectation import Expectation
from ..settings import Settings

_EVERY = 3  # of the drawn cases that pass
_IN_A_BYTE = ("uint8", "int4", "uint4", "float4_e2m1fn")  # what an unsigned byte may hold


class CodeEdges(FollowUp):
    def __init__(self, executor: Executor, settings: Settings) -> None:
        self._domain, self._turns = executor.domain, itertools.count()
        self._rng = np.random.default_rng(derive_seed(settings.seed, executor.operator.name))

    def after(self, search: Search, step: Step, verdict: Verdict) -> None:
        if step.recipe is None or search.given is not None:
            return
        case, expectation = verdict.case, verdict.expectation
        formats, rng, forms = _formats(expectation), self._rng, self._domain.operator.arrays
        if not formats:
            return
        signed = {
            name: array
            for name, array in case.arrays.items()
            if array.dtype.name in FLOATS and forms[name].role == "values" and array.ndim
        }
        if not (signed and all(case.sizes.values())) or self._domain.cost(case.sizes) > CHEAP_COST:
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
            edge = with_values(self._domain, case, {name: values.clip(-limit, limit)})
            search.run(Step.of("code edges", edge))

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
