"""The router of a mixture of experts."""

import numpy as np
from hypothesis import strategies as st

from diffcheck import Array, operator, shift


@operator(
    logits=Array("tokens experts", role="logits", finite=True),
    k=st.sampled_from([1, 2, 4, 6, 8]),
    renormalize=st.booleans(),
    dims={"experts": range(8, 2049)},
    outputs={"weights": "float32", "ids": "int32"},
    independent="tokens",
)
def topk_softmax(logits: np.ndarray, k: int, renormalize: bool) -> tuple[np.ndarray, np.ndarray]:
    """The k largest probabilities, largest first, and their experts."""
    weights = np.exp(logits - shift(logits.max(axis=1, keepdims=True)))
    ids = np.argsort(-weights, axis=1)[:, :k]
    chosen = np.take_along_axis(weights, ids, axis=1)
    return chosen / (chosen if renormalize else weights).sum(axis=1, keepdims=True), ids
