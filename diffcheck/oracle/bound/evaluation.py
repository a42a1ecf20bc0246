"""Runs a spec on tracked arrays."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...dtypes import FLOAT8, is_float, name_of, widen
from ...errors import SpecError, describe, users_line
from ...generate.arguments import Array, Indices, dimension_of
from ...generate.case import Case
from ...generate.domain import show_sizes
from ...generate.operator import Operator
from ...generate.watchdog import running_spec
from ..agreement import Expected, unjudged
from ..contract import Arithmetic, default_contract
from . import functions, movement, selections, ufuncs  # noqa: F401  (they fill the dispatch tables)
from .elementwise import as_logits
from .integers import Integers
from .interval import is_whole, least, measure
from .outputs import expected_argument, expected_results, results_of
from .scalar import Parameter
from .tracked import EVALUATING, Tracked, Untracked, WritesArgument, lifted

CHUNK = 2**16  # elements at a time, so that a rule's temporaries stay in the cache
_PIECES_IN_DOUBT = 64
_FARTHEST_POSITION = 2**20  # a larger integer is a seed or a sentinel

Called = tuple[Any, dict[str, Any]]  # what a spec returns, and the arguments that it mutates


def evaluate(operator: Operator, case: Case, arithmetic: Arithmetic) -> tuple[list[Expected], bool]:
    """The outputs, and whether the spec returns them as a tuple."""
    with np.errstate(all="ignore"):
        whole = arithmetic.choices is not None or operator.mutates
        return _in_pieces(operator, case, arithmetic, case.elements if whole else CHUNK)


def _in_pieces(
    operator: Operator, case: Case, arithmetic: Arithmetic, chunk: int
) -> tuple[list[Expected], bool]:
    outputs: list[Expected] = []
    for rows, length, arguments in _chunks(operator, case, chunk):
        arithmetic.undecided, arithmetic.sums, arithmetic.exponentials = False, 0, 0
        result, written = _evaluate(operator, case, arguments, arithmetic)
        several = isinstance(result, (tuple, list))
        types = _cast_types(operator, case, arguments) if arithmetic.narrows else []
        parts = expected_results(operator, results_of(operator, result, written), types, arithmetic)
        for name, after in written.items():
            parts.append(expected_argument(operator, name, after, arguments[name], arithmetic))
        if arithmetic.undecided:
            if length > 1 and chunk == CHUNK:  # so that a doubt costs its own slice alone
                finer = min(case.elements // _PIECES_IN_DOUBT, CHUNK - 1)
                return _in_pieces(operator, case, arithmetic, finer)
            arithmetic.met_a_tie = True
            parts = [unjudged(part) for part in parts]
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
            for own, piece in zip(whole.bounds or (), part.bounds or (), strict=False):
                own[rows] = piece
    return outputs, several


def _allocated(part: Expected, length: int) -> Expected:
    shape = (length, *part.value.shape[1:])
    value = np.empty(shape, part.value.dtype)
    bounds = part.bounds and (np.full(shape, -np.inf), np.full(shape, np.inf))
    return part._replace(value=value, tolerance=np.empty(shape), bounds=bounds)


def _cast_types(operator: Operator, case: Case, arguments: Mapping[str, Any]) -> list[str]:
    """The types of the spec's results, which only a run on plain arrays shows."""
    plain = Arithmetic(replace(default_contract(case.dtype), tolerance=(0.0, 0.0)))
    result, written = _evaluate(operator, case, arguments, plain)
    return [np.asarray(part).dtype.name for part in results_of(operator, result, written)]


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
) -> Called:
    token = EVALUATING.set(arithmetic if arithmetic.contract.tolerance is None else None)
    with running_spec(f"the spec of {operator.name}", case.sizes):
        try:
            called = _with_tracked_integers(operator, arguments, arithmetic)
            called = called or _call_spec(operator, arguments, arithmetic)
        except Exception as error:
            raise SpecError(_explain(operator, case, error)) from error
        finally:
            EVALUATING.reset(token)
    if called[0] is None and not operator.mutates:
        raise SpecError(
            f"the spec of {operator.name} returns nothing. If it writes into arguments, "
            "name them in mutates="
        )
    return called


def _with_tracked_integers(
    operator: Operator, arguments: Mapping[str, Any], arithmetic: Arithmetic
) -> Called | None:
    """None for a spec that needs its integers plain, as for a loop bound of ceil(n / 16)."""
    names = [
        name
        for name, form in operator.arrays.items()
        if type(form) in (Array, Indices) and arguments[name].dtype.kind in "iu"
    ]
    if names and arithmetic.contract.tolerance is None:
        read = (name for name in names if name not in operator.mutates)
        given = {name: Integers.of(arithmetic, arguments[name]) for name in read}
        with contextlib.suppress(Exception):  # the plain run raises it again, if it is the spec's
            called = _call_spec(operator, {**arguments, **given}, arithmetic)
            # A count in doubt would be lost, where a code or an index in doubt is still judged.
            counts = not arithmetic.selects and any(
                isinstance(part, Tracked) and part.dtype.kind != "f" and part.dtype.itemsize > 1
                for part in results_of(operator, *called)
            )
            if not (counts or arithmetic.undecided):
                return called
        arithmetic.undecided = False
    return None


def _call_spec(
    operator: Operator, arguments: Mapping[str, Any], arithmetic: Arithmetic, writable: bool = False
) -> Called:
    given = {name: _argument(operator, name, x, arithmetic) for name, x in arguments.items()}
    for name, argument in given.items():
        if isinstance(argument, Tracked):
            argument.value.flags.writeable = writable or name in operator.mutates
            argument.written = np.zeros(argument.shape, bool) if name in operator.mutates else None
    if arithmetic.choices is not None:
        arithmetic.choices.sites.clear()
    try:
        return operator.spec(**given), {name: given[name] for name in operator.mutates}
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
        # The codes that a spec stores may be in doubt.
        is_store = derived and name in operator.mutates and value.itemsize == 1
        return lifted(arithmetic, value.copy()) if is_store else value.copy()
    wide = widen(value)
    arithmetic.has_float8 |= name_of(value.dtype) in FLOAT8
    if not derived:
        return wide
    x = measure(wide, None, arithmetic.largest)
    if operator.arrays[name].role == "logits":
        x = as_logits(arithmetic, x)
    else:
        x = x._replace(whole=x.ordinary and is_whole(wide, arithmetic.whole_limit))
    floor = max(arithmetic.floor, arithmetic.contract.flushed_below(name_of(value.dtype)))
    size = x.magnitude
    if least(size) < floor and (flushable := (size < floor) & (size > 0)).any():
        x = x._replace(radius=np.asarray(x.spread + size * flushable))
    return Tracked.of(arithmetic, x)


def _explain(operator: Operator, case: Case, error: Exception) -> str:
    """The spec's own line, and the cause beneath any error that numpy wrapped round ours."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, Untracked):
        cause = cause.__cause__ or cause.__context__
    place = users_line(error)
    if cause is None and "Tracked" in str(error):
        cause = Untracked(f"it hands a tracked array to code that is not numpy's ({error})")
    if cause is None:
        sizes = show_sizes(case.sizes)
        return f"the spec of {operator.name} raised {describe(error)} at {sizes}{place}"
    return (
        f"the spec of {operator.name} cannot be tracked: {cause}.{place}\n"
        "  Or pass tolerance=(rtol, atol) to check without a derived bound."
    )
