"""Gradients, and classes that `init` constructs for each case."""

import jax
import pytest
import torch
from torch import nn

import diffcheck
from tests.builders.calls import check, failure, passed

SMALL = {"n": range(1, 40), "width": range(1, 40)}


def rows(n=4, width=8):
    return torch.randn(n, width)


class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * self.weight


class Fused(Norm):
    def forward(self, x):
        return nn.functional.rms_norm(x, self.weight.shape, self.weight, 1e-6)


class FirstTile(Norm):
    def forward(self, x):
        return x * (x[:, :16].square().mean(-1, keepdim=True) + 1e-6).rsqrt() * self.weight


class Unweighted(Norm):
    def forward(self, x):
        return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()


def scale_with(reach):
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(x, weight)
            return x * weight

        @staticmethod
        def backward(ctx, g):
            x, weight = ctx.saved_tensors
            return g * weight, (g * x)[:reach].sum(0)

    return Scale.apply


@pytest.mark.slow
def test_a_kernels_own_backward_is_checked_unasked():
    def build(n=4, width=8):
        return rows(n, width), torch.randn(width)

    def scale(x, weight):
        return x * weight

    passed(scale, scale_with(None), build, dims=SMALL, examples=12)
    found = failure(scale, scale_with(8), build, dims=SMALL)
    assert found.message.startswith("grad_weight")
    assert found.parameters == {"n": "9", "width": "1"}
    passed(scale, scale_with(8), build, dims=SMALL, grad=False, examples=12)


@pytest.mark.slow
def test_a_custom_vjp_is_checked():
    @jax.custom_vjp
    def square(x):
        return x * x

    square.defvjp(lambda x: (x * x, x), lambda x, g: ((2 * x * g).at[4:].set(0),))
    found = failure(lambda x: x * x, square, lambda n=3: jax.random.normal(jax.random.key(0), (n,)))
    assert found.message.startswith("grad_x")
    assert found.parameters == {"n": "5"}


@pytest.mark.parametrize("init", [lambda width: (width,), lambda width: {"width": width}])
def test_init_constructs_both_classes_at_each_size(init):
    result = passed(Norm, Fused, rows, init=init, dims=SMALL, examples=12)
    assert result.coverage["sizes"]["width"]["distinct"] > 2
    assert "grad_weight" in result.coverage["outputs"]


def test_a_module_fails_at_the_least_width():
    found = failure(Norm, FirstTile, rows, init=lambda width: (width,), dims=SMALL, grad=False)
    assert found.parameters == {"n": "1", "width": "17"}


def test_weights_that_start_as_ones_are_redrawn():
    found = failure(Norm, Unweighted, rows, init=lambda width: (width,), dims=SMALL, grad=False)
    assert found.parameters == {"n": "1", "width": "1"}


@pytest.mark.parametrize(
    ("init", "message"),
    [
        (lambda width: (width, 3), "init does not fit: Norm(8, 3) raised TypeError"),
        (lambda width: {"size": width}, "init does not fit: Norm(size=8) raised TypeError"),
        (lambda width: (width + 1,), "for which init gives Norm(9), the reference Norm raised"),
        (lambda wide: (wide,), "init takes its values by name: unknown name 'wide'"),
        (lambda width: 1 / 0, "init raised ZeroDivisionError"),
        (None, "Norm is a class: pass an instance of it, or init="),
    ],
)
def test_an_init_that_does_not_fit_gets_one_error(init, message):
    with pytest.raises(diffcheck.DiffcheckError) as raised:
        check(Norm, Fused, rows, init=init)
    assert message in str(raised.value).splitlines()[0]


def test_init_needs_classes_and_a_builder():
    with pytest.raises(diffcheck.DiffcheckError, match="pass the classes themselves"):
        check(Norm(8), Fused(8), rows, init=lambda width: (width,))
    with pytest.raises(diffcheck.DiffcheckError, match="init= needs build="):
        diffcheck.check(Norm, Fused, example=rows, init=lambda width: (width,))
