"""Finds the elements of each gradient that flow from a result that is NaN.

The reference may stop that NaN by a mask in its backward, and a correct kernel need not.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ..contract import Arithmetic, Contract
from .arrays import Arrays
from .noise import Function, Noise
from .recording import Recording
from .rules import SELECT, Step
from .values import InDoubt, Sample, Value


class _Spreading(Noise):
    """In its second sample the upstream gradient of a NaN is NaN, which no selection stops."""

    def __init__(
        self, arrays: Arrays, contract: Contract, seeds: Sequence[tuple[Any, Any]]
    ) -> None:
        super().__init__(arrays, Arithmetic(contract), (Sample.INDEPENDENT,), 0)
        self._seeds = seeds

    def given(self, array: np.ndarray, mask: bool = False) -> Value:
        x = self.arrays.wide(array)
        for upstream, is_nan in self._seeds:
            if upstream is array:
                return Value([x, self.arrays.library.where(is_nan, math.nan, x)])
        return Value([x, x])

    def apply(self, step: Step, function: Function, operands: Sequence[Value]) -> list[Value]:
        exact = function(*[operand.samples[0] for operand in operands])
        (results,) = self._in_each_sample(function, operands, exact)
        if step.rule is SELECT and step.dtype:
            for before, x in (operand.samples for operand in operands):
                if x is not before:
                    results = [self.arrays.library.where(x != x, math.nan, results[0])]
        return [Value(list(samples)) for samples in zip(exact, results, strict=True)]


def flowing_from_nan(
    recording: Recording,
    whole: Recording,
    arrays: Arrays,
    contract: Contract,
    upstream: Mapping[int, str],
    masks: Collection[str],
) -> list[np.ndarray]:
    """For each output of `recording`, which is `whole` or an excerpt of it. Empty if none does.

    `upstream` has, for the place of each result, the name of its upstream gradient.
    """
    results = whole.replay(Noise(arrays, Arithmetic(contract), (), 0), masks)
    exact = {name: results[place].samples[0] for place, name in upstream.items()}
    seeds = [(whole.arguments[name], x != x) for name, x in exact.items() if (x != x).any()]
    try:
        values = recording.replay(_Spreading(arrays, contract, seeds), masks) if seeds else []
    except InDoubt:
        return []
    return [np.isnan(arrays.to_numpy(value.samples[1])) for value in values]
