"""Compares a kernel's outputs with the expectation and the operator's laws."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..dtypes import ALL_FLOATS, limits, widen
from ..errors import SpecError, describe
from ..faults import Fault, Kind
from ..generate.by_name import call_by_name
from ..generate.layouts import bits, poison_bits
from ..generate.operator import Operator
from ..generate.watchdog import running_spec
from ..limits import SLOW_LAWS
from ..results import show_ratio
from .agreement import Expected, compared, disagreeing, for_laws, nearest_of, same_type
from .bias import BIAS, may_be_biased
from .expectation import Expectation

# Laws are for where the radius says nothing, so they forgive what a 16-bit result can be off by.
LAW_ALLOWANCE = 2.0**-6
Tightened = Callable[[], Sequence[Expected]]  # with a finite result demanded where it is owed


def malformed(expectation: Expectation, outputs: Sequence[np.ndarray]) -> Fault | None:
    if len(outputs) != len(expectation.outputs):
        names = ", ".join(expected.name for expected in expectation.outputs)
        return Fault(Kind.SHAPE, f"expected the outputs ({names}), but got {len(outputs)} arrays")
    pairs = list(zip(expectation.outputs, outputs, strict=True))
    for expected, got in pairs:
        if got.shape != expected.value.shape:
            shapes = f"{list(got.shape)}, expected {list(expected.value.shape)}"
            return Fault(Kind.SHAPE, f"{expected.name} has shape {shapes}", output=expected.name)
        if not same_type(expected.dtype, got):
            message = f"{expected.name} has dtype {got.dtype.name}, expected {expected.dtype}"
            return Fault(Kind.DTYPE, message, output=expected.name)
    return None


def looks_wrong(expectation: Expectation, outputs: Sequence[np.ndarray]) -> bool:
    pairs = zip(expectation.outputs, outputs, strict=True)
    return any(disagreeing(*pair).any() for pair in pairs) or may_be_biased(
        expectation.outputs, outputs, expectation.arithmetic
    )


def mismatch(expectation: Expectation, outputs: Sequence[np.ndarray]) -> Fault | None:
    for expected, got in zip(expectation.outputs, outputs, strict=True):
        if fault := _mismatch(expected, got, expectation.arithmetic.selects):
            if expectation.arithmetic.tried_each_way and expected.value.dtype.kind not in "iu":
                fault = replace(fault, message=f"{fault.message}; no way to break a tie gives this")
            return fault
    return None


def first_mismatch(expectation: Expectation, outputs: Sequence[np.ndarray]) -> Fault | None:
    """Further samples may yet explain it."""
    return malformed(expectation, outputs) or mismatch(expectation, outputs)


def garbage(
    expectation: Expectation, outputs: Sequence[np.ndarray], tightened: Tightened
) -> Fault | None:
    """NaN or an infinity where the tolerance is lost, but nothing comes near an overflow."""
    if expectation.arithmetic.sampled_only:
        return None
    for position, (expected, got) in enumerate(zip(expectation.outputs, outputs, strict=True)):
        lost = np.isinf(expected.tolerance)
        suspect = lost.any() and (lost & np.isfinite(expected.value) & ~np.isfinite(got)).any()
        if suspect and (fault := _mismatch(tightened()[position], got)):
            return fault
    return None


def _mismatch(expected: Expected, got: np.ndarray, selects: bool = False) -> Fault | None:
    expected = nearest_of(expected, got)
    wrong, bias = compared(expected, got)
    if not wrong.any():
        return None
    values = widen(got)
    with np.errstate(all="ignore"):
        errors = np.abs(values - expected.value * 1.0)
        ratios = np.where(wrong, errors / expected.tolerance, -1.0)
    # A narrow type's poison is a value that a kernel may well compute.
    telling = got.itemsize >= (4 if got.dtype.kind in "biu" else 2)
    unwritten = wrong & (bits(got) == poison_bits(got.dtype, "unwritten")) & telling
    non_finite = wrong & ~(np.isfinite(values) & np.isfinite(expected.value))
    kind, worst = Kind.VALUE, ratios
    if unwritten.any():
        kind, worst = Kind.UNWRITTEN, unwritten
    elif non_finite.any():
        kind, worst = Kind.NON_FINITE, non_finite
    elif not np.isfinite(ratios).all():  # no tolerance to compare by, as for codes
        worst = np.where(wrong, np.nan_to_num(errors), -1.0)
    index = tuple(int(i) for i in np.unravel_index(np.argmax(worst), got.shape))
    place, want = element(expected.name, index), expected.value[index]
    want = abs(want) if want == 0 else want  # the sign of a zero is not judged
    ratio = float(ratios[index]) if kind == Kind.VALUE and np.isfinite(ratios[index]) else None
    digits = "" if want.dtype.kind in "biu" else ".17g" if got.dtype == np.float64 else ".8g"
    message = f"{place} is {values[index]:{digits}}, expected {want:{digits}}"
    cause = ""
    if kind == Kind.UNWRITTEN:
        message = f"{place} was never written, or read before it was; expected {want:{digits}}"
    elif bias:
        cause, ratio, message = BIAS, None, f"{bias}; for example, {message}"
    elif expected.untouched and expected.untouched[0][index]:
        same = ", in other bits" if values[index] == want or want != want else ""
        ratio, message = None, f"{message}{same}: the spec leaves it untouched"
    elif selects and want.dtype.kind in "iu":
        ratio, message = None, f"{message}; no tie explains that"
    elif (
        expected.bounds
        and kind == Kind.VALUE
        and (ratio is None or ratio <= 1 or got.itemsize == 1)
    ):
        ratio, (low, high) = None, (end[index] for end in expected.bounds)
        if low < high:
            message += f" (or from {low:.8g} to {high:.8g})"
    elif ratio is not None and ratio <= 1:
        message += f" +- {expected.tolerance[index]:.2g}; too many near it are that far off"
        ratio = None
    elif ratio is not None:
        message += f" +- {expected.tolerance[index]:.2g} ({show_ratio(ratio)} times the tolerance)"
    return Fault(kind, message, cause, expected.name, index, ratio, wrong)


def element(name: str, index: Sequence[int]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def laws_apply(operator: Operator, expectation: Expectation) -> bool:
    """Whether they hold in every element, which an overflow somewhere would rule out."""
    derived = expectation.contract.tolerance is None
    return bool(operator.laws) and derived and not expectation.arithmetic.overflowed


def slack_terms(
    expectation: Expectation, expected: Expected, got: np.ndarray
) -> tuple[float, float, float]:
    """The terms that `for_laws` takes for one output."""
    if expected.dtype not in ALL_FLOATS:
        return 0.0, 0.0, np.inf
    case = expectation.case
    arithmetic, longest = expectation.arithmetic, max(case.sizes.values(), default=1)
    relative = (
        max(LAW_ALLOWANCE, 2 * limits(expected.dtype).unit)
        + 8 * arithmetic.unit
        + 4 * longest * arithmetic.sum_unit
    )
    absolute = 2 * expectation.contract.underflow(expected.dtype) + longest * arithmetic.floor
    # A value at the top of its type may be rounded over it, and that infinity breaks no law.
    top = expected.largest / (1 + relative)
    sources = [expected.value, *case.arrays.values()] if np.isinf(got).any() else []
    near_top = any((np.isfinite(x) & (np.abs(widen(x)) > top)).any() for x in sources)
    return relative, absolute, expected.largest if near_top else np.inf


def broken_law(
    operator: Operator,
    expectation: Expectation,
    outputs: Sequence[np.ndarray],
    tightened: Tightened,
) -> Fault | None:
    case, first = expectation.case, expectation.outputs[0]
    if not operator.laws or expectation.contract.tolerance is not None or not first.value.size:
        return None
    if first.value.size > SLOW_LAWS and all(_is_sharp(e) for e in expectation.outputs):
        return None  # the radius has said more than a law can, and these passes are not free
    seen = [
        for_laws(got, *slack_terms(expectation, expected, got))
        for got, expected in zip(outputs, expectation.outputs, strict=True)
    ]
    results, slack = zip(*seen, strict=True)
    offered: dict[str, Any] = dict(zip(operator.outputs, results, strict=False))
    offered |= {name: widen(array) for name, array in case.arrays.items()} | case.scalars
    offered["result"], offered["slack"] = (
        x if expectation.several or len(x) > 1 else x[0] for x in (results, slack)
    )
    for law in operator.laws:
        with running_spec(f"the law {law.__name__} of {operator.name}", case.sizes):
            holds = _apply(operator, law, offered)
        if not holds.all() and expectation.arithmetic.overflowed:
            holds = holds | _touched(holds.shape, tightened())
        if not holds.all():
            return _violation(law, holds, first.name, results[0])
    return None


def _touched(shape: tuple[int, ...], outputs: Sequence[Expected]) -> np.ndarray:
    """Of the places at which a law is stated, those that an overflow may have reached."""
    touched = np.zeros(shape, bool)
    for expected in outputs:
        lost = np.isinf(expected.tolerance) | ~(np.abs(expected.value * 1.0) < expected.largest)
        aligned = lost.shape[: len(shape)] == shape
        touched |= lost.any(axis=tuple(range(len(shape), lost.ndim)) if aligned else None)
    return touched


def _is_sharp(expected: Expected) -> bool:
    return bool(expected.tolerance.max() <= LAW_ALLOWANCE * expected.value.max() < np.inf)


def _apply(operator: Operator, law: Callable[..., Any], offered: dict[str, Any]) -> np.ndarray:
    try:
        with np.errstate(all="ignore"):
            holds = call_by_name(law, offered)
    except AssertionError:
        return np.array(False)
    except Exception as error:
        raise SpecError(
            f"the law {law.__name__} of {operator.name} raised {describe(error)}"
        ) from error
    return np.asarray(True if holds is None else holds, bool)


def _violation(law: Callable[..., Any], holds: np.ndarray, name: str, got: np.ndarray) -> Fault:
    statement = (law.__doc__ or law.__name__.replace("_", " ")).strip().splitlines()[0].rstrip(".")
    if holds.shape != got.shape[: holds.ndim]:
        holds = np.array(False)
    wrong = np.broadcast_to(~holds.reshape(holds.shape + (1,) * (got.ndim - holds.ndim)), got.shape)
    place = tuple(int(i) for i in np.unravel_index(np.argmin(holds), holds.shape))
    shown = np.array2string(got[place], threshold=6, precision=6, separator=", ")
    message = f'{element(name, place)} is {shown}, which breaks the law "{statement}"'
    index = place + (0,) * (got.ndim - len(place))
    return Fault(Kind.LAW, message, law.__name__, name, index, wrong=wrong)
