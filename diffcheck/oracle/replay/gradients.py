"""What a gradient is excused beyond rounding. It is worked out only once a kernel needs it."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from ...backends.convention import Convention
from ..agreement import Expected, disagreeing, unjudged
from ..contract import Arithmetic, Contract
from .arrays import Arrays
from .kinks import Kinks
from .noise import Noise
from .recording import Recording
from .rules import SELECT, Step
from .values import Function, InDoubt, Sample, Value

_NEAR = 32  # tolerances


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


class GradientAllowance:
    """`recording` is `whole`, or an excerpt of it."""

    def __init__(
        self,
        recording: Recording,
        whole: Recording,
        arrays: Arrays,
        contract: Contract,
        convention: Convention,
        masks: Collection[str],
    ) -> None:
        names, wanted = convention.outputs, convention.wanted if convention.upstream else ()
        self._second = range(len(names) - len(convention.second_derivatives), len(names))
        self._gradients = dict(enumerate(wanted, self._second.start - len(wanted)))
        self._second_kinks = Kinks(recording, arrays, contract, self._second, wanted, masks)
        self._has_no_second = False
        # For the place of each result, the name of its upstream gradient.
        self._upstream = {names.index(result): name for result, name in convention.upstream}
        self._recording, self._whole, self._arrays = recording, whole, arrays
        self._contract, self._masks = contract, masks
        self._from_nan: list[np.ndarray] | None = None
        self._kinks = Kinks(recording, arrays, contract, self._gradients, wanted, masks)

    def settled(
        self,
        for_rounding: Callable[[], list[Expected]],
        settle: Callable[[], list[Expected]],
        got: Sequence[np.ndarray] | None,
    ) -> list[Expected]:
        """What `settle` gives, once `applied` admits what it can of `got`."""
        if got is None or not self._gradients:
            return settle()
        if self._second and not self._explains(expected := for_rounding(), got, self._second):
            # Further samples explain most near misses, and cost less than a look for kinks.
            wider = [each._replace(tolerance=_NEAR * each.tolerance) for each in expected]
            is_near = self._explains(wider, got, range(len(got)))
            if is_near and self._explains(sampled := settle(), got, range(len(got))):
                return sampled
            # At a kink there is no second derivative, whatever autograd makes of it.
            has_nan = any(np.isnan(expected[place].value).any() for place in self._upstream)
            self._has_no_second = has_nan or self._second_kinks.has_any(expected)
        if self._explains(expected := for_rounding(), got, self._gradients):
            return settle()
        if self._from_nan is None:
            has_nan = any(np.isnan(expected[place].value).any() for place in self._upstream)
            may_flow = has_nan or self._recording is not self._whole
            self._from_nan = self._flowing_from_nan() if may_flow else []
        expected = self._without_nan(expected)
        if self._explains(expected, got, self._gradients):
            return settle()
        self._kinks.consider(expected, got)
        return self._kinks.refuting(settle(), for_rounding)

    @property
    def excuses_any(self) -> bool:
        return bool(self._from_nan) or self._kinks.admits_any or self._has_no_second

    def applied(self, expected: list[Expected]) -> list[Expected]:
        if self._has_no_second:
            expected = [unjudged(e) if n in self._second else e for n, e in enumerate(expected)]
        return self._kinks.admitting(self._without_nan(expected))

    def _explains(
        self, expected: list[Expected], got: Sequence[np.ndarray], places: Iterable[int]
    ) -> bool:
        return not any(disagreeing(expected[place], got[place]).any() for place in places)

    def _flowing_from_nan(self) -> list[np.ndarray]:
        """For each output, the elements that flow from a result that is NaN. Empty if none does.

        The reference may stop that NaN by a mask in its backward, and a correct kernel need not.
        """
        whole, arrays, contract, masks = self._whole, self._arrays, self._contract, self._masks
        results = whole.replay(Noise(arrays, Arithmetic(contract), (), 0), masks)
        exact = {name: results[place].samples[0] for place, name in self._upstream.items()}
        seeds = [(whole.arguments[name], x != x) for name, x in exact.items() if (x != x).any()]
        if not seeds:
            return []
        try:
            values = self._recording.replay(_Spreading(arrays, contract, seeds), masks)
        except InDoubt:
            return []
        return [np.isnan(arrays.to_numpy(value.samples[1])) for value in values]

    def _without_nan(self, expected: list[Expected]) -> list[Expected]:
        if not self._from_nan:
            return expected
        return [
            want._replace(tolerance=np.where(flows, np.inf, want.tolerance))
            if place in self._gradients
            else want
            for place, (want, flows) in enumerate(zip(expected, self._from_nan, strict=True))
        ]
