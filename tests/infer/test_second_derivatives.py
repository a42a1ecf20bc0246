"""grad_order=2."""

import jax
import jax.numpy as jnp
import pytest
import torch

import diffcheck
from tests.builders import calls as built
from tests.infer.calls import check, failure, normal, passed

EXAMPLE = normal(4, 8, grad=True)


def sine(slope=torch.cos, decorator=lambda backward: backward):
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin()

        @staticmethod
        @decorator
        def backward(ctx, upstream):
            return upstream * slope(*ctx.saved_tensors)

    return Sine.apply


def reference(x):
    return x.sin()


def detached_slope(x):
    return x.detach().cos()


def test_both_second_derivatives_are_judged():
    result = passed(reference, sine(), EXAMPLE, grad_order=2)
    assert list(result.coverage["outputs"]) == ["out", "grad_x", "grad2_x", "grad2_grad_out"]


def test_a_detached_slope_fails_only_at_the_second_order():
    passed(reference, sine(detached_slope), EXAMPLE)
    found = failure(reference, sine(detached_slope), EXAMPLE, grad_order=2)
    assert found.message.startswith("grad2_x[")


def test_a_backward_that_has_no_derivative_fails():
    once = sine(decorator=torch.autograd.function.once_differentiable)
    assert not check(reference, once, EXAMPLE, grad_order=2).passed


def test_it_holds_for_a_builder():
    def build(n=8):
        return torch.randn(n, requires_grad=True)

    built.passed(reference, sine(), build, grad_order=2)
    found = built.failure(reference, sine(detached_slope), build, grad_order=2)
    assert found.message.startswith("grad2_x[")


@pytest.mark.slow
def test_it_holds_in_jax():
    def with_slope(slope):
        kernel = jax.custom_vjp(lambda x: jnp.sin(x))
        kernel.defvjp(lambda x: (jnp.sin(x), x), lambda x, upstream: (upstream * slope(x),))
        return kernel

    x, stopped = jnp.asarray(normal(4, 8).numpy()), lambda x: jax.lax.stop_gradient(jnp.cos(x))
    passed(lambda x: jnp.sin(x), with_slope(jnp.cos), x, grad_order=2)
    found = failure(lambda x: jnp.sin(x), with_slope(stopped), x, grad_order=2)
    assert found.message.startswith("grad2_x[")


@pytest.mark.parametrize(
    ("example", "options", "message"),
    [
        (EXAMPLE, {"grad_order": 3}, "must be 1 or 2"),
        (EXAMPLE, {"grad_order": 2, "grad": False}, "does not go with grad=False"),
        (normal(8).numpy(), {"grad_order": 2}, "torch or JAX"),
    ],
)
def test_where_it_does_not_apply_the_error_says_why(example, options, message):
    with pytest.raises(diffcheck.DiffcheckError, match=message):
        check(lambda x: x * x, lambda x: x * x, example, **options)


def test_a_spec_has_no_derivatives():
    with pytest.raises(diffcheck.DiffcheckError, match="torch or JAX"):
        diffcheck.check("softmax", lambda x: x, grad_order=2)
