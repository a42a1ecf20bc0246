"""JAX's primitives on float64 numpy arrays. XLA would compile each one for each shape."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from ...dtypes import LOW_BIT_FLOATS, format_of
from .jax_nested import wide_params, wide_type
from .recording import not_in_float64, ran_out_of_memory
from .values import Function

_NAMED_ALIKE = "add abs sign floor ceil exp exp2 expm1 log log1p sqrt sin cos tanh square"
_UFUNCS: dict[str, Callable[..., Any]] = {name: getattr(np, name) for name in _NAMED_ALIKE.split()}
_UFUNCS |= {"add_any": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative}
_UFUNCS |= {"max": np.maximum, "min": np.minimum, "pow": np.power, "is_finite": np.isfinite}
_UFUNCS |= {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal}
_UFUNCS |= {"gt": np.greater, "ge": np.greater_equal, "rem": np.fmod, "not": np.invert}
_UFUNCS |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_UFUNCS |= {
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    **dict.fromkeys(("stop_gradient", "copy", "name"), lambda x: x),
}
_REDUCTIONS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
_REDUCTIONS |= {"and": np.bitwise_and, "or": np.bitwise_or}


def reduced_type(params: Mapping[str, Any], dtype: Any) -> str | None:
    """The type that reduce_precision rounds to, if it is the operand's own or one of 16 bits."""
    bits, own = (params["exponent_bits"], params["mantissa_bits"]), jax.numpy.finfo(dtype)
    if bits[0] >= own.nexp and bits[1] >= own.nmant:
        return str(dtype.name)
    return {(8, 7): "bfloat16", (5, 10): "float16"}.get(bits)


def _reduce_precision(params: Mapping[str, Any], dtype: Any, x: Any) -> Any:
    """It has no subnormals. Rounding to 16 bits is left to the noise model, as for any cast."""
    places, top = params["mantissa_bits"] + 1, 2 ** (params["exponent_bits"] - 1)
    fraction, exponent = np.frexp(x)
    rounded = np.ldexp(np.rint(np.ldexp(fraction, places)), exponent - places)
    result = x if reduced_type(params, dtype) else rounded
    if params["exponent_bits"] >= jax.numpy.finfo(dtype).nexp:
        return result
    result = np.where(np.abs(rounded) >= 2.0**top, np.copysign(np.inf, x), result)
    return np.where(np.abs(rounded) < 2.0 ** (2 - top), 0.0, result)


def _to_integer(x: Any, dtype: Any) -> Any:
    """XLA saturates a float, and wraps an integer."""
    if x.dtype.kind == "f":
        storage = format_of(dtype)
        x = np.trunc(np.nan_to_num(x)).clip(storage.lowest, np.nextafter(storage.largest + 1.0, 0))
    return x.astype(dtype).astype(wide_type(dtype))


def _bit_cast(x: Any, old: Any, aval: Any) -> Any:
    if 4 in (format_of(old).bits, format_of(aval.dtype).bits):
        with x64():
            viewed = np.asarray(jax.lax.bitcast_convert_type(x.astype(old), aval.dtype))
    else:
        viewed = x.astype(old).reshape(-1).view(aval.dtype)
    return viewed.astype(wide_type(aval.dtype)).reshape(aval.shape)


def _top(x: Any, k: int, axis: int, dtype: Any) -> list[Any]:
    """Among equal values, the first comes first."""
    backwards = np.argsort(np.flip(x, axis), axis, kind="stable")
    index = np.take(x.shape[axis] - 1 - np.flip(backwards, axis), np.arange(k), axis)
    return [np.take_along_axis(x, index, axis), index.astype(dtype)]


def _sorted(axis: int, keys: Any, *others: Any) -> list[Any]:
    order = np.argsort(keys, axis, kind="stable")
    return [np.take_along_axis(x, order, axis) for x in (keys, *others)]


def _broadcast(x: Any, shape: Sequence[int], dimensions: Sequence[int]) -> Any:
    kept = [x.shape[dimensions.index(a)] if a in dimensions else 1 for a in range(len(shape))]
    return np.broadcast_to(x.reshape(kept), shape)


def _dot(a: Any, b: Any, numbers: Any) -> Any:
    (inner_a, inner_b), (batch_a, batch_b) = numbers
    free_a = [axis for axis in range(a.ndim) if axis not in (*inner_a, *batch_a)]
    free_b = [axis for axis in range(b.ndim) if axis not in (*inner_b, *batch_b)]

    def grouped(x: Any, *groups: Sequence[int]) -> Any:
        order = [axis for group in groups for axis in group]
        return x.transpose(order).reshape([math.prod(x.shape[i] for i in g) for g in groups])

    shape = [a.shape[axis] for axis in (*batch_a, *free_a)] + [b.shape[axis] for axis in free_b]
    product = grouped(a, batch_a, free_a, inner_a) @ grouped(b, batch_b, inner_b, free_b)
    return product.reshape(shape)


def _select(which: Any, *options: Any) -> Any:
    chosen = options[0]
    for number, option in enumerate(options[1:], 1):
        chosen = np.where(which == number, option, chosen)
    return chosen


def _window(x: Any, starts: Sequence[Any], sizes: Sequence[int]) -> tuple[slice, ...]:
    clamped = (min(max(int(s), 0), n - k) for s, n, k in zip(starts, x.shape, sizes, strict=True))
    return tuple(slice(start, start + size) for start, size in zip(clamped, sizes, strict=True))


def _updated(x: Any, update: Any, *starts: Any) -> Any:
    x = x.copy()
    x[_window(x, starts, update.shape)] = update
    return x


def _in_numpy(name: str, params: Mapping[str, Any], aval: Any) -> Callable[..., Any] | None:
    """For a primitive of one result, whose shape and type `aval` has."""
    shape, dtype = aval.shape, wide_type(aval.dtype)
    how = _REDUCTIONS.get(name.removeprefix("reduce_").removeprefix("cum"))
    if name in _UFUNCS:
        return _UFUNCS[name]
    if how and name.startswith("reduce_"):
        return lambda x: how.reduce(x, tuple(params["axes"]), dtype)
    if how:
        turn = functools.partial(np.flip, axis=params["axis"] if params["reverse"] else ())
        return lambda x: turn(how.accumulate(turn(x), params["axis"], dtype))
    if name == "div" and dtype.kind == "f":
        return np.divide
    if name == "convert_element_type" and aval.dtype.name in LOW_BIT_FLOATS:
        return lambda x: x.real.astype(aval.dtype).astype(dtype)
    if name == "convert_element_type" and dtype.kind in "fb":
        return lambda x: x.real.astype(dtype, copy=False)
    if name == "convert_element_type" and dtype.kind in "iu":
        return lambda x: _to_integer(x.real, aval.dtype)
    if name in ("argmax", "argmin"):
        return lambda x: getattr(np, name)(x, params["axes"][0]).astype(dtype)
    if name == "round" and params["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        return np.rint
    if name == "squeeze" or (name == "reshape" and params["dimensions"] is None):
        return lambda x: x.reshape(shape)
    if name == "pad" and all(min(a) >= 0 == a[2] for a in params["padding_config"]) and shape:
        widths = [sides[:2] for sides in params["padding_config"]]
        return lambda x, fill: np.pad(x, widths, constant_values=fill)
    if name == "slice":
        steps = params["strides"] or [1] * len(shape)
        key = tuple(map(slice, params["start_indices"], params["limit_indices"], steps))
        return lambda x: x[key]
    others: dict[str, Callable[..., Any]] = {
        "integer_pow": lambda x: x ** params["y"],
        "broadcast_in_dim": lambda x: _broadcast(x, shape, params["broadcast_dimensions"]),
        "iota": lambda: _broadcast(
            np.arange(shape[params["dimension"]], dtype=dtype), shape, [params["dimension"]]
        ),
        "transpose": lambda x: x.transpose(params["permutation"]),
        "rev": lambda x: np.flip(x, params["dimensions"]),
        "concatenate": lambda *parts: np.concatenate(parts, params["dimension"]),
        "stack": lambda *parts: np.stack(parts, params["axis"]),
        "select_n": _select,
        "reduce_precision": functools.partial(_reduce_precision, params, aval.dtype),
        "dot_general": lambda a, b: _dot(
            a.astype(dtype, copy=False), b, params["dimension_numbers"]
        ),
        "dynamic_slice": lambda x, *starts: x[_window(x, starts, shape)],
        "dynamic_update_slice": _updated,
        **dict.fromkeys(("empty", "empty2"), lambda: np.zeros(shape, dtype)),
    }
    return others.get(name)


def function_for(equation: Any) -> Function:
    name, params = equation.primitive.name, equation.params
    if name == "split":
        return lambda x: np.split(x, np.cumsum(params["sizes"])[:-1], params["axis"])
    aval = equation.outvars[-1].aval
    if name == "top_k":
        return lambda x: _top(x, params["k"], params.get("axis", -1), aval.dtype)
    if name == "sort" and params["num_keys"] == 1:
        return functools.partial(_sorted, params["dimension"])
    if name == "bitcast_convert_type":
        return lambda x: [_bit_cast(x, equation.invars[0].aval.dtype, aval)]
    if (function := _in_numpy(name, params, equation.outvars[0].aval)) is not None:
        return lambda *operands: [np.asarray(function(*operands))]
    return _compiled(equation)


def x64() -> Any:
    return vars(jax if hasattr(jax, "enable_x64") else jax.experimental)["enable_x64"](True)


def _compiled(equation: Any) -> Function:
    primitive = equation.primitive

    @jax.jit
    def bound(*operands: Any) -> Any:
        params = wide_params(equation.params)
        if primitive.name == "scatter-sub":  # its updates have been negated
            numbers, mode = params["dimension_numbers"], params["mode"]
            x, indices, updates = operands
            return [jax.lax.scatter_add(x, indices, updates, numbers, mode=mode)]
        results = primitive.bind(*operands, **params)
        return results if primitive.multiple_results else [results]

    def function(*operands: Any) -> list[np.ndarray]:
        try:
            with x64():
                return [np.asarray(result) for result in bound(*operands)]
        except Exception as error:
            if ran_out_of_memory(error):
                raise
            raise not_in_float64(primitive.name, error) from None

    return function
