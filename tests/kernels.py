"""Small kernels that several test files share."""

import numpy as np

import diffcheck


def softmax(x):
    wide = x.astype(np.float64 if x.dtype == np.float64 else np.float32)
    weights = np.exp(wide - wide.max(axis=-1, keepdims=True))
    return (weights / weights.sum(axis=-1, keepdims=True)).astype(x.dtype)


def cumsum(x):
    return np.cumsum(x.astype(np.float32), axis=-1).astype(x.dtype)


def wrong_when(condition):
    """A softmax that is twice too large wherever condition(x) holds."""
    return lambda x: softmax(x) * x.dtype.type(2) if condition(x) else softmax(x)


def check(operator, kernel, **options):
    options = {"dtypes": ["float32"], "examples": 80, "state_dir": None} | options
    return diffcheck.check(operator, kernel, **options)


def failure(operator, kernel, **options):
    report = check(operator, kernel, **{"stop_at_first": True} | options)
    assert report.failures, str(report)
    return report.failures[0]


def rejects(operator, args, result, **options):
    try:
        diffcheck.assert_matches(operator, args, result, **options)
    except AssertionError:
        return True
    return False


def unnoticed(operator, args, right, factor, places=None):
    """Of the flat `places` in `right`, those where that one element times `factor` passes."""
    passing = []
    for place in range(right.size) if places is None else places:
        spoilt = np.array(right, order="C")
        spoilt.flat[place] *= spoilt.dtype.type(factor)
        if spoilt.flat[place] != right.flat[place] and not rejects(operator, args, spoilt):
            passing.append(place)
    return passing
