"""Sizes that an example may have only by habit, though its reference takes others."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from .dimensions import Axis
from .survey import Survey


class SizeHabit(NamedTuple):
    dimension: str
    rule: str  # as source text
    beyond: str
    wide: str | None = None  # the rule beyond it, if that is not the one that was inferred
    shown_by_shape: bool = False


def size_habits(survey: Survey) -> list[SizeHabit]:
    return [habit for rule in _RULES for habit in rule(survey)]


def key_and_value_widths(survey: Survey) -> Iterator[tuple[str, str]]:
    """Where the example has them equal, and the reference lets them differ."""
    found = survey.found
    for keys, values in survey.probe.twins():
        last = survey.probe.ranks[keys] - 1
        own, other = (found.names.get(Axis(name, last), "") for name in (keys, values))
        is_values = last > 1 and re.match("v(_|al|$)", values, re.IGNORECASE)
        if is_values and own != other and own.isidentifier() and other.isidentifier():
            yield own, other


def _equal_to(leader: str, name: str) -> SizeHabit:
    rule = f"lambda {leader}: {leader}"
    return SizeHabit(name, rule, f"{name} other than {leader}", shown_by_shape=True)


def _one_sequence(survey: Survey) -> Iterator[SizeHabit]:
    if survey.single:
        yield SizeHabit(survey.single, "1", "more than one sequence")


def _values_as_wide_as_keys(survey: Survey) -> Iterator[SizeHabit]:
    for keys, values in key_and_value_widths(survey):
        if values not in survey.found.rules:
            yield _equal_to(keys, values)


def _multiples_of_one(survey: Survey) -> Iterator[SizeHabit]:
    """As many filters as channels, where more would give a result that is shaped like no input."""
    probe, found = survey.probe, survey.found

    def is_like_an_input(sizes: Mapping[str, int]) -> bool:
        changed = found.by_axis(sizes)
        shapes = [getattr(array, "shape", None) for array in probe.arguments(changed).values()]
        return any(shape in shapes for shape, _ in (probe.describe(changed) or {}).values())

    for name, leader in found.follows.items():
        size = found.sizes[name]
        is_plain = size == found.sizes[leader] and is_like_an_input(found.sizes)
        if is_plain and not is_like_an_input(found.sizes | {name: 2 * size}):
            yield _equal_to(leader, name)


def _shortest_state(survey: Survey) -> Iterator[SizeHabit]:
    """A state of one less than its filter is the least that will do, and may be longer."""
    probe, found = survey.probe, survey.found
    for name, short in found.ahead.items():
        longer = found.by_axis(found.sizes | {short: found.sizes[short] + 2})
        if probe.describe(longer) == probe.describe({}):
            wide = f"lambda {short}: range(2, {short} + 2)"
            yield SizeHabit(name, found.rules[name], f"{name} below {short} + 1", wide)


_RULES = (_one_sequence, _values_as_wide_as_keys, _multiples_of_one, _shortest_state)
