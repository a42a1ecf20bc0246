"""Sizes at the edges of an autotune config's tiles."""

import math
import re
from collections.abc import Iterator

from ...inputs.arguments import Sizes
from ...inputs.domain import Domain
from ...inputs.sizes import granted

_SMALLEST_TILE = 16  # less is a factor, such as a split or a group of tiles
_USUAL_TILE = 64  # for a config that sets only warps and stages
_MOST_TILES = 8
_BUDGETS = 4


def tile_of(config: str) -> tuple[int, int]:
    """The largest tile in a config's label, and after how many of them its pattern repeats."""
    pairs = re.findall(r"(\w+)=(\d+)(?:,|$)", config)
    numbers = [int(n) for name, n in pairs if not name.startswith(("num_", "maxnreg"))]
    tile = max((n for n in numbers if n >= _SMALLEST_TILE), default=_USUAL_TILE)
    return tile, min(max([2, *(n for n in numbers if n < _SMALLEST_TILE)]), _MOST_TILES)


def edge_sizes(domain: Domain, usual: Sizes, tile: int, repeat: int) -> Iterator[Sizes]:
    """Which axis a tile lies along is unknown, so each axis has its turn.

    Smaller tiles mostly divide the largest, so these are their edges too.
    """
    # All at once: a last tile that is nearly full, and then whole tiles.
    for wishes in (dict.fromkeys(usual, 2 * tile - 1), dict.fromkeys(usual, 2 * tile)):
        if sizes := affordable(domain, wishes, halve_to=usual):
            yield sizes
    for axis in usual:  # a last tile of one element
        sizes = affordable(domain, {**usual, axis: repeat * tile + 1}, last=axis)
        if sizes and sizes[axis] != usual[axis]:
            yield sizes


def affordable(
    domain: Domain, wishes: Sizes, last: str = "", halve_to: Sizes | None = None
) -> Sizes | None:
    """Halves axes until a case is cheap. Each stays one off a multiple, if it was.

    `last` is halved last, and the axes keep the proportions of `halve_to`, as batches and heads
    are seldom tiled.
    """
    space, wishes = domain.space_of(wishes), dict(wishes)
    weights = {axis: math.sqrt(max((halve_to or {}).get(axis, 1), 1)) for axis in wishes}
    while space and (sizes := space.solve(lambda axis, allowed: granted(wishes[axis], allowed))):
        if domain.cost(sizes) <= _BUDGETS * domain.budget:
            return sizes
        reducible = [axis for axis in wishes if wishes[axis] > 2]
        if not reducible:
            break
        axis = max(reducible, key=lambda axis: (axis != last, sizes[axis] / weights[axis]))
        wishes[axis] = wishes[axis] // 2 | wishes[axis] % 2
    return None
