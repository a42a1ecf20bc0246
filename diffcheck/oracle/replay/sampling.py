"""Turns replays into tolerances. They only grow, so sampling stops once a result is explained."""

import contextlib
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from ...dtypes import FLOATS, limits
from ..agreement import Expected, disagreeing
from ..contract import FLUSH, REFORMULATED, Arithmetic
from .arrays import Arrays
from .lanes import InDoubt, Lane
from .noise import Noise
from .recording import Recording
from .rough_noise import RoughNoise

_ROUGH_PASSES = 2
PASSES = _ROUGH_PASSES + 16  # of two samples each
_HURRIED_PASSES = _ROUGH_PASSES + 4
_CONFIRMING_PASSES = 48
_GROSS, _MARGINAL, _BARELY = 30, 8, 2  # errors, in tolerances
_FEW = 64  # wrong elements
_SAFETY = 2  # times the largest deviation
_EXPONENT_BITS = np.uint64(0x7FF0_0000_0000_0000)
_FLOOR = 2.0**26  # times the least normal number: a kernel's own steps may underflow sooner
_FIRST_LANES = (Lane.BY_VALUE, Lane.INDEPENDENT, Lane.BY_VALUE, Lane.ALIKE)


class Sampler:
    """`variants` gives recordings in which a scalar is off by a rounding. `own` gives the plain
    result of the reference itself, which no tolerance may reject."""

    def __init__(
        self,
        recording: Recording,
        arrays: Arrays,
        arithmetic: Arithmetic,
        names: Sequence[str],
        masks: Collection[str] = (),
        variants: Callable[[], Iterable[Recording]] = tuple,
        own: Callable[[], list[np.ndarray]] | None = None,
    ) -> None:
        self._recording, self._arrays, self.arithmetic = recording, arrays, arithmetic
        self._names, self._masks, self._variants, self._own = (
            names,
            masks,
            variants,
            None if arithmetic.contract.tolerance else own,
        )
        self.passes = 0
        self.own_ratio = 0.0  # the reference's own error over the tolerance, once it is known
        self._values = self._exact(recording) if arithmetic.contract.tolerance else []
        self._deviations: list[Any] = []
        self._extras: list[Any] = [None] * len(names)
        self._owed = [0.0] * len(names)
        self._factors: list[Any] = [1.0] * len(names)
        self._sample()

    @property
    def looped(self) -> bool:
        return self._recording.looped

    def expected(self) -> list[Expected]:
        return [self._expected(place) for place in range(len(self._names))]

    def settled(
        self, outputs: Sequence[np.ndarray] | None, hurried: bool = False
    ) -> list[Expected]:
        """Samples until `outputs` hold or are shown not to. Without any, in full."""
        expected = self.sampled_for(outputs, hurried)
        if self._own and (outputs is None or _wrongness(expected, outputs)[0]):
            self._admit_own(expected)
            return self.expected()
        return expected

    def sampled_for(
        self, outputs: Sequence[np.ndarray] | None, hurried: bool = False
    ) -> list[Expected]:
        """As `settled`, without a look at the reference's own result."""
        while True:
            expected = self.expected()
            count, ratio = (1, math.inf) if outputs is None else _wrongness(expected, outputs)
            # More samples may yet explain a few elements, or many by a little.
            enough = (
                _CONFIRMING_PASSES if ratio < (_MARGINAL if count <= _FEW else _BARELY) else PASSES
            )
            if hurried:
                enough = _HURRIED_PASSES if ratio > _GROSS else PASSES
            if (
                not count
                or self.passes >= enough
                or self.arithmetic.undecided
                or self.arithmetic.contract.tolerance
            ):
                return expected
            del expected  # it would add to the peak of the next samples
            if self.passes > _ROUGH_PASSES:
                self._admit_variants()
            for _ in range(min(max(self.passes // 3, 1), enough - self.passes)):
                self._sample()

    def _exact(self, recording: Recording) -> list[np.ndarray]:
        noise = Noise(self._arrays, self.arithmetic, (), 0)
        return [self._arrays.to_numpy(v.lanes[0]) for v in recording.replay(noise, self._masks)]

    def _sample(self) -> None:
        if self.arithmetic.contract.tolerance is not None:
            return
        lanes = (_FIRST_LANES[self.passes % len(_FIRST_LANES)], Lane.INDEPENDENT)
        noise = (
            Noise(self._arrays, self.arithmetic, lanes, self.passes)
            if self.passes >= _ROUGH_PASSES
            else RoughNoise(self._arrays, self.arithmetic, self.passes)
        )
        noise.looped = self._recording.looped
        self.passes += 1
        library = self._arrays.library
        try:
            values = self._recording.replay(noise, self._masks)
        except InDoubt:
            self.arithmetic.undecided = self.arithmetic.met_a_tie = True
            self._values = self._values or self._exact(self._recording)
            return
        self._values = self._values or [self._arrays.to_numpy(v.lanes[0]) for v in values]
        self._deviations = self._deviations or [None] * len(values)
        for place in reversed(range(len(values))):
            value = values.pop()
            exact, largest = value.lanes[0], self._deviations[place]
            self._owed[place] = value.owed
            for lane in {id(lane): lane for lane in value.lanes[1:]}.values():
                deviation = self._distance(exact, lane)
                largest = deviation if largest is None else library.maximum(largest, deviation)
                del deviation
            self._deviations[place] = largest

    def _distance(self, exact: Any, lane: Any) -> Any:
        """NaN where the two do not compare."""
        if not self._arrays.is_inexact(exact):
            return self._arrays.nonzero(exact != lane)
        distance = abs(lane - exact)
        if self._arrays.peak(distance) < math.inf:
            return distance
        alike = (lane == exact) | ((lane != lane) & (exact != exact))
        return self._arrays.library.where(alike, 0.0, distance)

    def _admit_variants(self) -> None:
        """Python computes 1 - beta in float64, and a kernel need not."""
        variants, self._variants = self._variants, tuple
        with contextlib.suppress(InDoubt):
            for recording in variants():
                for place, other in enumerate(self._exact(recording)):
                    value = self._values[place]
                    if other.shape == value.shape and value.dtype.kind == "f":
                        shift = np.nan_to_num(np.abs(other - value), posinf=0.0)
                        before = self._extras[place]
                        self._extras[place] = _SAFETY * shift + (0 if before is None else before)

    def _admit_own(self, expected: list[Expected]) -> None:
        """Where the reference itself errs by more, so may its kernel."""
        assert self._own is not None
        own, self._own = self._own(), None
        for place, (want, got) in enumerate(zip(expected, own, strict=True)):
            wrong = disagreeing(want._replace(in_bulk=False), got)
            ratios = _ratios(want, got)
            lost = wrong & ~np.isfinite(ratios)
            worst = float(np.max(ratios, where=wrong & ~lost, initial=0.0))
            self.own_ratio = max(self.own_ratio, math.inf if lost.any() else worst)
            factor = max(_SAFETY * worst, _SAFETY if disagreeing(want, got).any() else 1.0)
            self.own_ratio = max(self.own_ratio, 1.0 * (factor > 1))
            self._factors[place] = np.where(lost, np.inf, factor) if lost.any() else factor

    def _expected(self, place: int) -> Expected:
        name, dtype, value = self._names[place], self._recording.dtypes[place], self._values[place]
        contract, largest = (
            self.arithmetic.contract,
            limits(dtype).largest if dtype in FLOATS else np.inf,
        )
        if contract.tolerance is not None:
            tolerance = (contract.tolerance[1] + contract.tolerance[0] * np.abs(value * 1.0)) * (
                dtype in FLOATS
            )
            tolerance = np.where(np.isinf(value), 0.0, tolerance)
        elif self.arithmetic.undecided:
            tolerance = np.full(value.shape, np.inf)
        elif dtype not in FLOATS:
            doubt = (self._arrays.to_numpy(self._deviations[place]) != 0) | np.isinf(
                self._factors[place]
            )
            self.arithmetic.met_a_tie |= bool(doubt.any())
            tolerance = np.where(doubt, np.inf, 0.0)
        else:
            tolerance = self._tolerance(place, dtype)
        if dtype in FLOATS and (nan := np.isnan(value)).any():
            tolerance = np.where(nan, 0.0 if contract.strict else np.inf, tolerance)
        in_bulk = dtype in FLOATS and contract.tolerance is None
        return Expected(name, dtype, value, np.asarray(tolerance), largest, None, in_bulk)

    def _tolerance(self, place: int, dtype: str) -> np.ndarray:
        contract, storage, value = self.arithmetic.contract, limits(dtype), self._values[place]
        # The largest of few samples falls short of the largest of many.
        shortfall = math.sqrt(max(math.log(2 * PASSES) / math.log(2 * self.passes), 1))
        spread = self._arrays.to_numpy(self._deviations[place]) * (_SAFETY * shortfall)
        spread, size = np.asarray(spread), np.abs(value)
        if self._owed[place]:
            spread += np.minimum(size, storage.largest) * (_SAFETY * self._owed[place])
        if self._extras[place] is not None:
            spread += self._extras[place]
        if contract.allows(REFORMULATED):
            np.maximum(spread, np.max(spread, where=np.isfinite(spread), initial=0.0), out=spread)
        # Half an ulp of the output type, from the exponent of the farthest allowed value.
        tolerance = np.asarray(size + spread)
        tolerance.view(np.uint64)[...] &= _EXPONENT_BITS
        wide = limits("float64" if contract.accumulate == "float64" else "float32")
        least = storage.smallest_normal / (storage.unit if contract.allows(FLUSH) else 1)
        np.maximum(
            tolerance, max(least, wide.smallest_normal * _FLOOR / storage.unit), out=tolerance
        )
        tolerance *= storage.unit * (2 if self._recording.rounds_its_outputs else 1)
        tolerance += spread
        if self.own_ratio:
            tolerance *= self._factors[place]
        if not tolerance.max(initial=0.0) <= storage.largest:
            tolerance[~(tolerance <= storage.largest)] = np.inf
            tolerance[
                np.isinf(value) & (spread <= storage.largest) & np.isfinite(self._factors[place])
            ] = 0.0
        return tolerance


def _ratios(expected: Expected, got: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(got.astype(np.float64) - expected.value) / expected.tolerance)


def _wrongness(expected: Sequence[Expected], outputs: Sequence[np.ndarray]) -> tuple[int, float]:
    """How many elements are wrong, and the worst one's error over its tolerance."""
    count, worst = 0, 0.0
    for want, got in zip(expected, outputs, strict=True):
        if (wrong := disagreeing(want, got)).any():
            ratios = np.nan_to_num(_ratios(want, got)[wrong], nan=np.inf)
            count, worst = count + ratios.size, max(worst, float(ratios.max()))
    return count, worst
