"""The sizes of one axis at which a fault shows, from a few runs beside its smallest case."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

_POWERS = [2**power for power in range(1, 14)]


class Extent(NamedTuple):
    least: int
    most: int | None = None
    period: int = 0
    on_multiples: bool = False  # of the period; or else off them

    def has(self, size: int) -> bool:
        in_phase = not self.period or (size % self.period == 0) == self.on_multiples
        return self.least <= size and (self.most is None or size <= self.most) and in_phase

    @property
    def is_particular(self) -> bool:
        """Whether being large enough is not all that it takes."""
        return self.most is not None or bool(self.period)


def measured(size: int, fails: Callable[[int], bool | None], tiles: Iterable[int]) -> Extent:
    """`fails` gives None for a size that cannot be tried."""
    periods = sorted(t for t in {*_POWERS, size - 1, size, *tiles} if 1 < t <= max(size, 256))
    whole = [(size // period + 1) * period for period in periods]
    verdicts: dict[int, bool | None] = {size: True}
    for others in ([size + 1, 2 * size + 1, *whole[-2:]], [size + 2, 3 * size + 2, *whole]):
        verdicts |= {other: fails(other) for other in sorted({*others} - verdicts.keys())}
        if False not in verdicts.values():
            return Extent(size)
    failing, passing = ([n for n, v in verdicts.items() if v is wanted] for wanted in (True, False))
    if max(failing) < min(passing):
        return Extent(size, min(passing) - 1)
    for period in periods:
        for on_multiples in (False, True):
            extent = Extent(size, None, period, on_multiples)
            if all(map(extent.has, failing)) and not any(map(extent.has, passing)):
                return extent
    return Extent(size)
