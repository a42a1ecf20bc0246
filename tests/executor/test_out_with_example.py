"""A kernel with an `out` that its reference lacks."""

import numpy as np
import pytest

import diffcheck


def scale(x, factor):
    return x * factor


def check(kernel):
    example = np.random.default_rng(0).standard_normal((4, 8), "f"), 1.5
    options = {"examples": 20, "shrink_seconds": 0.1, "state_dir": None, "in_process": True}
    return diffcheck.check(scale, kernel, example=example, stop_at_first=True, **options)


@pytest.mark.parametrize(
    "kernel",
    [
        lambda x, factor, out: np.multiply(x, factor, out=out),
        lambda out, x, factor: np.copyto(out, x * factor),
        lambda x, factor, *, out: np.copyto(out, x * factor),
    ],
)
def test_it_gets_a_buffer_wherever_out_stands(kernel):
    assert check(kernel).passed


def test_the_buffer_is_poisoned():
    (failure,) = check(lambda x, factor, out: np.copyto(out[1:], x[1:] * factor)).failures
    assert failure.kind == "unwritten"
