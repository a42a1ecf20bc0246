"""compare: a kernel is about as accurate as the one that it replaces, or more."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..declare.implementation import Implementation
from ..dtypes import FLOATS, limits, narrow, widen
from ..faults import Fault, Kind
from ..generate.case import Case
from ..generate.layouts import bits
from ..model import Executor, Verdict
from ..model.property import Property, held, plain
from ..model.verdict import Demonstration
from ..oracle.accuracy import ErrorLimit, weighted_error
from ..oracle.agreement import Expected, as_held
from ..oracle.contract import Contract
from ..oracle.expectation import Expectation
from ..settings import Settings
from .cases import valid, with_ordinary_values

# Times the old error. On extreme values two fair ways to compute a thing are further apart.
_CLEARLY, _CLEARLY_ON_ANY_VALUES = 3.5, 16
_COPIES = 7  # of a case, each with other roundings
_FEWEST = 32  # distinct values in all copies, as equal ones err alike
_ROUNDING = 0.42  # units: the root mean square error of a correctly rounded result
_MOST_SUSPECTS = 16


class _Measure(NamedTuple):
    """Of one output on one case."""

    value: np.ndarray
    weights: np.ndarray
    new: float
    old: float  # no less than a correctly rounded result has

    @property
    def ratio(self) -> float:
        return self.new / self.old


@dataclasses.dataclass
class _Tally:
    cases: int = 0
    same_bits: int = 0
    ratios: list[tuple[float, dict[str, list[int]]]] = dataclasses.field(default_factory=list)


class AsAccurate(Property):
    names = ("compare", "compare on any values")
    is_statistical = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._tallies: defaultdict[str, _Tally] = defaultdict(_Tally)
        self._suspects, self._old_failure = 0, "no case passed"
        self._worst = 0.0

    @staticmethod
    def applies(kernel: Implementation) -> bool:
        return kernel.replaces is not None

    def following(self, executor: Executor, passed: Verdict) -> Iterator[Case]:
        case = passed.case
        if executor.domain.is_large(case.sizes) or not (old := self._old(executor, passed)):
            return
        expectation = _in_full(executor, passed)
        measures = _measures(expectation, passed.outputs, old)
        for place, expected in enumerate(expectation.outputs):
            tally, measure = self._tallies[expected.name], measures.get(place)
            tally.cases += 1
            tally.same_bits += np.array_equal(bits(old[place]), bits(passed.outputs[place]))
            if measure and _distinct([measure]) >= min(_FEWEST, max(measure.value.size, 1)):
                tally.ratios.append(
                    (max(measure.new, _floor(measure, expected)) / measure.old, case.shapes)
                )
        # A ratio that few elements give is mostly luck.
        telling = [m.ratio for m in measures.values() if _COPIES * _distinct([m]) >= _FEWEST]
        ratio = max(telling, default=0)
        has_room = self._suspects < _MOST_SUSPECTS * max(self.share, 1)
        if ratio >= _CLEARLY and (has_room or ratio > self._worst):
            self._suspects, self._worst = self._suspects + 1, max(self._worst, ratio)
            if ordinary := with_ordinary_values(executor, case, self.seed + self._suspects):
                yield self.own(ordinary)
            if ratio >= _CLEARLY_ON_ANY_VALUES:
                yield self.own(case, self.names[1])

    def run(self, executor: Executor, case: Case, contract: Contract) -> Verdict:
        least = _CLEARLY if case.property_name == self.names[0] else _CLEARLY_ON_ANY_VALUES
        calls, outputs, measured, names = [], [], list[dict[int, _Measure]](), list[str]()
        for copy in _copies(executor, plain(case)):
            verdict = executor.run(copy, contract)
            if not verdict.passed:
                return verdict if verdict.fault else Verdict.refused(case, contract, "not judged")
            if not (old := self._old(executor, verdict)):
                return Verdict.refused(case, contract, self._old_failure)
            expectation = _in_full(executor, verdict)
            names = [expected.name for expected in expectation.outputs]
            measured.append(_measures(expectation, verdict.outputs, old))
            calls.append(executor.describe(verdict))
            outputs.append(verdict.outputs)
            if len(measured) > 1 and all(
                m.ratio < least / 2 for own in measured for m in own.values()
            ):
                return held(case, contract)
        for place, name in enumerate(names):
            own = [each[place] for each in measured if place in each]
            if len(own) < _COPIES or _distinct(own) < _FEWEST:
                continue
            values, weights, _, errors = zip(*own, strict=True)
            judge = ErrorLimit(name, place, values, weights, errors, least)
            is_steady = sorted(measure.ratio for measure in own)[1] >= least / 2
            if is_steady and (message := judge.problem(outputs)):
                hint = (
                    "it is still within the tolerance. Look for a narrower type, a longer chain of "
                    "additions, or an approximation that the old kernel did not have"
                )
                fault, shown = Fault(Kind.LESS_ACCURATE, message), Demonstration(calls, judge)
                passed = held(case, contract)
                return dataclasses.replace(passed, fault=fault, demonstration=shown, hints=(hint,))
        return held(case, contract)

    def _old(self, executor: Executor, new: Verdict) -> list[np.ndarray] | None:
        outcome = executor.predecessor().call(new.case).outcome
        if not outcome.has_only_outputs:
            self._old_failure = outcome.fault.message if outcome.fault else "refused every case"
            return None
        try:
            outputs = as_held(new.expectation.outputs, outcome.outputs)
        except ValueError:
            outputs = []
        if [x.shape for x in outputs] != [x.shape for x in new.outputs]:
            self._old_failure = "gave results of other shapes"
            return None
        return outputs

    def summary(self) -> dict[str, Any] | None:
        outputs = {name: _figures(tally) for name, tally in self._tallies.items()}
        parts = [f"{name} {_words(figures)}" for name, figures in outputs.items()]
        text = f"beside the old kernel: {'; '.join(parts)}"
        return {"text": text, "outputs": outputs} if outputs else None

    def doubt(self) -> str | None:
        reason = f"nothing was compared, as the old kernel {self._old_failure}"
        return None if self._tallies else reason


def _in_full(executor: Executor, passed: Verdict) -> Expectation:
    """With float64 values, which the screen does without."""
    own = passed.expectation
    return executor.oracle.expect(passed.case, own.contract) if own.is_plain else own


def _measures(
    expectation: Expectation, new: list[np.ndarray], old: list[np.ndarray]
) -> dict[int, _Measure]:
    """Each error counts in tolerances, so that no element of a row outweighs the others."""
    found = {}
    for place, expected in enumerate(expectation.outputs):
        if expected.dtype not in FLOATS:
            continue
        value, tolerance = expected.value, expected.tolerance
        finite = np.isfinite(widen(new[place])) & np.isfinite(widen(old[place]))
        # A kernel may flush what is smaller, and the tolerance says nothing where it is wider.
        least = limits(expected.dtype).smallest_normal / limits(expected.dtype).unit
        counted = finite & (tolerance > 0) & (np.abs(value) > np.maximum(least, tolerance))
        weights = np.where(counted, 1 / tolerance, 0.0)
        errors = (weighted_error(x[place], value, weights) for x in (new, old))
        measure = _Measure(value, weights, *errors)
        if counted.any():
            found[place] = measure._replace(old=max(measure.old, _floor(measure, expected)))
    return found


def _floor(measure: _Measure, expected: Expected) -> float:
    rounded = measure.value * (1 + _ROUNDING * max(limits(expected.dtype).unit, 2.0**-50))
    return weighted_error(rounded, measure.value, measure.weights)


def _distinct(measures: list[_Measure]) -> int:
    return sum(len(np.unique(m.value[m.weights > 0][: 8 * _FEWEST])) for m in measures)


def _copies(executor: Executor, case: Case) -> Iterator[Case]:
    """The same problem in other low bits, so that every rounding falls anew."""
    yield case
    rng = np.random.default_rng(0)
    for _ in range(_COPIES - 1):
        moved = {}
        for name, array in case.arrays.items():
            form = executor.operator.arrays[name]
            if array.dtype.name in FLOATS and array.size:
                shift = rng.uniform(-16, 0, array.shape) * limits(array.dtype.name).unit
                moved[name] = form.repair(
                    narrow(widen(array) * (1 + shift), array.dtype.name), case.sizes
                )
        copy = valid(executor, dataclasses.replace(case, arguments={**case.arguments, **moved}))
        yield copy or case


def _figures(tally: _Tally) -> dict[str, Any]:
    figures: dict[str, Any] = {"cases": tally.cases, "same_bits": tally.same_bits}
    if tally.ratios:
        worst, shapes = max(tally.ratios, key=lambda pair: pair[0])
        typical = float(np.median([ratio for ratio, _ in tally.ratios]))
        figures |= {"ratio": float(f"{typical:.3g}"), "worst_ratio": float(f"{worst:.3g}")}
        figures["worst_at"] = shapes
    return figures


def _words(figures: dict[str, Any]) -> str:
    cases, same = figures["cases"], figures["same_bits"]
    if same == cases:
        return f"has the same bits in all {cases} cases"
    words = f"has the same bits in {same} of {cases} cases"
    if "ratio" not in figures:
        return words
    at = ", ".join(f"{name}{shape}" for name, shape in figures["worst_at"].items())
    worst = f"at worst {figures['worst_ratio']:.3g} times, at {at}"
    return f"{words}, and typically {figures['ratio']:.2g} times its error ({worst})"
