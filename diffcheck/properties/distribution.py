"""A random kernel's results have its reference's frequencies, and are as independent."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..declare.implementation import Implementation
from ..dtypes import is_16_bit, widen
from ..errors import OutsideDomain
from ..faults import Fault, Kind
from ..generate.arguments import Sizes
from ..generate.case import Case
from ..generate.choices import derive_seed, pool
from ..generate.expansion import with_values
from ..generate.layouts import HUGE
from ..model import Executor, Verdict
from ..model.property import Property, held, plain, plain_failure
from ..model.verdict import Demonstration
from ..oracle.contract import Contract
from ..oracle.frequencies import FrequencyLimit, told
from ..oracle.random_oracle import RandomOracle, is_random
from ..run.guarded_call import Call
from ..run.series import SEEDS, Series
from ..settings import Settings
from . import suspects as found
from .cases import ordinary_at, sizes_near, usual_sizes, valid, with_ordinary_values
from .confirming import Confirmed, confirmed
from .sampler_inputs import within_rounding, without_ties
from .views import Ends, View, table_of, views_of

THOROUGH, BRIEF, ANY_VALUES = "distribution", "distribution, briefly", "distribution on any values"

# For a first look: its elements in all, and its fewest and most calls
_LOOK = {THOROUGH: (2**21, 16, 512), BRIEF: (2**15, 12, 16), ANY_VALUES: (2**17, 12, 24)}
_SECONDS = 1.0  # of one series, after which a slow kernel has to do with fewer calls
_AT_ONCE = 2**23  # elements of one series
_THOROUGH_EVERY, _BRIEF_EVERY, _SAMPLED_EVERY, _COMPILED_EVERY = 64, 10, 2, 64  # drawn cases
_BRIEF_ELEMENTS = 2**15  # that each drawn case adds to what brief looks may take
_MOST_SUSPECTS, _MOST_OF_A_CASE = 500, 3
# By how much a frequency may differ: a kernel may compare 16 random bits with its rate, and in a
# 16-bit type 8. On extreme values, rounding decides much of a sampler's probabilities.
_SLACK, _SLACK_IN_16_BITS, _SLACK_ON_ANY_VALUES = 2.0**-13, 0.0045, 0.1
_SHOWS = found.MARGIN + 3  # deviations, at which a first look has a suspect 19 times in 20
_WRONG = {
    found.FREQUENCY: "wrong frequencies",
    found.DEPENDENCE: "its draws are not independent",
    found.CALLS: "its calls are not independent",
    found.BACKWARD: "its backward does not use its forward's mask",
}
_HINTS = {
    found.FREQUENCY: "look at the rate or the threshold, the range of the uniform numbers, and "
    "which values a filter keeps",
    found.DEPENDENCE: "elements share their random numbers, as where a seed or an offset leaves "
    "out the row or the tile",
    found.CALLS: "calls share their random numbers, as where a seed never changes, or an offset "
    "does not advance by all that a call has drawn",
    found.BACKWARD: "save the mask, or the seed and the offset that the forward began with, and "
    "draw for each element as the forward did",
}


class SameDistribution(Property):
    names = (THOROUGH, BRIEF, ANY_VALUES)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._seeds = (derive_seed(self.seed, "series", n) % SEEDS for n in itertools.count())
        self._suspects = self._turns = self._credit = self._cases = self._calls = 0
        self._shows: dict[str, float] = {}  # by output, the least bias that would have
        self._compiled: set[str] = set()
        self._lacking = "no case passed"

    @staticmethod
    def applies(kernel: Implementation) -> bool:
        return is_random(kernel.operator)

    def following(self, executor: Executor, passed: Verdict) -> Iterator[Case]:
        case, left_open = passed.case, passed.expectation.arithmetic.left_open
        if executor.domain.is_large(case.sizes) or HUGE in case.layouts.values():
            return
        self._turns, self._credit = self._turns + 1, self._credit + _BRIEF_ELEMENTS
        # A builder has no closing cases, so some of its own are looked at thoroughly.
        is_built, turns = executor.operator.built_with is not None, self._turns
        is_thorough = (is_built and turns % _THOROUGH_EVERY == 1) or (turns < 8 and not self._shows)
        outputs = passed.expectation.outputs
        has_tokens = any(e.value.dtype.kind in "iu" and e.name in left_open for e in outputs)
        if not (case.elements and (is_thorough or self._affords(executor, case, has_tokens))):
            return
        if has_tokens and not is_thorough and self._cases % 4:  # nothing else judges its values
            yield self.own(case, ANY_VALUES)
        elif ordinary := with_ordinary_values(executor, case, next(self._seeds)):
            yield self.own(ordinary, THOROUGH if is_thorough else BRIEF)

    def _affords(self, executor: Executor, case: Case, has_tokens: bool) -> bool:
        """A brief look. Small cases are many and alike, and must leave room for the others."""
        cost, signature = _LOOK[BRIEF][1] * case.elements, repr((case.shapes, case.scalars))
        if executor.kernel.adapter.cases_per_shape > 1 and signature not in self._compiled:
            if len(self._compiled) > self._turns // _COMPILED_EVERY or case.elements < 2**7:
                return False
            self._compiled.add(signature)
        if cost <= _BRIEF_ELEMENTS:
            return self._turns % (_SAMPLED_EVERY if has_tokens else _BRIEF_EVERY) == 0
        is_affordable = cost <= self._credit
        self._credit -= (cost + _BRIEF_ELEMENTS) * is_affordable
        return is_affordable

    def closing(self, executor: Executor) -> Iterator[Case]:
        if executor.operator.built_with is None:
            cases = filter(None, _thorough_cases(executor, self.seed))
            count = (3 if executor.kernel.adapter.cases_per_shape > 1 else 8) * self.share
            yield from map(self.own, itertools.islice(cases, max(math.ceil(count), 3)))

    def run(self, executor: Executor, case: Case, contract: Contract) -> Verdict:
        trial = _Trial(executor, case, contract, self._seeds)
        case, (elements, fewest, most) = trial.case, _LOOK[case.property_name]
        calls = min(max(elements // max(case.elements, 1), fewest), most)
        kernel = trial.of_kernel(calls)
        reference = kernel and trial.of_reference(case, len(kernel[0]))
        if not kernel or not reference:
            self._lacking = trial.lacking
            failure = plain_failure(executor, [case], contract)
            return failure or Verdict.refused(case, contract, trial.lacking)
        count = min(len(kernel[0]), len(reference[0]))
        kernel, reference = ([x[:count] for x in side] for side in (kernel, reference))
        views = views_of(case, trial.ends(exactly=False), kernel, reference)
        if found.suspects(views):  # only now are tolerances worth their time
            views = views_of(case, trial.ends(exactly=True), kernel, reference)
            for suspect in found.suspects(views)[
                : min(_MOST_OF_A_CASE, _MOST_SUSPECTS - self._suspects)
            ]:
                self._suspects += 1
                if verdict := trial.failure(suspect, count):
                    self._suspects -= 1  # a true one is no chance of a false alarm
                    return plain_failure(executor, [case], contract) or verdict
        self._note(views, trial.slack, count)
        return held(case, contract)

    def _note(self, views: list[View], slack: float, calls: int) -> None:
        self._cases, self._calls = self._cases + 1, self._calls + calls
        for view in (view for view in views if view.leads and len(view.positions)):
            cells = len(view.positions)
            kernel, reference = (hits.sum(1) / cells for hits in view.hits)
            if reference.var() > 0:
                shows = slack + _SHOWS * float(found.deviation(kernel, reference, cells))
                self._shows[view.name] = min(self._shows.get(view.name, 1), shows)

    def summary(self) -> dict[str, Any] | None:
        if not self._shows:
            return None
        shows = {name: float(f"{least:.2g}") for name, least in self._shows.items()}
        text = (
            f"random: frequencies and independence held in {self._calls:,} calls on {self._cases} "
            f"cases; a probability that is off by {max(shows.values()):.2g} would have shown"
        )
        return {"text": text, "cases": self._cases, "calls": self._calls, "bias_shown": shows}

    def doubt(self) -> str | None:
        return None if self._cases else f"its distribution was not tested, as {self._lacking}"


class _Trial:
    """Draws from the kernel and from its reference, on one case."""

    def __init__(
        self, executor: Executor, case: Case, contract: Contract, seeds: Iterator[int]
    ) -> None:
        oracle = executor.problem.oracle
        assert isinstance(oracle, RandomOracle)
        self._executor, self._oracle, self._contract, self._seeds = (
            executor,
            oracle,
            contract,
            seeds,
        )
        self._known = oracle.learnt(case, contract)
        self._pins = oracle.plain_pins(case)
        self._open = oracle.open_among(*self._pins)
        tokens = [self._pins[0][place] for place in self._open]
        tokens = [x for x in tokens if x.dtype.kind in "iu"]
        self._is_sampler = bool(tokens)
        if tokens and (table := table_of(case, tokens[0].shape)):
            case = without_ties(case, table[0])
        self.case, self.lacking = case, ""
        self.slack = _SLACK_IN_16_BITS if is_16_bit(case.dtype) else _SLACK
        self.slack = _SLACK_ON_ANY_VALUES if case.property_name == ANY_VALUES else self.slack
        self._call: Call | None = None

    def _series(self, calls: int) -> Series:
        most = max(_AT_ONCE // max(self.case.elements, 1), _LOOK[BRIEF][1])
        return Series(min(calls, most), self._known.seeds, _SECONDS)

    def of_kernel(self, calls: int) -> list[np.ndarray] | None:
        driver = self._series(calls)
        self._call, outcome = self._executor.call(self.case, driver=driver, seed=next(self._seeds))
        if not outcome.has_only_outputs:
            self.lacking = f"the kernel {outcome.fault.message if outcome.fault else 'refused'}"
            return None
        if [x.shape[1:] for x in outcome.outputs] != [x.shape for x in self._pins[0]]:
            self.lacking = "the kernel's results have other shapes, or are packed"
            return None
        return outcome.outputs

    def of_reference(self, case: Case, calls: int) -> list[np.ndarray] | None:
        try:
            return self._oracle.series(plain(case), next(self._seeds), self._series(calls))
        except OutsideDomain as error:
            self.lacking = str(error)
            return None

    def ends(self, exactly: bool) -> list[Ends]:
        low, high = self._pins
        tolerances: Sequence[np.ndarray | None] = [None] * len(low)
        if exactly and not self._is_only_tokens():
            case, contract = plain(self.case), self._contract
            pins = self._oracle.pins(case, contract)
            low, high = ([expected.value for expected in pin.outputs] for pin in pins)
            every = [*pins, self._oracle.typical(case, contract)] if self._open else pins
            each = zip(*(own.outputs for own in every), strict=True)
            tolerances = [_widest([e.tolerance for e in same]) for same in each]
        rows = enumerate(zip(self._known.outputs, low, high, tolerances, strict=True))
        return [Ends(*row, place in self._open) for place, row in rows]

    def _is_only_tokens(self) -> bool:
        return all(n in self._open and x.dtype.kind in "iu" for n, x in enumerate(self._pins[0]))

    def failure(self, suspect: found.Suspect, calls: int) -> Verdict | None:
        """It has to differ from every reading of the reference, in the same direction."""
        sign, readings = 1 if suspect.score > 0 else -1, [self.case]
        if self._is_sampler:
            readings += [*self._executor.operator.readings(self.case), *within_rounding(self.case)]
        first = int(calls * min((8 / suspect.score) ** 2, 4))
        outcomes: list[Confirmed] = []
        for case in readings:
            if outcomes and self.of_reference(case, 1) is None:
                continue  # as for a top_p that is now above 1
            reference = functools.partial(self.of_reference, case)
            outcome = confirmed(suspect.event, sign, self.slack, self.of_kernel, reference, first)
            if outcome is None:
                return None
            outcomes.append(outcome)
        return self._verdict(
            suspect, outcomes[0], min(outcomes, key=lambda o: abs(o.seen - o.expected))
        )

    def _verdict(self, suspect: found.Suspect, own: Confirmed, nearest: Confirmed) -> Verdict:
        assert self._call is not None
        limit = (nearest.seen + nearest.expected) / 2
        words = f"{_WRONG[suspect.cause]}: {suspect.words}"
        judge = FrequencyLimit(suspect.event, words, own.expected, limit)
        series = self._series(4 * nearest.calls)._replace(seconds=math.inf)
        seeds = itertools.islice(self._seeds, math.ceil(4 * nearest.calls / series.calls))
        calls = [self._call._replace(driver=series, seed=seed) for seed in seeds]
        message = f"{told(words, own.seen, own.expected)} ({own.calls:,} calls of each)"
        # More calls let it shrink further.
        name = THOROUGH if self.case.property_name == BRIEF else self.case.property_name
        return dataclasses.replace(
            held(dataclasses.replace(self.case, property_name=name), self._contract),
            fault=Fault(Kind.DISTRIBUTION, message, suspect.cause),
            demonstration=Demonstration(calls, judge),
            hints=(_HINTS[suspect.cause],),
        )


def _widest(tolerances: list[np.ndarray]) -> np.ndarray:
    """With all terms dropped a result may be NaN, which says nothing of the usual one."""
    finite = [np.where(np.isfinite(x), x, 0.0) for x in tolerances[:-1]]
    return np.asarray(np.max([*finite, tolerances[-1]], axis=0))


def _thorough_cases(executor: Executor, seed: int) -> Iterator[Case | None]:
    """Many rows pool their draws, long ones reach further tiles, and peaked ones few tokens."""
    usual, domain = usual_sizes(executor), executor.domain
    small = {axis: min(size, 64) for axis, size in usual.items()}
    first, *_ = *usual, ""
    last = [*usual, ""][-2] if usual else ""

    def grown(sizes: Sizes, axis: str, elements: int) -> Case | None:
        factor = max(elements // max(domain.cost(sizes), 1), 1)
        wishes = {a: n * factor + 3 if a == axis else n for a, n in sizes.items()}
        own = sizes_near(executor, wishes)
        is_affordable = own is not None and domain.cost(own) <= 2 * domain.budget
        return ordinary_at(executor, own, seed) if is_affordable else None

    yield (tall := grown(small, first, 2**13))
    yield grown({axis: min(size, 3) for axis, size in usual.items()}, last, 2**14)
    if tall is None:
        return
    floats = {name: widen(tall.arguments[name]) for name in executor.operator.float_arrays}
    largest = max(floats, key=lambda name: floats[name].size, default=None)
    if largest is not None:
        is_weights = (floats[largest] >= 0).all()
        peaked = floats[largest] ** 4 if is_weights else 4 * floats[largest]
        yield valid(executor, with_values(domain, tall, {largest: peaked}))
    yield grown(small, first, 2**17)
    fixed = (*domain.computed_scalars, *executor.operator.randomness.seeds)
    tables = [
        [(name, value) for value in dict.fromkeys(pool(strategy)) if value != tall.arguments[name]]
        for name, strategy in domain.scalars.items()
        if name not in fixed
    ]
    for name, value in filter(None, itertools.chain(*itertools.zip_longest(*tables))):
        yield valid(executor, dataclasses.replace(tall, arguments={**tall.arguments, name: value}))
