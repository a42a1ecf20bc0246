"""The ways in which an integer array may describe consecutive segments of an axis."""

import numpy as np

ENCODINGS = ("bounds", "starts", "ends", "lengths")


def bounds_of(array: np.ndarray, given_as: str, total: int) -> np.ndarray:
    values = array.astype(np.int64)
    if given_as == "bounds":
        return values
    if given_as == "starts":
        return np.append(values, total)
    return np.append(0, np.cumsum(values) if given_as == "lengths" else values)


def encoded(lengths: np.ndarray, given_as: str) -> np.ndarray:
    bounds = np.append(0, np.cumsum(lengths)).astype(np.int64)
    forms = {"bounds": bounds, "starts": bounds[:-1], "ends": bounds[1:], "lengths": lengths}
    return forms[given_as]
