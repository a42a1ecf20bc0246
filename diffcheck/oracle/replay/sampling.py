"""Turns replays into tolerances. They only grow, so sampling stops once a result is explained."""

import contextlib
import functools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from ...dtypes import format_of, limits
from ..agreement import Expected, disagreeing, unjudged
from ..choices import Choices
from ..codes import expected_codes, half_ulp, stored_as
from ..contract import FLUSH, REFORMULATED, Arithmetic, default_accumulator
from .arrays import Arrays
from .gradients import GradientAllowance
from .noise import Noise
from .picking import Picker
from .recording import Recording
from .rough_noise import RoughNoise
from .values import InDoubt, Sample, distinct

_ROUGH_PASSES = 2
PASSES = _ROUGH_PASSES + 16  # of two samples each
PROVISIONAL_PASSES = _ROUGH_PASSES + 4  # one of each kind
CONFIRMING_PASSES = 48
_MARGINAL, _PLAIN, _BARELY = 8, 4, 2  # errors, in tolerances
_FEW = 64  # wrong elements
_SAFETY = 2  # times the largest deviation
_NEIGHBOURS = 3  # integers that samples spread further than this are counts, and may go further
_FLOOR = 2.0**26  # times the least normal number: a kernel's own steps may underflow sooner
_FIRST_SAMPLES = (Sample.BY_VALUE, Sample.INDEPENDENT, Sample.BY_VALUE, Sample.ALIKE)


class Sampler:
    """`variants` gives recordings in which one step on scalars is off by a rounding, or for True
    the one in which all are in float32. `own` gives the plain result of the reference itself, which
    no tolerance may reject."""

    def __init__(
        self,
        recording: Recording,
        arrays: Arrays,
        arithmetic: Arithmetic,
        names: Sequence[str],
        masks: Collection[str] = (),
        variants: Callable[[bool], Iterable[Recording]] | None = None,
        own: Callable[[], list[np.ndarray]] | None = None,
        choices: Choices | None = None,
        gradients: GradientAllowance | None = None,
    ) -> None:
        self._gradients = gradients
        self._recording, self._arrays, self.arithmetic = recording, arrays, arithmetic
        self._names, self._masks, self._variants = names, masks, variants
        self._own = None if arithmetic.contract.tolerance else own
        self._tried_float32 = variants is None
        self._choices, own_types = choices, dict(arithmetic.contract.outputs)
        outputs = zip(names, recording.dtypes, strict=True)
        self._formats = [format_of(own_types.get(name, dtype)) for name, dtype in outputs]
        self.passes = 0 if choices is None else _ROUGH_PASSES  # those would hide a key's error
        self.own_ratio = 0.0  # the reference's own error over the tolerance, once it is known
        self._values = self.exact(recording) if arithmetic.contract.tolerance else []
        self._deviations: list[Any] = [None] * len(names)  # or for codes, the least and the most
        self._extras: list[Any] = [None] * len(names)
        self._owed = [0.0] * len(names)
        self._factors: list[Any] = [1.0] * len(names)
        self._so_far: list[Expected] | None = None  # until any of those changes
        self._sample()

    @property
    def looped(self) -> bool:
        return self._recording.looped

    def expected(self) -> list[Expected]:
        expected = self.for_rounding()
        return self._gradients.applied(expected) if self._gradients else expected

    def for_rounding(self) -> list[Expected]:
        if self._so_far is None:
            self._so_far = [self._expected(place) for place in range(len(self._names))]
        return list(self._so_far)

    def settled(
        self, outputs: Sequence[np.ndarray] | None, provisional: bool = False
    ) -> list[Expected]:
        """Samples until `outputs` hold or are shown not to. Without any, in full."""
        expected = self.sampled_for(outputs, provisional)
        if self._own and (outputs is None or wrongness(expected, outputs)[0]):
            self._admit_own(expected)
            return self.expected()
        return expected

    def sampled_for(
        self, outputs: Sequence[np.ndarray] | None, provisional: bool = False
    ) -> list[Expected]:
        """As `settled`, without a look at the reference's own result."""
        while True:
            expected = self.expected()
            count, ratio = (1, math.inf) if outputs is None else wrongness(expected, outputs)
            # More samples may yet explain a few elements, or many by a little.
            is_near = ratio < (_MARGINAL if count <= _FEW else _BARELY)
            enough = CONFIRMING_PASSES if is_near else PASSES
            if count <= _FEW and any(storage.is_code for storage in self._formats):
                enough = CONFIRMING_PASSES  # a code has no tolerance to be nearly within
            if provisional:
                enough = PROVISIONAL_PASSES if ratio > _PLAIN else PASSES
            is_fixed = self.arithmetic.undecided or self.arithmetic.contract.tolerance
            if not count or self.passes >= enough or is_fixed:
                return expected
            del expected  # it would add to the peak of the next samples
            if self.passes > _ROUGH_PASSES and not self._tried_float32 and outputs is not None:
                self._admit_variants(in_float32=True)  # the usual need, at the price of one
                continue
            self.sample_up_to(min(self.passes + max(self.passes // 3, 1), enough))

    def sample_up_to(self, passes: int) -> None:
        if self.passes > _ROUGH_PASSES:
            self._admit_variants()
        while self.passes < passes and not self.arithmetic.undecided:
            self._sample()

    def exact(self, recording: Recording, alternative: int | None = None) -> list[np.ndarray]:
        noise = Noise(self._arrays, self.arithmetic, (), 0)
        noise.picker = Picker(self._choices, alternative) if self._choices else None
        return [self._arrays.to_numpy(v.samples[0]) for v in recording.replay(noise, self._masks)]

    def _sample(self) -> None:
        if self.arithmetic.contract.tolerance is not None:
            return
        samples = (_FIRST_SAMPLES[self.passes % len(_FIRST_SAMPLES)], Sample.INDEPENDENT)
        # The seed is the number of the pass, so that verdicts repeat.
        noise = (
            Noise(self._arrays, self.arithmetic, samples, self.passes)
            if self.passes >= _ROUGH_PASSES
            else RoughNoise(self._arrays, self.arithmetic, self.passes)
        )
        noise.looped = self._recording.looped
        noise.picker = Picker(self._choices) if self._choices else None
        self.passes, self._so_far = self.passes + 1, None
        library = self._arrays.library
        try:
            values = self._recording.replay(noise, self._masks)
        except InDoubt:
            self.arithmetic.undecided = self.arithmetic.met_a_tie = True
            self._choices = None
            self._values = self._values or self.exact(self._recording)
            return
        self._values = self._values or [self._arrays.to_numpy(v.samples[0]) for v in values]
        for place in reversed(range(len(values))):
            value = values.pop()
            exact, largest = value.samples[0], self._deviations[place]
            self._owed[place] = value.owed
            if self._formats[place].is_code:
                self._deviations[place] = self._hull(value.samples, largest)
                continue
            for sample in distinct(value.samples[1:]):
                deviation = self._distance(exact, sample)
                largest = deviation if largest is None else library.maximum(largest, deviation)
                del deviation
            self._deviations[place] = largest

    def _hull(self, samples: list[Any], before: Any) -> tuple[np.ndarray, np.ndarray]:
        seen = [self._arrays.to_numpy(x).astype(np.float64) for x in distinct(samples)]
        seen += before or ()
        return functools.reduce(np.minimum, seen), functools.reduce(np.maximum, seen)

    def _distance(self, exact: Any, sample: Any) -> Any:
        """NaN where the two do not compare."""
        distance = abs(sample - exact)
        if self._arrays.is_known_below(distance, math.inf):
            return distance
        alike = (sample == exact) | ((sample != sample) & (exact != exact))
        return self._arrays.library.where(alike, 0.0, distance)

    def _admit_codes(self, place: int, codes: np.ndarray) -> None:
        ends = (*self._deviations[place], codes.astype(np.float64))
        self._deviations[place] = np.min(ends, axis=0), np.max(ends, axis=0)

    def _admit_variants(self, in_float32: bool = False) -> None:
        """Python computes 1 - beta in float64, and a kernel need not."""
        variants, self._tried_float32 = self._variants, True
        if variants is None:
            return
        self._variants, self._extras = variants if in_float32 else None, [None] * len(self._names)
        self._so_far = None
        margin = _SAFETY + in_float32  # that very error in every element must pass in bulk too
        with contextlib.suppress(InDoubt):
            for recording in variants(in_float32):
                for place, other in enumerate(self.exact(recording)):
                    value = self._values[place]
                    if other.shape == value.shape and self._formats[place].is_code:
                        self._admit_codes(place, other)
                    elif other.shape == value.shape:
                        shift = np.nan_to_num(np.abs(other - value), posinf=0.0)
                        before = self._extras[place]
                        self._extras[place] = margin * shift + (0 if before is None else before)

    def _admit_own(self, expected: list[Expected]) -> None:
        """Where the reference itself errs by more, so may its kernel."""
        assert self._own is not None
        own, self._own, self._so_far = self._own(), None, None
        for place, (want, got) in enumerate(zip(expected, own, strict=True)):
            if self._formats[place].name != self._recording.dtypes[place]:
                continue  # the kernel's result is of another type
            wrong = disagreeing(want._replace(in_bulk=False), got)
            ratios = _ratios(want, got)
            lost = wrong & ~np.isfinite(ratios)
            worst = float(np.max(ratios, where=wrong & ~lost, initial=0.0))
            if self._formats[place].is_code:
                self._admit_codes(place, got)
                self.own_ratio = max(self.own_ratio, 1.0 * wrong.any())
                continue
            self.own_ratio = max(self.own_ratio, math.inf if lost.any() else worst)
            factor = max(_SAFETY * worst, _SAFETY if disagreeing(want, got).any() else 1.0)
            self.own_ratio = max(self.own_ratio, 1.0 * (factor > 1))
            self._factors[place] = np.where(lost, np.inf, factor) if lost.any() else factor

    def _expected(self, place: int) -> Expected:
        name, storage, value = self._names[place], self._formats[place], self._values[place]
        contract, undecided = self.arithmetic.contract, self.arithmetic.undecided
        if storage.is_code:
            return unjudged(self._codes(place)) if undecided else self._codes(place)
        if contract.tolerance is not None:
            tolerance = contract.tolerance[1] + contract.tolerance[0] * np.abs(value * 1.0)
            tolerance = np.where(np.isinf(value), 0.0, tolerance)
        elif undecided:
            tolerance = np.full(value.shape, np.inf)
        else:
            tolerance = self._tolerance(place, storage.name)
        if (nan := np.isnan(value)).any():
            tolerance = np.where(nan, 0.0 if contract.strict else np.inf, tolerance)
        # A whole run of ties may fall the other way.
        in_bulk = contract.tolerance is None and not self.arithmetic.rounds
        in_bulk &= place not in self._recording.excerpted  # chosen for their large errors
        return Expected(
            name, storage.name, value, np.asarray(tolerance), storage.largest, None, in_bulk
        )

    def _codes(self, place: int) -> Expected:
        name, storage, value = self._names[place], self._formats[place], self._values[place]
        wide, contract = value.astype(np.float64), self.arithmetic.contract
        low, high = self._deviations[place] or (wide, wide)
        if value.dtype.kind not in "biu" or storage.is_float:
            rtol, atol = contract.tolerance or (_SAFETY * self._owed[place], 0.0)
            reach = np.nan_to_num(np.abs(wide), posinf=0.0) * rtol + atol
            return expected_codes(name, storage, wide, low - reach, high + reach, contract.strict)
        span = high - low
        if not span.any():
            return stored_as(Expected(name, "", value, np.zeros(value.shape), np.inf), storage)
        further = span * (span > _NEIGHBOURS)
        self.arithmetic.met_a_tie |= bool(further.any())
        low, high = np.asarray(low - further), np.asarray(high + further)
        tolerance = np.asarray(np.maximum(high - wide, wide - low))
        return stored_as(Expected(name, "", value, tolerance, np.inf, bounds=(low, high)), storage)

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
            # An output that is exactly 0 here may be a difference of the others' terms there.
            np.maximum(spread, _largest(spread) or self._largest_deviation(), out=spread)
        wide = limits(default_accumulator(contract.accumulate))
        least = storage.smallest_normal / (storage.unit if contract.allows(FLUSH) else 1)
        least = max(least, wide.smallest_normal * _FLOOR / storage.unit)
        unit = storage.unit * (2 if self._recording.rounds_its_outputs else 1)
        tolerance = half_ulp(np.asarray(size + spread), least, unit)
        tolerance += spread
        if self.own_ratio:
            tolerance *= self._factors[place]
        if not tolerance.max(initial=0.0) <= storage.largest:
            tolerance[~(tolerance <= storage.largest)] = np.inf
            is_certain = np.isinf(value) & (spread <= storage.largest)
            tolerance[is_certain & np.isfinite(self._factors[place])] = 0.0
        return tolerance

    def _largest_deviation(self) -> float:
        floats = (d for d, f in zip(self._deviations, self._formats, strict=True) if not f.is_code)
        return _SAFETY * max(_largest(self._arrays.to_numpy(each)) for each in floats)


def _largest(values: np.ndarray) -> float:
    return float(np.max(values, where=np.isfinite(values), initial=0.0))


def _ratios(expected: Expected, got: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(got.astype(np.float64) - expected.value) / expected.tolerance)


def wrongness(expected: Sequence[Expected], outputs: Sequence[np.ndarray]) -> tuple[int, float]:
    """How many elements are wrong, and the worst one's error over its tolerance."""
    count, worst = 0, 0.0
    for want, got in zip(expected, outputs, strict=True):
        if (wrong := disagreeing(want, got)).any():
            ratios = np.nan_to_num(_ratios(want, got)[wrong], nan=np.inf)
            count, worst = count + ratios.size, max(worst, float(ratios.max()))
    return count, worst
