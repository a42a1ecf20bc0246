"""A random kernel's results have its reference's frequencies, and are as independent."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..declare.implementation import Implementation
from ..dtypes import is_16_bit
from ..generate.case import Case
from ..generate.choices import derive_seed
from ..generate.layouts import HUGE
from ..model import Executor, Verdict
from ..model.property import Property, held, plain_failure
from ..oracle.contract import Contract
from ..oracle.random_oracle import is_random
from ..run.series import SEEDS
from ..settings import Settings
from .cases import with_ordinary_values
from .confirming import MOST_SUSPECTS
from .draws import Draws
from .large_cases import first_rows, large_parts
from .suspects import MARGIN, deviation, suspects
from .thorough_cases import thorough_cases
from .views import View, views_of

THOROUGH, BRIEF, ANY_VALUES = "distribution", "distribution, briefly", "distribution on any values"
LARGE = "distribution, on a large case"


class _Look(NamedTuple):
    """A first look at a case."""

    elements: int  # of the inputs of all its calls
    calls: tuple[int, int]  # the fewest and the most
    tokens: int  # that a sampler has to draw, however many calls that takes
    slack: float = 0.0


_LOOKS = {
    THOROUGH: _Look(2**21, (16, 512), 8192),
    BRIEF: _Look(2**15, (12, 16), 0),
    # On extreme values, rounding decides much of a sampler's probabilities.
    ANY_VALUES: _Look(2**17, (12, 24), 0, 0.1),
    LARGE: _Look(0, (4, 4), 0),
}
_MOST_CALLS, _MOST_SAMPLED = 1024, 2**26  # in one look at a sampler; and their inputs' elements
_THOROUGH_EVERY, _BRIEF_EVERY, _SAMPLED_EVERY, _COMPILED_EVERY = 64, 12, 4, 64  # drawn cases
_BRIEF_ELEMENTS = 2**15  # that each drawn case adds to what brief looks may take
_OVERHEAD = 3 * _BRIEF_ELEMENTS  # of a look
_USUAL_ARRAYS = 4  # inputs and outputs
_MOST_OF_A_CASE = 3  # suspects
# By how much a frequency may differ: a kernel may compare 16 random bits with its rate, and in a
# 16-bit type 8.
_SLACK, _SLACK_IN_16_BITS = 2.0**-13, 0.0045
_SHOWS = MARGIN + 3  # deviations, at which a first look has a suspect 19 times in 20
_USELESS = 0.5  # a bias that has to be larger to show


class SameDistribution(Property):
    names = (THOROUGH, BRIEF, ANY_VALUES, LARGE)
    is_statistical = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._seeds = (derive_seed(self.seed, "series", n) % SEEDS for n in itertools.count())
        self._suspects = self._turns = self._credit = self._cases = self._calls = 0
        self._shows: dict[str, float] = {}  # by output, the least bias that would have
        self._compiled: set[str] = set()
        self._required: set[str] = set()  # the user's own sizes that have been looked at
        self._lacking = "no case passed"

    @staticmethod
    def applies(kernel: Implementation) -> bool:
        return is_random(kernel.operator)

    def following(self, executor: Executor, passed: Verdict) -> Iterator[Case]:
        case, left_open = passed.case, passed.expectation.arithmetic.left_open
        self._turns, self._credit = self._turns + 1, self._credit + _BRIEF_ELEMENTS
        # A builder has no closing cases, so some of its own are looked at thoroughly.
        is_built, turns = executor.operator.built_with is not None, self._turns
        is_thorough = (is_built and turns % _THOROUGH_EVERY == 1) or (turns < 8 and not self._shows)
        outputs = passed.expectation.outputs
        has_tokens = any(e.value.dtype.kind in "iu" and e.name in left_open for e in outputs)
        if HUGE in case.layouts.values() or not case.elements:
            return
        if case.sizes in executor.required and repr(case.sizes) not in self._required:
            self._required.add(repr(case.sizes))
            is_thorough = True
            for part in () if has_tokens else large_parts(executor, case):
                yield self.own(part, LARGE)
        if not (is_thorough or self._affords(executor, passed, has_tokens)):
            return
        if (modest := first_rows(executor, case)) is None:
            return
        if has_tokens and turns == 1:  # the user's own values
            yield self.own(modest, THOROUGH)
        elif has_tokens and not is_thorough and self._cases % 4:  # nothing else judges its values
            yield self.own(modest, ANY_VALUES)
        elif ordinary := with_ordinary_values(executor, modest, next(self._seeds)):
            yield self.own(ordinary, THOROUGH if is_thorough else BRIEF)

    def _affords(self, executor: Executor, passed: Verdict, has_tokens: bool) -> bool:
        """A brief look. Small cases are many and alike, and must leave room for the others."""
        case, weight = passed.case, _weight(passed.case, len(passed.expectation.outputs))
        cost, signature = _LOOKS[BRIEF].calls[0] * case.elements, repr((case.shapes, case.scalars))
        if executor.kernel.adapter.cases_per_shape > 1 and signature not in self._compiled:
            if len(self._compiled) > self._turns // _COMPILED_EVERY or case.elements < 2**7:
                return False
            self._compiled.add(signature)
        if cost <= _BRIEF_ELEMENTS:
            return self._turns % (weight * (_SAMPLED_EVERY if has_tokens else _BRIEF_EVERY)) == 0
        if is_affordable := weight * (cost + _OVERHEAD) <= self._credit:
            self._credit -= weight * (cost + _OVERHEAD)
        return is_affordable

    def closing(self, executor: Executor) -> Iterator[Case]:
        if executor.operator.built_with is None:
            cases = filter(None, thorough_cases(executor, self.seed))
            count = (3 if executor.kernel.adapter.cases_per_shape > 1 else 8) * self.share
            yield from map(self.own, itertools.islice(cases, max(math.ceil(count), 3)))

    def run(self, executor: Executor, case: Case, contract: Contract) -> Verdict:
        draws, look = Draws(executor, case, contract, self._seeds), _LOOKS[case.property_name]
        case, elements = draws.case, max(case.elements, 1)
        calls = min(look.elements // elements, look.calls[1]) // _weight(case, draws.outputs)
        calls = max(calls, look.calls[0])
        if draws.tokens:
            wanted = min(look.tokens // draws.tokens, _MOST_SAMPLED // elements, _MOST_CALLS)
            calls = max(calls, wanted)
        if (drawn := draws.of_both(calls)) is None:
            self._lacking = draws.lacking
            failure = plain_failure(executor, [case], contract) or draws.rare_failure()
            return failure or Verdict.refused(case, contract, draws.lacking)
        views, calls = views_of(case, draws.ends(exactly=False), *drawn), len(drawn[0][0])
        slack = look.slack or (_SLACK_IN_16_BITS if is_16_bit(case.dtype) else _SLACK)
        if suspects(views):  # only now are tolerances worth their time
            views = views_of(case, draws.ends(exactly=True), *drawn)
            for suspect in suspects(views)[: min(_MOST_OF_A_CASE, MOST_SUSPECTS - self._suspects)]:
                if verdict := draws.failure(suspect, slack, calls) or draws.rare_failure():
                    return plain_failure(executor, [case], contract) or _to_shrink(verdict)
                self._suspects += 1
        self._note(views, slack, calls)
        return held(case, contract)

    def _note(self, views: list[View], slack: float, calls: int) -> None:
        self._cases, self._calls = self._cases + 1, self._calls + calls
        for view in (view for view in views if view.leads and len(view.positions)):
            cells = len(view.positions)
            kernel, reference = (hits.sum(1) / cells for hits in view.hits)
            if reference.var() > 0:
                shows = slack + _SHOWS * float(deviation(kernel, reference, cells))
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
        if not self._cases:
            return f"its distribution was not tested, as {self._lacking}"
        if min(self._shows.values(), default=0) > _USELESS:
            return f"there was time for {self._calls} calls, too few to test its distribution"
        return None


def _weight(case: Case, outputs: int) -> int:
    """A call with many arrays, as of a module, takes longer. No clock may choose the cases."""
    return math.ceil((len(case.arrays) + outputs) / _USUAL_ARRAYS)


def _to_shrink(verdict: Verdict) -> Verdict:
    """More calls let it shrink further."""
    if verdict.case.property_name not in (BRIEF, LARGE):
        return verdict
    case = dataclasses.replace(verdict.case, property_name=THOROUGH)
    return dataclasses.replace(verdict, case=case)
