"""The noise model: what any correct kernel may do to one step."""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ...dtypes import ALL_FLOATS, FLOAT8, is_16_bit, limits, name_of
from ..bound.elementwise import HARDWARE_TANH
from ..bound.sums import TF32_UNIT, float8_sums, operand_unit
from ..contract import FAST_MATH, FLUSH, INTERMEDIATES, Arithmetic, default_accumulator
from ..points import Point
from . import opaque
from .arrays import POOL, Arrays
from .jumps import before_truncation, breaks_a_tie, finite, pushed, selected, stays_whole
from .picking import PUSH, Picker
from .quantising import error_of_terms
from .rules import EXP, FACTORISATION, MULTIPLY, ROUND, RULES, TANH, TO_CODE, Rule, Step, Way
from .sum_terms import counted_terms
from .values import Function, InDoubt, Results, Sample, Value

_ROUNDING = 1.5  # units; as a root mean square, nearly three times what a real rounding has
_ARGUMENT_UNITS = 3  # a function's argument may be scaled first, as by log2(e)
_FLUSH_MARGIN = 2.0**10  # a kernel's own intermediate may be so much smaller, and underflow
_OVERFLOW_MARGIN = 2.0**-8  # or so much larger
_STEEP, _OVERFLOWING = 0.5, 40  # errors in the argument of exp
_PRESCALED = 16  # a kernel may scale an operand down before it rounds it, as by 1 / sqrt(d)
_CARRIED_UNITS = 64  # a recurrence's factors may be multiplied by adding their logarithms
_LONGEST_CHUNK = 256
_MASK = 1e6  # an exponent past this stands for -inf
_HIDDEN = (Way.OPAQUE, Way.SOLVE)


class Noise:
    def __init__(
        self, arrays: Arrays, arithmetic: Arithmetic, samples: Sequence[Sample], seed: int
    ) -> None:
        self.arrays, self.arithmetic = arrays, arithmetic
        self.looped = False  # the computation is a loop, which a kernel may run in chunks
        self.picker: Picker | None = None  # without one, ties fall as they do in the exact sample
        self.rounded = False  # some step so far has given whole numbers
        self.apart = False  # each sample is a run of its own, so its operands only seem exact
        self._kinds, self.noisy = (None, *samples), range(1, len(samples) + 1)
        self._seed, self._random = seed, random.Random(seed)
        self._drift = self._random.choice([-1, 1])
        self._flushing = 1 if len(samples) > 1 or seed % 2 else None
        self._odd = random.Random(-seed).getrandbits(62) * 2 + 1
        self._subsets = random.Random(~seed)
        self._exponents: dict[tuple[int, ...], Any] = {}
        contract = self._contract = arithmetic.contract
        self._unit, self._accumulator = arithmetic.sum_unit, limits(contract.accumulate)
        self._wide = limits(default_accumulator(contract.accumulate))
        self._least = self._wide.smallest_normal * _FLUSH_MARGIN
        self._quantises = bool(samples and arithmetic.quantises)  # known from the second pass on
        self._everywhere = contract.allows(INTERMEDIATES) and is_16_bit(contract.dtype)

    def alone(self, sample: int) -> "Noise":
        """The same model with only one of its noisy samples, or for sample 0 with none."""
        kinds = [kind for kind in self._kinds[sample : sample + 1] if kind is not None]
        noise = Noise(self.arrays, self.arithmetic, kinds, self._random.getrandbits(32))
        noise.looped, noise.apart = self.looped, True
        return noise

    def given(self, array: np.ndarray, mask: bool = False) -> Value:
        """An input, which is exact."""
        dtype, samples = name_of(array.dtype), [self.arrays.given(array)] * len(self._kinds)
        if dtype not in ALL_FLOATS:
            return Value(samples, None, dtype == "bool")
        self.arithmetic.has_float8 |= dtype in FLOAT8
        if self.noisy and self._flushing:
            least = self._contract.flushed_below(dtype) or self._wide.smallest_normal
            if self.arrays.has_tiny_values(array, samples[0], least):
                samples[1] = self.arrays.flushed(samples[0], least)
        binary = mask and self._is_binary(samples[0])
        return Value(samples, dtype if is_16_bit(dtype) else None, binary)

    def constant(self, wide: Any) -> Value:
        single = math.prod(wide.shape) == 1 and not self.arrays.is_complex(wide)
        return Value([wide] * len(self._kinds), None, single and float(wide.sum()) in (0, 1))

    def agreed(self, value: Value) -> Any:
        """A number that control flow depends on."""
        first, *others = (sample.item() for sample in value.samples)
        if any(other != first for other in others):
            raise InDoubt
        return first

    def apply(self, step: Step, function: Function, operands: Sequence[Value]) -> list[Value]:
        """`function` takes one sample of each operand, and returns the step's results."""
        exact = function(*[operand.samples[0] for operand in operands])
        if step.selecting is not None and math.prod(exact[-1].shape):
            self.arithmetic.selects = True
            return selected(self.arrays, self.picker, step.selecting, operands[0], exact)
        if step.point is not None:
            return [self._at_a_point(step.point, operands[0], exact[0])]
        way, storage, in_backward, binary, routed = step.rule.way, None, False, True, False
        for operand in operands:  # in one loop, as this runs for every step of every sample
            storage, in_backward = storage or operand.storage, in_backward or operand.in_backward
            binary, routed = binary and operand.binary, routed or operand.routed
        if in_backward and not step.inside:
            step = step._replace(inside=True)
        binary = binary and self._stays_binary(step, exact)
        if way in (Way.JUMP, Way.CHOICE) or (way is Way.CAST and step.dtype is None):
            others = self._at_a_jump(step.rule, function, operands, exact)
        elif way is Way.EXACT or step.dtype is None or binary:
            others = self._in_each_sample(function, operands, exact)
        elif self.noisy:
            others = self._inexact(step, function, operands, exact, self._unit_of(step, storage))
        else:
            others = []
        if way is Way.CAST and step.dtype and not storage and _is_shared(operands):
            binary = binary or self._is_binary(exact[0])
        routed = routed or breaks_a_tie(self.arrays, operands, exact, others)
        results = [
            Value(list(samples), storage, binary, in_backward, routed)
            for samples in zip(exact, *others, strict=True)
        ]
        if self.noisy and len(results) == 1:
            results[0].whole = stays_whole(self.arrays, step.rule, operands, exact[0])
        if self._quantises and len(results) == 1:
            spread = error_of_terms(step, function, operands, results[0])
            if spread is not None:
                samples = results[0].samples
                samples[1:] = [self._shifted(samples[n], spread, n) for n in self.noisy]
        return results

    def _is_binary(self, x: Any) -> bool:
        return not self.arrays.is_complex(x) and bool(((x == 0) | (x == 1)).all())

    def _stays_binary(self, step: Step, exact: Results) -> bool:
        simple = step.rule.way in (Way.EXACT, Way.CAST, Way.ADD) or step.rule is MULTIPLY
        return simple and len(exact) == 1 and self._is_binary(abs(exact[0] * 1))

    def _in_each_sample(
        self, function: Function, operands: Sequence[Value], exact: Results
    ) -> list[Results]:
        if _is_shared(operands):
            return [exact for _ in self.noisy]
        return [function(*[operand.samples[n] for operand in operands]) for n in self.noisy]

    def _at_a_point(self, point: Point, operand: Value, exact: Any) -> Value:
        arrays, samples = self.arrays, [exact, *(sample * 1 for sample in operand.samples[1:])]
        result = Value(samples, operand.storage, False, operand.in_backward)
        # A matrix as wide as the block may only be a small example of longer rows.
        self.arithmetic.cut_into_blocks |= len(exact.shape) > 2 and exact.shape[-1] == point.per
        if not point.counts(self.arithmetic):
            return result
        if point.to is not None:
            result.quantised = arrays.beside(point.error(np.abs(arrays.to_numpy(exact))), exact)
        for sample in self.noisy:
            x = samples[sample]
            if point.to is None:
                size = _ROUNDING * limits(self._contract.dtype).unit
                samples[sample] = self._scaled(x, size, sample)
            elif self._kinds[sample] is Sample.BY_VALUE and self._seed % 4 == 0:
                # The real thing errs with one sign where small values share a scale with a large.
                samples[sample] = arrays.beside(point.applied(arrays.to_numpy(x)), x)
            else:
                samples[sample] = self._shifted(x, result.quantised, sample)
        return result

    def _at_a_jump(
        self, rule: Rule, function: Function, operands: Sequence[Value], exact: Results
    ) -> list[Results]:
        way, arithmetic, inexact = rule.way, self.arithmetic, self.arrays.is_inexact
        self.rounded |= way is Way.JUMP and rule is not TO_CODE and inexact(exact[0])
        arithmetic.rounds |= rule in (ROUND, TO_CODE)
        arithmetic.has_float8 |= rule is TO_CODE
        of_floats = bool(operands) and inexact(operands[0].samples[0])
        if way is Way.CAST and of_floats and "bool" not in str(exact[0].dtype):
            x, rounded = operands[0], self.rounded
            return [function(before_truncation(self.arrays, x, n, rounded)) for n in self.noisy]
        loose = of_floats and (rule is TO_CODE or (rule is ROUND and self.apart))
        if (_is_shared(operands) and not loose) or (way is Way.CHOICE and all(map(inexact, exact))):
            return self._in_each_sample(function, operands, exact)
        moved = [function(*[self._at_the_edge(rule, o, n) for o in operands]) for n in self.noisy]
        if way is not Way.CHOICE:
            return moved
        plain = self._in_each_sample(function, operands, exact)
        return [
            [value if inexact(value) else position for value, position in zip(*pair, strict=True)]
            for pair in zip(plain, moved, strict=True)
        ]

    def _at_the_edge(self, rule: Rule, operand: Value, sample: int) -> Any:
        x, unit = pushed(self.arrays, operand, sample), self.arithmetic.function_unit
        if rule.relative and self.arrays.is_inexact(x):
            return self._scaled(x, rule.relative * unit, sample)
        if rule.absolute and self.arrays.is_inexact(x):
            return self._shifted(x, rule.absolute * unit, sample)
        return x

    def _inexact(
        self, step: Step, function: Function, operands: Sequence[Value], exact: Results, unit: float
    ) -> list[Results]:
        """The noisy samples of a step that rounds its results by `unit`."""
        assert step.dtype is not None
        own = step.dtype if limits(step.dtype).unit > self._unit else self._contract.accumulate
        halves = "float16" in (own, self._contract.dtype if self._everywhere else None)
        spreads = self._spreads(step, function, operands, exact)
        overflows = [self._overflow(y, own) for y in exact]
        exponents = self._running_exponents(operands[0]) if self._is_decay(step) else None
        samples: list[Results] = []
        if step.rule.way not in _HIDDEN:  # factors and their pivots belong together
            operands = [*operands[:1], *map(self._recomputed, operands[1:])]
        for sample in self.noisy:
            self._odd = self._random.getrandbits(62) * 2 + 1
            given = [self._operand(step, operand, sample) for operand in operands]
            if exponents is not None:
                given[0] = self._shifted(given[0], exponents, sample)
            if step.rule is EXP or step.rule is TANH:
                given[0] = self._saturating(step, operands[0].samples[0], given[0], sample)
            results = list(function(*given))
            del given
            for place, y in enumerate(results):
                if self.arrays.is_inexact(y):
                    if step.rule.way is Way.SOLVE:
                        top = self._accumulator.largest * _OVERFLOW_MARGIN
                        y = opaque.unless_ill_conditioned(self.arrays, exact[place], y, top)
                    if spreads[place] is not None:
                        y = self._shifted(y, spreads[place], sample)
                    y = self._rounded(step, y, unit, halves, len(operands), sample)
                    results[place] = self._overflowed(y, overflows[place]) if sample == 1 else y
                del y
            samples.append(results)
        return samples

    def _unit_of(self, step: Step, storage: str | None) -> float:
        loose = storage if step.inside else self._contract.dtype if self._everywhere else None
        return max(self._unit, *(limits(dtype).unit for dtype in (step.dtype, loose) if dtype))

    def _relative_error(self, step: Step, unit: float) -> float:
        units = step.rule.relative + _CARRIED_UNITS * (self.looped and step.rule is MULTIPLY)
        return _ROUNDING * unit + units * self.arithmetic.function_unit

    def _jittered(self, operand: Value, x: Any, size: float, sample: int) -> Any:
        return self._scaled(x, size, sample)

    def _recomputed(self, operand: Value) -> Value:
        """A kernel may compute a value anew for each use, so two samples may trade theirs."""
        # A backward recomputes, and fused attention takes its row term from the rounded output.
        if len(self.noisy) < 2 or self._seed % 4 == 2 or self._random.random() < 0.5:
            return operand
        # Parts of a routed gradient from two samples would add up to none of it, or to twice it.
        if operand.routed or not self.arrays.is_inexact(operand.samples[0]):
            return operand
        traded = [operand.samples[0], *operand.samples[:0:-1]]
        return Value(traded, operand.storage, operand.binary, owed=operand.owed)

    def _saturating(self, step: Step, exact: Any, x: Any, sample: int) -> Any:
        """An error far past the width of the function's slope would never land on it by chance."""
        if not self.arrays.is_real(x):
            return x
        error = abs(finite(self.arrays, x - exact))
        if self.arrays.is_known_below(error, _STEEP):
            return x
        library, gap = self.arrays.library, (abs(exact) - PUSH * error).clip(0, None)
        if step.rule is EXP:  # a kernel that takes the maximum of rounded scores may overflow
            x = library.where((error > _OVERFLOWING) & (gap == 0), math.nan, x)
        if sample != self._flushing:
            return x
        inward = (error >= _STEEP) & (x == x) & ((exact <= 0) | (step.rule is TANH))
        return library.where(inward, library.sign(exact) * gap, x)

    def _operand(self, step: Step, operand: Value, sample: int) -> Any:
        x, way = operand.samples[sample], step.rule.way
        if not self.arrays.is_inexact(x) or operand.binary or way is Way.CAST:
            return x
        if way is Way.ADD:  # a kernel may associate, fuse and fold constants differently
            return self._jittered(operand, x, _ROUNDING * self._unit, sample)
        if way is Way.FUNCTION:
            size = _ARGUMENT_UNITS * self.arithmetic.function_unit
            return self._jittered(operand, x, size, sample)
        if way in _HIDDEN:
            return self._hidden_operand(step, operand, sample)
        if way is not Way.MATRIX:
            # What the forward rounded may have underflowed, and a backward is built on that.
            underflows = step.inside and operand.storage == "float16" and step.rule is MULTIPLY
            return self._as_half(x, sample) if underflows else x
        unit = max(operand_unit(self.arithmetic), TF32_UNIT * step.tf32)
        if operand.storage is None:
            return self._scaled(x, _ROUNDING * unit, sample) if unit else x
        x = self._scaled(x, _ROUNDING * limits(operand.storage).unit, sample)
        if operand.storage == "float16":
            x, over = self._as_half(x, sample, _PRESCALED), self._overflow(x, "float16")
            x = x if over is None else self.arrays.library.where(over, math.nan, x)
        return x

    def _hidden_operand(self, step: Step, operand: Value, sample: int) -> Any:
        unit = self._unit_of(step, operand.storage) if step.rule.way is Way.OPAQUE else 0.0
        size = _ROUNDING * max(unit, operand_unit(self.arithmetic))
        size += opaque.operand_units(step) * self._unit
        x = self._scaled(operand.samples[sample], size, sample)
        if step.rule is FACTORISATION:
            return self._shifted(x, opaque.fill_in(self.arrays, x) * self._unit, sample)
        return x

    def _spreads(
        self, step: Step, function: Function, operands: Sequence[Value], exact: Results
    ) -> list[Any]:
        """For each result, the error that is not in proportion to it."""
        rule, arrays, unit = step.rule, self.arrays, self.arithmetic.function_unit

        def on(change: Callable[[Any], Any]) -> Results:
            given = (operand.samples[0] for operand in operands)
            return function(*[change(x) if arrays.is_inexact(x) else x for x in given])

        if rule.way in _HIDDEN:
            return [opaque.result_units(arrays, step, y) * self._unit for y in exact]
        if rule.way is Way.PRODUCT:
            return [self._of_product(step, exact[0], on)]
        if rule is RULES["logcumsumexp"]:
            return [(abs(finite(self.arrays, exact[0])) + rule.absolute) * (step.terms * unit)]
        if rule.way in (Way.SUM, Way.MEAN, Way.MATRIX):
            sums = on(lambda x: abs(x) + 0 * x if arrays.is_complex(x) else abs(x))
            masses, accumulator = [abs(mass) for mass in sums], self._contract.accumulate
            # A mean may be taken about one of its terms, as by Welford, and so err by the largest.
            share = 0.5 if step.inside or rule.way is Way.MATRIX else 2
            # A 16-bit accumulator leaves nothing to judge unless zeros count for nothing.
            counted = not step.terms or (is_16_bit(accumulator) and rule.way is not Way.MEAN)
            if counted and not any(map(arrays.is_complex, exact)):
                terms = [abs(count) for count in on(arrays.nonzero)]
            else:
                given = [operand.samples[0] for operand in operands]
                is_random = self.arithmetic.has_random_terms
                terms = counted_terms(arrays, step, function, given, masses, self._unit, is_random)
            spreads, is_matrix = [], rule.way is Way.MATRIX
            for mass, n in zip(masses, terms, strict=True):
                cut = float8_sums(self.arithmetic, abs, [mass / 2], n) if is_matrix else 0.0
                spread = mass * ((n * share + 2) * self._unit) + cut
                spreads.append(self._overflowed(spread, self._overflow(mass, accumulator)))
            return spreads
        if rule.per_log:
            size = abs(exact[0])
            return [finite(arrays, size * abs(arrays.library.log(size))) * (rule.per_log * unit)]
        if rule is TANH:
            self.arithmetic.relevant.add(FAST_MATH)
            if self._contract.allows(FAST_MATH):
                return [HARDWARE_TANH]
        return [rule.absolute * unit or None] * len(exact)

    def _of_product(self, step: Step, exact: Any, on: Callable[..., Results]) -> Any:
        """Where some order of the factors leaves the type's range, any result is fair."""
        (most,) = on(lambda x: abs(x).clip(1, None))
        (least,) = on(lambda x: (abs(x) + (x == 0)).clip(None, 1))
        spread = abs(exact) * (step.terms * self._unit) + most * self._least * (least < self._least)
        return self.arrays.library.where(most > self._accumulator.largest, math.nan, spread)

    def _is_decay(self, step: Step) -> bool:
        return self.looped and step.rule is EXP and not step.inside

    def _running_exponents(self, operand: Value) -> Any:
        """A chunked recurrence takes each exponent as the difference of two running sums."""
        size = abs(operand.samples[0])
        size = self.arrays.library.where(size < _MASK, size, 0.0)
        shape = tuple(size.shape)
        total = self._exponents.get(shape, 0.0) * (1 - 1 / _LONGEST_CHUNK) + size
        self._exponents[shape] = total
        for axis, length in enumerate(shape):  # all steps' exponents may be taken before the loop
            total = total + size.sum(axis, keepdims=True) * min(_LONGEST_CHUNK / max(length, 1), 1)
        return total * (_ROUNDING * self._unit)

    def _rounded(
        self, step: Step, y: Any, unit: float, halves: bool, operands: int, sample: int
    ) -> Any:
        rule, before = step.rule, y
        if rule.way is Way.ADD and self._kinds[sample] is Sample.ALIKE:
            y = y * (1 + self._drift * self._unit / 2)  # equal terms round one way, step after step
        if rule.way is not Way.ADD or operands < 2 or unit > self._unit:
            y = self._scaled(y, self._relative_error(step, unit), sample)
        if self.arrays.is_complex(y):
            return y
        if halves:
            y = self._as_half(y, sample)
        if rule.way is Way.CAST and step.dtype is not None:
            dtype = step.dtype if is_16_bit(step.dtype) else self._contract.accumulate
            kept = self.arrays.stored(before, dtype) == before
            return self.arrays.library.where(kept, before, y)
        return self._underflowed(y) if sample == self._flushing else y

    def _underflowed(self, y: Any) -> Any:
        """A kernel may flush some tiny terms and keep others, which then no longer cancel."""
        flushed = self.arrays.flushed(y, self._least)
        if self._seed % 4 < 2 or len(self.noisy) < 2:
            return flushed
        kept = self.arrays.drawn(y, int(self._subsets.random() * POOL), 1.0, 0.0) > 0
        return self.arrays.library.where(kept, y, flushed)

    def _as_half(self, y: Any, sample: int, margin: float = 1) -> Any:
        half = limits("float16")
        if sample == self._flushing and self._contract.allows(FLUSH):
            return self.arrays.flushed(y, half.smallest_normal * margin)
        return self._shifted(y, abs(y).clip(None, half.smallest_subnormal * margin), sample)

    def _overflow(self, exact: Any, dtype: str) -> Any:
        """Where a result may be too large for its type, or None if that is known to be nowhere."""
        if not self.arrays.is_real(exact):
            return None
        top = limits(dtype).largest * (0.98 if limits(dtype).largest < _MASK else _OVERFLOW_MARGIN)
        if self.arrays.is_known_below(exact, top):
            return None
        return (abs(exact) > top) & (abs(exact) < math.inf)

    def _overflowed(self, y: Any, where: Any) -> Any:
        """NaN leaves all that follows unjudged. A mask of the lowest number is as good as -inf."""
        if where is None:
            return y
        library = self.arrays.library
        return library.where(where, library.where(y < 0, y * math.inf, math.nan), y)

    def _scaled(self, x: Any, size: float, sample: int) -> Any:
        if self.arrays.is_complex(x):
            real = self._draw(x.real, size, 1.0, sample)
            return x * (real + 1j * self._draw(x.imag, size, 0.0, sample))
        return x * self._draw(x, size, 1.0, sample)

    def _shifted(self, y: Any, spread: Any, sample: int) -> Any:
        # By value, a result of 0 would get no error.
        by_value = self._kinds[sample] is Sample.BY_VALUE
        shift = spread * self._draw(abs(y) + spread + 1e-300 if by_value else y, 1.0, 0.0, sample)
        return y + (shift * (1 + 1j) if self.arrays.is_complex(y) else shift)

    def _draw(self, like: Any, size: float, offset: float, sample: int) -> Any:
        kind = self._kinds[sample]
        if kind is Sample.INDEPENDENT:
            return self.arrays.drawn(like, int(self._random.random() * POOL), size, offset)
        if kind is Sample.BY_VALUE:
            return self.arrays.hashed(like, self._odd, size, offset)
        return offset + size * self._random.uniform(-1, 1)


def _is_shared(operands: Iterable[Value]) -> bool:
    for operand in operands:
        samples = operand.samples
        if not samples[0] is samples[-1] is samples[len(samples) // 2]:
            return False
    return True
