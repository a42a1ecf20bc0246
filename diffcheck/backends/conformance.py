"""Tests that an adapter moves bits faithfully, on which every verdict rests."""

import itertools
import os

import numpy as np

from ..dtypes import FLOATS, LOW_BIT_FLOATS
from ..errors import UsageError
from ..generate.layouts import HUGE, bits, place
from . import Backend, backend_name, get_backend
from .adapter import Adapter

_MOST_SHOWN = 12
_SHAPES = ((), (1,), (0,), (0, 3), (3, 0), (5, 7), (2, 3, 33))


def check_backend(backend: str | Backend, device: str = "cpu") -> int:
    """Round-trips every dtype, layout and empty shape that the adapter claims, bit for bit.

    Returns the number of round trips, and raises AssertionError with all that failed. It runs in
    this process: for float64, set whatever the adapter's `environment` asks for first.
    """
    given = get_backend(backend_name(backend)) if isinstance(backend, str) else backend
    adapter = Adapter(given() if isinstance(given, type) else given)
    if reason := adapter.unavailable(device):
        raise UsageError(f"the backend cannot be tested here: {reason}")
    floats = [d for d in FLOATS if adapter.has_dtype(d) and _set_up_for(adapter, device, d)]
    # An adapter claims a low-bit type by listing it.
    floats += [d for d in LOW_BIT_FLOATS if d in getattr(adapter.backend, "dtypes", ())]
    layouts = [layout for layout in adapter.layouts if layout != HUGE]
    others = [dtype for dtype in ("int32", "bool") if not _lacks(adapter, device, dtype)]
    trips = list(itertools.product([*floats, *others], _SHAPES, layouts))
    problems = []
    for dtype, shape, layout in trips:
        try:
            problem = _round_trip(adapter, device, _sample(dtype, shape, layout), layout)
        except Exception as error:
            problem = f"raised {error!r}"
        if problem:
            problems.append(f"{dtype} {list(shape)} {layout}: {problem}")
    if problems:
        shown = "\n  ".join([*problems[:_MOST_SHOWN], *(["..."] if problems[_MOST_SHOWN:] else [])])
        raise AssertionError(f"{len(problems)} of {len(trips)} round trips failed:\n  {shown}")
    return len(trips)


def _lacks(adapter: Adapter, device: str, dtype: str) -> bool:
    """An adapter that lists its types need not list these two, so it is asked."""
    try:
        adapter.to_device(np.zeros(1, dtype), device)
    except Exception:
        return not adapter.has_dtype(dtype)
    return False


def _set_up_for(adapter: Adapter, device: str, dtype: str) -> bool:
    usual = adapter.environment(device, "float32")
    extra = adapter.environment(device, dtype).items() - usual.items()
    return extra <= os.environ.items()


def _sample(dtype: str, shape: tuple[int, ...], layout: str) -> np.ndarray:
    """Random bits, so that subnormals and NaN payloads cross too, after the special values."""
    count = int(np.prod(shape))
    rng = np.random.default_rng(0)
    flat = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype).copy()
    if dtype == "bool":
        flat = rng.random(count) < 0.5
    elif dtype in FLOATS:
        flat[:4] = np.array([-0.0, np.inf, -np.inf, np.nan])[:count]
    array = flat.reshape(shape)
    if layout == "broadcast" and count > 1:
        array[...] = array[:1].copy()
    return array


def _round_trip(adapter: Adapter, device: str, array: np.ndarray, layout: str) -> str | None:
    if adapter.has_views:
        placed = place(array, layout, "nan")
        value = adapter.view(adapter.to_device(placed.buffer, device), *placed[1:])
    else:
        value = adapter.to_device(array.copy(), device)
    adapter.synchronize(device)
    back = adapter.from_device(value)
    if (back.dtype, back.shape) != (array.dtype, array.shape):
        return f"came back as {back.dtype} {list(back.shape)}"
    return None if (bits(back) == bits(array)).all() else "came back with other bits"
