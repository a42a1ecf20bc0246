"""What the checks after a pass share: cases at shapes that held, and a mismatch shrunk apart."""

import copy
import dataclasses
import random
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from ..inputs.arguments import Sizes
from ..inputs.assumptions import Guess
from ..inputs.case import Case
from ..inputs.choices import SeededChooser, derive_seed, one_of, pool
from ..inputs.domain import Domain
from ..inputs.expansion import build_case
from ..inputs.layouts import HUGE
from ..inputs.recipe import Frame, draw_recipe, with_first_scalars, with_pattern
from ..results import Failure
from ..settings import BUDGETS, Settings
from .coverage import Coverage
from .investigation import Finding, Investigation
from .known_regions import KnownRegions
from .trial import Attempt, Trial
from .write_up import write_up

_FEWEST, _MOST, _SHARE = 8, 64, 0.04  # cases of one check, and their share of the budget


class Mismatch(NamedTuple):
    trial: Trial
    finding: Finding
    guess: Guess | None = None  # None for a failure

    def written_up(self, settings: Settings, notes: list[str]) -> Failure:
        # As a past failure it would outlast the option that settles it.
        folder = settings.reproducers
        apart = dataclasses.replace(settings, state_dir=None, out=str(folder) if folder else None)
        failure = write_up(self.trial, self.finding, apart, notes)
        if guess := self.guess:
            failure.guess = {"needs": guess.beyond, "exclude": guess.exclude}
            failure.guess["include"] = guess.include
        return failure


class Further:
    def __init__(
        self,
        trial: Trial,
        settings: Settings,
        coverage: Coverage,
        known: KnownRegions,
        progress: Callable[[str], None],
    ) -> None:
        self.trial, self.coverage, self.progress = trial, coverage, progress
        self._settings, self._known = settings, known
        share = int((settings.examples or BUDGETS["default"]) * _SHARE)
        self.count = min(max(share, _FEWEST), _MOST)

    def shapes(self, most: int) -> list[Sizes]:
        """Of cases that held and cost at most `most`: the example's first, then the fullest.

        The kernel is known to take them, and has been compiled for them.
        """
        domain, example = self.coverage.domain, self.trial.operator.example
        held = {tuple(sizes.items()): sizes for sizes in self.coverage.shapes}.values()
        modest = [sizes for sizes in held if domain.cost(sizes) <= most]
        random.Random(self._settings.seed).shuffle(modest)

        def rank(sizes: Sizes) -> tuple[bool, int]:
            is_own = example is not None and sizes == example.sizes
            return not is_own, sum(size < 2 for size in sizes.values())

        return sorted(modest, key=rank) or sorted(held, key=domain.cost)[:1]

    def cases(self, domain: Domain, shapes: list[Sizes], key: str) -> Iterator[Case]:
        """Of ordinary values and scalars, so that only what is new can be to blame."""
        usual = next((layout for layout in domain.layouts if layout != HUGE), "contiguous")
        names = domain.operator.arrays.keys() - domain.operator.always_contiguous
        layouts = dict.fromkeys(sorted(names) if usual != "contiguous" else (), usual)
        for turn in range(self.count if shapes else 0):
            chooser = SeededChooser(derive_seed(self._settings.seed, key, turn))
            sizes = shapes[0 if turn % 4 == 0 else turn % len(shapes)]
            scalars = {name: pool(strategy)[0] for name, strategy in domain.scalars.items()}
            frame = with_first_scalars(domain, Frame(sizes, scalars | domain.computed(sizes), {}))
            config = {name: one_of(chooser, pool(s)) for name, s in domain.config.items()}
            frame = dataclasses.replace(frame, config=config)
            recipe = draw_recipe(chooser, domain, frame, sweep=True)
            recipe = recipe if turn % 3 == 2 else with_pattern(domain, recipe, "normal")
            recipe = dataclasses.replace(recipe, layouts=layouts)
            yield build_case(domain, self.trial.contract.dtype, recipe)

    def on(self, domain: Domain) -> Trial:
        """The same worker, for cases of another domain."""
        trial, declared = copy.copy(self.trial), copy.copy(self.trial.implementation)
        declared.domain, declared.operator = domain, domain.operator
        trial.implementation, trial.operator = declared, domain.operator
        return trial

    def attempt(self, trial: Trial, case: Case) -> Attempt | None:
        """None for a case that the reference refuses, or that lies in a known region."""
        if not trial.operator.accepts(case) or self._known.around(case):
            return None
        attempt = trial.attempt(case)
        self.coverage.further_examples += not attempt.outside
        return None if attempt.outside else attempt

    def shrunk(
        self, trial: Trial, attempt: Attempt, within: Callable[[Case], bool] = lambda case: True
    ) -> Finding:
        def is_inside(case: Case) -> bool:
            return not self._known.around(case) and within(case)

        contract, seconds = attempt.expectation.contract, self._settings.shrink_seconds
        inquiry = Investigation(trial, attempt, contract, is_inside, seconds, self.progress)
        with trial.forcing(attempt.case.tuning):
            return inquiry.run([])


def with_arguments(case: Case, changes: Mapping[str, object]) -> Case:
    return dataclasses.replace(case, arguments={**case.arguments, **changes})
