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
ALIGNED_UNITS = 1.2  # roundings of the total, for each aligned term; 1 is the worst that can be
_GRIDS = (1.4, 1.0, 0.7)  # in roundings of the total; several, as terms may lie on a lattice


def aligned_terms(library: Any, x: Any, add_up: Callable[[Any], Any], rounding: float) -> Any:
    """For each sum of `x`, how many terms may round the same way. `rounding` is that of the total.

    Adding a term rounds it to the accumulator's grid, so its error depends on where it lies
    between two grid points. Taken as angles, those places add up for equal or tiny terms, and
    cancel for terms that are spread over many grid points.
    """
    aligned = None
    for grid in _GRIDS:
        angles = x * (2 * math.pi / (grid * rounding))
        cosines = add_up(library.where(x == 0, 0.0, library.cos(angles)))
        length = library.hypot(cosines, add_up(library.sin(angles)))
        aligned = length if aligned is None else library.maximum(aligned, length)
    return library.nan_to_num(aligned, nan=math.inf)
