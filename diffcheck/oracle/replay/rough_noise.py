"""A cheaper part of the noise model, for the first samples. Most results need no more.

It leaves out what only widens a tolerance in rare cases: flushes, overflows and coherent errors.
And a float32 rounding is not drawn, but carried along as a number until a step could magnify it.
"""

import math
from collections.abc import Sequence
from typing import Any

from ..contract import Arithmetic
from .arrays import Arrays
from .noise import Noise
from .rules import Step, Way
from .values import Function, Results, Sample, Value

_LARGEST_OWED = 2.0**-14
_MAGNIFYING = (Way.ADD, Way.FUNCTION)


class RoughNoise(Noise):
    def __init__(self, arrays: Arrays, arithmetic: Arithmetic, seed: int) -> None:
        super().__init__(arrays, arithmetic, (Sample.INDEPENDENT, Sample.INDEPENDENT), seed)
        self._flushing = None
        self._owed = 0.0

    def apply(self, step: Step, function: Function, operands: Sequence[Value]) -> list[Value]:
        self._owed = 0.0
        results = super().apply(step, function, operands)
        carried = [] if step.rule.way in _MAGNIFYING else [operand.owed for operand in operands]
        owed = math.hypot(self._owed, *carried) if self._owed else max(carried, default=0.0)
        if owed:
            for value in results:
                value.owed = owed
        return results

    def _inexact(
        self, step: Step, function: Function, operands: Sequence[Value], exact: Results, unit: float
    ) -> list[Results]:
        if step.rule.way is Way.SCALE and not step.rule.absolute:
            size = self._relative_error(step, unit)
            if size < _LARGEST_OWED:
                self._owed = size
                return self._in_each_sample(function, operands, exact)
        return super()._inexact(step, function, operands, exact, unit)

    def _jittered(self, operand: Value, x: Any, size: float, sample: int) -> Any:
        size = math.hypot(size, operand.owed)
        coarse = 2 ** (round(2 * math.log2(size)) / 2)  # few sizes, few pools
        return self._scaled(x, coarse, sample)

    def _rounded(
        self, step: Step, y: Any, unit: float, halves: bool, operands: int, sample: int
    ) -> Any:
        size = self._relative_error(step, unit)
        if size >= _LARGEST_OWED or step.rule.way is Way.CAST:
            return super()._rounded(step, y, unit, halves, operands, sample)
        self._owed = size
        return y

    def _saturating(self, step: Step, exact: Any, x: Any, sample: int) -> Any:
        return x

    def _overflow(self, exact: Any, dtype: str) -> Any:
        return super()._overflow(exact, dtype) if dtype == "float16" else None
