"""The cross-entropy of logits and labels, with ignored rows and label smoothing."""

import numpy as np
from hypothesis import strategies as st

from diffcheck import Array, Indices, operator, shift

IGNORED = -100


@operator(
    logits=Array("rows classes", role="logits"),
    target=Indices("rows", into="classes", dtype="int64", pad=IGNORED),
    smoothing=st.sampled_from([0.0, 0.1, 0.5]),
    reduction=st.sampled_from(["none", "mean", "sum"]),
    outputs={"loss": "float32"},
)
def cross_entropy(
    logits: np.ndarray, target: np.ndarray, smoothing: float, reduction: str
) -> np.ndarray:
    counted = target != IGNORED
    shifted = logits - shift(logits.max(axis=1, keepdims=True))
    surprise = np.log(np.exp(shifted).sum(axis=1, keepdims=True)) - shifted
    loss = surprise[np.arange(len(target)), target * counted]
    if smoothing:  # 0 times a masked class's infinity would be NaN
        loss = (1 - smoothing) * loss + smoothing * surprise.mean(axis=1)
    loss = np.where(counted, loss, 0)
    return (
        loss if reduction == "none" else loss.sum() / (counted.sum() if reduction == "mean" else 1)
    )
