"""Cases for a kernel that only some sizes launch, as where a wrapper has another for wide rows.

The other moves start from small sizes, so it would meet few of the switches and no extreme values.
"""

from .bases import Turns, add_base, kinds_of, new_constants, with_sizes_of
from .draws import FRESH, Support
from .variation import Ending, Variation
from .walk import Walk

_OVERFLOWING = "times 300"  # its square is past float16


def paths(walk: Walk) -> Turns:
    tried: set[str] = set()
    while True:
        known = tried.union(*(walk.trial_of(base).kernels for base in walk.bases))
        others = [pair for pair in walk.with_ending(Ending.PASSED) if pair[1].kernels - known]
        if others:
            found, trial = min(others, key=lambda pair: pair[1].work)
            tried |= (new := trial.kernels - known)
            plain = Variation(
                found.row, found.changes, dict.fromkeys(found.draws, FRESH), found.seed
            )
            if base := add_base(walk, plain, new):
                yield from _with_each_row(walk, base)
        yield


def _with_each_row(walk: Walk, base: Variation) -> Turns:
    """Each next row is the one with the most values that this kernel has not met."""
    parameters, met = walk.parameters, set[tuple[str, str]]()
    traits = {row: set(parameters.traits(Variation(row))) for row in parameters.rows}
    row = base.row
    while True:
        met |= traits[row]
        case = base if row == base.row else with_sizes_of(walk, base, Variation(row))
        case = case and case.but(draws=new_constants(walk))
        if case and (trial := walk.run(case)) and trial.ending is Ending.PASSED:
            normal = [n for n, kind in kinds_of(walk, case).items() if kind == Support.NORMAL]
            walk.run(case.but(draws={**case.draws, **dict.fromkeys(normal[:1], _OVERFLOWING)}))
        yield
        row = max(traits, key=lambda row: len(traits[row] - met))
        if traits[row] <= met:
            return
