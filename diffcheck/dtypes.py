"""The floating-point storage types, their spellings and their limits."""

import functools
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from .errors import unknown

FLOATS = ("float32", "float16", "bfloat16", "float64")
DEFAULT_FLOATS = FLOATS[:3]

_SPELLINGS = {
    "float32": ("fp32", "f32", "float", "single"),
    "float16": ("fp16", "f16", "half"),
    "bfloat16": ("bf16",),
    "float64": ("fp64", "f64", "double"),
}


class Limits(NamedTuple):
    unit: float  # half the gap above 1: the relative error of one rounding
    largest: float
    smallest_normal: float
    smallest_subnormal: float


def float_name(spelling: object) -> str:
    """The name of a float type given as a string or as any framework's dtype object."""
    text = str(getattr(spelling, "__name__", spelling)).strip().lower().rpartition(".")[2]
    for name, others in _SPELLINGS.items():
        if text == name or text in others:
            return name
    raise unknown("dtype", spelling, FLOATS)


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
    return name_of(dtype) in FLOATS


def widen(array: np.ndarray) -> np.ndarray:
    """A float array as a new C-ordered float64 array; any other array as it is."""
    if not is_float(array.dtype):
        return array
    with np.errstate(invalid="ignore"):
        return array.astype(np.float64, order="C")


def is_16_bit(name: str) -> bool:
    return limits(name).unit > limits("float32").unit


def narrow(values: np.ndarray, name: str, bound: float = np.inf) -> np.ndarray:
    """`values` in the type `name`, with finite ones kept finite and within `bound`."""
    if name not in FLOATS:
        return np.asarray(values).astype(name, order="C")
    with np.errstate(all="ignore"):
        top = _largest_within(name, bound)
        if values.size and not -top <= float(values.min()) <= float(values.max()) <= top:
            values = widen(values)
            values = np.where(np.isfinite(values), np.clip(values, -top, top), values)
        return np.asarray(values).astype(name, order="C")


@functools.cache
def _largest_within(name: str, bound: float) -> float:
    stored = np.array(min(bound, limits(name).largest)).astype(name)
    if float(stored) > bound:
        stored = np.nextafter(stored, np.zeros_like(stored))
    return float(stored)
