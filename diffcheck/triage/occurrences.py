"""One fault, and the further cases that were put down to it."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..generate.arguments import Sizes
from ..generate.case import Case
from ..generate.domain import Domain
from .inquiry import Finding
from .needs import drawn_names, peak_of
from .regions import Region


class Occurrence(NamedTuple):
    """As much of a failing case as it takes to tell whether some options would exclude it."""

    sizes: Sizes
    layouts: set[str]
    options: dict[str, Any]  # scalars and config
    peak: float  # infinite if some value is not finite
    in_place: bool

    @classmethod
    def of(cls, domain: Domain, case: Case) -> "Occurrence":
        arrays = [case.arguments[name] for name in drawn_names(domain)]
        peaks = (peak_of(a) if np.isfinite(a).all() else math.inf for a in arrays)
        options = {**case.scalars, **case.config}
        layouts = set(case.layouts.values())
        return cls(case.sizes, layouts, options, max(peaks, default=0.0), case.in_place)


@dataclass(eq=False)
class Bucket:
    finding: Finding
    regions: list[Region]  # none where it cannot be mapped out, as for a flaky one
    occurrences: list[Occurrence] = field(default_factory=list)
