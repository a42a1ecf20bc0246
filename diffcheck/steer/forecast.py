"""How one of the kernel's comparisons should come out at other sizes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ..generate.arguments import Sizes
from ..introspect.tracing import Comparison
from .growth import Growth


def _operands(seen: Comparison, by_formula: bool) -> tuple[Any, ...]:
    if by_formula:
        return seen.operands
    return seen.left, 0 if type(seen.right) is tuple else seen.right


def numbers_of(seen: Comparison, by_formula: bool) -> list[float]:
    operands = _operands(seen, by_formula)
    return [n for each in operands for n in (each if type(each) is tuple else [each])]


class Forecast(NamedTuple):
    seen: Comparison
    at: Sizes
    formula: Callable[[list[Any]], Any] | None  # without one, each side grows as a whole
    growths: Sequence[Growth]

    @property
    def axes(self) -> list[str]:
        return [axis for axis in self.at if any(axis in each.powers for each in self.growths)]

    @property
    def exact(self) -> bool:
        return all(growth.exact for growth in self.growths)

    def __call__(self, sizes: Sizes) -> Comparison:
        seen, growths = self.seen, iter(self.growths)

        def scaled(operand: Any) -> Any:
            if type(operand) is tuple:
                return tuple(map(scaled, operand))
            return next(growths).scaled(operand, self.at, sizes)

        values = list(map(scaled, _operands(seen, self.formula is not None)))
        try:
            left, right = self.formula(values) if self.formula else values
        except Exception:  # such as a division by 0
            return seen
        right = seen.right if type(seen.right) is tuple else right
        return Comparison(left, seen.modulus, seen.relation, right)

    def of_member(self, turn: int) -> Iterator["Forecast"]:
        """For a look into a table: that the key is one entry, as an equality for each part."""
        left, modulus, _, table = self.seen[:4]
        member = table[turn % len(table)]
        if type(left) is not tuple:
            yield self._replace(seen=self.seen._replace(relation="in", right=(member,)))
        elif type(member) is tuple and len(member) == len(left):
            for own, wanted, growth in zip(left, member, self.growths, strict=False):
                part = Comparison(own, modulus, "in", (wanted,))
                yield Forecast(part, self.at, None, [growth, Growth({}, True)])
