"""A kernel's own gradients are checked, though its example asks for none."""

import jax
import pytest
import torch

from tests.infer.calls import failure, normal, passed


def product(backward):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, table):
            ctx.save_for_backward(table)
            return x * table

        @staticmethod
        def backward(ctx, g):
            return backward(g, *ctx.saved_tensors), None

    return lambda x, table: Product.apply(x, table) + 0


def times(x, table):
    return x * table


EXAMPLE = normal(4, 8), normal(8)


def test_a_wrong_backward_fails():
    assert failure(times, product(lambda g, table: g), EXAMPLE).message.startswith("grad_x")


def test_an_input_that_it_gives_no_gradient_for_is_left_alone():
    result = passed(times, product(lambda g, table: g * table), EXAMPLE, examples=5)
    assert result.declaration.endswith('grad=["x"]')


def test_a_backward_that_says_it_is_absent_is_no_fault():
    def absent(g, table):
        raise NotImplementedError

    assert "grad=" not in passed(times, product(absent), EXAMPLE, examples=5).declaration


def test_plain_autograd_is_not_checked_unasked():
    assert "grad=" not in passed(times, times, EXAMPLE, examples=5).declaration


class Halved(torch.nn.Embedding):
    def forward(self, ids):
        return super().forward(ids) / 2 + super().forward(ids).detach() / 2


class ForwardOnly(torch.nn.Embedding):
    @torch.no_grad()
    def forward(self, ids):
        return super().forward(ids)


def test_a_modules_parameters_are_checked_unless_it_is_forward_only():
    reference, ids = torch.nn.Embedding(9, 4), torch.tensor([3, 3, 8])
    assert failure(reference, Halved(9, 4), ids).message.startswith("grad_weight")
    notes = passed(reference, ForwardOnly(9, 4), ids, examples=5).notes
    assert any("no gradient was checked" in note for note in notes)


@pytest.mark.parametrize("rule", ["vjp", "jvp"])
def test_a_wrong_rule_in_jax_fails(rule):
    kernel = getattr(jax, f"custom_{rule}")(lambda x: x * x)
    if rule == "vjp":
        kernel.defvjp(lambda x: (x * x, x), lambda x, g: (g * x,))
    else:
        kernel.defjvps(lambda tangent, out, x: tangent * x)
    example = jax.numpy.asarray(normal(3, 4).numpy())
    assert failure(lambda x: x * x, kernel, example, shrink_seconds=0.05).message.startswith("grad")
