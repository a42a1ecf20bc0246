"""The sources of a search's cases: the sweep, the draws, the constants, and what is listed."""

import copy
import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .arguments import dimension_of
from .choices import SeededChooser, derive_seed, one_of
from .domain import Domain
from .layouts import HUGE
from .listed import Aspect, Listed
from .random_cases import KINDS, contents, recipes, sampled
from .recipe import CallSignature, Recipe, draw_recipe, signature_for, with_pattern
from .signatures import inner_axes, signature_at_constant
from .sizes import (
    CORNERS,
    LARGEST,
    OUTER_SWEEP_SIZES,
    PAST_GRID_LIMIT,
    SMALLEST,
    SWEEP_SIZES,
    WHOLE_TILES,
)
from .turns import in_turns

Group = list[tuple[str, Recipe]]  # recipes that share a signature, each with its source

_SAME_SHAPE_EVERY = 10
_BATCH = 32  # recipes that Hypothesis draws in one run
_OPEN_ENDED = 2**20  # an axis that may be longer has no edge worth reaching
_LONG = 12_288
_SEVERAL_TILES = 131
_MOST_CUT_DOWN = 2
_SMALLEST_TILE = 8  # the sizes below it are drawn all the time
_CONSTANTS_COST = 12  # budgets, for all the cases of that source
LISTED_TURNS = 4

# The most that each source gets of a search's shapes.
SHARES = {"sweep": 0.24, "constants": 0.14, "feedback": 0.75}
SHARES |= {name: kind.share for name, kind in KINDS.items()}


class Plan:
    """The recipes of one search. With `per_signature` above 1, that many share each shape."""

    def __init__(self, domain: Domain, dtype: str, seed: int, per_signature: int = 1) -> None:
        self.domain, self.per_signature = domain, per_signature
        self._is_inner = domain.operator.is_inner
        self._key = (seed, domain.operator.name, dtype)
        self._sweeps: dict[int, list[CallSignature]] = {}

    def __call__(self, examples: int) -> Iterator[tuple[str, Recipe]]:
        """What is drawn for a kernel of which nothing is known."""
        stages = (self.opening(examples), self.closing(examples), self.wide())
        return itertools.islice(itertools.chain(*stages), examples)

    def sharing_shapes(self, per_signature: int) -> "Plan":
        plan = copy.copy(self)
        plan.per_signature = per_signature
        return plan

    def share(self, source: str, examples: int) -> int:
        return int(-(-examples // self.per_signature) * SHARES[source])

    def opening(self, examples: int) -> Iterator[tuple[str, Recipe]]:
        """The cheap sources. Taking turns finds faults of value as early as faults of shape."""
        cheap = [signature for signature in self._swept(examples) if not _is_costly(signature)]
        wide = self._random("wide", max(self.share("wide", examples), 1))
        kinds = (name for name in KINDS if name not in ("wide", "large"))
        others = in_turns(*(self._random(name, self.share(name, examples)) for name in kinds))
        return itertools.chain.from_iterable(in_turns(self._sweep(cheap, "sweep"), wide, others))

    def closing(self, examples: int) -> Iterator[tuple[str, Recipe]]:
        """The costly cases come last: most faults have shown by then."""
        costly = list(filter(_is_costly, self._swept(examples)))
        both = (self._sweep(costly, "edge"), self._random("large", self.share("large", examples)))
        yield from itertools.chain.from_iterable(itertools.chain(*both))
        yield from self.huge()

    def wide(self) -> Iterator[tuple[str, Recipe]]:
        return itertools.chain.from_iterable(self._random("wide", None, stage=1))

    def at_constants(self, constants: Iterable[int], examples: int) -> Iterator[tuple[str, Recipe]]:
        """Each of the kernel's constants on each axis, with others of them on further axes."""
        domain = self.domain
        tiles = [constant for constant in constants if constant >= _SMALLEST_TILE]
        # The sweep passes the powers of two anyway.
        ranked = sorted(tiles, key=lambda c: (c & (c - 1) == 0, -c))
        axes = sorted(domain.fullest_space.axes, key=lambda axis: not self._is_inner(axis))
        places = itertools.product(range(4), enumerate(axes), enumerate(ranked))
        order = sorted(places, key=lambda p: 3 * p[0] + p[1][0] + p[2][0] / 3)
        seen: set[tuple[int, ...]] = set()
        count, allowance = self.share("constants", examples), _CONSTANTS_COST * domain.budget
        for turn, (_, axis), (_, constant) in order[: 4 * count]:
            chooser = self.chooser("constant", axis, constant, turn)
            signature = signature_at_constant(chooser, domain, axis, constant, turn, ranked)
            cost, sizes = domain.cost(signature.sizes), tuple(signature.sizes.values())
            affordable = cost <= max(allowance, domain.low_budget.budget)
            if affordable and sizes not in seen and math.prod(sizes) >= constant - 1:
                seen.add(sizes)
                allowance -= cost
                first = draw_recipe(chooser, domain, signature, sweep=True)
                yield from self.group("constants", chooser, first)
            if len(seen) >= count:
                return

    def sweep_only(self, examples: int) -> Iterator[tuple[str, Recipe]]:
        for group in self._sweep(self._sweep_signatures(examples), "sweep"):
            yield from group

    def huge(self) -> Iterator[tuple[str, Recipe]]:
        """Each float array in turn with its last slice past element 2^31, if asked for."""
        domain, operator, space = self.domain, self.domain.operator, self.domain.spaces[-1]
        if HUGE not in domain.layouts:
            return
        for name, size in itertools.product(operator.float_arrays, (-3, 33, PAST_GRID_LIMIT + 1)):
            chooser, axes = self.chooser("huge", name, size), inner_axes(domain, space)
            if size > PAST_GRID_LIMIT:  # many short rows may have a path of their own
                own = operator.arrays[name].axes(domain.smallest(space))
                axes = [axis for axis in own[:-1][:1] if axis in space.axes]
            wishes = dict.fromkeys(space.axes, -3) | dict.fromkeys(axes, size)
            signature = signature_for(chooser, domain, space, wishes, axes)
            recipe = draw_recipe(chooser, domain, signature, sweep=True)
            yield "sweep", dataclasses.replace(recipe, layouts={name: HUGE}, in_place=False)

    def having(self, wanted: Sequence[Listed], turn: int) -> Recipe | None:
        """A case of mild values that has the first of `wanted`, and what else fits at no cost.

        Each `turn` is plainer than the last, for a tolerance that grows with the case.
        """
        first, domain, operator = wanted[0], self.domain, self.domain.operator
        space = next(filter(None, map(first.within, reversed(domain.spaces))), None)
        if space is None or not domain.can_run(domain.smallest(space)):
            return None
        chooser = self.chooser("listed", str(first), turn)
        inner = (_SEVERAL_TILES, 33, -3, SMALLEST)[turn]
        wishes = {axis: inner if self._is_inner(axis) else -2 for axis in space.axes}
        signature = signature_for(chooser, domain, space, wishes, [])
        scalars, config = dict(signature.scalars), dict(signature.config)
        for item in reversed(wanted):
            if item.aspect in (Aspect.SCALAR, Aspect.CONFIG):
                (scalars if item.aspect is Aspect.SCALAR else config)[item.name] = item.value
        signature = CallSignature(signature.sizes, scalars, config)
        recipe = draw_recipe(chooser, domain, signature, sweep=True)
        if first.aspect is Aspect.LAYOUT:
            floats = [n for n in operator.float_arrays if n not in operator.always_contiguous]
            names = floats[:1] if first.value == HUGE else floats
            layouts = {} if first.value == "contiguous" else dict.fromkeys(names, first.value)
            recipe = dataclasses.replace(recipe, layouts=layouts, in_place=False)
        return with_pattern(domain, recipe, ("normal", "sparse")[turn % 2]) if turn else recipe

    def chooser(self, *place: object) -> SeededChooser:
        return SeededChooser(derive_seed(*self._key, *place))

    def _swept(self, examples: int) -> list[CallSignature]:
        if examples not in self._sweeps:
            self._sweeps[examples] = self._sweep_signatures(max(self.share("sweep", examples), 1))
        return self._sweeps[examples]

    def _sweep_signatures(self, count: int) -> list[CallSignature]:
        signatures: dict[tuple[Any, ...], CallSignature] = {}
        cut_down: Counter[tuple[str, ...]] = Counter()
        for _, grown in sorted(self._boundaries(), key=lambda ranked: ranked[0]):
            signature = self._sweep_signature(grown)
            is_cut_down = any(2 * signature.sizes[axis] <= n + 1 for axis, n in grown.items())
            if self.domain.operator.example and is_cut_down:
                # Each that the budget cuts down costs all of it, as where a reference is a loop.
                cut_down[tuple(grown)] += 1
                if cut_down[tuple(grown)] > _MOST_CUT_DOWN:
                    continue
            signatures.setdefault(tuple(signature.sizes.items()), signature)
            if len(signatures) >= count:
                break
        return sorted(signatures.values(), key=lambda signature: self.domain.cost(signature.sizes))

    def _boundaries(self) -> Iterator[tuple[float, dict[str, int]]]:
        """Wishes for one axis or two, each with a rank: a short search takes the lowest."""
        space = self.domain.fullest_space
        smallest = self.domain.smallest(space)
        yield -1, {}
        forms = self.domain.operator.arrays.values()
        limited, last_axes = [], [axis for form in forms for axis in form.axes(smallest)[-1:]]
        for axis in space.axes:
            sizes: Sequence[int]
            sizes, pace = (SWEEP_SIZES, 1) if self._is_inner(axis) else (OUTER_SWEEP_SIZES, 2.5)
            if self.per_signature > 1 and self.domain.operator.example:
                sizes = sizes[2:]  # with few shapes to spend, the wide draws have the tiny ones
            yield from ((place * pace, {axis: size}) for place, size in enumerate(sizes))
            edge = (space.nearest(smallest | {axis: LARGEST}) or smallest)[axis]
            far = {axis: PAST_GRID_LIMIT + 1 if edge > _OPEN_ENDED else LARGEST}
            # However few the shapes, the last axes get that far.
            yield 0.5 if self.per_signature > 1 and axis in last_axes else 4 * pace, far
            if edge <= _OPEN_ENDED and dimension_of(axis) in self.domain.declared_dims:
                limited.append(axis)
        if len(limited) > 1:  # a product of sizes is at its largest there
            yield 0, dict.fromkeys(limited, LARGEST)
        tiled = [axis for axis in space.axes if self._is_inner(axis) or len(space.axes) == 2]
        for pair in itertools.permutations(tiled, 2):
            for place, corner in enumerate(CORNERS):
                yield 9 + 12 * place, dict(zip(pair, corner, strict=True))
        for place, size in enumerate(WHOLE_TILES):
            yield 6 + 8 * place, dict.fromkeys(tiled, size)

    def _sweep_signature(self, grown: dict[str, int]) -> CallSignature:
        chooser = self.chooser("frame", grown)
        space = one_of(chooser, [s for s in self.domain.spaces if grown.keys() <= set(s.axes)])
        others = (-2, -3, -3, -4) if len(space.axes) < 4 else (-1, -2, -2, -3)
        past_the_grid = any(n > PAST_GRID_LIMIT and not self._is_inner(a) for a, n in grown.items())
        if not grown or past_the_grid:
            others = (SMALLEST,) * 4
        wishes = {axis: one_of(chooser, others) for axis in space.axes} | grown
        return signature_for(chooser, self.domain, space, wishes, list(grown))

    def _sweep(self, signatures: list[CallSignature], stage: str) -> Iterator[Group]:
        for index, signature in enumerate(signatures):
            chooser = self.chooser(stage, index)
            first = draw_recipe(chooser, self.domain, signature, sweep=True)
            group = self.group("sweep", chooser, first)
            inner = [size for axis, size in signature.sizes.items() if self._is_inner(axis)]
            if max(inner, default=0) > _LONG:
                # On all ones a long sum shows its accumulator's limit, and any dropped term.
                group.insert(1, ("sweep", with_pattern(self.domain, first, "ones")))
            yield group

    def _random(self, source: str, count: int | None, stage: int = 0) -> Iterator[Group]:
        """So many shapes, or without end."""
        domain, seed = self.domain, derive_seed(*self._key, source, stage)
        batch = min(max(_BATCH // self.per_signature, 2), count or _BATCH)
        firsts = itertools.islice(sampled(recipes(domain, source), seed, batch), count)
        for index, first in enumerate(firsts):
            # New values in the last call's shapes and layouts show stale state.
            is_due = source == "wide" and index % _SAME_SHAPE_EVERY == 1
            repeats = is_due and self.per_signature == 1
            others = 1 if repeats else self.per_signature - 1
            drawn = sampled(contents(domain, first.signature), seed + index, others)
            more: Iterable[Recipe] = itertools.islice(drawn, others)
            if repeats:
                more = (dataclasses.replace(each, layouts=first.layouts) for each in more)
            yield [(source, recipe) for recipe in (first, *more)]

    def group(self, source: str, chooser: SeededChooser, first: Recipe) -> Group:
        others = range(self.per_signature - 1)
        more = [draw_recipe(chooser, self.domain, first.signature) for _ in others]
        return [(source, recipe) for recipe in (first, *more)]


def _is_costly(signature: CallSignature) -> bool:
    return max(signature.sizes.values(), default=0) >= PAST_GRID_LIMIT
