"""What the checks after a pass share: ordinary cases at shapes that held."""

import dataclasses
import random
from collections.abc import Iterator

from ..engine.search import Search
from ..generate.arguments import Sizes
from ..generate.case import Case
from ..generate.choices import SeededChooser, derive_seed, one_of, pool
from ..generate.domain import Domain
from ..generate.expansion import build_case
from ..generate.layouts import HUGE
from ..generate.recipe import CallSignature, draw_recipe, with_pattern
from ..model import Executor, Verdict
from ..model.events import Probed
from ..settings import BUDGETS

_FEWEST, _MOST, _SHARE = 8, 64, 0.04  # cases of one check, and their share of the budget


class Probes:
    def __init__(self, search: Search) -> None:
        self.search, self.domain, self._settings = search, search.executor.domain, search.settings
        share = int((search.settings.examples or BUDGETS["default"]) * _SHARE)
        self.count = min(max(share, _FEWEST), _MOST)

    def shapes(self, most: int) -> list[Sizes]:
        """Of cases that held and cost at most `most`: the example's first, then the fullest.

        The kernel is known to take them, and has been compiled for them.
        """
        domain, example = self.domain, self.search.executor.problem.example
        held = {tuple(sizes.items()): sizes for sizes in self.search.coverage.shapes}.values()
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
            config = {name: one_of(chooser, pool(s)) for name, s in domain.config.items()}
            signature = CallSignature(sizes, scalars | domain.computed(sizes), config)
            recipe = draw_recipe(chooser, domain, signature, sweep=True)
            recipe = recipe if turn % 3 == 2 else with_pattern(domain, recipe, "normal")
            recipe = dataclasses.replace(recipe, layouts=layouts)
            yield build_case(domain, self.search.executor.contract.dtype, recipe)

    def run(self, executor: Executor, case: Case) -> Verdict | None:
        """None for a case that is invalid, or that lies in a known region."""
        if self.search.triage.known.around(case) or (verdict := executor.run(case)).invalid:
            return None
        self.search.emit(Probed(verdict))
        return verdict
