"""One step of AdamW, in place."""

import numpy as np
from hypothesis import strategies as st

from diffcheck import Array, operator


@operator(
    param=Array("n", finite=True),
    grad=Array("n", finite=True),
    mean=Array("n", dtype="float32", finite=True),
    square=Array("n", dtype="float32", low=0),
    lr=st.sampled_from([1e-3, 0.1]),
    beta1=st.sampled_from([0.9, 0.5]),
    beta2=st.sampled_from([0.999, 0.95]),
    eps=st.sampled_from([1e-8, 1e-3]),
    weight_decay=st.sampled_from([0.0, 0.1]),
    step=st.sampled_from([1, 2, 10, 1000, 100_000]),
    mutates=["param", "mean", "square"],
)
def adamw_step(
    param: np.ndarray,
    grad: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    step: int,
) -> None:
    mean[...] = beta1 * mean + (1 - beta1) * grad
    square[...] = beta2 * square + (1 - beta2) * grad * grad
    update = mean / (1 - beta1**step) / (np.sqrt(square / (1 - beta2**step)) + eps)
    param[...] = param * (1 - lr * weight_decay) - lr * update
