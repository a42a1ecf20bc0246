"""The order of one search's cases, and when it ends."""

import dataclasses
import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..faults import Kind
from ..inputs.case import Case
from ..inputs.choices import pool
from ..inputs.domain import Domain
from ..inputs.expansion import build_case
from ..inputs.recipe import Recipe
from ..inputs.sources import LISTED_TURNS, Plan
from ..settings import BUDGETS, Settings
from ..storage.capture import case_of, converted
from ..storage.case_file import Saved
from ..storage.past_cases import past_cases
from .coverage import Coverage
from .trial import Trial

_FEWEST_SHAPES = 12
_SANITIZED_CASES = 24
_FEWEST_CASES = 5  # the first is the smallest of all, on which nearly anything is right


class Step(NamedTuple):
    source: str
    recipe: Recipe | None
    build: Callable[[], Case]
    pin: str = ""
    following: Callable[[], Case] | None = None  # builds the next step's case ahead of time


class Schedule:
    def __init__(
        self,
        trial: Trial,
        settings: Settings,
        coverage: Coverage,
        only: Sequence[Saved] | None,
        notes: list[str],
    ) -> None:
        self._trial, self._settings, self._coverage, self._only = trial, settings, coverage, only
        self._notes = notes
        declared, self._dtype = trial.implementation, trial.contract.dtype
        self._examples = max(settings.examples or BUDGETS["default"], _FEWEST_CASES)
        per_shape = max(min(declared.adapter.cases_per_shape, self._examples // _FEWEST_SHAPES), 1)
        self._plan = Plan(declared.domain, self._dtype, settings.seed, per_shape)
        self._steps: Iterator[Step] = iter(())

    def keep_within(self, domain: Domain) -> None:
        """Starts the drawn cases again, in a part of the domain."""
        self._plan = Plan(domain, self._dtype, self._settings.seed, self._plan.per_frame)
        self._steps = self._drawn()

    def __iter__(self) -> Iterator[Step]:
        if self._only is None:
            self._steps = self._drawn()
            yield from self._example()
        yield from self._saved()
        deadline = math.inf
        while (step := next(self._steps, None)) is not None:
            if time.monotonic() > deadline:
                self._coverage.out_of_time = True
                return
            yield step
            # The clock starts after the first call, which may have compiled the kernel.
            deadline = min(deadline, time.monotonic() + (self._settings.seconds or math.inf))

    def _example(self) -> Iterator[Step]:
        declared = self._trial.implementation
        if (case := declared.example) is None:
            return
        case = case if isinstance(case, Case) else case_of(declared.operator, case)
        config = {name: pool(strategy)[0] for name, strategy in declared.domain.config.items()}
        case = dataclasses.replace(converted(declared.operator, case, self._dtype), config=config)
        yield Step("example", None, lambda: case)

    def _saved(self) -> Iterator[Step]:
        trial, saved = self._trial, self._only
        if saved is None:
            saved = past_cases(trial.implementation, self._dtype, self._settings, self._notes)
        for entry in saved:
            if entry.kind == Kind.TIMEOUT:  # so that a warm call hangs, under the short limit
                trial.attempt(self.step(*next(self._plan(1))).build())
            if entry.primers:
                trial.runner.stop()
            for case in (*entry.primers, entry.case):
                yield Step("saved", None, functools.partial(dataclasses.replace, case), entry.pin)

    def _drawn(self) -> Iterator[Step]:
        settings = self._settings
        recipes = self._plan(self._examples, endless=settings.examples is None)
        if settings.sanitize:
            recipes = self._plan.sweep_only(min(self._examples, _SANITIZED_CASES))
        count = None if settings.examples is None else self._examples
        planned: Iterator[Step] = itertools.starmap(self.step, itertools.islice(recipes, count))
        planned = _looking_ahead(planned) if self._trial.operator.example else planned
        # Last, as the plan meets most of it anyway; but a time limit may never get there.
        return itertools.chain(*(self._listed(), planned)[:: 1 if settings.seconds else -1])

    def _listed(self) -> Iterator[Step]:
        """Cases for whatever the declaration lists and no case has been judged at."""
        coverage = self._coverage
        for turn in range(LISTED_TURNS):
            for item in list(coverage.unmet):
                # After the first turn each goes alone, as another may be why it was not judged.
                wanted = [item, *(coverage.unmet if turn == 0 else ())]
                if item in coverage.unmet and (recipe := self._plan.having(wanted, turn)):
                    yield self.step("listed", recipe)

    def step(self, source: str, recipe: Recipe) -> Step:
        domain = self._trial.implementation.domain
        return Step(source, recipe, functools.partial(build_case, domain, self._dtype, recipe))


def _looking_ahead(steps: Iterator[Step]) -> Iterator[Step]:
    """Lets a reference's worker start on each case while the one before is being judged."""
    ahead: dict[Callable[[], Case], Case] = {}

    def early(build: Callable[[], Case]) -> Case:
        ahead.clear()
        return ahead.setdefault(build, build())

    def on_time(build: Callable[[], Case]) -> Case:
        return ahead.pop(build, None) or build()

    for step, after in itertools.pairwise(itertools.chain(steps, [None])):
        assert step is not None
        following = after and functools.partial(early, after.build)
        yield step._replace(build=functools.partial(on_time, step.build), following=following)
