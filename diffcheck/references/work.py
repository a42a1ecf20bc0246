"""How a reference's cost grows with each dimension, from its steps at a few small sizes."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

Steps = Sequence[tuple[str, float]]

_OVERHEAD = 1000  # elements that take as long as starting a step
_STEPS_OF_A_SPEC = 8  # so that a case's budget means what it does for a numpy spec


class Work:
    """`grown` has, for each dimension, a factor on its size and the steps that there are then."""

    def __init__(
        self, sizes: Mapping[str, int], steps: Steps, grown: Mapping[str, tuple[float, Steps]]
    ) -> None:
        names = [name for name, _ in steps]
        same_steps = all([name for name, _ in other] == names for _, other in grown.values())

        def totals(steps: Steps) -> dict[object, float]:
            found: dict[object, float] = {None: _OVERHEAD * len(steps)}
            for place, (name, amount) in enumerate(steps):
                key = place if same_steps else name
                found[key] = found.get(key, 0) + amount
            return found

        others = {name: (factor, totals(other)) for name, (factor, other) in grown.items()}
        self._sizes = sizes
        self._terms: dict[tuple[tuple[str, int], ...], float] = defaultdict(float)
        for key, amount in totals(steps).items():
            powers = (
                (name, math.ceil(math.log(other[key] / amount, factor) - 0.4))
                for name, (factor, other) in others.items()
                if amount and other.get(key)
            )
            self._terms[tuple((n, min(p, 3)) for n, p in powers if p > 0)] += amount

    def __call__(self, sizes: Mapping[str, int]) -> int:
        total = sum(
            amount * math.prod((sizes.get(name, 1) / self._sizes[name]) ** p for name, p in powers)
            for powers, amount in self._terms.items()
        )
        return int(total / _STEPS_OF_A_SPEC)
