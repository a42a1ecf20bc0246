"""Dropout, stochastic rounding and samplers, which need no option."""

import itertools

import jax
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from torch import nn
from torch.nn import functional

import diffcheck
from tests.builders import calls as built
from tests.infer.calls import check, failure, normal, passed

EXAMPLE = normal(8, 32).numpy(), 0.1
RATES = {"params": {"p": [0.1, 0.5]}}


def dropout(x, p):
    return x * (np.random.rand(*x.shape) >= p).astype(x.dtype) / (1 - p)


def dropout_by(uniform):
    return lambda x, p: np.where(uniform(x.shape) < 1 - p, x / (1 - p), 0).astype(x.dtype)


def fresh(shape):
    return np.random.random_sample(shape)


def test_a_dropout_with_other_draws_passes_and_says_what_would_have_shown():
    result = passed(dropout, dropout_by(fresh), EXAMPLE, **RATES)
    figures = result.coverage["properties"]["distribution"]
    assert 0 < figures["bias_shown"]["out"] < 0.01
    assert "would have shown" in figures["text"]


@pytest.mark.parametrize(
    ("uniform", "words"),
    [
        (lambda shape: fresh(shape) + 0.01, "wrong frequencies"),
        (lambda shape: fresh(shape) - 0.01, "wrong frequencies"),
        (lambda shape: np.broadcast_to(fresh(shape[1]), shape), "draws are not independent"),
        (lambda shape: np.resize(fresh(1024), shape), "1,024 apart"),
        (lambda shape: np.random.default_rng(3).random(shape), "calls are not independent"),
    ],
    ids=["too many", "too few", "one mask for all rows", "and for all tiles", "and for all calls"],
)
def test_a_fault_in_the_draws_is_named(uniform, words):
    found = failure(dropout, dropout_by(uniform), EXAMPLE, examples=25, **RATES)
    assert found.kind == "distribution"
    assert words in found.message


def test_a_value_that_no_draw_gives_is_wrong():
    found = failure(dropout, lambda x, p: dropout(x, p) * (1 - p), EXAMPLE, **RATES)
    assert found.kind == "value"
    assert "only other possible value" in found.message


def test_a_seed_changes_from_call_to_call():
    def seeded(x, p, seed):
        return dropout_by(np.random.default_rng(seed).random)(x, p)

    example = (*EXAMPLE, 7)
    passed(seeded, lambda x, p, seed: seeded(x, p, seed + 99), example, **RATES)
    found = failure(seeded, lambda x, p, seed: seeded(x, p, seed // 2), example, **RATES)
    assert "calls are not independent" in found.message


@pytest.mark.slow
def test_it_holds_for_a_builder():
    def build(rows=8, width=32):
        return np.random.randn(rows, width).astype(np.float32), 0.25

    built.passed(dropout, dropout_by(fresh), build)
    report = built.check(dropout, dropout_by(lambda s: fresh(s) + 0.03), build, shrink_seconds=1)
    assert [found.kind for found in report.failures] == ["distribution"]


def test_it_holds_for_a_spec():
    @diffcheck.operator(x="rows n")
    def halved_at_random(x):
        return x * (np.random.rand(*x.shape) < 0.5)

    def keeping(share):
        return lambda x: np.where(fresh(x.shape) < share, x, 0).astype(x.dtype)

    options = {"dtypes": ["float32"], "examples": 25, "state_dir": None, "in_process": True}
    assert diffcheck.check(halved_at_random, keeping(0.5), **options).passed
    report = diffcheck.check(halved_at_random, keeping(0.51), shrink_seconds=0.5, **options)
    assert [found.kind for found in report.failures] == ["distribution"]


def torch_dropout(x, p):
    return functional.dropout(x, p)


def fused_dropout(saves_its_mask):
    def mask(like, p):
        return (torch.rand(like.shape) >= p) / (1 - p)

    class Dropout(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, p):
            ctx.p, ctx.mask = p, mask(x, p)
            return x * ctx.mask

        @staticmethod
        def backward(ctx, upstream):
            return upstream * (ctx.mask if saves_its_mask else mask(upstream, ctx.p)), None

    return Dropout.apply


def test_a_backward_must_use_its_forwards_mask():
    example = normal(8, 32, grad=True), 0.1
    passed(torch_dropout, fused_dropout(True), example)
    found = failure(torch_dropout, fused_dropout(False), example)
    assert found.message.startswith("its backward does not use its forward's mask")


@pytest.mark.slow
def test_a_module_in_training():
    passed(nn.Dropout(0.3), nn.Dropout(0.3), normal(8, 32))
    assert failure(nn.Dropout(0.3), nn.Dropout1d(0.3), normal(8, 32)).kind == "distribution"


@pytest.mark.slow
def test_at_a_production_size():
    def repeats_its_rows(x, p):
        return x * (torch.rand(1024, x.shape[1]) >= p)[torch.arange(len(x)) % 1024] / (1 - p)

    example, options = (normal(2048, 4096), 0.1), {"examples": 25, **RATES}
    passed(torch_dropout, fused_dropout(True), example, grad=False, **options)
    assert failure(torch_dropout, repeats_its_rows, example, **options).kind == "distribution"


@pytest.mark.slow
def test_a_key_in_jax():
    def keeping(more):
        return lambda key, x: x * jax.random.bernoulli(key, 0.75 + more, x.shape) / 0.75

    def by_uniform(key, x):
        return jax.numpy.where(jax.random.uniform(key, x.shape) >= 0.25, x / 0.75, 0)

    example = jax.random.key(0), jax.numpy.asarray(EXAMPLE[0])
    passed(keeping(0), by_uniform, example)
    assert failure(keeping(0), keeping(0.01), example, examples=25).kind == "distribution"


def rounded(x):
    return torch.floor(x + torch.rand_like(x))


@pytest.mark.slow
def test_stochastic_rounding_has_to_be_unbiased():
    def up_by(chance):
        return lambda x: x.floor() + (torch.rand(x.shape) < chance(x - x.floor()))

    example, options = 4 * normal(8, 32), {"max_abs": 100}
    passed(rounded, up_by(lambda rest: rest), example, **options)
    for chance in (torch.round, lambda rest: (rest > 0) / 2, lambda rest: (rest * 8).floor() / 8):
        assert failure(rounded, up_by(chance), example, **options).kind == "distribution"


def top_k_weights(logits, k):
    last = logits.topk(min(k, logits.shape[1])).values[:, -1:]
    return logits.double().masked_fill(logits < last, -torch.inf).softmax(-1)


def top_k_sample(logits, k):
    return top_k_weights(logits, k).multinomial(1)[:, 0]


def by_race(logits, k, noise=torch.Tensor.exponential_):
    weights = top_k_weights(logits, k)
    return (weights / noise(torch.empty_like(weights))).argmax(-1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "is_right"),
    [
        (by_race, True),
        (lambda logits, k: by_race(logits, k + 1), False),
        (lambda logits, k: by_race(logits, k, torch.Tensor.uniform_), False),
        (lambda logits, k: logits.argmax(-1), False),
    ],
    ids=["a race", "one too many", "uniform noise", "greedy"],
)
def test_a_sampler(kernel, is_right):
    report = check(top_k_sample, kernel, (normal(4, 16), 5), params={"k": [1, 2, 5]})
    assert report.passed if is_right else report.failures, str(report)


def test_a_reference_with_a_seed_of_its_own_is_an_error():
    def frozen(x):
        return x * (torch.rand(x.shape, generator=torch.Generator().manual_seed(0)) > 0.5)

    with pytest.raises(diffcheck.DiffcheckError, match="gives the same result in every call"):
        check(frozen, frozen, normal(8, 32))


def test_one_result_cannot_show_a_distribution():
    with pytest.raises(diffcheck.DiffcheckError, match=r"is random.*diffcheck\.check"):
        diffcheck.assert_matches(dropout, EXAMPLE, np.zeros_like(EXAMPLE[0]))


@pytest.mark.filterwarnings("error")
def test_cases_can_be_drawn_for_a_random_reference():
    count = itertools.count()

    @settings(max_examples=5)
    @given(diffcheck.strategies.cases(dropout, example=EXAMPLE))
    def draw(case):
        next(count)
        assert dropout(*case.args).shape == case.args[0].shape

    draw()
    assert next(count) == 5
