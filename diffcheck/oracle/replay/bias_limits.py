"""Measures how far the mean error of a correct 16-bit kernel may be from 0.

Some roundings do not average out: those of a constant, of a row's sum, of equal values, and of a
term too small to move its sum. So the reference is replayed with real 16-bit roundings.
"""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from ...dtypes import is_16_bit, limits
from ..agreement import Bias, Expected, directed_rounding, disagreeing, mean_errors
from ..bias import may_be_biased, rounding_type, testable, tested_positions
from ..contract import Arithmetic
from ..points import Point
from .arrays import Arrays
from .noise import Noise
from .recording import Recording
from .rules import EXP, TANH, Step, Way
from .values import Function, InDoubt, Results, Sample, Value

_PASSES = 12  # of two samples each
_SAFETY = 2  # times the largest mean error of a sample
_NOISIEST = 1 / 16  # an element that rounding moves by a larger share says nothing of bias
_TF32_LOSS = 0.72 * 2.0**-11  # what truncation to TF32 takes off, on average


class RealRounding(Noise):
    """Any step may really round to `dtype`. All float32 errors have one sign.

    Errors of a known size are put in at 1 / _SAFETY of it, as the limit multiplies them back.
    """

    def __init__(
        self, arrays: Arrays, arithmetic: Arithmetic, samples: int, seed: int, dtype: str
    ) -> None:
        super().__init__(arrays, arithmetic, [Sample.ALIKE] * samples, seed)
        self._dtype, self._root = dtype, self
        self._share_rounded = self._random.choice([1.0, 0.6])
        self._share_rescaled = self._random.choice([0.0, 0.5, 1.0])
        self.may_use_tf32 = False  # an operand of a matrix product has bits that TF32 would cut

    def alone(self, sample: int) -> Noise:
        seed = self._random.getrandbits(32)
        noise = RealRounding(self.arrays, self.arithmetic, min(sample, 1), seed, self._dtype)
        noise.looped, noise.apart, noise._root = self.looped, True, self
        return noise

    def _unit_of(self, step: Step, storage: str | None) -> float:
        return self._unit

    def _at_a_point(self, point: Point, operand: Value, exact: Any) -> Value:
        samples = [exact, *(self._stored(x * 1) for x in operand.samples[1:])]
        return Value(samples, operand.storage, False, operand.in_backward)

    def _operand(self, step: Step, operand: Value, sample: int) -> Any:
        x = operand.samples[sample]
        if not self.arrays.is_real(x) or operand.binary:
            return x
        if step.rule.way is Way.MATRIX:
            if (self.arrays.stored(x, self._dtype) != x).any():
                self._root.may_use_tf32 = True
                x = x * (1 - _TF32_LOSS / _SAFETY)
            return self._stored(x)
        if math.prod(x.shape) == 1:
            x = x + self._constant_error(x)
        if step.rule is EXP or step.rule is TANH:  # as exp2(x * log2(e)), with that rounded
            log2e = math.log2(math.e)
            x = x * (1 + (float(np.array(log2e).astype(self._dtype)) / log2e - 1) / _SAFETY)
        return super()._operand(step, Value([x] * (sample + 1), operand.storage), sample)

    def _inexact(
        self, step: Step, function: Function, operands: Sequence[Value], exact: Results, unit: float
    ) -> list[Results]:
        samples = super()._inexact(step, function, operands, exact, unit)
        way, constant = step.rule.way, None
        if len(operands) == len(exact) == 1 and self.arrays.is_real(exact[0]):
            # A Python number is no operand, but shows in what the step makes of 1 or of 0.
            x = operands[0].samples[0]
            if way is Way.ADD:
                constant = function(self.arrays.library.zeros_like(x))[0]
            elif way is Way.SCALE:
                constant = function(self.arrays.library.ones_like(x))[0]
            elif way is Way.MEAN and step.terms:
                constant = self.arrays.library.ones_like(exact[0]) / step.terms

        def rounded(y: Any) -> Any:
            if not self.arrays.is_real(y):
                return y
            if constant is not None:
                error = self._constant_error(constant)
                y = y + error if way is Way.ADD else y + y * error / (constant + (constant == 0))
            if way in (Way.SUM, Way.MATRIX):  # tensor cores truncate, so a sum may lose throughout
                y = y * (1 - self._random.random() * step.terms * self._unit / 4)
            return self._stored(y)

        return [[rounded(y) for y in results] for results in samples]

    def _constant_error(self, constant: Any) -> Any:
        size = self._random.choice([-1, 1]) * limits(self._dtype).unit / _SAFETY
        is_exact = self.arrays.stored(constant, self._dtype) == constant
        return self.arrays.library.where(is_exact, 0.0, constant * size)

    def _stored(self, y: Any) -> Any:
        """A kernel may round the same quantity at another scale, and so the other way."""
        random = self._random
        if random.random() >= self._share_rounded:
            return y
        scale = 2 ** random.uniform(-4, 0) if random.random() < self._share_rescaled else 1.0
        return self.arrays.stored(y * scale, self._dtype) / scale


class BiasLimits:
    """`own` and `variants` are as for `Sampler`. It replays only for a biased-looking result."""

    def __init__(
        self,
        recording: Recording,
        arrays: Arrays,
        arithmetic: Arithmetic,
        masks: Collection[str] = (),
        variants: Callable[[bool], Iterable[Recording]] | None = None,
        own: Callable[[], list[np.ndarray]] | None = None,
    ) -> None:
        self._recording, self._arrays, self._arithmetic = recording, arrays, arithmetic
        self._masks, self._variants, self._own = masks, variants, own
        self._found: list[Bias | None] | None = None

    def added_to(
        self, expected: list[Expected], outputs: Sequence[np.ndarray] | None
    ) -> list[Expected]:
        """With a test for bias, if `outputs` call for one. Without any, wherever one applies."""
        if self._arithmetic.met_a_tie:
            return expected
        if self._found is None and (outputs is None or self._is_needed(expected, outputs)):
            try:
                self._found = self._measured(expected)
            except InDoubt:  # rounding may send the reference down another path
                self._found = [None] * len(expected)
        return self.kept_in(expected)

    def kept_in(self, expected: list[Expected]) -> list[Expected]:
        """With what has been measured so far."""
        if self._found is None:
            return expected
        return [e._replace(bias=bias) for e, bias in zip(expected, self._found, strict=True)]

    def _is_needed(self, expected: list[Expected], outputs: Sequence[np.ndarray]) -> bool:
        return may_be_biased(expected, outputs, self._arithmetic) and not any(
            disagreeing(*pair).any() for pair in zip(expected, outputs, strict=True)
        )

    def _measured(self, expected: list[Expected]) -> list[Bias | None]:
        types = [rounding_type(e, self._arithmetic) for e in expected]
        for place in self._recording.excerpted:  # chosen for their large errors
            types[place] = None
        found: list[Bias | None] = [None] * len(expected)
        positions = [tested_positions(e.value.size) for e in expected]
        for dtype in sorted(set(filter(None, types))):
            samples, may_use_tf32 = self._samples(dtype, positions)
            own = self._own() if self._own else None
            shifts = self._scalar_shifts(positions)
            for place in (place for place, each in enumerate(types) if each == dtype):
                want, at = expected[place], positions[place]
                errors = [sample[place] for sample in samples]
                # TF32 truncates to just the bits of a float16.
                nearest = is_16_bit(want.dtype) and not (may_use_tf32 and want.dtype == "float16")
                if own is not None:
                    values, got = want.value.flat[at], own[place].flat[at].astype(np.float64)
                    errors.append(got - values)
                    nearest = nearest and not directed_rounding(values, got, want.dtype)
                moved = [shift[place] for shift in shifts]
                found[place] = _bias(want, at, np.array(errors), moved, dtype, nearest)
        return found

    def _samples(
        self, dtype: str, positions: list[np.ndarray]
    ) -> tuple[list[list[np.ndarray]], bool]:
        samples, may_use_tf32 = [], False
        for seed in range(_PASSES):
            arithmetic = Arithmetic(self._arithmetic.contract)
            noise = RealRounding(self._arrays, arithmetic, 2, seed, dtype)
            noise.looped = self._recording.looped
            exact, *noisy = self._replayed(self._recording, noise, positions)
            samples += [[x - y for x, y in zip(sample, exact, strict=True)] for sample in noisy]
            may_use_tf32 |= noise.may_use_tf32
        return samples, may_use_tf32

    def _scalar_shifts(self, positions: list[np.ndarray]) -> list[list[np.ndarray]]:
        """What it changes if a kernel computes with its scalars in float32."""
        if self._variants is None:
            return []
        noise = Noise(self._arrays, Arithmetic(self._arithmetic.contract), (), 0)
        (exact,) = self._replayed(self._recording, noise, positions)
        shifts = []
        for in_float32 in (True, False):
            for recording in self._variants(in_float32):
                try:
                    (other,) = self._replayed(recording, noise, positions)
                except IndexError:  # a scalar decides the shape of a result
                    raise InDoubt from None
                shifts.append([x - y for x, y in zip(other, exact, strict=True)])
        return shifts

    def _replayed(
        self, recording: Recording, noise: Noise, positions: list[np.ndarray]
    ) -> list[list[np.ndarray]]:
        """By sample and output, the values at those positions."""
        pairs = list(zip(recording.replay(noise, self._masks), positions, strict=True))
        to_numpy = self._arrays.to_numpy
        return [
            [to_numpy(value.samples[sample]).flat[at].astype(np.float64) for value, at in pairs]
            for sample in (0, *noise.noisy)
        ]


def _bias(
    expected: Expected,
    positions: np.ndarray,
    errors: np.ndarray,
    shifts: list[np.ndarray],
    dtype: str,
    nearest: bool,
) -> Bias | None:
    """`errors` has a row for each sample. The `shifts` may all come at once."""
    values, unit = expected.value.flat[positions], limits(dtype).unit
    with np.errstate(all="ignore"):
        noise = np.sqrt(np.mean((errors / values) ** 2, axis=0))
    kept = testable(expected, positions) & (noise < _NOISIEST) & np.isfinite(sum(shifts, values))
    if not kept.any():
        return None
    weights = 1 / (noise[kept] ** 2 + unit**2 / 4)

    def means(error: np.ndarray) -> np.ndarray:
        return np.abs([mean for mean, _ in mean_errors(values[kept], error[kept], weights)])

    # One rounding more is for a constant that the kernel has and the reference does not.
    scale, offset = unit + _SAFETY * (np.max([*map(means, errors)], 0) + sum(map(means, shifts)))
    return Bias(positions[kept], weights, float(scale), float(offset), nearest)
