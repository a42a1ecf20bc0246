"""Advice and `depends` lines are claims, and have been tested before they are printed."""

import re

import numpy as np
import pytest

import diffcheck
from benchmarks.advice import advice_in
from tests.kernels import check, failure, softmax

F32 = np.float32


@diffcheck.operator(x="n")
def tanh(x):
    return np.tanh(x)


@diffcheck.operator(x=diffcheck.Array("m k", finite=True), w=diffcheck.Array("k k", finite=True))
def normalised_product(x, w):
    y = x @ w
    return y / np.sqrt((y * y).mean(-1, keepdims=True) + 1e-5)


def kept(x, bits):
    return (x.copy().view(np.uint32) >> 23 - bits << 23 - bits).view(F32)


def coarse_tanh(x):
    return kept(np.tanh(x), 16)


def three_passes(a, b):
    big_a, big_b = kept(a, 10), kept(b, 10)
    return kept(a - big_a, 10) @ big_b + big_a @ kept(b - big_b, 10) + big_a @ big_b


def flushing(x):
    result = softmax(x)
    return result * (result >= 2**-14)


def composed(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, F32, keepdims=True).astype(x.dtype)


def fused_shift(x):
    c = F32(np.log2(np.e))
    weights = np.exp2(F32(x * np.float64(c) - x.max(-1, keepdims=True) * c))
    return weights / weights.sum(-1, keepdims=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("operator", "kernel", "options", "advice"),
    [
        (tanh, coarse_tanh, {}, {"allow": ["fast_math"]}),
        ("matmul", three_passes, {"max_abs": 1e6}, {"allow": ["tf32x3"]}),
        pytest.param(
            "softmax", flushing, {"dtypes": "float16"}, {"allow": ["flush"]}, marks=pytest.mark.slow
        ),
        ("softmax", composed, {"dtypes": "bfloat16"}, {"allow": ["intermediates"]}),
        ("softmax", fused_shift, {"examples": 200}, {"max_abs": 1e7}),
    ],
)
def test_a_real_cause_is_named_and_its_option_admits_it(operator, kernel, options, advice):
    assert advice_in(check(operator, kernel, **options)) == advice
    assert check(operator, kernel, **options | advice).passed


def unbiased_layer_norm(x, weight, bias, eps):
    wide = F32(x)
    scale = np.sqrt(wide.var(-1, keepdims=True, ddof=1) + F32(eps))
    return ((wide - wide.mean(-1, keepdims=True)) / scale * F32(weight) + F32(bias)).astype(x.dtype)


def wrong_eps(x, w):
    y = x @ w
    return y / np.sqrt((y * y).mean(-1, keepdims=True) + F32(1e-6))


def zeros_on_long_rows(x):
    return softmax(x) * (x.shape[-1] < 20_000)


def finite_sentinel(x):
    weights = np.exp(x - x.max(-1, keepdims=True, initial=-1e9))
    return weights / weights.sum(-1, keepdims=True)


LONG_ROWS = {"dims": {"n": range(64, 4097)}, "max_abs": 100}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("operator", "kernel", "options"),
    [
        ("layer_norm", unbiased_layer_norm, LONG_ROWS),
        ("layer_norm", unbiased_layer_norm, LONG_ROWS | {"dtypes": "bfloat16"}),
        (normalised_product, wrong_eps, {"dims": {"k": range(8, 65)}}),
        (tanh, lambda x: np.tanh(x * F32(1.0002)), {}),
        pytest.param(
            "softmax",
            zeros_on_long_rows,
            {"dtypes": "float16", "shrink_seconds": 30},
            marks=pytest.mark.slow,
        ),
        ("softmax", finite_sentinel, {"examples": 200}),
        ("cumsum", lambda x: np.cumsum(np.nan_to_num(x, nan=np.nan, posinf=0), -1), {}),
    ],
)
def test_a_mistake_gets_no_advice(operator, kernel, options):
    report = check(operator, kernel, **{"shrink_seconds": 2} | options)
    assert report.failures and advice_in(report) == {}
    assert "precision" not in [found.kind for found in report.failures]


def test_a_mistake_is_sought_inside_a_declared_allowance():
    options = {"dims": {"k": range(8, 65)}, "max_abs": 4, "examples": 60}
    assert failure(normalised_product, wrong_eps, allow=["tf32"], **options).kind == "value"


@pytest.mark.slow
def test_a_sentinel_survives_shrinking_so_that_no_size_is_blamed(tmp_path):
    @diffcheck.operator(x="rows n", target=diffcheck.Indices("rows", into="n"))
    def picked_mean(x, target):
        picked = np.where(target < 0, 0, x[np.arange(len(x)), target.clip(0)])
        return picked.sum() / max((target >= 0).sum(), 1)

    @picked_mean.related
    def ignored(draw, target):
        return {"target": np.where(draw.rng.random(target.shape) < 0.3, -100, target)}

    def counts_ignored_rows(x, target):
        return F32(picked_mean(x, target) * max((target >= 0).sum(), 1) / len(x))

    found = failure(picked_mean, counts_ignored_rows, state_dir=tmp_path)
    assert found.shapes["x"] == [2, 1] and found.depends == ["passes at rows=1"]
    assert check(picked_mean, counts_ignored_rows, state_dir=tmp_path).results[0].examples == 1


@pytest.mark.slow
def test_a_size_is_named_only_if_other_values_pass_there_too():
    def kernel(x):
        return softmax(x) * F32(1 + (x.shape[-1] > 9))

    assert "passes at n=9" in failure("softmax", kernel).depends
    provisional = failure(
        "softmax",
        lambda x: softmax(x) * F32(1 + (x[:, -1:] > 0)),
        shrink_seconds=1e-9,
        dims={"n": range(5, 9)},
    )
    assert not [line for line in provisional.depends if line.startswith("passes at n")]


@diffcheck.operator(x=diffcheck.Array("n", finite=True))
def total(x):
    return x.sum()


def narrow_sum(x, most=None):
    return np.cumsum(x[:most], dtype=x.dtype)[-1]


def narrow_scan(x):
    blocks = [np.cumsum(x[..., at : at + 2048], -1, x.dtype) for at in range(0, x.shape[-1], 2048)]
    return np.concatenate([x[..., :0], *blocks], -1)


@pytest.mark.parametrize(
    ("operator", "kernel"), [(total, lambda x: narrow_sum(x, 4096)), ("cumsum", narrow_scan)]
)
@pytest.mark.slow
def test_a_narrow_accumulator_hides_no_lost_term_of_a_long_sum(operator, kernel):
    options = {"dtypes": "bfloat16", "examples": 200, "shrink_seconds": 1}
    assert advice_in(check(operator, kernel, **options)) == {}
    assert failure(operator, kernel, accumulate="bfloat16", **options).kind == "value"


@pytest.mark.slow
def test_advice_says_what_else_its_option_admits():
    hints = failure("softmax", composed, dtypes="bfloat16").hints
    assert re.search(r"mistake of about \d% pass.*check in float32 too", hints[-1])
    assert check(total, narrow_sum, dtypes="bfloat16", accumulate="bfloat16").passed
