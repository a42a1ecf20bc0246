"""The order of one search's cases, and when it ends."""

import dataclasses
import functools
import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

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
from .autotune.sweep import ConfigSweep
from .coverage import Coverage
from .feedback.proposals import Proposals
from .lookahead import Lookahead, Step
from .trial import Attempt, Trial

_REPEAT_EVERY = 8  # on a CPU; on a GPU, where races live and calls are cheap, every case repeats
_FEWEST_SHAPES = 12
_SANITIZED_CASES = 24
_PAST_A_FAULT = 3  # times less feedback: the verdict is in, and its user is waiting
_FEWEST_CASES = 5  # the first is the smallest of all, on which nearly anything is right


class Schedule:
    def __init__(
        self,
        trial: Trial,
        settings: Settings,
        coverage: Coverage,
        only: Sequence[Saved] | None,
        notes: list[str],
        is_plain: Callable[[Attempt], bool],
    ) -> None:
        # A helper's bare pass would not tell which configs it met.
        self._is_plain: Callable[[Attempt], bool] = lambda a: not a.launches and is_plain(a)
        self._count = 0
        self._trial, self._settings, self._coverage, self._only = trial, settings, coverage, only
        self._notes = notes
        declared, self._dtype = trial.implementation, trial.contract.dtype
        self._examples = max(settings.examples or BUDGETS["default"], _FEWEST_CASES)
        per_shape = max(min(declared.adapter.cases_per_shape, self._examples // _FEWEST_SHAPES), 1)
        self._plan = Plan(coverage.domain, self._dtype, settings.seed, per_shape)
        self._lookahead = Lookahead(trial, coverage.domain, settings, self._is_plain)
        self._configs = ConfigSweep(trial, settings, coverage.configs)
        self._steps: Iterator[Step] = iter(())
        self.is_past_a_fault = False

    def keep_within(self, domain: Domain) -> None:
        """Starts the drawn cases again, in a part of the domain."""
        self.close()
        self._plan = Plan(domain, self._dtype, self._settings.seed, self._plan.per_frame)
        self._lookahead = Lookahead(self._trial, domain, self._settings, self._is_plain)
        self._steps = self._drawn()

    def close(self) -> None:
        self._lookahead.close()

    def __iter__(self) -> Iterator[Step]:
        if self._only is None:
            yield from self._example()
            yield from self._new_configs()
        yield from self._saved()
        if self._only is None:
            yield from self.drawn()
        if not any(saved.case.tuning for saved in self._only or ()):
            self.close()
            yield from self._new_configs()  # a pass needs them, whatever time is left

    def _new_configs(self, with_edges: bool = False) -> Iterator[Step]:
        domain = self._plan.domain
        yield from self._configs.where_allowed(domain)
        yield from self._configs.real_tuner(domain)
        if with_edges:
            yield from self._configs.at_edges(domain)

    def drawn(self) -> Iterator[Step]:
        self._steps, deadline = self._drawn(), math.inf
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
        # Last, as the plan meets most of it anyway; but a time limit may never get there.
        order = 1 if self._settings.seconds else -1
        return itertools.chain(*(self._listed(), self._planned())[::order])

    def _planned(self) -> Iterator[Step]:
        left = None if self._settings.examples is None else self._examples
        for stage in self._stages():
            for step in self._lookahead.over(
                itertools.starmap(self.step, itertools.islice(stage, left))
            ):
                # Beyond the count, as how much it needs hangs on the kernel's branches.
                left = left and left - (step.source != "feedback")
                yield step
                yield from self._configs.retuned()
            # Between stages, when the helpers have no use for the workers that compile.
            yield from self._new_configs(with_edges=True)
            if left == 0:
                return

    def _stages(self) -> Iterator[Iterable[tuple[str, Recipe]]]:
        """Each is drawn once those before it have run, so that it can learn from them."""
        plan, examples, coverage = self._plan, self._examples, self._coverage
        if self._settings.sanitize:
            yield plan.sweep_only(min(examples, _SANITIZED_CASES))
            return
        yield plan.opening(examples)
        constants = self._trial.constants
        for file in sorted({file for file, _ in coverage.paths.lines}):
            constants.read_file(file)
        integers = sorted(constants.integers | coverage.paths.constants())
        yield plan.at_constants(integers, examples)
        proposals = Proposals(plan, coverage.paths, integers, constants.globals)
        for stage in itertools.count(1):
            left = plan.share("feedback", examples) * plan.per_frame * self._trial.traces
            while left > 0 and (recipes := proposals.next_round()[:left]):
                left -= len(recipes) * (_PAST_A_FAULT if self.is_past_a_fault else 1)
                yield recipes
            closing = plan.closing(examples) if stage == 1 else ()
            yield itertools.chain(closing, itertools.islice(plan.wide(stage), examples))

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
        domain = self._plan.domain
        declared = self._trial.implementation
        build = functools.partial(build_case, domain, self._dtype, recipe)
        often = declared.deterministic or declared.device != "cpu"
        self._count += 1
        repeats = 3 if often else 2 if self._count % _REPEAT_EVERY == 2 else 1
        return Step(source, recipe, build, repeats=repeats)
