"""Where in the output a kernel is wrong, in words and as a picture."""

from typing import Any

import numpy as np

from ..faults import Fault
from ..model import Verdict
from ..triage.inquiry import Finding

_PICTURE = (24, 96)  # cells at most, down and across


def where_wrong(finding: Finding) -> str | None:
    """Which elements are wrong, in the shrunk case and, if that shows more, in the first."""
    shrunk, first = (region_of(verdict.fault) for verdict in (finding.shrunk, finding.original))
    if first and finding.original.case.sizes != finding.shrunk.case.sizes:
        return f"{shrunk}; before shrinking, {first}" if shrunk else first
    return shrunk


def region_of(fault: Fault | None) -> str | None:
    if fault is None or (wrong := fault.wrong) is None:
        return None
    whole = f"{fault.output}, of shape {list(wrong.shape)}"
    if wrong.all():
        return f"every element of {whole}"
    limits = []
    for axis, size in enumerate(wrong.shape):
        hit = np.flatnonzero(wrong.any(axis=tuple(a for a in range(wrong.ndim) if a != axis)))
        noun = {1: "column", 2: "row"}.get(wrong.ndim - axis, f"axis {axis} position")
        if len(hit) == 1 and size > 1:
            limits.append(f"{noun} {hit[0]}")
        elif len(hit) < size and hit[-1] - hit[0] + 1 == len(hit):
            limits.append(
                f"{noun}s from {hit[0]} " + ("on" if hit[-1] == size - 1 else f"to {hit[-1]}")
            )
    return f"{wrong.sum():,} in {whole}" + (f", only in {' and '.join(limits)}" if limits else "")


def picture_of(title: str, verdict: Verdict) -> dict[str, Any] | None:
    """The output as a coarse grid. A cell is "x" if wrong, "?" if not judged, "." if it holds."""
    fault = verdict.fault
    if fault is None or fault.wrong is None or not fault.wrong.size:
        return None
    expected = next(e for e in verdict.expectation.outputs if e.name == fault.output)
    judged = True if expected.excerpt else ~np.isinf(expected.tolerance)  # or at least screened
    levels = np.where(fault.wrong, np.uint8(2), judged)
    levels = levels.reshape(-1, levels.shape[-1] if levels.ndim else 1)
    extent = list(levels.shape)
    for axis, cells in enumerate(_PICTURE):
        starts = np.unique(np.arange(cells) * levels.shape[axis] // cells)
        levels = np.maximum.reduceat(levels, starts, axis)
    rows = ["".join("?.x"[level] for level in row) for row in levels]
    title = f"{fault.output} of shape {list(fault.wrong.shape)}, {title}"
    return {"title": title, "extent": extent, "rows": rows}
