"""Runs a spec on tracked arrays, and turns its radii into tolerances."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...dtypes import is_float, limits, name_of, widen
from ...errors import SpecError, describe, users_line
from ...inputs.arguments import Array, Indices, dimension_of
from ...inputs.case import Case
from ...inputs.domain import show_sizes
from ...inputs.operator import Operator
from ...inputs.watchdog import running_spec
from ..agreement import Expected
from ..contract import FLUSH, Arithmetic, Contract
from . import functions, movement, ufuncs  # noqa: F401  (they fill the dispatch tables)
from .elementwise import FOLD_UNITS
from .integers import Integers
from .interval import bounded, highest, is_whole, measure
from .scalar import Parameter
from .tracked import EVALUATING, Origin, Tracked, Untracked, WritesArgument, interval_of, origin_of

CHUNK = 2**16  # elements at a time, so that a rule's temporaries stay in the cache
_PIECES_IN_DOUBT = 64
_FARTHEST_POSITION = 2**20  # a larger integer is a seed or a sentinel
_EXPONENT_BITS = np.uint64(0x7FF0_0000_0000_0000)


def evaluate(operator: Operator, case: Case, arithmetic: Arithmetic) -> tuple[list[Expected], bool]:
    """The outputs, and whether the spec returns them as a tuple."""
    with np.errstate(all="ignore"):
        return _in_pieces(operator, case, arithmetic, CHUNK)


def _in_pieces(
    operator: Operator, case: Case, arithmetic: Arithmetic, chunk: int
) -> tuple[list[Expected], bool]:
    outputs: list[Expected] = []
    for rows, length, arguments in _chunks(operator, case, chunk):
        arithmetic.undecided, arithmetic.sums, arithmetic.exponentials = False, 0, 0
        result = _evaluate(operator, case, arguments, arithmetic)
        several = isinstance(result, (tuple, list))
        parts = _expected(operator, list(result) if several else [result], arithmetic)
        if arithmetic.undecided:
            if length > 1 and chunk == CHUNK:  # so that a doubt costs its own slice alone
                finer = min(case.elements // _PIECES_IN_DOUBT, CHUNK - 1)
                return _in_pieces(operator, case, arithmetic, finer)
            arithmetic.met_a_tie = True
            parts = [part._replace(tolerance=np.full(part.value.shape, np.inf)) for part in parts]
        if rows is None:
            return parts, several
        outputs = outputs or [_allocated(part, length) for part in parts]
        for whole, part in zip(outputs, parts, strict=True):
            if whole.value[rows].shape != part.value.shape:
                raise SpecError(
                    f"{operator.name} declares independent={operator.independent!r}, but that is "
                    f"not the first axis of its output {part.name}"
                )
            whole.value[rows], whole.tolerance[rows] = part.value, part.tolerance
    return outputs, several


def _allocated(part: Expected, length: int) -> Expected:
    shape = (length, *part.value.shape[1:])
    value = np.empty(shape, part.value.dtype)
    return part._replace(value=value, tolerance=np.empty(shape), positions=None)


def _chunks(
    operator: Operator, case: Case, chunk: int
) -> Iterator[tuple[slice | None, int, dict[str, Any]]]:
    axis = next((axis for axis in case.sizes if dimension_of(axis) == operator.independent), "")
    length = case.sizes.get(axis, 0)
    if length < 2 or case.elements <= chunk:
        yield None, length, dict(case.arguments)
        return
    step = max(chunk * length // case.elements, 1)
    for start in range(0, length, step):
        rows, arguments = slice(start, start + step), dict(case.arguments)
        for name, form in operator.arrays.items():
            key = tuple(rows if own == axis else slice(None) for own in form.axes(case.sizes))
            arguments[name] = arguments[name][key]
        yield rows, length, arguments


def _evaluate(
    operator: Operator, case: Case, arguments: Mapping[str, Any], arithmetic: Arithmetic
) -> Any:
    token = EVALUATING.set(arithmetic if arithmetic.contract.tolerance is None else None)
    with running_spec(f"the spec of {operator.name}", case.sizes):
        try:
            result = _with_tracked_integers(operator, arguments, arithmetic)
            if result is None:
                result = _call_spec(operator, arguments, arithmetic)
        except Exception as error:
            raise SpecError(_explain(operator, case, error)) from error
        finally:
            EVALUATING.reset(token)
    if result is None:
        raise SpecError(f"the spec of {operator.name} returns nothing")
    return result


def _with_tracked_integers(
    operator: Operator, arguments: Mapping[str, Any], arithmetic: Arithmetic
) -> Any:
    """None for a spec that needs its integers plain, as for a loop bound of ceil(n / 16)."""
    names = [
        name
        for name, form in operator.arrays.items()
        if type(form) in (Array, Indices) and arguments[name].dtype.kind in "iu"
    ]
    if names and arithmetic.contract.tolerance is None:
        given = {name: Integers.of(arithmetic, arguments[name]) for name in names}
        with contextlib.suppress(Exception):  # the plain run raises it again, if it is the spec's
            result = _call_spec(operator, {**arguments, **given}, arithmetic)
            parts = result if isinstance(result, (tuple, list)) else [result]
            inexact = any(isinstance(part, Tracked) and part.dtype.kind != "f" for part in parts)
            if not (inexact or arithmetic.undecided):
                return result
        arithmetic.undecided = False
    return None


def _call_spec(
    operator: Operator, arguments: Mapping[str, Any], arithmetic: Arithmetic, writable: bool = False
) -> Any:
    given = {
        name: _argument(operator, name, value, arithmetic) for name, value in arguments.items()
    }
    for argument in given.values():
        if isinstance(argument, Tracked):
            argument.value.flags.writeable = writable
    try:
        return operator.spec(**given)
    except WritesArgument:
        if writable:
            raise
        return _call_spec(operator, arguments, arithmetic, writable=True)


def _argument(operator: Operator, name: str, value: Any, arithmetic: Arithmetic) -> Any:
    derived = arithmetic.contract.tolerance is None
    if type(value) is int and abs(value) <= _FARTHEST_POSITION:
        arithmetic.largest_offset = max(arithmetic.largest_offset, abs(value))
    if not isinstance(value, np.ndarray):
        return Parameter(value) if derived and type(value) is float else value
    if not is_float(value.dtype):
        return value.copy()
    wide = widen(value)
    if not derived:
        return wide
    x = measure(wide, None, arithmetic.largest)
    if operator.arrays[name].role == "logits":
        x = x._replace(radius=np.asarray(FOLD_UNITS * arithmetic.function_unit * x.magnitude))
    else:
        x = x._replace(whole=x.ordinary and is_whole(wide, arithmetic.whole_limit))
    floor = max(arithmetic.floor, _flushed_below(arithmetic.contract, name_of(value.dtype)))
    flushable = (x.magnitude < floor) & (x.magnitude > 0)
    if flushable.any():
        x = x._replace(radius=np.asarray(x.spread + x.magnitude * flushable))
    return Tracked.of(arithmetic, x)


def _flushed_below(contract: Contract, dtype: str) -> float:
    return limits(dtype).smallest_normal if contract.allows(FLUSH) else 0.0


def _explain(operator: Operator, case: Case, error: Exception) -> str:
    """The spec's own line, and the cause beneath any error that numpy wrapped round ours."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, Untracked):
        cause = cause.__cause__ or cause.__context__
    place = users_line(error)
    if cause is None and "Tracked" in str(error):
        cause = Untracked(f"it hands a tracked array to code that is not numpy's ({error})")
    if cause is None:
        return (
            f"the spec of {operator.name} raised {describe(error)} "
            f"at {show_sizes(case.sizes)}{place}"
        )
    return (
        f"the spec of {operator.name} cannot be tracked: {cause}.{place}\n"
        "  Or pass tolerance=(rtol, atol) to check without a derived bound."
    )


def _expected(operator: Operator, results: list[Any], arithmetic: Arithmetic) -> list[Expected]:
    names = list(operator.outputs) or [f"out{i}" for i in range(len(results))]
    if len(names) != len(results):
        raise SpecError(f"{operator.name} declares {len(names)} outputs and returns {len(results)}")
    if len(results) == 1 and not operator.outputs:
        names = ["out"]
    return [
        _one(name, operator.outputs.get(name) or arithmetic.contract.dtype, result, arithmetic)
        for name, result in zip(names, results, strict=True)
    ]


def _one(name: str, dtype: str, result: Any, arithmetic: Arithmetic) -> Expected:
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
    if plain.dtype.kind in "biu":
        radius = result.radius if isinstance(result, Tracked) else None
        tolerance = np.zeros(plain.shape) if radius is None else radius
        known = result.positions if isinstance(result, Tracked) else None
        holds = known and known.stores == arithmetic.stores and not arithmetic.undecided
        positions = known[:2] if known and holds and name not in arithmetic.left_open else None
        return Expected(name, name_of(plain.dtype), plain, tolerance, np.inf, positions)
    if not is_float(plain.dtype):
        raise SpecError(
            f"the spec's output {name} is of type {plain.dtype}, which is no real number"
        )
    storage = limits(dtype)
    x = interval_of(arithmetic, result)
    if contract.tolerance is not None:
        tolerance = np.asarray(contract.tolerance[1] + contract.tolerance[0] * x.magnitude)
    else:
        if arithmetic.largest < storage.largest:
            x = bounded(arithmetic, x)
        radius = np.zeros(plain.shape) if x.whole else x.spread
        # Half an ulp of the output type, from the exponent of the farthest allowed value.
        tolerance = np.asarray(x.magnitude + radius)
        tolerance.view(np.uint64)[...] &= _EXPONENT_BITS
        least = storage.smallest_normal
        if x.radius is not None and not x.whole:
            # Written another way, as a * b - a * c, the last step may flush terms of its own.
            wide = limits("float64" if contract.accumulate == "float64" else "float32")
            least = max(least, 2 * wide.smallest_normal / storage.unit)
        np.maximum(tolerance, least, out=tolerance)
        tolerance *= storage.unit
        tolerance += radius
        if floor := _flushed_below(contract, dtype):
            np.maximum(tolerance, x.magnitude * (x.magnitude - tolerance < floor), out=tolerance)
    if not x.ordinary or not highest(tolerance) <= storage.largest:
        boundless = ~(tolerance <= np.maximum(storage.largest, x.magnitude))
        tolerance[boundless | (np.isnan(x.value) & (not contract.strict))] = np.inf
    return Expected(name, dtype, x.value, tolerance, storage.largest)
