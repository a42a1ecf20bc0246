"""The paths that a search's cases took through the kernel's code, and what none reached."""

import contextlib
import functools
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import NamedTuple

from ..generate.arguments import Sizes
from ..generate.recipe import Recipe
from ..introspect.conditions import Branch, outline_of
from ..introspect.static_evaluation import Names
from ..introspect.tracing import Key, Line, Trace
from .forecast import Forecast, numbers_of
from .growth import Growth, fitted

_MOST_PATHS = 2000
_MOST_SAMPLES, _ENOUGH_TO_TELL = 40, 12
_USUAL = 3  # of the first cases
_LONGEST_TEST = 70  # characters


class Visit(NamedTuple):
    recipe: Recipe
    trace: Trace
    cost: int

    @property
    def sizes(self) -> Sizes:
        return self.recipe.signature.sizes


@dataclass(eq=False)
class Path:
    lines: frozenset[Line]
    outcomes: dict[Key, bool]
    count: int = 0
    edges: set[Key] = field(default_factory=set)  # the comparisons that some case has just met
    visits: list[Visit] = field(default_factory=list)  # the least, the most and the last


class Paths:
    def __init__(self) -> None:
        self.all: dict[object, Path] = {}
        self.lines: set[Line] = set()
        self.launched: set[str] = set()
        self._cut_short: set[tuple[str, range]] = set()
        self._whole, self._calls = True, 0
        self._numbers: Counter[int] = Counter()
        self.outline = functools.cache(outline_of)
        self._samples: defaultdict[Key, list[Visit]] = defaultdict(list)
        self._varying: set[Key] = set()
        self._growths: dict[object, list[Growth]] = {}

    def add(self, trace: Trace, recipe: Recipe | None, cost: int) -> None:
        """A case with no `recipe` counts, but nothing is made from it."""
        self.lines |= trace.lines
        self.launched |= trace.launched
        self._cut_short |= trace.cut_short
        self._whole &= trace.whole
        self._calls += 1
        if self._calls <= _MOST_PATHS:
            self._numbers.update(trace.numbers)
        outcomes = {key: comparison.holds for key, comparison in trace.comparisons.items()}
        lines = frozenset(trace.lines)
        way = (lines, tuple(outcomes.items()))
        if way not in self.all and len(self.all) >= _MOST_PATHS:
            return
        path = self.all.setdefault(way, Path(lines, outcomes))
        path.count += 1
        path.edges.update(key for key, each in trace.comparisons.items() if each.is_on_its_edge)
        if recipe is not None and 0 not in recipe.signature.sizes.values():
            visit = Visit(recipe, trace, cost)
            ranked = sorted([*path.visits, visit], key=lambda each: each.cost)
            path.visits = [ranked[0], ranked[-1], visit]
            for key in outcomes:
                samples = self._samples[key]
                if samples and samples[0].trace.comparisons[key][:4] != trace.comparisons[key][:4]:
                    self._varying.add(key)
                samples.append(visit)
                if len(samples) > _MOST_SAMPLES:  # those of small cases tell least
                    samples.sort(key=lambda each: -each.cost)
                    del samples[_MOST_SAMPLES * 3 // 4 : -2]

    def is_constant(self, key: Key) -> bool:
        """Whether many cases have all compared the same two numbers there, as for a build flag."""
        samples = self._samples[key]
        return len(samples) >= _ENOUGH_TO_TELL and key not in self._varying

    def counts(self) -> Counter[object]:
        """How many cases ran each line, and how many met each (comparison, outcome)."""
        counts: Counter[object] = Counter()
        for path in self.all.values():
            counts.update(dict.fromkeys([*path.lines, *path.outcomes.items()], path.count))
        return counts

    @property
    def is_straight(self) -> bool:
        """Whether chance takes every way through the code, so that a trace tells nothing."""
        flags = (type(self._samples[k][0].trace.comparisons[k].left) is bool for k in self._varying)
        settings = (branch.on_a_setting for _, branch in self.unreached())
        return all(flags) and all(settings) and all(n >= _USUAL for n in self.counts().values())

    def refit(self) -> None:
        self._growths.clear()

    def forecast(self, key: Key, base: Visit, helpers: Names) -> Forecast:
        """`helpers` are the globals of the comparison's file."""
        seen, formula = base.trace.comparisons[key], None
        with contextlib.suppress(Exception):  # a helper may be known to the worker alone
            own = self.outline(key[0]).conditions[key[1]].formulas[seen.formula]  # type: ignore[index]
            own.at(seen.operands, helpers)
            formula = functools.partial(own.at, helpers=helpers)
        by_formula, count = formula is not None, len(numbers_of(seen, formula is not None))
        place = (key, by_formula and seen.formula, by_formula, count, *base.sizes)
        if place not in self._growths:
            samples = [
                (visit.sizes, found)
                for visit in self._samples[key]
                if visit.sizes.keys() == base.sizes.keys()
                and (not by_formula or visit.trace.comparisons[key].formula == seen.formula)
                and len(found := numbers_of(visit.trace.comparisons[key], by_formula)) == count
            ]
            self._growths[place] = [
                fitted([(sizes, found[n]) for sizes, found in samples]) for n in range(count)
            ]
        return Forecast(seen, base.sizes, formula, self._growths[place])

    def gaps(self, gpu_kernels: set[str]) -> dict[str, list[str]]:
        # With none seen, they are launched in a way that a trace does not show.
        never = gpu_kernels - self.launched if self.launched and self._whole else set()
        branches = [_named(*each) for each in self.unreached()] if self._whole else []
        return {"unreached": branches, "never_launched": sorted(never)}

    def constants(self) -> set[int]:
        """What the code worked out to the same number in many cases of different sizes."""
        return {number for number, count in self._numbers.items() if 3 * count > self._calls}

    def unreached(self) -> Iterator[tuple[str, Branch]]:
        """Branches whose test ran and which did not, but for those that only raise."""
        for file in sorted({file for file, _ in self.lines}):
            ran = {line for own, line in self.lines if own == file}
            unseen = [lines for own, lines in self._cut_short if own == file]
            for branch in sorted(self.outline(file).branches, key=lambda each: each.lines.start):
                in_doubt = any(branch.lines.start in function for function in unseen)
                is_left = not ran.isdisjoint(branch.test_lines) and ran.isdisjoint(branch.lines)
                if is_left and not in_doubt:
                    yield file, branch


def _named(file: str, branch: Branch) -> str:
    test = textwrap.shorten(branch.text, _LONGEST_TEST, placeholder=" ...")
    return f"{PurePath(file).name}:{branch.test_lines.start} ({test})"
