"""Which parts of a large case are judged in full: the most suspect, and some of every tile."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from ...generate.arguments import Sizes
from .split_axes import Picks, SplitAxis, sizes_with
from .suspects import Suspects

_TILE = 32  # a part in each run of so many touches any tile of twice that
_FEWEST = 64
_BEYOND_THE_LEAST = 1.25
_SUSPECTS = 8  # for each output, as far as there is room


def samples(
    sizes: Sizes,
    splits: Sequence[SplitAxis],
    suspects: Mapping[int, tuple[tuple[int, ...], Suspects]],
    excess: Callable[[Sizes], float],
    rng: np.random.Generator,
) -> Iterator[Picks]:
    """As many as it takes to hold each output's worst. `suspects` has their shapes too.

    `excess` is 1 for the largest part that is affordable.
    """
    totals = {split: split.count(sizes) for split in splits}
    if not splits or excess(sizes) <= 1:
        yield {}
        return

    def expense(counts: Mapping[SplitAxis, int]) -> float:
        return excess(sizes_with(sizes, counts))

    # What even the least part has to read is paid for anyway, and may as well serve more.
    allowed = max(1.0, _BEYOND_THE_LEAST * expense(dict.fromkeys(splits, 1)))
    counts = {split: min(n, max(_FEWEST, n // _TILE)) for split, n in totals.items()}
    while expense(counts) > allowed:
        divisible = [split for split in splits if counts[split] > 1]
        longest = sorted(divisible, key=lambda split: -counts[split])
        counts = min((counts | {split: counts[split] // 2} for split in longest), key=expense)

    def parts_at(place: int, position: int) -> tuple[int, ...]:
        shape = suspects[place][0]
        index = np.unravel_index(position, shape)
        axes = [(split.outputs[place], totals[split]) for split in splits]
        return tuple(int(index[axis]) * total // shape[axis] for axis, total in axes)

    ranked = [[parts_at(n, at) for at in own.worst(_SUSPECTS)] for n, (_, own) in suspects.items()]
    owed = [each[0] for each in ranked if each]
    others = [parts for each in ranked for parts in each[1:]]
    while True:
        chosen: list[set[int]] = [set() for _ in splits]
        for parts in (*owed, *others):
            grown = [own | {part} for own, part in zip(chosen, parts, strict=True)]
            room = (n if n == totals[split] else (n + 1) // 2 for split, n in counts.items())
            if all(len(own) <= most for own, most in zip(grown, room, strict=True)):
                chosen = grown
        yield {
            split: _spread(own, counts[split], totals[split], rng)
            for split, own in zip(splits, chosen, strict=True)
            if counts[split] < totals[split]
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
