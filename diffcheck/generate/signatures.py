"""The ways of drawing a case's sizes."""

import math
from collections.abc import Sequence

from ..limits import FAR
from . import sizes as size_tables
from .arguments import Sizes
from .choices import Chooser, Table, chance, one_of, pool
from .domain import Domain
from .recipe import CallSignature, signature_for
from .space import SizeSpace

# How many axes grow, and from which table; the rest stay tiny. Small cases are the sharpest.
_SHAPES: Table[tuple[Table[int], ...]] = Table(
    {
        (): 12,
        (size_tables.FEW,) * 8: 8,
        (size_tables.SMALL,): 20,
        (size_tables.MEDIUM,): 13,
        (size_tables.LARGE,): 17,
        (size_tables.SMALL, size_tables.SMALL): 16,
        (size_tables.MEDIUM, size_tables.SMALL): 7,
        (size_tables.LARGE, size_tables.FEW): 3,
        (size_tables.SMALL,) * 3: 3,
        (size_tables.SMALL, size_tables.SMALL, size_tables.MEDIUM): 2,
        (size_tables.HUGE,): 1,
    }
)


def wide_signature(chooser: Chooser, domain: Domain) -> CallSignature:
    space = one_of(chooser, domain.spaces)
    wishes = {axis: size_tables.TINY.pick(chooser) for axis in space.axes}
    domain = domain.low_budget if chance(chooser, 94) else domain
    inner = inner_axes(domain, space)
    if (example := domain.operator.example) and space.axes and chance(chooser, 20):
        # What a kernel was tuned for may take a path of its own, whatever one other axis is.
        axis = one_of(chooser, space.axes)
        wishes |= {a: n for a, n in example.sizes.items() if a in wishes and chance(chooser, 85)}
        wishes[axis] = one_of(chooser, (size_tables.FEW, size_tables.SMALL)).pick(chooser)
        return signature_for(chooser, domain, space, wishes, [])
    if len(inner) > 1 and chance(chooser, 10):
        return signature_for(chooser, domain, space, wishes | _whole_tiles(chooser, inner), inner)
    grown: list[str] = []
    for table in _SHAPES.pick(chooser)[: len(space.axes)]:
        # Kernels tile the inner axes, and often loop over the outer ones slowly.
        outer_weight = 0 if table is size_tables.HUGE and inner else 1
        weights = {a: 5 if a in inner else outer_weight for a in space.axes if a not in grown}
        grown.append(Table(weights).pick(chooser))
        wishes[grown[-1]] = table.pick(chooser)
    if len(grown) > 1 and chance(chooser, 25):
        wishes[grown[1]] = max(wishes[grown[0]] + one_of(chooser, (0, 0, 1, -1)), 1)
    if space.axes and chance(chooser, 3):
        wishes[one_of(chooser, space.axes)] = 0
    return signature_for(chooser, domain, space, wishes, grown)


def _whole_tiles(chooser: Chooser, axes: list[str]) -> dict[str, int]:
    """Multiples of one tile on all axes, as a fast path asks for: a square, or one long axis."""
    tile = size_tables.FAST_TILES.pick(chooser)
    if chance(chooser, 25):
        return dict.fromkeys(axes, tile * size_tables.FEW_TILES.pick(chooser))
    wishes = {axis: tile * size_tables.FEW_TILES.pick(chooser) for axis in axes}
    return wishes | {one_of(chooser, axes): tile * size_tables.MANY_TILES.pick(chooser)}


def inner_axes(domain: Domain, space: SizeSpace) -> list[str]:
    return [axis for axis in space.axes if domain.operator.is_inner(axis)]


def ordinary_wishes(domain: Domain, like: Sizes) -> list[Sizes]:
    """Sizes at which a fault is taken to need no special shape."""
    operator = domain.operator
    if operator.example is not None:
        is_modest = domain.cost(operator.example.sizes) <= 4 * domain.budget
        return [operator.example.sizes if is_modest else operator.small_sizes]
    if (space := domain.space_of(like)) is None:
        return []
    inner = inner_axes(domain, space)
    return [{axis: size if axis in inner else 2 for axis in space.axes} for size in (8, 32, 128)]


def _few(chooser: Chooser, space: SizeSpace) -> dict[str, int]:
    return {axis: one_of(chooser, (-1, -2, -2, -3)) for axis in space.axes}


def _some(chooser: Chooser, domain: Domain, space: SizeSpace, count: int) -> list[str]:
    """Different axes, the inner ones mostly first."""
    inner, chosen = inner_axes(domain, space), list[str]()
    for _ in space.axes[:count]:
        weights = {a: 4 if a in inner else 1 for a in space.axes if a not in chosen}
        chosen.append(Table(weights).pick(chooser))
    return chosen


def medium_signature(chooser: Chooser, domain: Domain) -> CallSignature:
    """Past the first tile on three axes at once, and often equal on two of them."""
    space = one_of(chooser, domain.spaces)
    grown = _some(chooser, domain, space, 3)
    wishes = _few(chooser, space)
    wishes |= {axis: size_tables.SEVERAL_TILES.pick(chooser) for axis in grown}
    if len(space.axes) > 1 and chance(chooser, 50):
        first = one_of(chooser, space.axes)
        second = one_of(chooser, [axis for axis in space.axes if axis != first])
        wishes[first] = wishes[second] = max(wishes[first], 2 + chooser.below(7))
        grown += [first, second]
    domain = domain.low_budget if chance(chooser, 50) else domain
    return signature_for(chooser, domain, space, wishes, grown)


def model_signature(chooser: Chooser, domain: Domain) -> CallSignature:
    """A size that real models use, mostly on the last axis of some array."""
    space = one_of(chooser, domain.spaces)
    sizes = domain.smallest(space)
    ends = (form.axes(sizes)[-1:] for form in domain.operator.arrays.values())
    last = [axis for end in ends for axis in end if axis in sizes]
    wishes = {axis: size_tables.TINY.pick(chooser) for axis in space.axes}
    if not last:
        return signature_for(chooser, domain, space, wishes, [])
    axis = one_of(chooser, last)
    if chance(chooser, 75):
        tables = (size_tables.HEAD_SIZES, size_tables.HIDDEN_SIZES, size_tables.VOCABULARIES)
        longest = (space.nearest(sizes | {axis: size_tables.LARGEST}) or sizes)[axis]
        table = [size for size in one_of(chooser, tables) if size <= longest]
        wishes[axis] = one_of(chooser, table or size_tables.HEAD_SIZES)
        return signature_for(chooser, domain, space, wishes, [axis])
    many, few = one_of(chooser, size_tables.GROUPS)
    axis = one_of(chooser, [axis, *space.axes])
    partner = one_of(chooser, space.axes)
    wishes |= {partner: few, axis: many}
    signature = signature_for(chooser, domain, space, wishes, [axis, partner])
    counts = (name for name in domain.scalars if name not in domain.computed_scalars)
    takes_it = {n: few for n in counts if repr(few) in map(repr, pool(domain.scalars[n]))}
    scalars = {**signature.scalars, **takes_it}
    admitted = domain.operator.admits(signature.sizes, scalars)
    return CallSignature(signature.sizes, scalars, signature.config) if admitted else signature


def large_signature(chooser: Chooser, domain: Domain) -> CallSignature:
    """Past the usual budget, on all of the inner axes or on two."""
    space, domain = domain.spaces[-1], domain.with_budget(2 * domain.budget)
    grown = inner_axes(domain, space) if chance(chooser, 50) else []
    grown = grown if len(grown) > 1 else _some(chooser, domain, space, 2)
    wishes = _few(chooser, space)
    shares = {axis: 1 + chooser.below(100) / 100 for axis in grown}
    size = 2.0 ** (24 if len(grown) < 2 else 13)
    while size > 2:
        wishes |= {axis: round(size * share) for axis, share in shares.items()}
        if domain.cost({axis: abs(wish) for axis, wish in wishes.items()}) <= domain.budget:
            break
        size /= 1.1
    return signature_for(chooser, domain, space, wishes, grown)


def signature_at_constant(
    chooser: Chooser, domain: Domain, axis: str, constant: int, turn: int, others: Sequence[int]
) -> CallSignature:
    """`axis` at or near `constant`. The first turn is one past it, and the second on it."""
    space = domain.fullest_space
    wishes, grown = {a: one_of(chooser, (-1, -2, -3, 5, 9, 17)) for a in space.axes}, [axis]
    wishes[axis] = (constant + 1, constant)[turn] if turn < 2 else near(chooser, constant)
    rest = [other for other in _some(chooser, domain, space, 3) if other != axis]
    if rest and constant > 4096 and (constant > domain.budget or turn > 1) and chance(chooser, 75):
        # It may bound a product, such as the number of elements.
        wishes[rest[0]] = max(round(math.sqrt(constant) / one_of(chooser, (1, 2, 8))), 2)
        wishes[axis] = constant // wishes[rest[0]] + 1
        grown.append(rest[0])
    else:
        for other in rest[: chooser.below(3)]:
            wishes[other] = near(chooser, one_of(chooser, others))
    needed = domain.cost({a: wishes[a] if a in grown else 1 for a in space.axes})
    budget = min(max(2 * needed, domain.budget // 2), FAR * domain.budget)
    budget = max(budget, domain.low_budget.budget)
    return signature_for(chooser, domain.with_budget(budget), space, wishes, grown)


def near(chooser: Chooser, constant: int) -> int:
    multiple = one_of(chooser, (1, 1, 1, 1, 2, 2, 3, 4)) * constant
    return multiple + one_of(chooser, (1, 1, 1, 0, 0, 0, -1, constant // 2))
