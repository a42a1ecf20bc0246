"""Where one fault shows: what a case needs for it, the sizes, and the lines of code."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

from ..faults import WRONG_NUMBERS, Fault, Kind, Trigger
from ..generate.arguments import Sizes
from ..generate.case import Case
from ..generate.layouts import HUGE, takes_effect
from ..generate.signatures import ordinary_wishes
from ..generate.sizes import granted
from ..generate.variations import redrawn
from ..introspect.tracing import Line
from ..model import Executor, Verdict
from ..oracle.bias import could_hide, still_leans
from . import needs
from .extents import Extent, measured
from .inquiry import Finding, repeats_for
from .needs import Need

_REDRAWS = 3
_MOST_TILES = 6


def family_of(fault: Fault) -> tuple[Kind, str]:
    """One mistake gives a wrong number on one input, and NaN or a broken law on another."""
    if fault.kind in (*WRONG_NUMBERS, Kind.UNWRITTEN):
        return Kind.VALUE, ""
    return fault.kind, fault.cause


@dataclass
class Region:
    family: tuple[Kind, str]
    case: Case
    needs: list[Need] = field(default_factory=list)
    needs_shape: bool = False
    extents: dict[str, Extent] = field(default_factory=dict)
    lines: frozenset[Line] = frozenset()  # that it ran whenever it failed, and not beside that
    sound_layouts: list[str] = field(default_factory=list)
    is_minimal: bool = True
    is_large: bool = False

    @classmethod
    def of_large(cls, finding: Finding, example: Case | None) -> "Region":
        """With no further run. Its size is taken for the trigger, unless that is the example's."""
        case, first = finding.shrunk.case, finding.original.case
        needs_shape = example is None or first.sizes != example.sizes
        extents = {axis: Extent(size) for axis, size in case.sizes.items()}
        return cls(family_of(finding.fault), case, [], needs_shape, extents, is_large=True)

    @property
    def trigger(self) -> list[Trigger]:
        found = [n.trigger for n in self.needs] + ([Trigger.SHAPE] if self.needs_shape else [])
        return [trigger for trigger in Trigger if trigger in found]

    def has_sizes(self, sizes: Sizes) -> bool:
        return all(extent.has(sizes.get(axis, 1)) for axis, extent in self.extents.items())

    def is_like(self, other: "Region") -> bool:
        """Whether the two are more likely one fault, met twice, than two."""
        if self.family != other.family:
            return False
        if self._starts_with(other) or (self.is_large and other.is_large):
            return True
        if self.lines and other.lines:
            return self.lines <= other.lines or other.lines <= self.lines
        own, theirs = ({*r.needs} - {needs.PATTERN} for r in (self, other))
        if own != theirs or self.needs_shape != other.needs_shape:
            return False
        particular = [{a for a, e in r.extents.items() if e.is_particular} for r in (self, other)]
        if self.needs or not self.needs_shape:
            return bool(self.needs and other.needs)
        if not (self.is_minimal and other.is_minimal):
            return True  # their sizes may differ only for want of time
        if not any(particular) and other.has_sizes(self.case.sizes):
            return True
        both = [(self.extents[a], other.extents[a]) for a in particular[0] & particular[1]]
        few, many = sorted(r.case.elements for r in (self, other))
        return any(bool(a.period) == bool(b.period) for a, b in both) or 256 < many < 1.5 * few

    def _starts_with(self, other: "Region") -> bool:
        """Two that need the same size, and some values or other, share a tile's mistake."""
        pair = self, other
        if not all(r.needs_shape and set(r.needs) & set(needs.OF_VALUES) for r in pair):
            return False
        longest = [max(r.case.sizes.items(), key=lambda item: item[1]) for r in pair]
        return longest[0][0] == longest[1][0] and abs(longest[0][1] - longest[1][1]) <= 2


class Survey:
    """The runs that map a region out, starting from a shrunk failure."""

    def __init__(self, executor: Executor, shrunk: Verdict) -> None:
        assert shrunk.fault is not None
        self._executor, self._domain, self._contract = executor, executor.domain, shrunk.contract
        self._fault = shrunk.fault
        self._repeats = repeats_for(shrunk.fault)
        self.region = Region(family_of(shrunk.fault), shrunk.case)
        self._failing_lines = set(shrunk.trace.lines if shrunk.trace else ())
        self._passing_lines: set[Line] = set()
        self._case = shrunk.case  # as plain as it can be while it fails
        self._seed = 0  # of normal values on which it fails

    def find_trigger(self) -> Region:
        domain, region = self._domain, self.region
        ordinary = list(filter(None, map(self._allowed, ordinary_wishes(domain, self._case.sizes))))
        if not self._shows_on_normal_values(self._case.sizes):
            undone = ((need, need.undone(domain, self._case)) for need in needs.OF_VALUES[:-1])
            cures = (need for need, case in undone if case and self._fails(case) is False)
            if cure := next(cures, None):
                region.needs.append(cure)
            # One value in ten may be wrong, and yet none of the few that a shrunk case has.
            elif not (ordinary and all(map(self._shows_on_normal_values, ordinary[::-1]))):
                region.needs.append(needs.PATTERN)
                self._case = region.case
        by_values = bool(region.needs)
        for need in (needs.LAYOUT, needs.SCALAR):
            if (case := need.undone(domain, self._case)) and self._fails(case):
                self._case = case
            elif case:
                region.needs.append(need)
        if by_values:  # they cannot be carried to other sizes, but the shrinker has tried less
            larger = (n > ordinary[0].get(axis, n) for axis, n in self._case.sizes.items())
            region.needs_shape = bool(ordinary) and any(larger)
        else:
            region.needs_shape = any(map(self._passes_at, ordinary))
        return region

    def _shows_on_normal_values(self, sizes: Sizes) -> bool:
        """If so, the survey goes on from that case."""
        for seed in range(_REDRAWS):
            if self._fails(case := self._drawn_at(sizes, self._case.layouts, seed)):
                self._case, self._seed = case, seed
                return True
        return False

    def _passes_at(self, sizes: Sizes) -> bool:
        """One draw may pass by luck, as where it has the example's bias of zeros."""
        seeds = range(self._seed, self._seed + _REDRAWS)
        return all(self._fails_at(sizes, seed) is False for seed in seeds)

    def map_out(self) -> None:
        region = self.region
        sizes = self._case.sizes if region.needs_shape else {}
        tiles = sorted(self._executor.constants.integers, reverse=True)
        for axis, size in sizes.items():
            if set(region.needs) & set(needs.OF_VALUES):
                region.extents[axis] = Extent(size)
                continue
            fails = functools.partial(self._fails_with, axis)
            own = [tile for tile in tiles if tile <= max(size, 256)][:_MOST_TILES]
            region.extents[axis] = measured(size, fails, own)
            if size > 1:
                fails(size - 1)
        if needs.LAYOUT in region.needs and not set(region.needs) & set(needs.OF_VALUES):
            region.sound_layouts = list(filter(self._is_sound, self._domain.layouts))
        if self._passing_lines:
            region.lines = frozenset(self._failing_lines - self._passing_lines)

    def _is_sound(self, layout: str) -> bool:
        operator, passed = self._domain.operator, False
        names = [name for name in operator.arrays if name not in operator.always_contiguous]
        if layout == HUGE:
            return False
        for least in (3, 4, 0):
            sizes = self._allowed({axis: max(n, least) for axis, n in self._case.sizes.items()})
            case = sizes and self._drawn_at(sizes, dict.fromkeys(names, layout), self._seed)
            if case and any(takes_effect(case.arguments[name], layout) for name in names):
                if self._fails(case):
                    return False
                passed = True
        return passed

    def _allowed(self, wishes: Sizes) -> dict[str, int] | None:
        space = self._domain.space_of(wishes)
        return space.solve(lambda axis, allowed: granted(wishes[axis], allowed)) if space else None

    def _fails_with(self, axis: str, size: int) -> bool | None:
        sizes = self._allowed({**self._case.sizes, axis: size})
        return self._fails_at(sizes, self._seed) if sizes and sizes[axis] == size else None

    def _fails_at(self, sizes: Sizes, seed: int) -> bool | None:
        domain = self._domain
        if domain.cost(sizes) > 4 * max(domain.budget, domain.cost(self._case.sizes)):
            return None
        return self._fails(self._drawn_at(sizes, self._case.layouts, seed))

    def _drawn_at(self, sizes: Sizes, layouts: Mapping[str, str], seed: int) -> Case:
        is_resized = sizes != self._case.sizes
        arguments = self._case.scalars | (self._domain.computed(sizes) if is_resized else {})
        layouts = {name: layout for name, layout in layouts.items() if layout != "contiguous"}
        like = dataclasses.replace(self._case, sizes=sizes, arguments=arguments, layouts=layouts)
        return redrawn(self._domain, like, seed, "normal")

    def _fails(self, case: Case) -> bool | None:
        """None if it is refused, or fails in another way."""
        verdict = self._executor.run(case, self._contract, repeats=self._repeats, provisional=True)
        lines = verdict.trace.lines if verdict.trace else set()
        if verdict.passed and could_hide(self._fault, verdict.expectation.outputs):
            return still_leans(self._fault, verdict.expectation.outputs) or None
        if verdict.passed:
            self._passing_lines |= lines
            return False
        if verdict.fault is None or family_of(verdict.fault) != self.region.family:
            return None
        self._failing_lines &= lines
        return True
