"""How a reference's cost grows with each dimension, from its steps at a few small sizes."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from ..oracle.replay.recording import CONVOLUTION_PRODUCTS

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
        self._padded: set[tuple[tuple[str, int], ...]] = set()
        for key, amount in totals(steps).items():
            found = (
                (name, math.ceil(math.log(other[key] / amount, factor) - 0.4))
                for name, (factor, other) in others.items()
                if amount and other.get(key)
            )
            powers = tuple((n, min(p, 3)) for n, p in found if p > 0)
            self._terms[powers] += amount
            step = names[key] if isinstance(key, int) else key
            if step == CONVOLUTION_PRODUCTS and any(p > 1 for _, p in powers):
                self._padded.add(powers)

    def __call__(self, sizes: Mapping[str, int]) -> int:
        total = 0.0
        for powers, amount in self._terms.items():
            # A padded length is a sum of sizes, which stays long when one of them is short.
            least = 1 if powers in self._padded else 0
            factors = (max(sizes.get(n, 1) / self._sizes[n], least) ** p for n, p in powers)
            total += amount * math.prod(factors)
        return int(total / _STEPS_OF_A_SPEC)
