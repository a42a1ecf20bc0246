"""Tests the claim that a wrong value is only rounding, before a looser contract is advised.

That the looser bound holds is not enough, since a small mistake hides inside it too. A mistake is a
smooth function of the input, and rounding is noise. So the failing input is scaled a little, many
times, and the error has to behave as the supposed cause would make it.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..dtypes import FLOAT8, is_16_bit, limits, widen
from ..errors import SpecError
from ..faults import WRONG_NUMBERS
from ..generate.case import Case
from ..generate.expansion import with_values
from ..generate.variations import floats_of, ordinary, redrawn, rescaled
from ..limits import CHEAP_COST
from ..model import Executor, Verdict
from ..oracle.contract import FP8_SUMS
from ..oracle.diagnosis import (
    Loosening,
    Signature,
    looseness,
    loosenings,
    share_of_tolerance,
    typical_tolerance,
)
from ..oracle.expectation import Expectation
from ..store.capture import converted
from .inquiry import Finding

# A looser contract explains a failure only if it still says something: a tolerance within this
# share of the output. In 16 bits it may be wider, unless the same values fail in float32 too.
_SHARP = 0.05
_VACUOUS = 1.0
_COMMENSURATE = 0.01  # a type narrower than the input explains only errors of about its own size
_COPIES = 24
_TWO_SIDED = 0.2  # of the elements that are ever wrong; a mistake changes sign in few
_SCATTER = 0.25  # an error's deviation over its mean; a truncation has 0.4, a mistake under 0.1
_BIAS = 1.5  # in tolerances: more than a constant that is rounded to the input's type gives
_LEAST_HALF = limits("float16").smallest_normal


class Errors(NamedTuple):
    """Of one output over copies of a case, by copy and element. NaN where they do not compare."""

    signed: np.ndarray
    in_tolerances: np.ndarray


def is_explained(executor: Executor, verdict: Verdict, loosening: Loosening) -> bool:
    return _met(executor, verdict, loosening) is not None


def _met(executor: Executor, verdict: Verdict, loosening: Loosening) -> Expectation | None:
    """The looser expectation, if the verdict's outputs meet it."""
    if verdict.fault is None or verdict.fault.kind not in WRONG_NUMBERS:
        return None
    looser = executor.oracle.expect(verdict.case, loosening.contract)
    fault, looser, _ = executor.oracle.judge(looser, verdict.outputs)
    return None if fault else looser


def advice(executor: Executor, case: Case, loosening: Loosening) -> list[str]:
    """The option that admits the rounding, and what else it would admit."""
    lines = [f"if that is intended, declare {loosening.option}"]
    plain = ordinary(executor.domain, case)
    if loosening.signature is not Signature.FLUSHES and executor.operator.accepts(plain):
        with contextlib.suppress(SpecError):
            share = typical_tolerance(
                executor.oracle.expect(executor.operator.completed(plain), loosening.contract)
            )
            if 0 < share < np.inf:
                percent = float(f"{100 * share:.1g}")
                lines.append(
                    f"that also lets a mistake of about {percent:g}% pass on a small input, and "
                    f"more in a long sum{': check in float32 too' if is_16_bit(case.dtype) else ''}"
                )
    return lines


def in_float32(executor: Executor, case: Case) -> Case | None:
    offered = "float32" in executor.kernel.dtypes
    return (
        converted(executor.operator, case, "float32") if is_16_bit(case.dtype) and offered else None
    )


class RoundingTest:
    def __init__(
        self, executor: Executor, finding: Finding, within: Callable[[Case], bool]
    ) -> None:
        self._executor, self._finding, self._within = executor, finding, within
        self._domain = executor.domain
        self._contract = finding.shrunk.contract
        self._errors: dict[tuple[int, bool], Errors] = {}
        shrunk, first = finding.shrunk.case, finding.original.case
        self._signatures = (
            [shrunk, first] if self._domain.cost(first.sizes) <= CHEAP_COST else [shrunk]
        )
        plain = [
            redrawn(self._domain, case, n, "normal") for n, case in enumerate(self._signatures)
        ]
        self._plain = [ordinary(self._domain, shrunk), *plain]
        self._larger = next(rescaled(self._domain, self._plain[0], 3, 3))  # as for rounded scores

    def cause(self) -> Loosening | None:
        """The tightest looser contract that the kernel can be shown to need."""
        shrunk, first = self._finding.shrunk, self._finding.original
        options = loosenings(first.expectation.arithmetic)
        fitting = [(each, met) for each in options if (met := _met(self._executor, shrunk, each))]
        # One that leaves the first case unexplained may be a fault beside that case's own.
        fitting.sort(key=lambda pair: not is_explained(self._executor, first, pair[0]))
        if not fitting:
            return None
        wider = in_float32(self._executor, shrunk.case)
        wide = wider and self._verdict(wider)
        if wide and wide.fault and self._error_at_fault(wide) > self._error_at_fault(shrunk) / 4:
            return None  # rounding would have shrunk with the type
        widest = _VACUOUS if is_16_bit(shrunk.case.dtype) and not (wide and wide.fault) else _SHARP
        return next((each for each, met in fitting if self._shows(each, met, widest)), None)

    def _shows(self, loosening: Loosening, looser: Expectation, widest: float) -> bool:
        fault = self._finding.fault
        if loosening.signature is Signature.FLUSHES:
            return self._flushes()
        if loosening.signature is Signature.TRUNCATES and (whole := self._whole_float8()):
            return self._needs_no_allowance(whole)
        apart = loosening.signature in (Signature.QUANTISES, Signature.TRUNCATES)
        if looseness(looser, fault.output, fault.wrong) > (_VACUOUS if apart else widest):
            return False
        if loosening.narrower_than_input:
            small = self._verdict(self._plain[0])
            share = share_of_tolerance(looser, self._finding.shrunk.outputs)
            if (small and small.passed) or share < _COMMENSURATE:
                return False  # such arithmetic would show on any input, and not start at one size
        probes = [*self._plain, *self._signatures, self._larger]
        if loosening.signature is not Signature.ROUNDS:
            return any(_scatters(self._errors_on(case, apart)) for case in probes)
        if any(_keeps_one_sign(self._errors_on(case)) for case in self._plain):
            return False
        return any(_falls_on_both_sides(self._errors_on(case)) for case in probes)

    def _verdict(self, case: Case) -> Verdict | None:
        if not self._within(case):
            return None
        own = case.dtype == self._contract.dtype
        return self._executor.run(case, self._contract if own else None, provisional=True)

    def _error_at_fault(self, verdict: Verdict) -> float:
        judged = self._output_of(verdict)
        index = self._finding.fault.index
        return 0.0 if judged is None else float(np.nan_to_num(abs(judged[0] - judged[1])[index]))

    def _output_of(self, verdict: Verdict | None) -> tuple[np.ndarray, ...] | None:
        """What the kernel gave for the output in question, the right value, and the tolerance."""
        if verdict is None or not verdict.gave_numbers:
            return None
        pairs = zip(verdict.expectation.outputs, verdict.outputs, strict=True)
        expected, got = next(pair for pair in pairs if pair[0].name == self._finding.fault.output)
        return got.astype(np.float64), expected.value.astype(np.float64), expected.tolerance

    def _errors_on(self, case: Case, apart: bool = False) -> Errors:
        if (key := (id(case), apart)) not in self._errors:
            # Far enough to change how an intermediate of 16 bits rounds, and little else.
            reach = 0.12 if is_16_bit(case.dtype) or apart else 0.03
            copies = itertools.islice(
                rescaled(self._domain, case, 1 - reach, 1 + reach, apart), _COPIES
            )
            seen = [output for copy in copies if (output := self._output_of(self._verdict(copy)))]
            if not seen:
                return Errors(np.zeros((0, 0)), np.zeros((0, 0)))
            got, value, tolerance = np.reshape(seen, (len(seen), 3, seen[0][0].size)).swapaxes(0, 1)
            usual = np.median(value, axis=0)
            alike = np.abs(value - usual) <= np.abs(usual) / 2 + tolerance
            signed = np.where(alike & np.isfinite(tolerance + got), got - value, np.nan)
            self._errors[key] = Errors(signed, np.where(signed == 0, 0, signed / tolerance))
        return self._errors[key]

    def _whole_float8(self) -> dict[str, np.ndarray]:
        """Values for the float8 arguments whose sums fit in few bits."""
        arrays, rng = self._finding.shrunk.case.arrays, np.random.default_rng(0)
        return {
            n: rng.integers(-2, 3, a.shape) for n, a in arrays.items() if a.dtype.name in FLOAT8
        }

    def _needs_no_allowance(self, values: dict[str, np.ndarray]) -> bool:
        case = with_values(self._domain, self._finding.shrunk.case, values)
        plain = dataclasses.replace(self._contract, allow=self._contract.allow - {FP8_SUMS})
        return self._executor.run(case, plain).passed

    def _flushes(self) -> bool:
        """Whether subnormal inputs count as 0, or else no result is ever subnormal."""
        shrunk = self._finding.shrunk
        arrays = floats_of(self._domain, shrunk.case)
        flushed = {name: a * ~(np.abs(a) < _LEAST_HALF) for name, a in arrays.items()}
        if any(_has_subnormals(array) for array in arrays.values()):
            again = self._verdict(with_values(self._domain, shrunk.case, flushed))
            pairs = zip(again.outputs if again else (), shrunk.outputs, strict=False)
            if again and again.passed and all(np.array_equal(*pair, True) for pair in pairs):
                return True
        others = (redrawn(self._domain, self._signatures[n % 2 - 1], n) for n in range(_COPIES))
        verdicts = filter(None, itertools.chain([shrunk], map(self._verdict, others)))
        halves = (got for each in verdicts for got in each.outputs if got.dtype == np.float16)
        return not any(map(_has_subnormals, halves))


def _has_subnormals(array: np.ndarray) -> bool:
    size = np.abs(widen(array))
    return bool(((size > 0) & (size < _LEAST_HALF)).any())


def _falls_on_both_sides(errors: Errors) -> bool:
    above, below = ((side * errors.in_tolerances > 1).sum(axis=0) for side in (1, -1))
    both = np.minimum(above, below)
    return bool(both.sum() > 1 and (both > 0).sum() >= _TWO_SIDED * (above + below > 0).sum())


def _scatters(errors: Errors) -> bool:
    wrong = (np.abs(errors.in_tolerances) > 1).any(axis=0)
    mean, deviation, _ = _moments(errors.signed[:, wrong])
    return bool(mean.size and np.median(deviation / np.abs(mean)) >= _SCATTER)


def _keeps_one_sign(errors: Errors) -> bool:
    """Whether the typical element is wrong on average, and not just by the luck of the copies."""
    mean, deviation, count = _moments(errors.in_tolerances)
    biased = np.abs(mean) > np.maximum(_BIAS, 4 * deviation / np.sqrt(count))
    return bool(2 * biased.sum() > biased.size)


def _moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, deviation and count of each element that most copies could be compared in."""
    usable = np.isfinite(values)
    count = usable.sum(axis=0)
    values = np.where(usable, values, np.nan)[:, count >= _COPIES // 2]
    if not values.size:
        return np.zeros(0), np.zeros(0), np.zeros(0)
    return np.nanmean(values, axis=0), np.nanstd(values, axis=0), count[count >= _COPIES // 2]
