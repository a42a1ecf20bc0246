"""Where variations come from. The move that has cost the least so far goes next.

So a size for which Triton compiles anew gets as much time as one for which it does not, and
fewer cases.
"""

import contextlib
import heapq
import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..generate.choices import chance, one_of
from ..generate.sizes import FEW, SMALL, SWEEP_SIZES, draw_size
from .draws import BY_SUPPORT, FRESH, Support
from .parameters import Axis
from .variation import Ending, Trial, Variation
from .walk import COMPILATION, LIGHT, Over, Walk

Turns = Iterator[None]  # a move yields after each case or two

_BASE_WEIGHT, _MOST_WEIGHT = 2**22, 2**22
_REDUCTIONS = 14
_IDLE = 40  # turns without a new case, after which a move has no more
_PATIENCE = 3  # refusals in a row, after which sizes are rounded more coarsely
_PAST_LISTED, _LEAST_LIMIT = 4, 130  # for a size that is compiled in: a larger one takes minutes
_MOST_DIRTY = 4
_MOST_WORK = 100  # that a case is expected to take
_WIDEST = 70_001
_RAGGED_COUNTS = (1, 2, 3, 3, 4, 5, 9)


def add_base(walk: Walk, start: Variation) -> None:
    """Makes `start` smaller, its largest size first, until a case of it is light."""
    parameters, stuck = walk.parameters, set[Axis]()
    best, tried = start, None
    if parameters.weight(start) <= _BASE_WEIGHT or str(start) in walk.trials:
        tried = walk.run(start)
        if tried and tried.ending in (Ending.INVALID, Ending.REFUSED):
            return
    for _ in range(_REDUCTIONS):
        sizes = {a: n for a, n in parameters.sizes(best).items() if n > 1 and a not in stuck}
        if (_has_run(tried) and tried and tried.work <= LIGHT) or not sizes:
            break
        axis = max(sizes, key=sizes.__getitem__)
        smaller = parameters.resized(
            best, axis, max(sizes[axis] // (4 if sizes[axis] > 64 else 2), 1)
        )
        if smaller is None or parameters.weight(smaller) >= parameters.weight(best):
            stuck.add(axis)
        elif parameters.weight(smaller) > _BASE_WEIGHT:
            best = smaller
        elif (trial := walk.run(smaller)) and trial.ending in (Ending.INVALID, Ending.REFUSED):
            stuck.add(axis)
        else:
            best, tried = smaller, trial
    if _has_run(tried):
        walk.bases.append(best)


def _has_run(trial: Trial | None) -> bool:
    return trial is not None and (trial.ran or trial.fault is not None)


def _base(walk: Walk) -> Variation:
    """Of two, the one in the finer type, in which a smaller fault shows."""
    two = [one_of(walk.chooser, walk.bases) for _ in range(2)]
    return min(two, key=lambda base: walk.trial_of(base).unit)


def _reseeded(walk: Walk, variation: Variation) -> Variation:
    """Code that seeds itself would otherwise draw the same every time."""
    if not walk.supports:
        return variation
    return variation.but(seed=walk.chooser.below(9999) + 1)


def _run_fitted(walk: Walk, variation: Variation | None, kept: Axis | None = None) -> Trial | None:
    """Runs it with the other sizes as small as it takes."""
    parameters, trial = walk.parameters, None
    for _ in range(_REDUCTIONS * 2):
        if variation is None:
            break
        if parameters.weight(variation) <= _MOST_WEIGHT and not walk.is_too_large(variation):
            again, trial = trial is not None, walk.run(variation)
            if again or trial is None or trial.ending is not Ending.TOO_LARGE:
                break
        sizes = {a: n for a, n in parameters.sizes(variation).items() if n > 1 and a != kept}
        if not sizes:
            break
        # A size that is not compiled in is free to change.
        axis = max(sizes, key=lambda a: (sizes[a] > 4 and not walk.compiling[a.name], sizes[a]))
        variation = parameters.resized(variation, axis, max(sizes[axis] // 4, 1))
    return trial


def _limit(walk: Walk, name: str) -> int:
    if walk.compiling[name] < 2 or not walk.compiles_slowly:
        return _WIDEST
    return max(_PAST_LISTED * max(walk.parameters.listed_sizes(name)) + 1, _LEAST_LIMIT)


def _one_size(walk: Walk, name: str) -> Turns:
    parameters, chooser = walk.parameters, walk.chooser
    own = max(parameters.listed_sizes(name))
    first = [own + 1, 33, 2 * own + 1, 1, 129, 7, 1025, 2, 257, 4099, 256, 3, 33_001]
    drawn = (draw_size(chooser, _limit(walk, name)) for _ in itertools.count())
    roundings, refusals = _roundings(walk, name), 0
    rounded, affordable = next(roundings), float(_WIDEST)
    for turn, wish in enumerate(itertools.chain(first, filter(None, SWEEP_SIZES), drawn)):
        base = walk.bases[0] if turn < 2 else _base(walk)
        axes = [axis for axis in parameters.sizes(base) if axis.name == name]
        if axes and wish <= min(_limit(walk, name), affordable):
            if parameters.is_ragged(base, name):
                lengths = [SMALL.pick(chooser) for _ in range(one_of(chooser, _RAGGED_COUNTS))]
                base = parameters.with_sizes(base, name, lengths) or base
                axes = [axis for axis in parameters.sizes(base) if axis.name == name]
            axis = one_of(chooser, axes)
            trial = _run_fitted(walk, parameters.resized(base, axis, rounded(wish, base)), axis)
            walk.compiling[name] += bool(trial) and walk.has_compiled and wish > 1
            if trial and trial.ending in (Ending.INVALID, Ending.REFUSED):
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


def _kinds(walk: Walk, variation: Variation) -> dict[int, str]:
    return {
        n: kind for n, kind in enumerate(walk.trial_of(variation).draws) if kind in walk.supports
    }


def _values(walk: Walk) -> Turns:
    """Each pattern in the first draw, which is mostly the main input, then in all, then in one."""
    kinds = _kinds(walk, walk.bases[0])
    if weights := {number: FRESH for number, kind in kinds.items() if kind == Support.WEIGHTS}:
        trial = walk.run(walk.bases[0].but(draws=weights))
        if not trial or trial.ending not in (Ending.PASSED, Ending.FAILED):
            walk.supports.discard(Support.WEIGHTS)  # the two sides do not share them
        yield
    longest = max(map(len, BY_SUPPORT.values()))
    for turn, place in ((turn, place) for turn in itertools.count() for place in range(longest)):
        for scope in ("first", "all", "one") if turn == 0 else ("one",):
            base = _uneven(walk) if scope == "one" else _base(walk)
            kinds = _kinds(walk, base)
            draws = {number: FRESH for number, kind in kinds.items() if kind == Support.WEIGHTS}
            inputs = [number for number in kinds if number not in draws]
            chosen = {"first": inputs[:1], "all": inputs}.get(
                scope, inputs and [one_of(walk.chooser, inputs)]
            )
            for number in chosen:
                names = list(BY_SUPPORT[kinds[number]])
                draws[number] = names[place % len(names)]
            if draws:
                walk.run(_reseeded(walk, base).but(draws=draws))
            yield


def _rows(walk: Walk) -> Turns:
    """Each next row is the one with the most values that no base has."""
    parameters = walk.parameters
    left = [row for row in parameters.rows if row not in {base.row for base in walk.bases}]

    def traits(row: str) -> set[tuple[str, str]]:
        sizes = {axis.name for axis in parameters.sizes(Variation(row))}
        return {(n, repr(v)) for n, v in parameters.rows[row].items() if n not in sizes}

    known = {row: traits(row) for row in parameters.rows}
    seen = set().union(*(known[base.row] for base in walk.bases))
    while left:
        ties = {row: walk.chooser.below(2**16) for row in left}
        left.remove(row := max(left, key=lambda row: (len(known[row] - seen), ties[row])))
        seen |= known[row]
        if start := parameters.changed(Variation(row), {}):
            add_base(walk, start)
        yield


def _choices(walk: Walk) -> Turns:
    choices = walk.parameters.choices
    for place in range(1, max(map(len, choices.values()), default=0)):
        for name in (name for name, values in choices.items() if place < len(values)):
            if start := walk.parameters.changed(walk.bases[0], {name: choices[name][place]}):
                add_base(walk, start)
            yield


def _layouts(walk: Walk) -> Turns:
    for turn in itertools.count():
        for layout in walk.layouts:
            base = _uneven(walk) if turn % 2 else _base(walk)
            names = walk.arrays(walk.trial_of(base))
            chosen = names if turn == 0 or not names else [names[(turn - 1) % len(names)]]
            walk.run(base.but(layouts=dict.fromkeys(chosen, layout)))
            yield
        if not walk.layouts:
            return


def _padding(walk: Walk) -> Turns:
    """Finding the unused memory takes many calls of the reference, so the cases are small."""
    for turn in range(_MOST_DIRTY if walk.has_padding else 0):
        walk.run(_reseeded(walk, _base(walk) if turn else walk.bases[0]).but(dirty=True))
        yield


def _uneven(walk: Walk) -> Variation:
    """A light case that has passed, with plain values and the most sizes that fill no tile."""

    def unevenness(variation: Variation) -> tuple[int, int, float]:
        sizes = walk.parameters.sizes(variation).values()
        uneven = sum(n > 16 and n % 16 > 0 for n in sizes)
        return uneven, sum(n > 1 for n in sizes), walk.trial_of(variation).work

    passed = walk.with_ending(Ending.PASSED)
    light = (
        v
        for v, t in passed
        if t.work <= LIGHT and not (v.draws or v.layouts or v.tuning or v.dirty)
    )
    return max(light, key=unevenness, default=walk.bases[0])


def unchecked_configs(walk: Walk) -> Turns:
    """One config of each autotuned kernel at a time, on a case where its pruning allows that."""
    asked: set[tuple[str, str]] = set()
    while True:
        wanted = {
            (kernel, config)
            for kernel, configs in walk.allowed.items()
            for config in configs
            if config not in walk.checked[kernel] and (kernel, config) not in asked
        }
        ran = [variation for variation, _ in walk.with_ending(Ending.PASSED)]
        for base in (_uneven(walk), *walk.bases, *ran):
            tuning = {
                launch.kernel: (config,)
                for launch in walk.trial_of(base).launches
                for config in reversed(launch.allowed)
                if (launch.kernel, config) in wanted
            }
            if tuning:
                asked |= {(kernel, configs[0]) for kernel, configs in tuning.items()}
                walk.run(base.but(tuning=tuning))
                yield
                break
        else:
            return


def _configs(walk: Walk) -> Turns:
    """Each config once, and then at the edges of its own tiles."""
    parameters, chooser = walk.parameters, walk.chooser
    while True:
        yield from unchecked_configs(walk)
        if not (tuned := [v for v, _ in walk.with_ending(Ending.PASSED) if v.tuning]):
            first = walk.trial_of(walk.bases[0]).launches
            if not any(len(launch.allowed) > 1 for launch in first):
                return
            tuned = walk.bases[:1]
        base = one_of(chooser, tuned)
        labels = [launch.config for launch in walk.trial_of(base).launches]
        found = re.findall(r"(?<!num_warps)(?<!num_stages)=(\d+)", ", ".join(labels))
        tile = one_of(chooser, [int(n) for n in found if int(n) > 4] or [32])
        axes = sorted(parameters.sizes(base), key=lambda axis: walk.compiling[axis.name])
        if axes:
            axis = axes[min(chooser.below(len(axes)), chooser.below(len(axes)))]
            size = one_of(chooser, [tile + 1, tile - 1, 2 * tile + 1, 2 * tile, 3 * tile + 5])
            if size <= _limit(walk, axis.name):
                _run_fitted(walk, parameters.resized(base, axis, size), axis)
        yield


def _mixed(walk: Walk) -> Turns:
    """Several changes at once, to a case that has run."""
    parameters, chooser = walk.parameters, walk.chooser
    while True:
        light = [v for v, t in walk.with_ending(Ending.PASSED) if t.work <= LIGHT]
        start = one_of(chooser, light if light and chance(chooser, 60) else walk.bases)
        variation = _reseeded(walk, start.but(draws={}, layouts={}, dirty=False))
        for axis in parameters.sizes(start):
            if chance(chooser, 15 if walk.compiling[axis.name] > 1 else 40):
                size = min(one_of(chooser, [FEW, SMALL]).pick(chooser), _limit(walk, axis.name))
                variation = parameters.resized(variation, axis, size) or variation
        for name, values in parameters.choices.items():
            if chance(chooser, 35):
                variation = (
                    parameters.changed(variation, {name: one_of(chooser, values)}) or variation
                )
        kinds = _kinds(walk, start) if chance(chooser, 60) else {}
        draws = {
            number: one_of(chooser, list(BY_SUPPORT[kind])) if chance(chooser, 40) else FRESH
            for number, kind in kinds.items()
        }
        _run_fitted(walk, variation.but(draws=draws))
        yield


class Stream(NamedTuple):
    turns: Turns
    compiles: bool = False  # most likely, in each turn


class Move(NamedTuple):
    streams: Callable[[Walk], list[Stream]]
    share: float  # of the cost, for all of its streams together


def _sizes(walk: Walk) -> list[Stream]:
    parameters, first = walk.parameters, walk.bases[0]
    constants = walk.trial_of(first).constants
    for axis, size in parameters.sizes(first).items():
        walk.compiling[axis.name] += size in constants or 1 << (size - 1).bit_length() in constants
    every = (axis.name for row in parameters.rows for axis in parameters.sizes(Variation(row)))
    return [Stream(_one_size(walk, n), bool(walk.compiling[n])) for n in dict.fromkeys(every)]


MOVES = (
    Move(_sizes, 4),
    Move(lambda walk: [Stream(_values(walk))] if walk.supports else [], 2),
    Move(lambda walk: [Stream(_rows(walk), True), Stream(_choices(walk))], 4),
    Move(lambda walk: [Stream(_configs(walk), True)], 2),
    Move(lambda walk: [Stream(_layouts(walk))], 0.7),
    Move(lambda walk: [Stream(_padding(walk))], 1.5),
    Move(lambda walk: [Stream(_mixed(walk), True)], 2),
)


def explore(walk: Walk) -> None:
    """Until the count or the time is spent. There has to be a base."""
    # What needs no compiler has a head start, in case there is time for little else.
    handicap = COMPILATION * len(walk.trial_of(walk.bases[0]).compiled) / 4
    queue = [
        (handicap * stream.compiles, (row, place), move.share / len(streams), 0, stream.turns)
        for row, move in enumerate(MOVES)
        for streams in [move.streams(walk)]
        for place, stream in enumerate(streams)
    ]
    heapq.heapify(queue)
    with contextlib.suppress(Over):
        while queue and not walk.is_spent:
            spent, order, share, idle, turns = heapq.heappop(queue)
            before = walk.cost
            if next(turns, False) is None and idle < _IDLE:
                cost, idle = walk.cost - before, (idle + 1) * (walk.cost == before)
                heapq.heappush(queue, (spent + cost / share, order, share, idle, turns))
        for _ in unchecked_configs(walk):
            pass
