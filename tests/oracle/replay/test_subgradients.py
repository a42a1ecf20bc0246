"""Gradients at kinks and ties, from NaN, and through what the reference detaches."""

import math

import pytest
import torch
from torch.nn import functional

from diffcheck import assert_matches
from tests.infer.calls import normal
from tests.kernels import rejects
from tests.oracle.replay.judging import holds


def whole(*shape, dtype=torch.float32):
    return normal(*shape).round().to(dtype).requires_grad_()


def zeros(*shape):
    return torch.zeros(*shape, requires_grad=True)


def slope_at_zero(slope):
    return lambda x: x.relu() + slope * x * (x == 0)


def maximum_with_shares(shares):
    def kernel(x):
        top = x.detach().amax(-1, keepdim=True)
        return top[..., 0] + ((x - x.detach()) * shares(x == top)).sum(-1)

    return kernel


def row_maximum(x):
    return x.amax(-1)


def first_maximum(x):
    return x.max(-1).values


def pool(x):
    return functional.max_pool2d(x, 3, 2)


def pool_by_windows(x):
    return x.unfold(2, 3, 2).unfold(3, 3, 2).amax((-2, -1))


def layer(activation):
    return lambda x, w, b: activation(x @ w + b) @ w.T


second_maximum = maximum_with_shares(
    lambda tied: tied & (tied.cumsum(-1) == tied.sum(-1, True).clamp(max=2))
)
TWINS = {
    "relu": (torch.relu, lambda x: x.clamp(min=0), whole(8, 16)),
    "in bfloat16": (torch.relu, slope_at_zero(0.5), whole(8, 16, dtype=torch.bfloat16)),
    "in float64": (torch.relu, slope_at_zero(0.3), whole(8, 16, dtype=torch.float64)),
    "abs": (torch.abs, lambda x: torch.where(x >= 0, x, -x), whole(8, 16)),
    "leaky": (functional.leaky_relu, lambda x: torch.maximum(x, 0.01 * x), whole(8, 16)),
    "hardtanh": (functional.hardtanh, lambda x: x.clamp(-1, 1), whole(8, 16)),
    "two inputs": (torch.maximum, lambda a, b: torch.where(a > b, a, b), whole(8, 6), whole(6)),
    "amax": (row_maximum, first_maximum, whole(8, 40)),
    "a middle one": (row_maximum, second_maximum, zeros(3, 200)),
    "max": (first_maximum, row_maximum, whole(8, 40)),
    "pool": (pool, pool_by_windows, whole(2, 3, 9, 9)),
    "flat pool": (pool, pool_by_windows, zeros(2, 3, 9, 9)),
    "relu and pool": (
        lambda x: pool(x.relu()),
        lambda x: pool_by_windows(x.clamp(min=0)),
        whole(2, 3, 9, 9).detach().clamp(max=0).requires_grad_(),
    ),
    "norm": (lambda x: x.norm(dim=-1), lambda x: x.norm(dim=-1) + 0.6 * x[:, 2], zeros(3, 4)),
    "a layer of zeros": (
        layer(torch.relu),
        layer(lambda y: y.clamp(min=0)),
        *(zeros(50, 8), normal(8, 30, grad=True), zeros(30)),
    ),
    "a summed gradient": (
        lambda x, s: functional.hardtanh(x) * s,
        lambda x, s: x.clamp(-1, 1) * s,
        *(whole(30, 8), whole(8)),
    ),
}


@pytest.mark.parametrize("name", TWINS)
def test_any_subgradient_is_right(name):
    one, other, *example = TWINS[name]
    assert holds(one, other, tuple(example))
    assert holds(other, one, tuple(example))


@pytest.mark.parametrize(
    ("reference", "kernel"),
    [
        (torch.relu, slope_at_zero(1.05)),
        (torch.relu, slope_at_zero(-0.05)),
        (torch.relu, lambda x: x.clamp(min=0) + 0.01 * (x - x.detach()) * (x > 0)),
        (row_maximum, maximum_with_shares(lambda tied: tied)),
        (first_maximum, maximum_with_shares(lambda tied: tied)),
        (row_maximum, maximum_with_shares(lambda tied: tied & (tied.sum(-1, True) == 1))),
    ],
)
def test_what_is_no_subgradient_fails(reference, kernel):
    assert not holds(reference, kernel, (whole(8, 40),))


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_the_gradient_of_a_clipped_objective_is_judged_sharply(framework):
    """Where nothing is clipped, the two terms tie, and either gives the same gradient."""
    library = torch if framework == "torch" else pytest.importorskip("jax.numpy")

    def loss(x, advantage):
        ratio = library.exp(0.1 * x)
        return -library.minimum(ratio * advantage, library.clip(ratio, 0.8, 1.4) * advantage)

    example = normal(8, 8), normal(8, 1)
    if framework == "jax":
        example = tuple(library.asarray(x.numpy()) for x in example)
    assert holds(loss, loss, example, sharp=True, grad=["x"])


def masked_softmax(x, keep):
    return x.masked_fill(~keep, -math.inf).softmax(-1)


@pytest.mark.parametrize("leak", [0, 0.01])
def test_a_nan_result_excuses_its_own_gradient_only(leak):
    def kernel(x, keep):
        return (x + torch.where(keep, 0, -math.inf)).softmax(-1) + leak * (x - x.detach())

    example = normal(3, 8, grad=True), torch.arange(8) < torch.tensor([[8], [0], [3]])
    assert holds(masked_softmax, kernel, example) == (not leak)


def test_a_detached_result_has_no_gradient():
    def reference(x):
        return x * 2, x.detach().sum(-1)

    example = (normal(4, 8, grad=True),)
    assert holds(reference, lambda x: (x + x, x.sum(-1).detach()), example)
    assert not holds(reference, lambda x: (x + x, x.sum(-1)), example)


def cached_attention(q, k, v, used):
    scores = (q @ k.T).masked_fill(~used, -math.inf)
    return scores.softmax(-1) @ torch.where(used[:, None], v, 0)


@pytest.mark.parametrize(
    "reference",
    [
        cached_attention,
        lambda q, k, v, used: functional.scaled_dot_product_attention(q, k[used], v[used]),
        lambda q, k, v, used: (q @ (k.exp() * v.tanh()).T)[:, :5].cumsum(1),
        lambda q, k, v, used: torch.fft.rfft(k)[used].abs(),
        lambda q, k, v, used: functional.embedding_bag(used.nonzero().T, k),
        lambda q, k, v, used: torch.linalg.inv(k.view(-1, 2, 2) + 4 * torch.eye(2))[:5],
        lambda q, k, v, used: torch.where(used, k.topk(2).values.prod(1), 0),
    ],
)
def test_nan_in_what_is_ignored_costs_no_sharpness(reference):
    q, k, v, used = normal(3, 4), normal(8, 4), normal(8, 4).flip(0), torch.arange(8) < 5
    result = reference(q, k, v, used)
    k[5:], v[5:] = math.nan, math.nan
    assert_matches(reference, (q, k, v, used), result)
    for place in range(0, result.numel(), 4):
        wrong = result.flatten().index_add(0, torch.tensor([place]), torch.tensor([0.01]))
        assert rejects(reference, (q, k, v, used), wrong.view_as(result))
