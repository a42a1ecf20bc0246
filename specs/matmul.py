"""The product of an [m, k] matrix and a [k, n] one."""

import numpy as np

import diffcheck


@diffcheck.operator(
    a="m k",
    b=diffcheck.Array("k n", along="k"),
    dims={"m": diffcheck.ANY_SIZE},
    work=lambda m, k, n: m * n * (1 + k / 64) / 2,
)
def matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a @ b
