"""Sizes like the given ones, at which a case is cheap."""

import math

from .arguments import Sizes
from .domain import Domain
from .sizes import granted

_BUDGETS = 4


def affordable(
    domain: Domain, wishes: Sizes, last: str = "", proportions: Sizes | None = None
) -> Sizes | None:
    """Halves axes until a case is cheap. Each stays one off a multiple, if it was.

    `last` is halved last, and the axes lean to `proportions`, as batches and heads
    are seldom tiled.
    """
    space, wishes = domain.space_of(wishes), dict(wishes)
    weights = {axis: math.sqrt(max((proportions or {}).get(axis, 1), 1)) for axis in wishes}
    while space and (sizes := space.solve(lambda axis, allowed: granted(wishes[axis], allowed))):
        if domain.cost(sizes) <= _BUDGETS * domain.budget:
            return sizes
        reducible = [axis for axis in wishes if wishes[axis] > 2]
        if not reducible:
            break
        axis = max(reducible, key=lambda axis: (axis != last, sizes[axis] / weights[axis]))
        wishes[axis] = wishes[axis] // 2 | wishes[axis] % 2
    return None
