"""Variations that run each config of Triton's autotuners."""

import re
from collections.abc import Iterable

from ..generate.choices import one_of
from .bases import Turns, limit_of, run_fitted, uneven_case
from .variation import Ending, Variation
from .walk import Walk

_SETTING = re.compile(r"(?<!num_warps)(?<!num_stages)(?<!maxnreg)=(\d+)")


def _tiles(labels: Iterable[str]) -> list[int]:
    return [int(n) for n in _SETTING.findall(", ".join(labels)) if int(n) > 4] or [32]


def unchecked_configs(walk: Walk) -> Turns:
    """One config of each autotuned kernel at a time, on a case where its pruning allows that."""
    asked: set[tuple[str, str]] = set()
    while True:
        wanted = {
            (kernel, config)
            for kernel, configs in walk.allowed.items()
            for config in configs
            if config not in walk.checked[kernel] and (kernel, config) not in asked
        }
        ran = [variation for variation, _ in walk.with_ending(Ending.PASSED)]
        for base in (uneven_case(walk), *walk.bases, *ran):
            tuning = {
                launch.kernel: (config,)
                for launch in walk.trial_of(base).launches
                for config in reversed(launch.allowed)
                if (launch.kernel, config) in wanted
            }
            if tuning:
                asked |= {(kernel, configs[0]) for kernel, configs in tuning.items()}
                _run_past_its_tile(walk, base.but(tuning=tuning))
                yield
                break
        else:
            return


def _run_past_its_tile(walk: Walk, variation: Variation) -> None:
    """A config may get only this one case, and most go wrong only at the edge of a tile."""
    parameters, tuning = walk.parameters, variation.tuning
    sizes, tile = parameters.sizes(variation), max(_tiles(own[0] for own in tuning.values()))
    if sizes and not any(size > tile and size % tile for size in sizes.values()):
        axis = max(sizes, key=lambda axis: max(parameters.listed_sizes(axis.name)))
        if (size := tile + tile // 2 + 1) <= limit_of(walk, axis.name):
            run_fitted(walk, parameters.resized(variation, axis, size), axis)
    if any(own[0] not in walk.checked[kernel] for kernel, own in tuning.items()):
        walk.run(variation)


def configs(walk: Walk) -> Turns:
    """Each config once, and then at the edges of its own tiles."""
    parameters, chooser = walk.parameters, walk.chooser
    while True:
        yield from unchecked_configs(walk)
        if not (tuned := [v for v, _ in walk.with_ending(Ending.PASSED) if v.tuning]):
            first = walk.trial_of(walk.bases[0]).launches
            if not any(len(launch.allowed) > 1 for launch in first):
                return
            tuned = walk.bases[:1]
        base = one_of(chooser, tuned)
        tile = one_of(chooser, _tiles(launch.config for launch in walk.trial_of(base).launches))
        axes = sorted(parameters.sizes(base), key=lambda axis: walk.compiling[axis.name])
        if axes:
            axis = axes[min(chooser.below(len(axes)), chooser.below(len(axes)))]
            size = one_of(chooser, [tile + 1, tile - 1, 2 * tile + 1, 2 * tile, 3 * tile + 5])
            if size <= limit_of(walk, axis.name):
                run_fitted(walk, parameters.resized(base, axis, size), axis)
        yield
