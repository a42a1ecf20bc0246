"""Learns the limits that a kernel states by raising, so that the search can stay inside them."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from ..engine.coverage import Coverage
from ..generate.choices import MOST_VALUES, SeededChooser, all_values
from ..generate.domain import Domain, show_rule
from ..generate.layouts import HUGE
from ..generate.probing import accepted_sizes
from ..generate.recipe import CallSignature, Recipe, draw_recipe, with_pattern
from ..generate.space import SizeRule, at_most

Refusal = Callable[[Recipe], str | None]  # runs and judges a case, and gives the kernel's reason

_REFUSALS, _REFUSED_SHARE = 4, 0.1
_FAR = 2**16
_MOST_BUDGETS = 8


def refuses_often(coverage: Coverage) -> bool:
    """Whether its limits are worth learning, which takes an example to start from."""
    enough = max(_REFUSALS, _REFUSED_SHARE * coverage.examples)
    return coverage.domain.operator.example is not None and coverage.refusals.total() >= enough


class StatedLimits:
    """Changes one thing of the example at a time."""

    def __init__(self, domain: Domain, refusal: Refusal) -> None:
        assert domain.operator.example is not None
        self._domain, self._refusal, self._example = domain, refusal, domain.operator.example
        self._space = domain.space_of(self._example.sizes)
        self._base = dict(self._example.sizes)
        self._reason = ""
        self.found: list[str] = []

    def narrowed(self) -> Domain:
        domain = self._domain
        if self._space is None:
            return domain
        rules = self._sizes()
        scalars = {}
        for name, strategy in domain.scalars.items():
            values = all_values(strategy, MOST_VALUES) or []
            if len(values) < 2 or name in domain.computed_scalars:
                continue
            refused = [value for value in values if not self._takes(scalars={name: value})]
            if 0 < len(refused) < len(values):
                scalars[name] = [v for v in values if not any(v is r for r in refused)]
                self._note(f"{name}={' or '.join(map(repr, refused))}")
        layouts = set()
        for name in sorted(domain.operator.arrays.keys() - domain.operator.always_contiguous):
            usual = (layout for layout in domain.layouts if layout not in ("contiguous", HUGE))
            if refused := [layout for layout in usual if not self._takes(layouts={name: layout})]:
                layouts |= {(name, layout) for layout in refused}
                self._note(f"{name} when {' or '.join(refused)}")
        return domain.within(rules, scalars, layouts)

    def _sizes(self) -> list[SizeRule]:
        example = self._example.sizes
        rules: list[SizeRule] = []
        tied: dict[str, str] = {}
        for axis, size in example.items():
            if axis in tied:
                continue
            together, allowed = [axis], self._accepted([axis])
            # The reference may take two sizes apart that the example, and the kernel, have equal.
            equal = [a for a in example if example[a] == size and a != axis and a not in tied]
            for others in dict.fromkeys([*((a,) for a in equal), tuple(equal)]):
                may_tie = others and len(allowed) == 1 and axis.isidentifier()
                if may_tie and len(joint := self._accepted([axis, *others])) > 1:
                    together, allowed = [axis, *others], joint
                    break
            for other in together[1:]:
                tied[other] = axis
                rules = [rule for rule in rules if rule.name != other]
                rules.append(SizeRule(other, (axis,), lambda size: size))
                self._note(f"{other} other than {axis}")
            if self._refused_a_size:
                rules.append(SizeRule.parse(axis, allowed, ()))
                self._note(f"{axis} outside {show_rule(allowed)}")
            small = at_most(allowed, self._domain.operator.small_sizes[axis])
            if (sizes := self._moved(dict.fromkeys(together, small))) and self._takes(sizes=sizes):
                self._base = sizes
        return rules

    def _moved(self, changes: Mapping[str, int]) -> dict[str, int] | None:
        assert self._space is not None
        sizes = self._space.nearest(self._base | dict(changes))
        fits = sizes is not None and changes.items() <= sizes.items()
        scalars = self._example.scalars | self._domain.computed(sizes or self._base)
        return sizes if sizes and fits and self._domain.operator.admits(sizes, scalars) else None

    def _accepted(self, axes: list[str]) -> range | list[int]:
        domain, size = self._domain, self._example.sizes[axes[0]]
        self._refused_a_size = False

        def takes(length: int) -> bool:
            sizes = self._moved(dict.fromkeys(axes, length))
            taken = sizes is None or self._takes(sizes=sizes)  # the domain's own rules still hold
            self._refused_a_size |= not taken
            return taken

        def cost(length: int) -> int:
            """The domain may tie other axes to these."""
            wishes = self._base | dict.fromkeys(axes, length)
            allowed = self._space.nearest(wishes) if self._space else None
            return max(domain.cost(wishes), domain.cost(allowed or wishes))

        most = 4 * size
        while most < _FAR and cost(2 * most) <= _MOST_BUDGETS * domain.budget:
            most *= 2
        return accepted_sizes(functools.cache(takes), size, most)

    def _takes(
        self,
        sizes: Mapping[str, int] | None = None,
        scalars: Mapping[str, Any] | None = None,
        layouts: Mapping[str, str] | None = None,
    ) -> bool:
        domain, chooser, sizes = self._domain, SeededChooser(0), sizes or self._base
        given = self._example.scalars | domain.computed(sizes) | dict(scalars or {})
        config = {name: chooser.draw(strategy) for name, strategy in domain.config.items()}
        recipe = draw_recipe(chooser, domain, CallSignature(sizes, given, config), sweep=True)
        recipe = dataclasses.replace(with_pattern(domain, recipe, "normal"), layouts=layouts or {})
        reason = self._refusal(recipe)
        self._reason = reason or self._reason
        return reason is None

    def _note(self, limit: str) -> None:
        self.found.append(f"it refuses {limit} ({self._reason}), so the search left that out")
