"""Takes from several sources in turns, so that a budget that ends early has reached them all."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def in_turns(*sources: Iterable[T]) -> Iterator[T]:
    """Empty items are left out."""
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*sources)))
