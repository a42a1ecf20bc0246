"""Floats that a spec makes of integers get a tolerance, and the integers themselves stay exact."""

import numpy as np
import pytest
from hypothesis import strategies as st

import diffcheck
from diffcheck import Array
from tests.kernels import check, rejects

F32 = np.float32
RATES = 10_000.0 ** (-np.arange(8) / 8)
FLOATS = Array("m 8", finite=True)


@diffcheck.operator(x=Array("m n", dtype="uint8"))
def normalised(x):
    return (x / 255 - 0.485) / 0.229


@diffcheck.operator(x=FLOATS, at=Array("m", dtype="int32", low=0, high=32_767))
def rotated(x, at):
    return x * np.cos(at[:, None] * RATES)


@diffcheck.operator(x=FLOATS, start=st.integers(2000, 4095))
def rotated_from(x, start):
    return x * np.cos((start + np.arange(len(x)))[:, None] * RATES)


@diffcheck.operator(a=Array("m k", dtype="int8"), b=Array("k 8", dtype="int8"), scale=FLOATS)
def scaled_product(a, b, scale):
    return (a.astype(np.int32) @ b.astype(np.int32)) * scale[:1]


@diffcheck.operator(q=Array("m 8", dtype="uint8"), zero=Array("m 1", dtype="uint8"), scale=FLOATS)
def dequantised(q, zero, scale):
    return (q.astype(np.int32) - zero) * scale


@diffcheck.operator(x=Array("m n", dtype="int8"))
def mean(x):
    return x.mean(-1)


def by_position(x, at):
    return x * np.cos(F32(at)[:, None] * F32(RATES))


@pytest.mark.parametrize(
    ("operator", "kernel"),
    [
        (normalised, lambda x, off: (F32(x) / F32(255 + off) - F32(0.485)) / F32(0.229)),
        (rotated, lambda x, at, off: by_position(x, at + off)),
        (rotated_from, lambda x, start, off: by_position(x, start + off + np.arange(len(x)))),
        (scaled_product, lambda a, b, s, off: F32(a) @ (F32(b) * s[:1] * F32(1 + off / 1e4))),
        (dequantised, lambda q, zero, s, off: F32(q) * s - F32(zero) * s * F32(1 + off / 1e5)),
        (mean, lambda x, off: (F32(x) / F32(x.shape[1] + off / 1e4)).sum(-1)),
    ],
)
def test_rounding_passes_and_a_small_mistake_does_not(operator, kernel):
    assert check(operator, kernel, config={"off": [0]}).passed
    assert check(operator, kernel, config={"off": [1]}, shrink_seconds=0.1).failures


def pages(x, count):
    return np.stack([row[: int(n)].sum() for row, n in zip(x, np.ceil(count / 16), strict=True)])


def stored_plainly(x, count):
    table = np.zeros(len(count))
    table[:] = count * 0.5
    return x[:, 0] * table


def rounded_down(x, count):
    return np.floor(count / 16).astype(np.int32)


@pytest.mark.parametrize("spec", [pages, stored_plainly, rounded_down])
def test_a_spec_that_needs_plain_integers_gets_them(spec):
    operator = diffcheck.operator(x="m 8", count=Array("m", dtype="int32"))(spec)
    arguments = [np.ones((2, 8), F32), np.array([32, 48], np.int32)]
    right = spec(*arguments)
    right = right if right.dtype == np.int32 else F32(right)
    assert not rejects(operator, arguments, right) and rejects(operator, arguments, right - 1)


def test_an_entry_of_a_table_may_round_though_it_is_a_whole_number():
    ramp = diffcheck.operator(x="n", name="ramp")(lambda x: x * np.linspace(-1, 1, len(x)))
    x = np.ones(7, F32)
    assert not rejects(ramp, [x], F32(ramp(x)) + F32(3e-8))
    assert rejects(ramp, [x], F32(ramp(x)) + F32(1e-4) * (np.arange(7) == 3))


def test_a_factor_may_be_multiplied_out_inside_a_clip():
    hard = diffcheck.operator(x=FLOATS, name="hard")(lambda x: np.clip(x + 3, 0, 6) / 6)
    assert check(hard, lambda x: np.clip(x * F32(1 / 6) + F32(0.5), 0, 1)).passed
    assert rejects(hard, [np.full((1, 8), -1e6, F32)], np.full((1, 8), 1e-9, F32))


def test_a_float64_failure_shows_the_digits_that_differ():
    same = diffcheck.operator(x="n", name="same")(lambda x: x * 1)
    with pytest.raises(AssertionError, match=r"is 30\.000000000001\d*, expected 30 "):
        diffcheck.assert_matches(same, [np.array([30.0])], np.array([30 + 1.1e-12]))
