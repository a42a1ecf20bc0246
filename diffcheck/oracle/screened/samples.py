"""Which parts of a large case are judged in full: the most suspect, and some of every tile."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from ...inputs.arguments import Sizes
from .cuts import Cut, Picks, sizes_with
from .suspects import Suspects

_TILE = 32  # a part in each run of so many touches any tile of twice that
_FEWEST = 64
_BEYOND_THE_LEAST = 1.25
_SUSPECTS = 8  # for each output, as far as there is room


def samples(
    sizes: Sizes,
    cuts: Sequence[Cut],
    suspects: Mapping[int, tuple[tuple[int, ...], Suspects]],
    excess: Callable[[Sizes], float],
    rng: np.random.Generator,
) -> Iterator[Picks]:
    """As many as it takes to hold each output's worst. `suspects` has their shapes too.

    `excess` is 1 for the largest part that is affordable.
    """
    totals = {cut: cut.count(sizes) for cut in cuts}
    if not cuts or excess(sizes) <= 1:
        yield {}
        return

    def dearness(counts: Mapping[Cut, int]) -> float:
        return excess(sizes_with(sizes, counts))

    # What even the least part has to read is paid for anyway, and may as well serve more.
    allowed = max(1.0, _BEYOND_THE_LEAST * dearness(dict.fromkeys(cuts, 1)))
    counts = {cut: min(n, max(_FEWEST, n // _TILE)) for cut, n in totals.items()}
    while dearness(counts) > allowed:
        longest = sorted((cut for cut in cuts if counts[cut] > 1), key=lambda cut: -counts[cut])
        counts = min((counts | {cut: counts[cut] // 2} for cut in longest), key=dearness)

    def parts_at(place: int, position: int) -> tuple[int, ...]:
        shape = suspects[place][0]
        index = np.unravel_index(position, shape)
        axes = [(cut.outputs[place], totals[cut]) for cut in cuts]
        return tuple(int(index[axis]) * total // shape[axis] for axis, total in axes)

    ranked = [[parts_at(n, at) for at in own.worst(_SUSPECTS)] for n, (_, own) in suspects.items()]
    owed = [each[0] for each in ranked if each]
    others = [parts for each in ranked for parts in each[1:]]
    while True:
        chosen: list[set[int]] = [set() for _ in cuts]
        for parts in (*owed, *others):
            grown = [own | {part} for own, part in zip(chosen, parts, strict=True)]
            room = (n if n == totals[cut] else (n + 1) // 2 for cut, n in counts.items())
            if all(len(own) <= most for own, most in zip(grown, room, strict=True)):
                chosen = grown
        yield {
            cut: _spread(own, counts[cut], totals[cut], rng)
            for cut, own in zip(cuts, chosen, strict=True)
            if counts[cut] < totals[cut]
        }
        owed = [parts for parts in owed if not all(map(set.__contains__, chosen, parts))]
        if not owed:
            return


def _spread(chosen: set[int], count: int, total: int, rng: np.random.Generator) -> np.ndarray:
    """With the last, where a tail ends, and otherwise at any place in each of equal runs."""
    rest = count - len(chosen)
    spread = ((np.arange(rest) + rng.random(rest)) * total / max(rest, 1)).astype(np.int64)
    spread[-1:] = total - 1
    return np.union1d(np.array(sorted(chosen), np.int64), spread)
