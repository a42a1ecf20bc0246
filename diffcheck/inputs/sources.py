"""The sources of a search's cases: the sweep, wide and structured draws, and what is listed."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import hypothesis
from hypothesis import strategies as st

from .arguments import dimension_of
from .choices import QUIET, HypothesisChooser, SeededChooser, derive_seed, one_of, outside_any_test
from .domain import Domain
from .layouts import HUGE
from .listed import Aspect, Listed
from .recipe import Frame, Recipe, draw_frame, draw_recipe, frame_for, with_pattern
from .sizes import (
    CORNERS,
    LARGEST,
    OUTER_SWEEP_SIZES,
    PAST_GRID_LIMIT,
    SMALLEST,
    SWEEP_SIZES,
    WHOLE_TILES,
)

_SAME_SHAPE_EVERY = 10
_OPEN_ENDED = 2**20  # an axis that may be longer has no edge worth reaching
_LONG = 12_288
_SEVERAL_TILES = 131
_MOST_CUT_DOWN = 2
LISTED_TURNS = 4
SWEEP_SHARE = 0.3
STRUCTURED_SHARE = 0.1  # Hypothesis repeats itself and draws slowly, so most cases are wide draws


def recipes(domain: Domain, *, shrinkable: bool = False) -> st.SearchStrategy[Recipe]:
    """`shrinkable` leaves out the draws aimed at fast paths, in which Hypothesis gets stuck."""

    @st.composite
    def recipe(draw: Any) -> Recipe:
        chooser = HypothesisChooser(draw)
        frame = draw_frame(chooser, domain, fast_paths=not shrinkable)
        return draw_recipe(chooser, domain, frame, fast_paths=not shrinkable)

    return recipe()


class Plan:
    """The recipes of one search, in order. With `per_frame` above 1, that many share each shape."""

    def __init__(self, domain: Domain, dtype: str, seed: int, per_frame: int = 1) -> None:
        self.domain, self.per_frame = domain, per_frame
        self._key = (seed, domain.operator.name, dtype)

    def __call__(self, examples: int, endless: bool = False) -> Iterator[tuple[str, Recipe]]:
        frames = -(-examples // self.per_frame)
        swept = self._sweep_frames(max(round(frames * SWEEP_SHARE), 1))
        # The costly edge cases come last: most faults have shown by then.
        cheap = [frame for frame in swept if max(frame.sizes.values(), default=0) < PAST_GRID_LIMIT]
        costly = [frame for frame in swept if frame not in cheap]
        structured = int(frames * STRUCTURED_SHARE)
        wide = frames - len(swept) - structured
        sweep, draws = self._sweep(cheap, "sweep"), self._wide(range(wide))
        # Taking turns finds faults of value as early as faults of shape.
        turns = itertools.chain.from_iterable(itertools.zip_longest(sweep, draws))
        for group in itertools.chain(filter(None, turns), self._sweep(costly, "edge")):
            yield from group
        yield from self.huge()
        yield from self._structured(structured, 0)
        for round_number in itertools.count(1) if endless else ():
            for group in self._wide(range(round_number * frames, (round_number + 1) * frames)):
                yield from group
            yield from self._structured(structured, round_number)

    def sweep_only(self, examples: int) -> Iterator[tuple[str, Recipe]]:
        for group in self._sweep(self._sweep_frames(examples), "sweep"):
            yield from group

    def huge(self) -> Iterator[tuple[str, Recipe]]:
        """Each float array in turn with its last slice past element 2^31, if asked for."""
        if HUGE not in self.domain.layouts:
            return
        floats = [name for name, form in self.domain.operator.arrays.items() if form.is_float]
        for name, size in itertools.product(floats, (-3, 33)):
            chooser, space = self._chooser("huge", name, size), self.domain.spaces[-1]
            wishes = {axis: size if self._is_inner(axis) else -3 for axis in space.axes}
            frame = frame_for(chooser, self.domain, space, wishes, [])
            recipe = draw_recipe(chooser, self.domain, frame, sweep=True)
            yield "sweep", dataclasses.replace(recipe, layouts={name: HUGE}, in_place=False)

    def having(self, wanted: Sequence[Listed], turn: int) -> Recipe | None:
        """A case of mild values that has the first of `wanted`, and what else fits at no cost.

        Each `turn` is plainer than the last, for a tolerance that grows with the case.
        """
        first, domain = wanted[0], self.domain
        space = next(filter(None, map(first.within, reversed(domain.spaces))), None)
        if space is None or not domain.can_run(domain.smallest(space)):
            return None
        chooser = self._chooser("listed", str(first), turn)
        inner = (_SEVERAL_TILES, 33, -3, SMALLEST)[turn]
        wishes = {axis: inner if self._is_inner(axis) else -2 for axis in space.axes}
        frame = frame_for(chooser, domain, space, wishes, [])
        scalars, config = dict(frame.scalars), dict(frame.config)
        for item in reversed(wanted):
            if item.aspect in (Aspect.SCALAR, Aspect.CONFIG):
                (scalars if item.aspect is Aspect.SCALAR else config)[item.name] = item.value
        recipe = draw_recipe(chooser, domain, Frame(frame.sizes, scalars, config), sweep=True)
        if first.aspect is Aspect.LAYOUT:
            floats = [
                name
                for name, form in domain.operator.arrays.items()
                if form.is_float and name not in domain.operator.always_contiguous
            ]
            names = floats[: 1 if first.value == HUGE else None] * (first.value != "contiguous")
            recipe = dataclasses.replace(
                recipe, layouts=dict.fromkeys(names, first.value), in_place=False
            )
        return with_pattern(domain, recipe, ("normal", "sparse")[turn % 2]) if turn else recipe

    def _chooser(self, *place: object) -> SeededChooser:
        return SeededChooser(derive_seed(*self._key, *place))

    def _is_inner(self, axis: str) -> bool:
        return dimension_of(axis) in self.domain.operator.inner

    def _sweep_frames(self, count: int) -> list[Frame]:
        frames: dict[tuple[Any, ...], Frame] = {}
        cut_down: Counter[tuple[str, ...]] = Counter()
        for _, grown in sorted(self._boundaries(), key=lambda ranked: ranked[0]):
            frame = self._sweep_frame(grown)
            if self.domain.operator.example and any(
                2 * frame.sizes[a] <= n + 1 for a, n in grown.items()
            ):
                # Each that the budget cuts down costs all of it, as where a reference is a loop.
                cut_down[tuple(grown)] += 1
                if cut_down[tuple(grown)] > _MOST_CUT_DOWN:
                    continue
            frames.setdefault(tuple(frame.sizes.items()), frame)
            if len(frames) >= count:
                break
        return sorted(frames.values(), key=lambda frame: self.domain.cost(frame.sizes))

    def _boundaries(self) -> Iterator[tuple[float, dict[str, int]]]:
        """Wishes for one axis or two, each with a rank: a short search takes the lowest."""
        space = max(self.domain.spaces, key=lambda space: len(space.axes))
        smallest = self.domain.smallest(space)
        yield -1, {}
        for axis in space.axes:
            sizes: Sequence[int]
            sizes, pace = (SWEEP_SIZES, 1) if self._is_inner(axis) else (OUTER_SWEEP_SIZES, 2.5)
            if self.per_frame > 1 and self.domain.operator.example:
                sizes = sizes[2:]  # with few shapes to spend, the wide draws have the tiny ones
            yield from ((place * pace, {axis: size}) for place, size in enumerate(sizes))
            edge = (space.nearest(smallest | {axis: LARGEST}) or smallest)[axis]
            yield 4 * pace, {axis: PAST_GRID_LIMIT + 1 if edge > _OPEN_ENDED else LARGEST}
        tiled = [axis for axis in space.axes if self._is_inner(axis) or len(space.axes) == 2]
        for (first, second), (place, corner) in itertools.product(
            itertools.permutations(tiled, 2), enumerate(CORNERS)
        ):
            yield 9 + 12 * place, {first: corner[0], second: corner[1]}
        for place, size in enumerate(WHOLE_TILES):
            yield 6 + 8 * place, dict.fromkeys(tiled, size)

    def _sweep_frame(self, grown: dict[str, int]) -> Frame:
        chooser = self._chooser("frame", grown)
        space = one_of(chooser, [s for s in self.domain.spaces if grown.keys() <= set(s.axes)])
        others = (-2, -3, -3, -4) if len(space.axes) < 4 else (-1, -2, -2, -3)
        if not grown or any(
            n > PAST_GRID_LIMIT and not self._is_inner(a) for a, n in grown.items()
        ):
            others = (SMALLEST,) * 4
        wishes = {axis: one_of(chooser, others) for axis in space.axes} | grown
        return frame_for(chooser, self.domain, space, wishes, list(grown))

    def _sweep(self, frames: list[Frame], stage: str) -> Iterator[list[tuple[str, Recipe]]]:
        for index, frame in enumerate(frames):
            chooser = self._chooser(stage, index)
            first = draw_recipe(chooser, self.domain, frame, sweep=True)
            group = self._group("sweep", chooser, first)
            inner = [size for axis, size in frame.sizes.items() if self._is_inner(axis)]
            if max(inner, default=0) > _LONG:
                # On all ones a long sum shows its accumulator's limit, and any dropped term.
                group.insert(1, ("sweep", with_pattern(self.domain, first, "ones")))
            yield group

    def _wide(self, indices: range) -> Iterator[list[tuple[str, Recipe]]]:
        place = iter(indices)
        for index in place:
            chooser = self._chooser("wide", index)
            first = draw_recipe(chooser, self.domain, draw_frame(chooser, self.domain))
            group = self._group("wide", chooser, first)
            # New values in the last call's shapes and layouts show stale state.
            if self.per_frame == 1 and index % _SAME_SHAPE_EVERY == 1 and next(place, None):
                second = draw_recipe(chooser, self.domain, first.frame)
                group.append(("wide", dataclasses.replace(second, layouts=first.layouts)))
            yield group

    def _group(
        self, source: str, chooser: SeededChooser, first: Recipe
    ) -> list[tuple[str, Recipe]]:
        more = (draw_recipe(chooser, self.domain, first.frame) for _ in range(self.per_frame - 1))
        return [(source, recipe) for recipe in (first, *more)]

    def _structured(self, count: int, round_number: int) -> Iterator[tuple[str, Recipe]]:
        drawn: list[Recipe] = []

        def draw() -> None:
            @hypothesis.seed(derive_seed(*self._key, "structured", round_number))
            @hypothesis.settings(QUIET, max_examples=count)
            @hypothesis.given(recipes(self.domain))
            def collect(recipe: Recipe) -> None:
                drawn.append(recipe)

            collect()

        if count:
            outside_any_test(draw)
        for index, recipe in enumerate(drawn[:count]):
            yield from self._group("structured", self._chooser(round_number, index), recipe)
