"""Types of four bits, as a kernel gets them. Reproducers carry a copy of this file.

A name that ends in x2 has two to a byte along the last axis, the first in the low half.
"""

import numpy as np


def packed(values: np.ndarray, storage: str | None) -> np.ndarray:
    if storage is None or not storage.endswith("x2"):
        return values if storage is None else values.astype(storage)
    nibbles = values.view(np.uint8) & 0xF
    return np.asarray(nibbles[..., ::2] | nibbles[..., 1::2] << 4, order="C")


def unpacked(array: np.ndarray, storage: str | None, held_as: str) -> np.ndarray:
    """Raises ValueError, with words that follow its name, if `array` is not stored so."""
    if storage is None:
        return array
    if not storage.endswith("x2"):
        if array.dtype.name != storage:
            raise ValueError(f"has dtype {array.dtype.name}, expected {storage}")
        return array.astype(held_as)
    if array.dtype.name not in ("uint8", "int8") or not array.ndim:
        raise ValueError(f"is {array.dtype.name}{list(array.shape)}, expected bytes of {storage}")
    raw = array.view(np.uint8)
    nibbles = np.stack([raw & 0xF, raw >> 4], -1).reshape(*raw.shape[:-1], 2 * raw.shape[-1])
    return np.asarray((nibbles ^ 8) - 8 if held_as == "int8" else nibbles).view(held_as)
