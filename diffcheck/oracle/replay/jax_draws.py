"""Stands in for JAX's keys and its draws, so that a reference that draws can be replayed."""

import zlib
from typing import Any

import numpy as np

from .jax_nested import wide_type


def has_keys(equation: Any) -> bool:
    types = (getattr(var.aval, "dtype", None) for var in (*equation.invars, *equation.outvars))
    return any(str(dtype).startswith("key<") for dtype in types)


def is_a_draw(equation: Any) -> bool:
    return equation.primitive.name in ("random_bits", "random_gamma")


def drawn(equation: Any, pin: int | None) -> list[np.ndarray]:
    """All bits are 0 for a `pin` of 0 and 1 for 1, and else come from a fixed seed. Keys are 0."""
    results = []
    for aval in (var.aval for var in equation.outvars):
        if not isinstance(aval.dtype, np.dtype):
            results.append(np.zeros(aval.shape, np.uint32))
        elif equation.primitive.name != "random_bits":
            results.append(np.ones(aval.shape, wide_type(aval.dtype)))
        elif pin is None:
            rng, most = (
                np.random.default_rng(zlib.crc32(str(aval).encode())),
                np.iinfo(aval.dtype).max,
            )
            results.append(np.asarray(rng.integers(0, most, aval.shape, aval.dtype, endpoint=True)))
        else:
            results.append(np.full(aval.shape, pin * np.iinfo(aval.dtype).max, aval.dtype))
    return results
