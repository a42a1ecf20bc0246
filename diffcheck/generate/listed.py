"""What a declaration names one by one. A pass has to have judged each, and not by luck."""

import enum
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .arguments import UNBOUNDED, dimension_of
from .case import Case
from .choices import MOST_VALUES, all_values
from .domain import Domain, size_lists
from .space import SizeRule, SizeSpace

_MOST_OF_AN_OPERATOR = 16  # an operator's strategy with more values is a range, not a list
_FARTHEST_END = 2**24  # in cost: the end of a range that costs more is reported as left out


class Aspect(enum.Enum):
    SIZE = enum.auto()
    RANK = enum.auto()
    SCALAR = enum.auto()
    CONFIG = enum.auto()
    LAYOUT = enum.auto()


class Standing(enum.Enum):
    """What follows if it is never judged."""

    DECLARED = enum.auto()  # by the kernel: the check is inconclusive
    OFFERED = enum.auto()  # by the operator, or a function: the same, unless the kernel refuses it
    IMPLIED = enum.auto()  # as the end of a range is: the report says that it was left out


@dataclass(frozen=True, eq=False)
class Listed:
    aspect: Aspect
    name: str
    value: Any
    standing: Standing = Standing.DECLARED

    def __str__(self) -> str:
        if self.aspect is Aspect.LAYOUT:
            return f"the layout {self.value}"
        if self.aspect is Aspect.RANK:
            return f"{self.name} with {self.value} axes"
        return f"{self.name}={self.value!r}"

    def is_in(self, case: Case) -> bool:
        if self.aspect is Aspect.SIZE:
            named = (size for a, size in case.sizes.items() if self.name in (a, dimension_of(a)))
            return self.value in named
        if self.aspect is Aspect.RANK:
            return bool(Counter(map(dimension_of, case.sizes))[self.name] == self.value)
        if self.aspect is Aspect.LAYOUT:
            return any(case.layouts.get(name, "contiguous") == self.value for name in case.arrays)
        given = case.config if self.aspect is Aspect.CONFIG else case.arguments
        return repr(given[self.name]) == repr(self.value)

    def within(self, space: SizeSpace) -> SizeSpace | None:
        """The part of `space` that has this, if any."""
        if self.aspect is Aspect.RANK:
            rank = Counter(map(dimension_of, space.axes))[self.name]
            return space if rank == self.value else None
        if self.aspect is not Aspect.SIZE:
            return space
        part = space.fixing({self.name: self.value}) if self.name in space.axes else None
        return part if part and part.has_sizes() else None


def listed_in(domain: Domain, layouts: bool) -> list[Listed]:
    """With `layouts`, the domain's were named by the user."""
    found = [*_sizes(domain), *_values(domain)]
    for name, counts in domain.declared_ranks.items():
        found += [Listed(Aspect.RANK, name, count) for count in counts]
    return found + [Listed(Aspect.LAYOUT, "", name) for name in domain.layouts if layouts]


def _sizes(domain: Domain) -> Iterator[Listed]:
    for name, sizes in size_lists(domain.declared_dims).items():
        yield from (Listed(Aspect.SIZE, name, size) for size in sizes)
    for name, sizes in size_lists(domain.operator.dims).items():
        offered = (Listed(Aspect.SIZE, name, size, Standing.OFFERED) for size in sizes)
        yield from (item for item in offered if any(map(item.within, domain.spaces)))
    space = domain.fullest_space
    smallest = domain.smallest(space)
    for name, rule in domain.declared_dims.items():
        if callable(rule) and name in smallest:
            # It may list other sizes for other arguments, so a kernel is free to refuse these.
            given = SizeRule.parse(name, rule, domain.operator.dimensions).given(smallest)
            if not isinstance(given, range) and 1 < len(given) <= _MOST_OF_AN_OPERATOR:
                offered = (Listed(Aspect.SIZE, name, size, Standing.OFFERED) for size in given)
                yield from (item for item in offered if item.within(space))
        if isinstance(rule, range) and name in smallest:
            low, high = sorted((rule[0], rule[-1]))
            for end in (low, high) if rule.stop < UNBOUNDED else (low,):
                sizes_there = space.nearest(smallest | {name: end}) or smallest
                if domain.cost(sizes_there) <= max(_FARTHEST_END, domain.budget):
                    yield Listed(Aspect.SIZE, name, sizes_there[name], Standing.IMPLIED)


def _values(domain: Domain) -> Iterator[Listed]:
    for name, strategy in domain.config.items():
        yield from (Listed(Aspect.CONFIG, name, v) for v in all_values(strategy, MOST_VALUES) or ())
    for name, strategy in domain.scalars.items():
        offered = strategy is domain.operator.scalars[name]
        most = _MOST_OF_AN_OPERATOR if offered else MOST_VALUES
        standing = Standing.OFFERED if offered else Standing.DECLARED
        if name not in domain.computed_scalars:
            for value in all_values(strategy, most) or ():
                yield Listed(Aspect.SCALAR, name, value, standing)
