"""A product of float8 matrices, with a scale for each row of either."""

import numpy as np

from diffcheck import Array, operator


@operator(
    a=Array("m k", dtype="float8_e4m3fn"),
    b=Array("n k", dtype="float8_e4m3fn"),
    a_scale=Array("m", dtype="float32", role="positive", high=1e4),
    b_scale=Array("n", dtype="float32", role="positive", high=1e4),
    dtypes=["float32", "float16", "bfloat16"],  # of the result
)
def scaled_matmul(
    a: np.ndarray, b: np.ndarray, a_scale: np.ndarray, b_scale: np.ndarray
) -> np.ndarray:
    return a @ b.T * a_scale[:, None] * b_scale
