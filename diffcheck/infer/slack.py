"""Ties the axes that a reference lets differ only because it never checks them.

A loop over one array lets another be longer, and no kernel expects that.
"""

import itertools
import re
from collections.abc import Iterable, Sequence

from .defaults import TILE_NAME
from .dimensions import Axis
from .probe import Probe

Groups = list[list[Axis]]

_PAGE_NAME = re.compile("^(kv_|cache_)?(block|page)_?size$", re.IGNORECASE)


def with_slack_tied(probe: Probe, groups: Groups) -> Groups:
    groups = [list(group) for group in groups]
    for rule in _RULES:
        for axes in rule(probe, groups):
            joined = {other for axis in axes for other in _group_of(groups, axis)}
            apart = [group for group in groups if joined.isdisjoint(group)]
            is_new = all(joined != set(group) for group in groups)
            if is_new and probe.accepts(_doubled(probe, joined)):
                groups[:] = [*apart, sorted(joined, key=list(probe.sizes).index)]
    return sorted(groups, key=lambda group: list(probe.sizes).index(group[0]))


def _group_of(groups: Groups, axis: Axis) -> list[Axis]:
    return next((group for group in groups if axis in group), [axis])


def _doubled(probe: Probe, axes: Iterable[Axis]) -> dict[Axis, int]:
    return {axis: 2 * probe.sizes[axis] for axis in axes}


def _equal_axes(probe: Probe) -> Iterable[list[Axis]]:
    for size in sorted(set(probe.sizes.values()) - {1}):
        yield [axis for axis in probe.sizes if probe.sizes[axis] == size]


def _metadata(probe: Probe, axes: Sequence[Axis]) -> list[Axis]:
    return [a for a in axes if a.position == 0 and a.argument in (*probe.integers, *probe.masks)]


def _read_together(probe: Probe, groups: Groups) -> Iterable[list[Axis]]:
    """Elements that are ignored until another axis is longer too."""
    if not probe.is_modest or not (probe.integers or any(a.position is None for a in probe.sizes)):
        return
    usual = probe.totals_with({})
    if not usual or not any(usual):
        return

    def totals(parts: Groups) -> list[float] | None:
        return probe.totals_with({}, _doubled(probe, itertools.chain(*parts)))

    for axes in _equal_axes(probe):
        metadata = {other for axis in _metadata(probe, axes) for other in _group_of(groups, axis)}
        own = {tuple(_group_of(groups, axis)) for axis in axes if axis not in metadata}
        parts = [sorted(metadata, key=list(probe.sizes).index)] if metadata else []
        parts += [list(part) for part in sorted(own, key=lambda p: list(probe.sizes).index(p[0]))]
        slack = [part for part in parts if len(parts) > 1 and totals([part]) == usual]
        if not slack:
            continue
        tied: Groups = []
        for leader in [[], *(part for part in parts if part not in slack)]:
            if (together := totals([leader, *slack])) is None:
                continue
            rest = [part for part in slack if part not in tied]
            needed = [
                p for p in rest if totals([leader, *(s for s in slack if s != p)]) != together
            ]
            if needed:
                tied += needed
                yield [*leader, *itertools.chain(*needed)]


def _per_sequence(probe: Probe, groups: Groups) -> Iterable[list[Axis]]:
    """Integer arrays of one length describe the same sequences, or the same tokens."""
    for axes in _equal_axes(probe):
        if len(metadata := _metadata(probe, axes)) > 1:
            yield metadata


def _same_rows(probe: Probe, groups: Groups) -> Iterable[list[Axis]]:
    """A scatter or a loop may cover only the first rows of an array, and a kernel covers all."""
    for axes in _equal_axes(probe):
        if not (metadata := _metadata(probe, axes)):
            continue
        own = _group_of(groups, metadata[0])
        if probe.accepts(_doubled(probe, own)):
            continue
        for other in (_group_of(groups, a) for a in axes if a.position == 0 and a not in own):
            if probe.accepts(_doubled(probe, [*own, *other])):
                yield [*own, *other]
                break


def _indexed_alike(probe: Probe, groups: Groups) -> Iterable[list[Axis]]:
    """Arrays that one index points into, as into an adapter's two matrices."""
    if not probe.is_modest:
        return
    for axes in _equal_axes(probe):
        size = probe.sizes[axes[0]]
        leading = [g for g in groups if any(a.position == 0 and a in axes for a in g)]
        if len(leading) < 2:
            continue
        for name in probe.integers:
            parts = [part for part in leading if Axis(name, 0) not in part]

            def takes(grown: Groups, name: str = name, size: int = size) -> bool:
                return probe.takes_index(name, size, _doubled(probe, itertools.chain(*grown)))

            if not takes([]) and takes(parts):
                needed = [p for p in parts if not takes([other for other in parts if other != p])]
                if len(needed) > 1:
                    yield list(itertools.chain(*needed))


def _held_back(probe: Probe, groups: Groups) -> Iterable[list[Axis]]:
    """Axes that seemed fixed as their partner can double alone, as a depthwise filter's can."""
    for axes in _equal_axes(probe):
        stuck = [a for a in axes if a.position is not None and not any(a in g for g in groups)]
        for group in [group for group in groups if stuck and group[0] in axes]:
            if probe.accepts({axis: probe.sizes[axis] + 1 for axis in (*stuck, *group)}):
                yield [*stuck, *group]
                break


def _twins(probe: Probe, groups: Groups) -> Iterable[list[Axis]]:
    """Two caches of one shape share the sizes that no result shows, such as a page's."""
    if not probe.integers:
        return
    usual = probe.describe({})

    def is_hidden(axis: Axis) -> bool:
        return probe.describe(_doubled(probe, _group_of(groups, axis))) in (None, usual)

    for first, second in probe.twins():
        are_written = {first, second} <= set(probe.written)
        for position in range(probe.ranks[first]):
            pair = [Axis(first, position), Axis(second, position)]
            is_apart = pair[1] not in _group_of(groups, pair[0])
            if is_apart and probe.sizes[pair[0]] > 1 and (are_written or all(map(is_hidden, pair))):
                yield pair


def _unused_sizes(probe: Probe, groups: Groups) -> Iterable[list[Axis]]:
    """A size that only the kernel is told, such as num_experts, stays that of its axis."""
    for axes in _equal_axes(probe):
        for scalar in (axis for axis in axes if axis.position is None):
            name = scalar.argument
            is_tile = TILE_NAME.search(name) and not (probe.integers and _PAGE_NAME.search(name))
            is_loose = name not in probe.ranks and len(_group_of(groups, scalar)) == 1
            if is_loose and not is_tile and probe.is_unused(name):
                yield [scalar, *(axis for axis in axes if axis.position is not None)]


def _unused_arrays(probe: Probe, groups: Groups) -> Iterable[list[Axis]]:
    """The reference says nothing of their axes, so each goes with those that are as long."""
    if not probe.is_modest:
        return
    for axes in _equal_axes(probe):
        shaped = [axis for axis in axes if axis.position is not None]
        alone = (axis for axis in shaped if len(shaped) > 1 and _group_of(groups, axis) == [axis])
        if any(probe.is_unused(axis.argument) for axis in alone):
            yield shaped


_RULES = (
    _read_together,
    _per_sequence,
    _same_rows,
    _indexed_alike,
    _held_back,
    _twins,
    _unused_sizes,
    _unused_arrays,
)


def one_apart(probe: Probe, groups: Groups) -> list[tuple[list[Axis], list[Axis]]]:
    """Pairs of groups of which the second is one longer, as a filter is than its state."""
    usual, found = probe.describe({}), list[tuple[list[Axis], list[Axis]]]()
    is_like_an_input = any(shape in probe.shapes for shape, _ in (usual or {}).values())
    axes = [a for a in probe.sizes if a.position is not None and a.argument not in probe.offsets]
    parts = list({tuple(group): group for group in (_group_of(groups, a) for a in axes)}.values())

    def results(*grown: list[Axis], by: int = 1) -> object:
        return probe.describe({axis: probe.sizes[axis] + by for axis in itertools.chain(*grown)})

    for short, long in itertools.permutations(parts, 2):
        sizes = [{probe.sizes[axis] for axis in part} for part in (short, long)]
        is_free = not any(part in pair for pair in found for part in (short, long))
        if not is_free or len(sizes[0]) > 1 or sizes[1] != {min(sizes[0]) + 1}:
            continue
        alone = results(long)
        is_bound = alone != usual and (alone is None or is_like_an_input)
        if is_bound and results(short, long) == results(short, long, by=3) == usual:
            found.append((short, long))
    return found


def one_sequence(probe: Probe) -> list[Axis]:
    """The axes that would count sequences, in an example of a single one."""
    ones = [a for a, size in probe.sizes.items() if size == 1 and a.position == 0]
    metadata = _metadata(probe, ones)
    cut = [axis for axis in metadata if axis.argument in probe.offsets]
    if not cut and not any(probe.ranks[axis.argument] == 1 for axis in metadata):
        return []

    def grows(axes: Sequence[Axis]) -> bool:
        return all(probe.accepts(dict.fromkeys(axes, size)) for size in (2, 3))

    wide = [axis for axis in ones if axis in metadata or probe.ranks[axis.argument] > 1]
    axes = next((each for each in (wide, ones, metadata) if grows(each)), [])
    if not cut:
        return axes if len(axes) > 1 else []
    for axis in [axis for axis in axes if axis not in metadata]:
        # A packed array may have a batch axis of 1, which stays so.
        is_packed = any(total.argument == axis.argument for total in probe.totals.values())
        rest = [other for other in axes if other != axis]
        has_total = any(
            probe.sizes[Axis(axis.argument, n)] == probe.offsets[cut[0].argument].total
            for n in range(probe.ranks[axis.argument])
        )
        if (is_packed or has_total) and grows(rest):
            axes = rest
    return axes
