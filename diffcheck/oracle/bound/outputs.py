"""Turns what a spec gave, with its radii, into what is expected of a kernel."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...dtypes import LOW_BIT_FLOATS, NIBBLES, format_of, is_float, limits, name_of
from ...errors import SpecError
from ...generate.operator import Operator
from ..agreement import Expected
from ..codes import expected_codes, half_ulp, stored_as
from ..contract import Arithmetic, default_accumulator
from .interval import Interval, bounded, highest
from .tracked import Origin, Tracked, Untracked, interval_of, origin_of


def results_of(operator: Operator, result: Any, written: Mapping[str, Any]) -> list[Any]:
    """What a spec returns, but for the mutated arguments, which are judged under their names."""
    parts = list(result) if isinstance(result, (tuple, list)) else [result]
    unneeded = [None, *written.values()] if operator.mutates else []
    return [part for part in parts if not any(part is other for other in unneeded)]


def outputs_of(operator: Operator, arguments: Mapping[str, Any]) -> list[Any]:
    """Calls the spec. Its results come first, and then the arguments that it mutates."""
    written = {name: arguments[name] for name in operator.mutates}
    return [*results_of(operator, operator.spec(**arguments), written), *written.values()]


def expected_results(
    operator: Operator, results: list[Any], types: Sequence[str], arithmetic: Arithmetic
) -> list[Expected]:
    """`types` are those of the results on plain arrays, where they are known."""
    names = list(operator.outputs) or [f"out{i}" for i in range(len(results))]
    if len(names) != len(results):
        raise SpecError(f"{operator.name} declares {len(names)} outputs and returns {len(results)}")
    if len(results) == 1 and not operator.outputs:
        names = ["out"]
    own = dict(arithmetic.contract.outputs)
    if unknown := own.keys() - set(names):
        raise SpecError(f"outputs names {min(unknown)}, but the spec gives {', '.join(names)}")
    casts = {n: t for n, t in zip(names, types, strict=False) if t in (*LOW_BIT_FLOATS, *NIBBLES)}
    declared = [own.get(name) or operator.outputs.get(name) or casts.get(name) for name in names]
    return [_one(*each, arithmetic) for each in zip(names, declared, results, strict=True)]


def expected_argument(
    operator: Operator, name: str, after: Any, before: np.ndarray, arithmetic: Arithmetic
) -> Expected:
    expected = _one(name, operator.arrays[name].storage or name_of(before.dtype), after, arithmetic)
    if isinstance(after, Tracked) and after.written is not None:
        alone = ~after.written
    else:  # a 0 may have been computed, with either sign
        alone = (after == before.astype(after.dtype)) & (after != 0)
    return expected._replace(untouched=(np.asarray(alone), before))


def _one(name: str, declared: str | None, result: Any, arithmetic: Arithmetic) -> Expected:
    contract = arithmetic.contract
    try:
        plain = result.value if isinstance(result, Tracked) else np.asarray(result)
    except (Untracked, ValueError) as error:
        raise SpecError(
            f"the spec's output {name} is a {type(result).__name__}, not an array. "
            "Return an array, or a flat tuple of arrays"
        ) from error
    if origin_of(result) is Origin.LEFT_OPEN:
        arithmetic.left_open.add(name)
    if name_of(plain.dtype) in (*LOW_BIT_FLOATS, *NIBBLES):
        declared = declared or name_of(plain.dtype)
        result = plain = plain.astype(NIBBLES.get(name_of(plain.dtype), "float64"))
    storage = format_of(declared or contract.dtype)
    if plain.dtype.kind in "biu":
        radius = result.radius if isinstance(result, Tracked) else None
        tolerance = np.zeros(plain.shape) if radius is None else radius
        whole = Expected(name, name_of(plain.dtype), plain, tolerance, np.inf)
        return whole if storage.is_float else stored_as(whole, storage)
    if not is_float(plain.dtype):
        raise SpecError(
            f"the spec's output {name} is of type {plain.dtype}, which is no real number"
        )
    x = interval_of(arithmetic, result)
    if contract.tolerance is not None:
        radius = np.asarray(contract.tolerance[1] + contract.tolerance[0] * x.magnitude)
    else:
        x = bounded(arithmetic, x) if arithmetic.largest < storage.largest else x
        radius = np.zeros(plain.shape) if x.whole else x.spread
    if storage.is_code:
        low, high = x.value - radius, x.value + radius
        return expected_codes(name, storage, x.value, low, high, contract.strict)
    tolerance = (
        radius if contract.tolerance else _with_rounding(x, radius, storage.name, arithmetic)
    )
    if not x.ordinary or not highest(tolerance) <= storage.largest:
        boundless = ~(tolerance <= np.maximum(storage.largest, x.magnitude))
        tolerance[boundless | (np.isnan(x.value) & (not contract.strict))] = np.inf
    return Expected(name, storage.name, x.value, tolerance, storage.largest)


def _with_rounding(
    x: Interval, radius: np.ndarray, dtype: str, arithmetic: Arithmetic
) -> np.ndarray:
    storage, contract = limits(dtype), arithmetic.contract
    least = storage.smallest_normal
    if x.radius is not None and not x.whole:
        # Written another way, as a * b - a * c, the last step may flush terms of its own.
        wide = limits(default_accumulator(contract.accumulate))
        least = max(least, 2 * wide.smallest_normal / storage.unit)
    tolerance = half_ulp(np.asarray(x.magnitude + radius), least, storage.unit)
    tolerance += radius
    if floor := contract.flushed_below(dtype):
        np.maximum(tolerance, x.magnitude * (x.magnitude - tolerance < floor), out=tolerance)
    return tolerance
