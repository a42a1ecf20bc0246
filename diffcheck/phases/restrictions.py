"""The options that keep every failure seen so far out of the domain, and as little else."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..errors import UsageError
from ..faults import Trigger
from ..generate.arguments import UNBOUNDED, Sizes, dimension_of
from ..generate.choices import MOST_VALUES, all_values, pool
from ..generate.domain import Domain
from ..generate.space import Allowed, intersection
from ..oracle.bias import BIAS
from ..triage import needs
from ..triage.buckets import Bucket, Occurrence

_MAGNITUDES = (1e30, 1e15, 1e8, 1e4, 1000.0, 100.0, 30.0, 10.0, 3.0, 1.0)
_MARGIN = 3  # the shrinker does not look for the least magnitude that fails
# What a restriction is taken to leave of the domain. For sizes, that is counted.
_LEFT_BY = {Trigger.LAYOUT: 0.7, Trigger.SCALAR: 0.6, Trigger.EXTREME: 0.55, Trigger.VALUES: 0.2}
_BESIDE_THE_TRIGGER = 0.02  # a pattern of values may take two rows, say, or a causal mask
_GENTLE_TURNS, _LONG = 2, 256


@dataclass(frozen=True)
class Restriction:
    dims: dict[str, Allowed] = field(default_factory=dict)
    values: dict[str, list[Any]] = field(default_factory=dict)  # of scalars and config
    layouts: list[str] | None = None
    max_abs: float | None = None
    in_place: bool = True

    def admits_sizes(self, sizes: Sizes) -> bool:
        return all(n in self.dims.get(dimension_of(axis), [n]) for axis, n in sizes.items())

    def admits(self, seen: Occurrence) -> bool:
        return (
            self.admits_sizes(seen.sizes)
            and (self.layouts is None or seen.layouts <= set(self.layouts))
            and (self.in_place or not seen.in_place)
            and (self.max_abs is None or seen.peak <= self.max_abs)
            and all(repr(seen.options[n]) in map(repr, own) for n, own in self.values.items())
        )

    def options(self, domain: Domain) -> dict[str, Any]:
        """Only what it changes."""
        params = {n: own for n, own in self.values.items() if n not in domain.config}
        config = {n: own for n, own in self.values.items() if n in domain.config}
        dims = {n: self.dims[n] for n in domain.operator.dimensions if n in self.dims}
        dims = {n: own if isinstance(own, range) else list(own) for n, own in dims.items()}
        tables = {"dims": dims, "params": params, "config": config}
        options = tables | {"layouts": self.layouts, "max_abs": self.max_abs}
        options = {name: value for name, value in options.items() if value}
        return options if self.in_place else options | {"inplace": {}}


def restriction_for(
    all: Sequence[Bucket], domain: Domain, shapes: Sequence[Sizes], turn: int
) -> tuple[Restriction, Domain] | None:
    """`shapes` are those of cases that passed, of which as many as possible are kept.

    `turn` counts the restrictions that a fault has got through.
    """
    restriction, restricted = Restriction(), domain
    for bucket in all:
        if bucket.finding.fault.cause == BIAS and not bucket.finding.trigger:
            return None  # smaller cases would only hide it
        while left := [seen for seen in bucket.occurrences if restriction.admits(seen)]:
            tighter = _tighter(restriction, bucket, left, domain, shapes, turn >= _GENTLE_TURNS)
            ranked = sorted(tighter, key=lambda x: -x[0])
            usable = ((f, part) for _, f in ranked if (part := _applied(f, domain)) is not None)
            if (best := next(usable, None)) is None:
                return None
            restriction, restricted = best
    return restriction, restricted


def _applied(restriction: Restriction, domain: Domain) -> Domain | None:
    try:
        return domain.narrowed(**restriction.options(domain))
    except UsageError:  # nothing would be left
        return None


def _tighter(
    restriction: Restriction,
    bucket: Bucket,
    left: list[Occurrence],
    domain: Domain,
    shapes: Sequence[Sizes],
    drastic: bool,
) -> Iterator[tuple[float, Restriction]]:
    """Each with a score, for what it leaves and how much of `left` it excludes."""
    trigger = {each for region in bucket.regions for each in region.trigger}
    weights = {each: 1 if each in trigger else _BESIDE_THE_TRIGGER for each in Trigger}
    options = [
        (weights[each] * _LEFT_BY[each], tighter)
        for each, maker in _MAKERS.items()
        for tighter in maker(restriction, bucket, left, domain)
    ]
    inside = [sizes for sizes in shapes if restriction.admits_sizes(sizes)]
    for tighter in _by_sizes(restriction, bucket, left, domain, drastic):
        kept = sum(map(tighter.admits_sizes, inside)) / max(len(inside), 1)
        options.append((weights[Trigger.SHAPE] * (0.05 + 0.45 * kept), tighter))
    for score, tighter in options:
        excluded = sum(not tighter.admits(seen) for seen in left) / len(left)
        if excluded:
            yield score * excluded**4, tighter


def _by_layouts(
    restriction: Restriction, bucket: Bucket, left: list[Occurrence], domain: Domain
) -> Iterator[Restriction]:
    sound = [region.sound_layouts for region in bucket.regions if needs.LAYOUT in region.needs]
    if not sound:
        return
    if any(seen.in_place for seen in left):
        yield dataclasses.replace(restriction, in_place=False)
    kept = [n for n in restriction.layouts or domain.layouts if all(n in each for each in sound)]
    seen_among_them = any(seen.layouts and seen.layouts <= set(kept) for seen in left)
    is_usable = "contiguous" in kept and not seen_among_them
    yield dataclasses.replace(restriction, layouts=kept if is_usable else ["contiguous"])


def _by_magnitude(
    restriction: Restriction, bucket: Bucket, left: list[Occurrence], domain: Domain
) -> Iterator[Restriction]:
    least = min((seen.peak for seen in left if seen.peak > 1), default=0.0)
    below = (m for m in _MAGNITUDES if m < domain.max_abs and (m * _MARGIN <= least or m == 1))
    if least and (magnitude := next(below, None)):
        yield dataclasses.replace(restriction, max_abs=magnitude)


def _by_scalars(
    restriction: Restriction, bucket: Bucket, left: list[Occurrence], domain: Domain
) -> Iterator[Restriction]:
    for name, strategy in (domain.scalars | domain.config).items():
        failing = {repr(seen.options[name]) for seen in left} - {repr(pool(strategy)[0])}
        listed = restriction.values.get(name) or all_values(strategy, MOST_VALUES // 4)
        kept = [v for v in listed or pool(strategy)[:1] if repr(v) not in failing]
        kept = list({repr(value): value for value in kept}.values())
        is_literal = all(isinstance(v, (int, float, str, type(None))) for v in kept)
        if failing and kept and is_literal and name not in domain.computed_scalars:
            yield dataclasses.replace(restriction, values=restriction.values | {name: kept})


_MAKERS = {Trigger.LAYOUT: _by_layouts, Trigger.SCALAR: _by_scalars}
_MAKERS |= {Trigger.EXTREME: _by_magnitude, Trigger.VALUES: _by_magnitude}


def _by_sizes(
    restriction: Restriction, bucket: Bucket, left: list[Occurrence], domain: Domain, drastic: bool
) -> Iterator[Restriction]:
    """A limit on a product of sizes would take many turns, so a `drastic` one goes to the root."""
    for axis in left[0].sizes:
        name = dimension_of(axis)
        if (present := restriction.dims.get(name) or domain.allowed_sizes(name)) is None:
            continue
        failing = [seen.sizes.get(axis, 1) for seen in left]
        extents = [r.extents[axis] for r in bucket.regions if axis in r.extents]
        # Where several axes can each reach the fault, each keeps out the cases that it leads.
        led = [n for n, seen in zip(failing, left, strict=True) if n == max(seen.sizes.values())]
        bounds = sorted({min(failing), min(led, default=1)} - {0, 1})
        rules = [range(math.isqrt(n) if drastic and n > _LONG else n) for n in bounds]
        for extent in extents:
            if extent.most is not None:
                rules.append(range(max(extent.most, *failing) + 1, UNBOUNDED))
            elif extent.period and not extent.on_multiples:
                period = math.lcm(extent.period, getattr(present, "step", 1))
                multiples = (period * factor for factor in (1, 2, 4, 8))
                rules += [range(step, UNBOUNDED, step) for step in multiples]
        for rule in rules:
            if any(allowed := intersection(present, rule)):
                yield dataclasses.replace(restriction, dims=restriction.dims | {name: allowed})
