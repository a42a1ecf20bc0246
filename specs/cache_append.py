"""Writes new keys and values into a KV cache."""

import numpy as np

from diffcheck import Indices, operator


@operator(
    k_cache="slots heads dim",
    v_cache="slots heads dim",
    k="tokens heads dim",
    v="tokens heads dim",
    slot_ids=Indices("tokens", into="slots", dtype="int64", unique=True, pad=-1),
    mutates=["k_cache", "v_cache"],
    inner=["tokens", "dim"],
    work=lambda slots, heads, dim: slots * heads * dim,
)
def cache_append(
    k_cache: np.ndarray, v_cache: np.ndarray, k: np.ndarray, v: np.ndarray, slot_ids: np.ndarray
) -> None:
    """A token whose slot is -1 is padding, and is stored nowhere."""
    real = slot_ids >= 0
    k_cache[slot_ids[real]] = k[real]
    v_cache[slot_ids[real]] = v[real]
