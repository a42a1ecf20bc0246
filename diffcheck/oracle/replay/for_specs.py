"""Where a numpy spec is replayed too, because its bound says too little or too much."""

import contextlib
import functools
from collections.abc import Sequence

import numpy as np

from ...dtypes import limits
from ...generate.case import Case
from ...generate.operator import Operator
from ...generate.watchdog import running_spec
from ..agreement import Expected
from ..bound.outputs import outputs_of
from ..contract import REFORMULATED, Arithmetic
from .arrays import Arrays
from .bias_limits import BiasLimits
from .jittered import Rerun
from .sampling import Sampler

_VACUOUS = 2.0**-8  # a typical element's tolerance over its value, beyond its own rounding
_GAIN = 8  # a replay replaces a bound only if it is so many times tighter
_DEEP = 4  # sums one after another; a matrix product counts as two


class SpecReplay:
    """Keeps `outputs`, which starts as the bound, the best that is known."""

    def __init__(
        self, operator: Operator, case: Case, arithmetic: Arithmetic, outputs: list[Expected]
    ) -> None:
        self._operator, self._case, self._arithmetic = operator, case, arithmetic
        self._outputs, self._bound = outputs, list(outputs)
        self._running = functools.partial(running_spec, f"the spec of {operator.name}", case.sizes)
        self._sampler: Sampler | None = None
        self._bias = BiasLimits(self._rerun(), Arrays(), arithmetic)
        self._replaced: list[bool] = [False] * len(outputs)
        self._widens = arithmetic.contract.allows(REFORMULATED)
        # A spec with marks has been fitted to the bound, and a replay would not see them.
        self._plain = not (
            arithmetic.marked or arithmetic.undecided or arithmetic.rounds or operator.laws
        )
        if self._plain and arithmetic.sums >= _DEEP:
            arithmetic.relevant.add(REFORMULATED)
            if any(_typical(e) > _VACUOUS + 2 * _unit(e) for e in outputs):
                pairs = zip(self._bound, self._started().expected(), strict=True)
                self._replaced = [_GAIN * _typical(new) < _typical(old) for old, new in pairs]
        if self._widens or any(self._replaced):
            self._combine(self._started().expected())

    def settle(self, outputs: Sequence[np.ndarray] | None, provisional: bool = False) -> None:
        if not self._widens and self._plain and self._arithmetic.exponentials > 1:
            self._widens = self._started().looped  # a recurrence, which kernels run in chunks
        if self._widens or any(self._replaced):
            with self._running():
                self._combine(self._started().settled(outputs, provisional))
        self._outputs[:] = self._bias.kept_in(self._outputs)
        if outputs is not None:
            # A spec that cannot be replayed has its bound.
            with self._running(), contextlib.suppress(Exception):
                self._outputs[:] = self._bias.added_to(self._outputs, outputs)

    def _rerun(self) -> Rerun:
        call = functools.partial(outputs_of, self._operator)
        return Rerun(call, self._case.arguments, [e.dtype for e in self._bound], None)

    def _started(self) -> Sampler:
        if self._sampler is None:
            names, own = [e.name for e in self._bound], Arithmetic(self._arithmetic.contract)
            with self._running():
                self._sampler = Sampler(self._rerun(), Arrays(), own, names)
        return self._sampler

    def _combine(self, replayed: list[Expected]) -> None:
        for place, (bound, replay) in enumerate(zip(self._bound, replayed, strict=True)):
            known = np.isfinite(replay.tolerance)
            if self._replaced[place]:
                tolerance = np.where(known, replay.tolerance, bound.tolerance)
            elif self._widens:
                tolerance = np.fmax(np.where(known, replay.tolerance, 0.0), bound.tolerance)
            else:
                continue
            self._outputs[place] = bound._replace(tolerance=np.asarray(tolerance), bounds=None)
            self._arithmetic.replayed = True


def _unit(expected: Expected) -> float:
    return limits(expected.dtype).unit if expected.value.dtype.kind == "f" else 0.0


def _typical(expected: Expected) -> float:
    shares = np.asarray(expected.tolerance / np.abs(expected.value * 1.0))
    shares = shares[np.isfinite(expected.value) & (expected.value != 0)]
    return float(np.median(shares)) if shares.size else 0.0
