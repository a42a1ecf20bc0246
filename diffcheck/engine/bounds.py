"""The bounds of a domain, in words."""

import math

import numpy as np

from ..generate.arguments import Array
from ..generate.domain import Domain, show_rule
from ..generate.inferred import Frozen
from ..generate.layouts import LAYOUTS
from ..generate.structures import integer_range


def bounds_of(domain: Domain, limits_layouts: bool) -> dict[str, str]:
    """By what each leaves out, what a pass then assumes. Nothing, if that is the usual."""
    bounds = _layouts(domain) if limits_layouts else {}  # or else it has all that its backend has
    for name, rule in domain.declared_dims.items():
        bounds[f"{name} outside {show_rule(rule)}"] = f"{name} in {show_rule(rule)}"
    for name, form in domain.operator.arrays.items():
        if type(form) is Array and not form.is_float and form.dtype != "bool":
            (low, high), info = integer_range(form, domain.max_abs), np.iinfo(str(form.dtype))
            if (form.low is None and low > info.min) or (form.high is None and high < info.max):
                ends = f"{low:,} to {high:,}"
                bounds[f"{name} outside {ends} (give it low and high)"] = f"{name} from {ends}"
    is_declared = domain.max_abs < math.inf
    largest = domain.max_abs if is_declared else domain.operator.largest
    floats = (form for form in domain.operator.arrays.values() if form.is_float)
    if largest < math.inf:
        above, within = f"magnitudes above {largest:g}", f"values up to {largest:,g} in magnitude"
        if is_declared or all(form.finite or isinstance(form, Frozen) for form in floats):
            above, within = f"{above}, infinities and NaN", f"finite {within}"
        bounds[above] = within
    return bounds


def _layouts(domain: Domain) -> dict[str, str]:
    sizes = domain.smallest(domain.spaces[-1])
    has_images = any(len(form.axes(sizes)) > 3 for form in domain.operator.arrays.values())
    possible = (layout for layout in LAYOUTS if has_images or layout != "channels_last")
    missing = [layout for layout in possible if layout not in domain.layouts]
    assumed = f"{' or '.join(domain.layouts)} input" if len(domain.layouts) < len(missing) else ""
    return {f"input whose memory layout is {', '.join(missing)}": assumed} if missing else {}
