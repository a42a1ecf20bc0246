"""Puts a contract and a case into words."""

import numpy as np

from ..backends.convention import SECOND_FORWARD
from ..dtypes import widen
from ..generate.case import Case
from ..generate.layouts import strides_for
from ..oracle.contract import Contract

_SHOWN_RUNS = 12


def contract_text(contract: Contract) -> str:
    if contract.tolerance is not None:
        return "the explicit tolerance rtol={:g}, atol={:g}".format(*contract.tolerance)
    allowed = f", allowing {', '.join(sorted(contract.allow))}" if contract.allow else ""
    for output, names in contract.scoped:
        allowed += f", allowing {', '.join(sorted(names))} in {output}"
    strict = ", and NaN where the right result is NaN" if contract.strict else ""
    return f"{contract.accumulate} accumulation{allowed}{strict}"


def input_lines(case: Case) -> list[str]:
    lines = []
    for name, array in case.arrays.items():
        layout = ""
        if name in case.layouts:
            kind = case.layouts[name]
            strides = "" if kind == "huge" else f", strides {strides_for(array, kind)}"
            layout = f" ({kind}{strides})"
        lines.append(f"{name}: {array.dtype.name}{list(array.shape)}{layout} = {_values(array)}")
    scalars = {**case.scalars, **case.config}
    has_second_forward = scalars.pop(SECOND_FORWARD, False)
    options = [f"{name}={value!r}" for name, value in scalars.items()]
    if has_second_forward:
        options.append("with another forward call before the backward")
    if case.in_place:
        options.append("in place")
    return [*lines, ", ".join(options)] if options else lines


def _values(array: np.ndarray) -> str:
    flat = widen(array).reshape(-1)
    if not flat.size:
        return "empty"
    changes = (flat[1:] != flat[:-1]) & ((flat[1:] == flat[1:]) | (flat[:-1] == flat[:-1]))
    starts = np.append(0, np.flatnonzero(changes) + 1)
    if len(starts) == 1 and flat.size > 1:
        return f"all {flat[0]:.7g}"
    runs = list(zip(flat[starts], np.diff(starts, append=flat.size), strict=True))
    parts = [
        f"{value:.7g} ({count} times)" if count > 3 else ", ".join([f"{value:.7g}"] * count)
        for value, count in (runs if len(runs) <= _SHOWN_RUNS else [*runs[:6], *runs[-3:]])
    ]
    return ", ".join(parts if len(runs) <= _SHOWN_RUNS else [*parts[:6], "...", *parts[6:]])
