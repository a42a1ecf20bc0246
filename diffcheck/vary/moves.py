"""Where variations come from. Each move changes one sort of thing, and explore.py lists them."""

import itertools
from collections.abc import Callable, Container, Iterator
from typing import Any

from ..generate.choices import chance, one_of
from ..generate.sizes import FEW, SMALL, SWEEP_SIZES, draw_size
from ..generate.turns import in_turns
from .bases import (
    WIDEST,
    Turns,
    add_base,
    is_declined,
    kinds_of,
    limit_of,
    new_constants,
    reseeded,
    run_fitted,
    some_base,
    some_light_case,
    uneven_case,
    with_sizes_of,
)
from .draws import BY_SUPPORT, CONSTANTS, FRESH
from .variation import Ending, Variation
from .walk import LIGHT, Walk

_PATIENCE = 3  # refusals in a row, after which sizes are rounded more coarsely
_MOST_DIRTY = 4
_MOST_WORK = 100  # that a case is expected to take
_EQUAL = (4, 3, 16, 2)
_TILE, _PAST_TILES = 128, (301, 151)
_WITH_EMPTY = ((5, 0, 19), (0, 7, 0, 0, 67, 0))
_RAGGED_COUNTS = (1, 2, 3, 3, 4, 5, 9)


def one_size(walk: Walk, name: str) -> Turns:
    parameters, chooser = walk.parameters, walk.chooser
    own = max(parameters.listed_sizes(name))
    first = [1, own + 1, 129, 2, 33, 257, 2 * own + 1, 7, 1025, 96, 19, 256, 3, 4097, 13]
    drawn = (draw_size(chooser, limit_of(walk, name)) for _ in itertools.count())
    roundings, refusals, recompiled = _roundings(walk, name), 0, 0
    rounded, affordable = next(roundings), float(WIDEST)
    for turn, wish in enumerate(itertools.chain(first, filter(None, SWEEP_SIZES), drawn)):
        base = walk.bases[0] if turn < 2 else some_base(walk)
        axes = [axis for axis in parameters.sizes(base) if axis.name == name]
        if axes and wish <= min(limit_of(walk, name), affordable):
            if parameters.is_ragged(base, name):
                lengths = [SMALL.pick(chooser) for _ in range(one_of(chooser, _RAGGED_COUNTS))]
                base = parameters.with_sizes(base, name, lengths) or base
                axes = [axis for axis in parameters.sizes(base) if axis.name == name]
            axis = one_of(chooser, axes)
            trial = run_fitted(walk, parameters.resized(base, axis, rounded(wish, base)), axis)
            # Any integer compiles anew when it becomes 1, or stops being a multiple of 16.
            recompiled += bool(trial) and walk.has_compiled and wish > 1 and base is walk.bases[0]
            walk.compiling[name] += recompiled > 2
            if is_declined(trial):
                refusals += 1
            elif trial:
                refusals = 0
                if trial.work > LIGHT and wish > own:
                    affordable = wish * _MOST_WORK / trial.work
            if refusals >= _PATIENCE:
                rounded, refusals = next(roundings), 0
        yield


def _roundings(walk: Walk, name: str) -> Iterator[Callable[[int, Variation], int]]:
    """Ways to meet a rule that the code has and does not state, in turn."""

    def to(step: int) -> Callable[[int, Variation], int]:
        return lambda size, base: -(-size // step) * step

    def like_another(size: int, base: Variation) -> int:
        sizes = walk.parameters.sizes(base)
        own = next(n for axis, n in sizes.items() if axis.name == name)
        others = [n for axis, n in sizes.items() if axis.name != name and n > 1]
        if factors := [n for n in others if own % n == 0]:
            return to(max(factors))(size, base)
        whole = min((n for n in others if n % own == 0), default=own)
        divisors = [n for n in range(1, min(whole, 4096) + 1) if whole % n == 0]
        return divisors[size % len(divisors)]

    def power_of_two(size: int, base: Variation) -> int:
        return 1 << min((size - 1).bit_length(), 10)

    return itertools.cycle([to(1), to(2), like_another, to(16), power_of_two])


def equal_sizes(walk: Walk) -> Turns:
    """Code may tell a decode step, or which axis is which, by comparing two sizes."""
    parameters = walk.parameters
    for turn, size in enumerate(_EQUAL):
        base = walk.bases[turn % len(walk.bases)]
        axes = [a for a in parameters.sizes(base) if not parameters.is_ragged(base, a.name)]
        variation = base
        for axis in axes:
            variation = parameters.resized(variation, axis, size) or variation
        if len(axes) > 1:
            run_fitted(walk, variation)
        yield


def two_large_sizes(walk: Walk) -> Turns:
    """A window spans tiles only in a long sequence. The one that the test makes larger stays so."""
    parameters, base = walk.parameters, walk.bases[0]
    largest = {axis: max(parameters.listed_sizes(axis.name)) for axis in parameters.sizes(base)}
    axes = sorted(largest, key=largest.__getitem__, reverse=True)
    for pair in itertools.combinations(axes, 2):
        wishes = dict(zip(pair, _PAST_TILES, strict=True))
        known = [*map(Variation, parameters.rows), *(v for v, _ in walk.with_ending(Ending.PASSED))]
        sizes = map(parameters.sizes, known)
        if not any(all(own.get(a, 0) >= n - n % _TILE for a, n in wishes.items()) for own in sizes):
            variation = base
            for axis, size in wishes.items():
                variation = parameters.resized(variation, axis, size) or variation
            run_fitted(walk, variation, *pair)
            yield


def empty_segments(walk: Walk) -> Turns:
    """In the middle, first and last. With two lists of offsets, one may need the other filled."""
    parameters = walk.parameters
    for lengths in _WITH_EMPTY if walk.allows_empty else ():
        base = some_base(walk)
        names = [name for name in parameters.values(base) if parameters.is_ragged(base, name)]
        if len(names) == 1 and parameters.has_offsets(base, names[0]):
            run_fitted(walk, parameters.with_sizes(base, names[0], list(lengths)))
        yield


def values(walk: Walk) -> Turns:
    """Each pattern in the first draw, which is mostly the main input, then in all, then in one."""
    if new_constants(walk):
        if not _are_shared(walk, CONSTANTS):
            walk.supports -= {each for each in CONSTANTS if not _are_shared(walk, [each])}
        yield
    longest = max(map(len, BY_SUPPORT.values()))
    for turn, place in ((turn, place) for turn in itertools.count() for place in range(longest)):
        for scope in ("first", "all", "one") if turn == 0 else ("one",):
            base = uneven_case(walk) if scope == "one" else some_base(walk)
            kinds = kinds_of(walk, base)
            draws = {number: FRESH for number, kind in kinds.items() if kind in CONSTANTS}
            inputs = [number for number in kinds if number not in draws]
            chosen = {"first": inputs[:1], "all": inputs}.get(
                scope, inputs and [one_of(walk.chooser, inputs)]
            )
            for number in chosen:
                names = list(BY_SUPPORT[kinds[number]])
                draws[number] = names[place % len(names)]
            if draws:
                walk.run(reseeded(walk, base).but(draws=draws))
            yield


def _are_shared(walk: Walk, supports: Container[str]) -> bool:
    """Whether both sides take other values for those constants."""
    trial = walk.run(walk.bases[0].but(draws=new_constants(walk, supports)))
    return trial is not None and trial.ending in (Ending.PASSED, Ending.FAILED)


def rows(walk: Walk) -> Turns:
    """Each next row is the one with the most values that no base has."""
    parameters = walk.parameters
    left = [row for row in parameters.rows if row not in {base.row for base in walk.bases}]
    known = {row: set(parameters.traits(Variation(row))) for row in parameters.rows}
    seen = set().union(*(known[base.row] for base in walk.bases))
    while left:
        ties = {row: walk.chooser.below(2**16) for row in left}
        left.remove(row := max(left, key=lambda row: (len(known[row] - seen), ties[row])))
        seen |= known[row]
        if start := parameters.changed(Variation(row), {}):
            add_base(walk, start)
        yield


def choices(walk: Walk) -> Turns:
    choices = walk.parameters.choices
    for place in range(1, max(map(len, choices.values()), default=0)):
        for name in (name for name, values in choices.items() if place < len(values)):
            if start := walk.parameters.changed(walk.bases[0], {name: choices[name][place]}):
                add_base(walk, start)
            yield


def crossings(walk: Walk) -> Turns:
    """Each pair of values that no row has together, at the sizes of a base."""
    parameters, chooser = walk.parameters, walk.chooser
    traits = {row: parameters.traits(Variation(row)) for row in parameters.rows}
    together = {pair for own in traits.values() for pair in itertools.product(own, own)}
    lacking: dict[tuple[str, Any, tuple[str, str]], list[str]] = {}
    for name, values in parameters.crossings.items():
        for value, row in itertools.product(values, traits):
            for other in traits[row]:
                if other[0] != name and ((name, repr(value)), other) not in together:
                    lacking.setdefault((name, value, other), []).append(row)
    left: list[tuple[str, Any, tuple[str, str]]] = []
    while lacking:
        left = left or list(lacking)
        name, value, other = left.pop(chooser.below(len(left)))
        row = Variation(one_of(chooser, lacking[name, value, other]))
        variation = with_sizes_of(walk, walk.bases[0], parameters.changed(row, {name: value}))
        trial = run_fitted(walk, variation and variation.but(draws=new_constants(walk)))
        if variation and trial and trial.ran:  # one case has many such pairs
            met = parameters.traits(variation)
            left = [each for each in left if not (each[:2] == (name, value) and each[2] in met)]
        yield


def scalars(walk: Walk) -> Turns:
    """Each number that no row has, in the finest type so far, and then on other cases."""
    parameters = walk.parameters
    each = ([{name: x} for x in values] for name, values in parameters.unlisted.items())
    changes = list(in_turns(*each))
    for change in itertools.cycle(changes):
        finest = min(walk.bases, key=lambda base: walk.trial_of(base).unit)
        if str(case := parameters.changed(finest, change)) in walk.trials:
            case = parameters.changed(some_light_case(walk), change)
        walk.run(case)
        yield


def layouts(walk: Walk) -> Turns:
    """Each on all arrays, and then on one at a time."""
    for turn in itertools.count() if walk.layouts else ():
        names: list[str] = []
        for layout in walk.layouts:
            base = uneven_case(walk) if turn % 2 else some_base(walk)
            if names := walk.arrays(walk.trial_of(base), layout):
                chosen = [names[(turn - 1) % len(names)]] if turn else names
                walk.run(base.but(layouts=dict.fromkeys(chosen, layout), draws=new_constants(walk)))
                yield
        if not names:
            yield


def padding(walk: Walk) -> Turns:
    """Finding the unused memory takes many calls of the reference, so the cases are small."""
    for turn in range(_MOST_DIRTY if walk.has_padding else 0):
        walk.run(reseeded(walk, some_base(walk) if turn else walk.bases[0]).but(dirty=True))
        yield


def mixed(walk: Walk) -> Turns:
    """Several changes at once, to a case that has run."""
    parameters, chooser = walk.parameters, walk.chooser
    while True:
        start = some_light_case(walk)
        variation = reseeded(walk, start.but(draws={}, layouts={}, dirty=False))
        for axis in parameters.sizes(start):
            if chance(chooser, 15 if walk.compiling[axis.name] else 40):
                size = min(one_of(chooser, [FEW, SMALL]).pick(chooser), limit_of(walk, axis.name))
                variation = parameters.resized(variation, axis, size) or variation
        for name, values in parameters.choices.items():
            if chance(chooser, 35):
                variation = (
                    parameters.changed(variation, {name: one_of(chooser, values)}) or variation
                )
        kinds = kinds_of(walk, start) if chance(chooser, 60) else {}
        draws = {
            number: one_of(chooser, list(BY_SUPPORT[kind])) if chance(chooser, 40) else FRESH
            for number, kind in kinds.items()
        }
        run_fitted(walk, variation.but(draws=draws))
        yield
