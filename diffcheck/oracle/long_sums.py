"""How many of a long sum's roundings may add up. Both oracles count them so.

If every term counted, a float32 sum of four million would have no tolerance left. But a zero adds
no rounding, and roundings of unrelated terms cancel, in whatever order they are added.
"""

import math
from collections.abc import Callable
from typing import Any

SHORT = 2**11  # terms that always count, as a kernel may rescale or average even over zeros
LONG = 2**17  # terms from which cancellation is relied on
UNCANCELLED = 2**15  # terms that count besides the aligned; far above any length's square root
_GRIDS = (1.4, 1.0, 0.7)  # in roundings of the total; several, as terms may lie on a lattice
# Roundings for each aligned term. Equal terms may lose a whole one, and scattered ones 2 / pi.
_IF_SCATTERED, _IF_EQUAL = 0.65, 1.2


def aligned_roundings(
    library: Any, x: Any, add_up: Callable[[Any], Any], length: float, rounding: float
) -> Any:
    """For each sum of `length` terms of `x`, the roundings of its total that may not cancel.

    Adding a term rounds it to the accumulator's grid, so its error depends on where it lies
    between two grid points. Taken as angles, those places add up for equal or tiny terms, and
    cancel for terms that are spread over many grid points. `rounding` is that of the total.
    """
    aligned = None
    for grid in _GRIDS:
        angles = x * (2 * math.pi / (grid * rounding))
        cosines = add_up(library.where(x == 0, 0.0, library.cos(angles)))
        resultant = library.hypot(cosines, add_up(library.sin(angles)))
        aligned = resultant if aligned is None else library.maximum(aligned, resultant)
    aligned = library.nan_to_num(aligned, nan=length)
    return aligned * (_IF_SCATTERED + (_IF_EQUAL - _IF_SCATTERED) * aligned / length)
