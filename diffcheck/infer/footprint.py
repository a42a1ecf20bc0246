"""How large the arrays inside a reference grow, from its steps at a few modest sizes."""

import functools
import math
from collections import Counter
from collections.abc import Mapping

from ..generate.arguments import dimensions
from .survey import Survey

Powers = tuple[tuple[str, int], ...]

_MODEST = 16  # a few elements more or less, as at a window's edge, then pass for no power
_FEW_DIMENSIONS = 4


class Footprint:
    """The elements of the largest one, by the sizes of the dimensions. It asks when first used."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey

    def __call__(self, sizes: Mapping[str, int]) -> int:
        base, terms = self._terms
        grown = (
            amount * math.prod((sizes.get(name, 1) / base[name]) ** p for name, p in powers)
            for powers, amount in terms.items()
        )
        return int(max(grown, default=0))

    @functools.cached_property
    def _terms(self) -> tuple[dict[str, int], dict[Powers, float]]:
        survey = self._survey
        names = [name for name in survey.grown if "." not in name]
        base, least = survey.small, _MODEST // (1 if len(names) <= _FEW_DIMENSIONS else 2)
        for name in names:
            size = survey.small[name]
            base = self._changed(base, name, size * max(-(-least // size), 4)) or base
        doubled = {name: self._changed(base, name, 2 * base[name]) for name in names}
        others = {name: self._results(sizes) for name, sizes in doubled.items() if sizes}
        terms: dict[Powers, float] = {}
        for key, amount in self._results(base).items():
            ratios = ((name, other.get(key, 0) / amount) for name, other in others.items())
            powers = tuple((n, round(math.log2(ratio))) for n, ratio in ratios if ratio > 1.4)
            terms[powers] = max(terms.get(powers, 0), amount)
        return dimensions(base), terms

    def _changed(self, sizes: dict[str, int], name: str, size: int) -> dict[str, int] | None:
        found = self._survey.found
        changed = found.changed(sizes, name, size)
        return changed if self._survey.probe.describe(found.by_axis(changed)) else None

    def _results(self, sizes: Mapping[str, int]) -> dict[tuple[str, int], float]:
        """By step, and by how many of that name came before it."""
        if (study := self._survey.probe.study(self._survey.at(sizes), low_budget=True)) is None:
            return {}
        results, seen = {}, Counter[str]()
        for name, elements in study.held:
            seen[name] += 1
            results[name, seen[name]] = max(elements, 1)
        return results
