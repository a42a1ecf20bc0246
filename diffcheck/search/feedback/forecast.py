"""How one of the kernel's comparisons should come out at other sizes."""

from collections.abc import Sequence
from typing import NamedTuple

from ...inputs.arguments import Sizes
from ...reading.formulas import Formula
from ...reading.tracing import Comparison
from .growth import Growth


def numbers_of(seen: Comparison, by_formula: bool) -> tuple[float, ...]:
    if by_formula:
        return seen.operands or ()
    return seen.left, 0 if type(seen.right) is tuple else seen.right


class Forecast(NamedTuple):
    seen: Comparison
    at: Sizes
    formula: Formula | None  # without one, each side grows as a whole
    growths: Sequence[Growth]

    @property
    def axes(self) -> list[str]:
        return [axis for axis in self.at if any(axis in each.powers for each in self.growths)]

    @property
    def exact(self) -> bool:
        return all(growth.exact for growth in self.growths)

    def __call__(self, sizes: Sizes) -> Comparison:
        seen, numbers = self.seen, numbers_of(self.seen, self.formula is not None)
        values = [g.scaled(n, self.at, sizes) for g, n in zip(self.growths, numbers, strict=True)]
        try:
            left, right = self.formula.at(values) if self.formula else values
        except Exception:  # such as a division by 0
            return seen
        right = seen.right if type(seen.right) is tuple else right
        return Comparison(left, seen.modulus, seen.relation, right)
