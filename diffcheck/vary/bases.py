"""The light cases that others start from, and what every move needs to know of them."""

from collections.abc import Iterator

from ..generate.choices import one_of
from .draws import FRESH, Support
from .parameters import Axis
from .variation import Ending, Trial, Variation
from .walk import LIGHT, Walk

Turns = Iterator[None]  # a move yields after each case or two

MOST_WEIGHT = 2**22
WIDEST = 70_001
REDUCTIONS = 14
_PAST_LISTED, _LEAST_LIMIT = 4, 310  # for a size that is compiled in: a larger one takes minutes


def add_base(walk: Walk, start: Variation) -> None:
    """Makes `start` smaller, its largest size first, until a case of it is light."""
    parameters, stuck = walk.parameters, set[Axis]()
    best, tried = start, None
    if parameters.weight(start) <= MOST_WEIGHT or str(start) in walk.trials:
        tried = walk.run(start)
        if is_declined(tried):
            return
    for _ in range(REDUCTIONS):
        sizes = {a: n for a, n in parameters.sizes(best).items() if n > 1 and a not in stuck}
        if (_has_run(tried) and tried and tried.work <= LIGHT) or not sizes:
            break
        axis = max(sizes, key=sizes.__getitem__)
        smaller = parameters.resized(
            best, axis, max(sizes[axis] // (4 if sizes[axis] > 64 else 2), 1)
        )
        if smaller is None or parameters.weight(smaller) >= parameters.weight(best):
            stuck.add(axis)
        elif parameters.weight(smaller) > MOST_WEIGHT:
            best = smaller
        elif is_declined(trial := walk.run(smaller)):
            stuck.add(axis)
        else:
            best, tried = smaller, trial
    if _has_run(tried):
        walk.bases.append(best)


def _has_run(trial: Trial | None) -> bool:
    return trial is not None and (trial.ran or trial.fault is not None)


def some_base(walk: Walk) -> Variation:
    """Of two, the one in the finer type, in which a smaller fault shows."""
    two = [one_of(walk.chooser, walk.bases) for _ in range(2)]
    return min(two, key=lambda base: walk.trial_of(base).unit)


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


def new_weights(walk: Walk) -> dict[int, str]:
    """Draws for those that start as constants. In another row, the pattern is as plain."""
    kinds = kinds_of(walk, walk.bases[0])
    return {number: FRESH for number, kind in kinds.items() if kind == Support.WEIGHTS}


def is_declined(trial: Trial | None) -> bool:
    return trial is not None and trial.ending in (Ending.INVALID, Ending.REFUSED)
