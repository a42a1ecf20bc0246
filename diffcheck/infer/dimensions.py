"""Finds which axes of an example are one dimension, and what sizes each may have."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..generate.probing import ANY_LENGTH, accepted_sizes, source_of
from .example import Names

_MOST_TRIES = 160  # subsets of the axes that have one size
_SMALL = 6
_FARTHEST = 4  # times the example's size; a limit past that shows when a case meets it


class Axis(NamedTuple):
    """An array's axis. An integer scalar, or the last of some offsets, is a size too."""

    argument: str
    position: int | None


Accepts = Callable[[Mapping[Axis, int]], bool]  # with those sizes, and the example's for the rest


def tied_axes(
    sizes: Mapping[Axis, int], accepts: Accepts, ignores: Accepts, ranks: Mapping[str, int]
) -> list[list[Axis]]:
    """The least sets of axes that can change together. An axis in none is fixed.

    The reference `ignores` larger sizes if the further elements change nothing.
    """

    def grows(axes: Sequence[Axis]) -> bool:
        return accepts({axis: 2 * sizes[axis] for axis in axes})

    def shrinks(axes: Sequence[Axis]) -> bool:
        # To 1 it might only broadcast.
        halves = all(sizes[axis] % 2 == 0 and sizes[axis] > 2 for axis in axes)
        smaller = {axis: sizes[axis] // 2 if halves else sizes[axis] - 1 for axis in axes}
        return min(smaller.values()) > 1 and accepts(smaller)

    groups: list[list[Axis]] = []

    def take(free: list[Axis], test: Callable[[Sequence[Axis]], bool]) -> None:
        for subset in _subsets(list(free), ranks):
            is_shape = any(axis.position is not None for axis in subset)
            if is_shape and all(axis in free for axis in subset) and test(subset):
                groups.append(list(subset))
                free[:] = [axis for axis in free if axis not in subset]

    def take_up_slack(size: int, free: list[Axis]) -> None:
        """A gather, or a loop over one array, lets another be longer. No kernel expects that."""
        for group in [group for group in groups if sizes[group[0]] == size]:
            if (
                group not in groups
                or accepts(dict.fromkeys(group, size - 1))
                or not ignores(dict.fromkeys(group, size + 1))
            ):
                continue
            others = [g for g in groups if sizes[g[0]] == size and g != group] + [[a] for a in free]
            limits = (g for g in others if not accepts(dict.fromkeys(g, size + 1)))
            for other in (g for g in limits if accepts(dict.fromkeys(group + g, size + 1))):
                groups[:] = [g for g in groups if g not in (group, other)]
                groups.append(sorted(group + other, key=list(sizes).index))
                free[:] = [axis for axis in free if axis not in other]
                break

    rest: list[Axis] = []
    for size in sorted(set(sizes.values()) - {1}):
        free = [axis for axis in sizes if sizes[axis] == size]
        take(free, lambda axes: grows(axes) or shrinks(axes))
        take_up_slack(size, free)
        rest += free

    def in_ratio(axes: Sequence[Axis]) -> bool:
        own = {sizes[axis] for axis in axes}
        return len(own) > 1 and not any(size % min(own) for size in own) and grows(axes)

    take(rest, in_ratio)
    ones = [axis for axis, size in sizes.items() if size == 1 and axis.position is not None]
    ones = [axis for axis in ones if ranks.get(axis.argument, 0) > 1]
    return sorted(groups + _tied_ones(ones, accepts, ranks), key=lambda g: list(sizes).index(g[0]))


def _subsets(axes: list[Axis], ranks: Mapping[str, int]) -> Iterator[Sequence[Axis]]:
    """Smallest first. Where they are too many, those at one place in each array, and then all."""
    every = (s for count in range(1, len(axes) + 1) for s in itertools.combinations(axes, count))
    apart = (s for s in every if len({axis.argument for axis in s}) == len(s))
    yield from itertools.islice(apart if len(axes) <= 16 else every, _MOST_TRIES)
    for from_the_end in (1, 0):
        places = {
            a: a.position - ranks[a.argument] * from_the_end for a in axes if a.position is not None
        }
        for place in sorted(set(places.values())):
            yield [axis for axis in places if places[axis] == place]
    if len(axes) <= 7:
        yield from (s for count in range(2, len(axes)) for s in itertools.combinations(axes, count))
    yield axes


def _tied_ones(ones: list[Axis], accepts: Accepts, ranks: Mapping[str, int]) -> list[list[Axis]]:
    """An axis of 1 may change alone by broadcasting, so it takes along all that it meets."""
    groups: list[list[Axis]] = []
    free = list(ones)
    for subset in itertools.islice(_subsets(ones, ranks), _MOST_TRIES):
        # One size alone may be that of the axis which it is broadcast against.
        unused = subset and all(axis in free for axis in subset)
        sizes = [size for size in (2, 4, 3) if unused and accepts(dict.fromkeys(subset, size))]
        if len(sizes) > 1:
            size, grown = sizes[0], dict.fromkeys(subset, sizes[0])
            others = (a for a in ones if a not in subset and accepts(grown | {a: size}))
            met = [a for a in others if not accepts(grown | {a: 2 * size + 1})]
            together = [*subset, *met]
            if all(axis in free for axis in met) and accepts(dict.fromkeys(together, size)):
                groups.append(together)
            free = [axis for axis in free if axis not in together]
    return groups


@dataclass
class Dimensions:
    sizes: dict[str, int] = field(default_factory=dict)  # the example's
    names: dict[Axis, str] = field(default_factory=dict)  # of the axes that are not fixed
    rules: dict[str, str] = field(default_factory=dict)  # as source text, for `dims`
    follows: dict[str, str] = field(default_factory=dict)  # each is a multiple of another
    above: dict[str, str] = field(default_factory=dict)  # each is at least another
    ahead: dict[str, str] = field(default_factory=dict)  # each is one more than another

    def by_axis(self, sizes: Mapping[str, int]) -> dict[Axis, int]:
        return {axis: sizes[name] for axis, name in self.names.items()}

    def changed(self, sizes: Mapping[str, int], name: str, size: int) -> dict[str, int]:
        """With one dimension at `size`, and its multiples in proportion."""
        raised = {own: max(sizes[own], size) for own, n in self.above.items() if n == name}
        sizes = {**sizes, **raised}
        sizes |= {own: size + 1 for own, leader in self.ahead.items() if leader == name}
        followers = (own for own, leader in self.follows.items() if leader == name)
        return {**sizes, name: size} | {own: sizes[own] // sizes[name] * size for own in followers}


def rule_source(names: Sequence[str], expression: str, offset: int = 0) -> str:
    """The text of a function of those dimensions, which gives `expression` plus `offset`."""
    if offset:
        expression += f" {'+' if offset > 0 else '-'} {abs(offset)}"
    return f"lambda {', '.join(names)}: {expression}" if names else f"lambda: {expression}"


def named(
    groups: list[list[Axis]], sizes: Mapping[Axis, int], given: Mapping[Axis, str], fresh: Names
) -> Dimensions:
    """`given` has the user's own names, and numbers for the axes that they fix."""
    found = Dimensions()
    for group in groups + [[axis] for axis in given if not any(axis in g for g in groups)]:
        for size in sorted({sizes[axis] for axis in group}):
            axes = [axis for axis in group if sizes[axis] == size]
            first = next((axis for axis in axes if axis.position is not None), axes[0])
            name = next((given[a] for a in axes if a in given), None)
            name = name or fresh(first.argument, first.position or 0)
            found.names |= {axis: given.get(axis, name) for axis in axes}
        least = min(group, key=lambda axis: sizes[axis])
        for axis in group:
            own, leader = found.names[axis], found.names[least]
            if sizes[axis] > sizes[least] and own.isidentifier() and leader.isidentifier():
                found.rules[own] = f"lambda {leader}: {sizes[axis] // sizes[least]} * {leader}"
                found.follows[own] = leader
    found.names = {
        axis: found.names[axis] for axis in sizes if not found.names.get(axis, "0").isdigit()
    }
    found.sizes = {name: sizes[axis] for axis, name in found.names.items()}
    return found


def _relate(found: Dimensions, takes: Callable[[Mapping[str, int]], bool]) -> None:
    """Finds each dimension that must be a multiple of another, as heads, or at least another."""
    example = found.sizes
    own = [name for name in example if name not in found.rules and name.isidentifier()]

    def is_multiple(name: str, leader: str) -> bool:
        ratio, odd = divmod(example[name], example[leader])
        sizes = (example[leader] + 1, example[leader] + 2)
        return not odd and all(
            takes(example | {leader: size, name: size * ratio + more}) == (more != 1)
            for size in sizes
            for more in (1, 0, size)
        )

    def is_above(name: str, leader: str) -> bool:
        size = example[name]
        tries = ((size + 1, size), (size, size), (2 * size, size), (2 * size, 2 * size))
        fits = all(
            takes(example | {leader: low, name: high}) == (low <= high) for low, high in tries
        )
        return size > 1 and fits and takes(example | {name: size + 1})

    beyond = min(max(example.values(), default=0), 256) + 1
    free = [
        name
        for name in own
        if all(takes(found.changed(example, name, example[name] + n)) for n in (1, beyond))
    ]
    for leader, name in itertools.permutations(own, 2):
        led = found.follows | found.above | found.ahead
        settled = name in led or leader in led or name in led.values()
        if settled or example[leader] > example[name] or (leader in free and example[leader] > 1):
            continue
        if is_multiple(name, leader):
            found.rules[name] = f"lambda {leader}: range({leader}, 2**31, {leader})"
            found.follows[name] = leader
        elif is_above(name, leader):
            found.rules[name] = f"lambda {leader}: range({leader}, 2**31)"
            found.above[name] = leader


def learn_rules(found: Dimensions, accepts: Accepts) -> dict[str, int]:
    """Fills in `found.rules`. Returns small sizes that the reference accepts."""

    def takes(sizes: Mapping[str, int]) -> bool:
        return accepts(found.by_axis(sizes))

    example = found.sizes
    _relate(found, takes)
    small = dict(example)
    for name in example:
        if name in found.rules:
            continue
        allowed = accepted_sizes(
            lambda size: takes(found.changed(example, name, size)),  # noqa: B023
            example[name],
            _FARTHEST * example[name] + _SMALL,
        )
        if allowed != ANY_LENGTH and "." not in name:
            found.rules[name] = source_of(allowed)
        least = next(size for size in allowed if size >= min(_SMALL, example[name]))
        smaller = found.changed(small, name, least)
        smaller |= {own: least for own, leader in found.above.items() if leader == name}
        small = smaller if takes(smaller) else small
    return small
