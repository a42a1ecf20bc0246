"""Symmetric quantisation by blocks of the last axis."""

import numpy as np
from hypothesis import strategies as st

from diffcheck import Array, operator

LARGEST = {"int8": 127, "float8_e4m3fn": 448, "float8_e5m2": 57_344}
LEAST_PEAK = 1e-10  # so that a block of zeros has a scale to divide by


@operator(
    x=Array("rows n", finite=True),
    block=st.sampled_from([32, 128]),
    to=st.sampled_from(list(LARGEST)),
    outputs={"codes": None, "scales": "float32"},
    independent="rows",
)
def quantize(x: np.ndarray, block: int, to: str) -> tuple[np.ndarray, np.ndarray]:
    """The last block of a row may be short."""
    columns, top = np.arange(x.shape[1]), LARGEST[to]
    peaks = np.maximum.reduceat(np.abs(x), columns[::block], axis=1)
    scales = np.maximum(peaks, LEAST_PEAK) / top
    scaled = np.clip(x / scales[:, columns // block], -top, top)
    return (np.rint(scaled) if to == "int8" else scaled).astype(to), scales
