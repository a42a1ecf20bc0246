"""The storage types: their spellings, their limits, and how a value is rounded to one."""

import contextlib
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple
from typing import cast as typed

import ml_dtypes
import numpy as np

from .errors import UsageError, unknown

FLOATS = ("float32", "float16", "bfloat16", "float64")  # those that kernels compute in
DEFAULT_FLOATS = FLOATS[:3]
FLOAT8 = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
LOW_BIT_FLOATS = (*FLOAT8, "float8_e8m0fnu", "float4_e2m1fn")
ALL_FLOATS = (*FLOATS, *LOW_BIT_FLOATS)
NIBBLES = {"int4": "int8", "uint4": "uint8"}  # each with the type in which a spec gets it
PACKED = {"int4x2": "int4", "uint4x2": "uint4", "float4_e2m1fn_x2": "float4_e2m1fn"}
_USUAL_INTEGERS = ("bool", "int8", "uint8", "int32", "int64")
_FEW = 256  # elements, for which no way round numpy's slow float16 casts pays
_SAMPLE_STRIDE = 251
_MANY_SUBNORMAL = 0.05  # the share from which it pays to round them before the cast

_SPELLINGS = {
    "float32": ("fp32", "f32", "float", "single"),
    "float16": ("fp16", "f16", "half"),
    "bfloat16": ("bf16",),
    "float64": ("fp64", "f64", "double"),
    "float8_e4m3fn": ("e4m3", "e4m3fn", "fp8_e4m3"),
    "float8_e5m2": ("e5m2", "fp8_e5m2"),
    "float8_e8m0fnu": ("e8m0",),
    "float4_e2m1fn": ("e2m1",),
}


class Limits(NamedTuple):
    unit: float  # half the gap above 1: the relative error of one rounding
    largest: float
    smallest_normal: float
    smallest_subnormal: float


class Format(NamedTuple):
    """How an argument or an output is stored."""

    name: str
    held_as: str  # the numpy type of its values in a case and a spec
    bits: int
    lowest: float
    largest: float
    has_infinity: bool = False
    has_nan: bool = False

    @property
    def is_float(self) -> bool:
        return self.held_as in ALL_FLOATS

    @property
    def is_code(self) -> bool:
        """Whether it is so coarse that a result is judged by which values it may round to."""
        return self.held_as not in FLOATS

    @property
    def is_packed(self) -> bool:
        return self.name in PACKED

    def step(self, values: np.ndarray) -> np.ndarray:
        """The gap between the two codes that each value lies between."""
        if not self.is_float:
            return np.ones(np.shape(values))
        own = limits(self.held_as)
        _, exponent = np.frexp(np.maximum(np.abs(values), own.smallest_normal))
        return np.asarray(np.ldexp(own.unit, exponent))

    def nearest(self, values: np.ndarray, tie: int = 0) -> np.ndarray:
        """The nearest code, were the range endless. A `tie` goes up (1), down (-1) or to even."""
        step = self.step(values)
        steps = tie * np.floor(tie * values / step + 0.5) if tie else np.rint(values / step)
        return np.asarray(steps * step)


def _spelt(spelling: object) -> str:
    text = str(getattr(spelling, "__name__", spelling)).strip().lower().rpartition(".")[2]
    return next((name for name, others in _SPELLINGS.items() if text in others), text)


def float_name(spelling: object, others: Iterable[str] = ()) -> str:
    """The name of a float type given as a string or as any framework's dtype object.

    `others` are the further types that an error should offer."""
    name = _spelt(spelling)
    if name in ("fp8", "float8"):
        raise UsageError(f"{spelling!r} may mean any of {', '.join(FLOAT8)}. Name one")
    if name not in ALL_FLOATS:
        raise unknown("dtype", spelling, (*ALL_FLOATS, *others))
    return name


def format_of(spelling: object) -> Format:
    """Any storage type, spelt as `float_name` takes it, or as numpy spells an integer."""
    if isinstance(spelling, str) and spelling in ALL_FLOATS:
        return _format(spelling)
    name = _spelt(spelling)
    narrow = (*NIBBLES, *PACKED)
    if name not in (*ALL_FLOATS, *narrow):
        for given in (spelling, name):
            with contextlib.suppress(TypeError):
                if (dtype := np.dtype(typed(Any, given))).kind in "biu":
                    return _format(dtype.name)
    return _format(name if name in narrow else float_name(spelling, (*narrow, *_USUAL_INTEGERS)))


@functools.cache
def _format(name: str) -> Format:
    element = PACKED.get(name, name)
    if element == "bool":
        return Format(name, name, 8, 0, 1)
    if element not in ALL_FLOATS:
        whole = ml_dtypes.iinfo(np.dtype(element))
        return Format(name, NIBBLES.get(element, element), whole.bits, whole.min, whole.max)
    info = ml_dtypes.finfo(np.dtype(element))
    with np.errstate(all="ignore"):
        infinity, nan = np.array([np.inf, np.nan]).astype(element).astype(np.float64)
    specials = bool(np.isinf(infinity)), bool(np.isnan(nan))
    return Format(name, element, info.bits, float(info.min), float(info.max), *specials)


@functools.cache
def limits(name: str) -> Limits:
    info = ml_dtypes.finfo(np.dtype(name))
    tiny = float(info.smallest_normal)
    return Limits(float(info.eps) / 2, float(info.max), tiny, tiny * float(info.eps))


@functools.cache
def name_of(dtype: np.dtype[Any]) -> str:
    """`dtype.name`, which numpy builds anew, and slowly, on each access."""
    return dtype.name


def is_float(dtype: np.dtype[Any]) -> bool:
    return name_of(dtype) in ALL_FLOATS


def widen(array: np.ndarray) -> np.ndarray:
    """A float array as a new C-ordered float64 array; any other array as it is."""
    if not is_float(array.dtype):
        return array
    if array.size > _FEW and array.dtype == np.float16:
        return _every_float16().take(array.view(np.uint16))
    with np.errstate(invalid="ignore"):
        return array.astype(np.float64, order="C")


@functools.cache
def _every_float16() -> np.ndarray:
    """By their bits. numpy converts them in software, and a subnormal one ten times as slowly."""
    with np.errstate(invalid="ignore"):
        return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float64)


def is_16_bit(name: str) -> bool:
    return _format(name).bits == 16


def narrow(values: np.ndarray, name: str, bound: float = np.inf) -> np.ndarray:
    """`values` in the type `name`, with finite ones kept finite and within `bound`."""
    if name not in ALL_FLOATS:
        return np.asarray(values).astype(name, order="C")
    with np.errstate(all="ignore"):
        top, storage = _largest_within(name, bound), _format(name)
        if not storage.has_infinity:
            values = np.clip(values.astype(np.float64), max(storage.lowest, -top), top)
        edge = np.float64(top)  # which numpy does not round to the type of `values`
        beyond = (values > edge) | (values < -edge)
        if beyond.any() and (beyond := beyond & np.isfinite(values)).any():
            values = np.where(beyond, np.copysign(edge, values), values)
        if name == "float16" and values.size > _FEW and values.dtype != name:
            values = _rounded_where_subnormal(values, limits(name))
        return np.asarray(values).astype(name, order="C")


def _rounded_where_subnormal(values: np.ndarray, own: Limits) -> np.ndarray:
    """numpy's cast to float16 signals each inexact underflow, which takes 40 times as long."""
    sample = np.abs(values.flat[::_SAMPLE_STRIDE])
    if np.mean((sample > 0) & (sample < own.smallest_normal)) < _MANY_SUBNORMAL:
        return values
    step = np.float64(own.smallest_subnormal)
    return np.where(np.abs(values) < own.smallest_normal, np.rint(values / step) * step, values)


@functools.cache
def _largest_within(name: str, bound: float) -> float:
    stored = np.array(min(bound, limits(name).largest)).astype(name)
    if float(stored) > bound:
        stored = np.nextafter(stored, np.zeros_like(stored))
    return float(stored)
