"""The light cases that others start from, and what every move needs to know of them."""

from collections.abc import Container, Iterator, Set

from ..generate.choices import chance, one_of
from .draws import CONSTANTS, FRESH
from .parameters import Axis
from .variation import Ending, Trial, Variation
from .walk import LIGHT, Walk

Turns = Iterator[None]  # a move yields after each case or two

MOST_WEIGHT = 2**22
WIDEST = 70_001
_REDUCTIONS = 14
_HEAVY = 4 * LIGHT  # work from which a size is quartered, and not halved
_PAST_LISTED, _LEAST_LIMIT = 4, 310  # for a size that is compiled in: a larger one takes minutes


def add_base(walk: Walk, start: Variation, kernels: Set[str] = frozenset()) -> Variation | None:
    """Makes `start` smaller, its largest size first, until it is light or would lose `kernels`."""

    def is_lost(trial: Trial | None) -> bool:
        return is_declined(trial) or bool(trial and trial.ran and kernels - trial.kernels)

    parameters, stuck = walk.parameters, set[Axis]()
    best, tried = start, None
    lighter = start if kernels else _as_light_as_before(walk, start)
    if lighter != start and _has_run(walk.run(lighter)):
        best = start = lighter
    if parameters.weight(start) <= MOST_WEIGHT or str(start) in walk.trials:
        tried = walk.run(start)
        if is_lost(tried):
            return None
    for _ in range(_REDUCTIONS):
        sizes = {a: n for a, n in parameters.sizes(best).items() if n > 1 and a not in stuck}
        if (_has_run(tried) and tried and tried.work <= LIGHT) or not sizes:
            break
        axis = max(sizes, key=sizes.__getitem__)
        is_heavy = tried and (tried.ending is Ending.TOO_LARGE or tried.work > _HEAVY)
        is_far = sizes[axis] > 64 or (sizes[axis] >= 16 and is_heavy)
        smaller = parameters.resized(best, axis, sizes[axis] // (4 if is_far else 2))
        if smaller is None or parameters.weight(smaller) >= parameters.weight(best):
            stuck.add(axis)
        elif parameters.weight(smaller) > MOST_WEIGHT:
            best = smaller
        elif is_lost(trial := walk.run(smaller)):
            stuck.add(axis)
        else:
            best, tried = smaller, trial
    if not _has_run(tried):
        return None
    walk.bases.append(best)
    return best


def _as_light_as_before(walk: Walk, start: Variation) -> Variation:
    """A size that had to come down in the first base has to in any row."""
    if not walk.bases:
        return start
    parameters, first = walk.parameters, walk.bases[0]
    own = parameters.sizes(Variation(first.row))
    for axis, size in parameters.sizes(first).items():
        if size < own.get(axis, 0) and size < parameters.sizes(start).get(axis, 0):
            start = parameters.resized(start, axis, size) or start
    return start


def _has_run(trial: Trial | None) -> bool:
    return trial is not None and (trial.ran or trial.fault is not None)


def some_base(walk: Walk) -> Variation:
    """Of two, the one in the finer type, in which a smaller fault shows."""
    two = [one_of(walk.chooser, walk.bases) for _ in range(2)]
    return min(two, key=lambda base: walk.trial_of(base).unit)


def some_light_case(walk: Walk) -> Variation:
    light = [v for v, t in walk.with_ending(Ending.PASSED) if t.work <= LIGHT]
    return one_of(walk.chooser, light if light and chance(walk.chooser, 60) else walk.bases)


def uneven_case(walk: Walk) -> Variation:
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


def run_fitted(walk: Walk, variation: Variation | None, *kept: Axis) -> Trial | None:
    """Runs it with the other sizes as small as it takes."""
    parameters, trial = walk.parameters, None
    for _ in range(_REDUCTIONS * 2):
        if variation is None:
            break
        if parameters.weight(variation) <= MOST_WEIGHT and not walk.is_too_large(variation):
            again, trial = trial is not None, walk.run(variation)
            if again or trial is None or trial.ending is not Ending.TOO_LARGE:
                break
        sizes = {a: n for a, n in parameters.sizes(variation).items() if n > 1 and a not in kept}
        if not sizes:
            break
        # A size that is not compiled in is free to change.
        axis = max(sizes, key=lambda a: (sizes[a] > 4 and not walk.compiling[a.name], sizes[a]))
        variation = parameters.resized(variation, axis, max(sizes[axis] // 4, 1))
    return trial


def with_sizes_of(walk: Walk, base: Variation, variation: Variation | None) -> Variation | None:
    for axis, size in walk.parameters.sizes(base).items():
        variation = variation and walk.parameters.resized(variation, axis, size)
    return variation


def reseeded(walk: Walk, variation: Variation) -> Variation:
    """Code that seeds itself would otherwise draw the same every time."""
    if not walk.supports:
        return variation
    return variation.but(seed=walk.chooser.below(9999) + 1)


def limit_of(walk: Walk, name: str) -> int:
    if not walk.compiling[name] or not walk.compiles_slowly:
        return WIDEST
    return max(_PAST_LISTED * max(walk.parameters.listed_sizes(name)) + 1, _LEAST_LIMIT)


def kinds_of(walk: Walk, variation: Variation) -> dict[int, str]:
    return {
        n: kind for n, kind in enumerate(walk.trial_of(variation).draws) if kind in walk.supports
    }


def new_constants(walk: Walk, supports: Container[str] = CONSTANTS) -> dict[int, str]:
    """Draws for what a test keeps constant. In another row, the pattern is as plain."""
    kinds = kinds_of(walk, walk.bases[0])
    return {number: FRESH for number, kind in kinds.items() if kind in supports}


def is_declined(trial: Trial | None) -> bool:
    return trial is not None and trial.ending in (Ending.INVALID, Ending.REFUSED)
