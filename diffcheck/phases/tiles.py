"""Sizes at the edges of an autotune config's tiles."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from ..generate.affordable import affordable
from ..generate.arguments import Sizes
from ..generate.domain import Domain

_SMALLEST_TILE = 16  # less is a factor, such as a split or a group of tiles
_USUAL_TILE = 64  # for a config that sets only warps and stages
_MOST_TILES = 8


class Tiles(NamedTuple):
    lengths: tuple[int, ...]  # ascending
    repeat: int  # after how many tiles a split or a group starts again

    @classmethod
    def of(cls, config: str) -> "Tiles":
        pairs = re.findall(r"(\w+)=(\d+)(?:,|$)", config)
        numbers = {int(n) for name, n in pairs if not name.startswith(("num_", "maxnreg"))}
        factor = max([2, *(n for n in numbers if n < _SMALLEST_TILE)])
        lengths = sorted(n for n in numbers if n >= _SMALLEST_TILE)
        return cls(tuple(lengths), min(factor, _MOST_TILES))


def edge_sizes(domain: Domain, usual: Sizes, tiles: Tiles) -> list[Sizes]:
    """Which axis a tile lies along is unknown, so each axis has its turn."""
    return list({tuple(sizes.items()): sizes for sizes in _edges(domain, usual, tiles)}.values())


def _edges(domain: Domain, usual: Sizes, tiles: Tiles) -> Iterator[Sizes]:
    # Smaller tiles mostly divide the largest, so its edges are theirs too.
    largest = max(tiles.lengths, default=_USUAL_TILE)
    # All at once: a last tile that is nearly full, and then whole tiles.
    for length in (2 * largest - 1, 2 * largest):
        if sizes := affordable(domain, dict.fromkeys(usual, length), proportions=usual):
            yield sizes
    # A last tile of one element. Then a half-full one, at which another config needs no mask.
    lengths = [tiles.repeat * largest + 1, *(largest + tile // 2 for tile in tiles.lengths)]
    for length, axis in itertools.product(lengths, usual):
        sizes = affordable(domain, {**usual, axis: length}, last=axis)
        if sizes and sizes[axis] != usual[axis]:
            yield sizes
