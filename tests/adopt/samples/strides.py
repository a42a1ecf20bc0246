"""Kernels that read by address, behind wrappers that take more or less care of layouts."""

import pytest
import torch
import triton
import triton.language as tl
from torch.testing import assert_close


@triton.jit
def multiply(x, y, out, n, BLOCK: tl.constexpr):
    places = tl.arange(0, BLOCK)
    product = tl.load(x + places, places < n) * tl.load(y + places, places < n)
    tl.store(out + places, product, places < n)


def plain(x, y):
    out = torch.empty(x.shape)
    multiply[(1,)](x, y, out, x.numel(), triton.next_power_of_2(x.numel()))
    return out


def careful(x, y):
    return plain(x.contiguous(), y.contiguous())


def forgetful(x, y):
    return plain(x.contiguous(), y)


def refusing(x, y):
    assert y.is_contiguous()
    return plain(x.contiguous(), y)


def with_unit_steps(x, y):
    return plain(*(each if each.stride(-1) == 1 else each.contiguous() for each in (x, y)))


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return plain(x, x)

    @staticmethod
    def backward(context, gradient):
        return 2 * plain(context.saved_tensors[0], gradient)


class CarefulSquare(Square):
    @staticmethod
    def backward(context, gradient):
        return 2 * careful(context.saved_tensors[0], gradient)


def check(kernel):
    x, y = torch.randn(3, 5), torch.randn(3, 5) * 0.5
    assert_close(kernel(x.clone(), y.clone()), x * y)


def check_gradient(function):
    x, gradient = torch.randn(7, requires_grad=True), torch.randn(7)
    (ours,) = torch.autograd.grad(function.apply(x), x, gradient)
    assert_close(ours, torch.autograd.grad(x * x, x, gradient)[0])


def test_careful():
    check(careful)


def test_refusing():
    check(refusing)


def test_forgetful():
    check(forgetful)


def test_row_pitch():
    check(with_unit_steps)


def test_for_contiguous_input():
    check(plain)


def test_made_contiguous_by_the_test():
    x, y = torch.randn(3, 5), torch.randn(3, 5)
    assert_close(forgetful(x, y.contiguous()), x * y)


def test_launched_by_the_test():
    x, y, out = torch.randn(3, 5), torch.randn(3, 5), torch.empty(3, 5)
    multiply[(1,)](x, y, out, 15, 16)
    assert_close(out, careful(x, y))


@pytest.mark.parametrize("rows", [3])
def test_viewed_by_the_test(rows):
    x, y = torch.randn(rows, 5), torch.randn(rows, 5)
    assert_close(careful(x, y).view(-1), x.view(-1) * y.view(-1))


def test_careless_kernel_before_a_careful_one():
    x, y = torch.randn(3, 5), torch.randn(3, 5)
    assert_close(careful(plain(x, x), y), x * x * y)


def into(out, x, y):
    multiply[(1,)](x.contiguous(), y, out, x.numel(), 16)
    return out


def test_written_over():
    x, cache = torch.randn(3, 5), torch.randn(3, 5)
    assert_close(into(cache.clone(), x, torch.ones(3, 5)), x * 1)


@torch.library.custom_op("samples::store", mutates_args=["cache"])
def store(cache: torch.Tensor, x: torch.Tensor) -> None:
    cache.as_strided((x.numel(),), (1,)).copy_(x.flatten())


def store_contiguous(cache, x):
    store(cache, x.contiguous())


def test_written_over_by_an_op():
    x, cache = torch.randn(3, 5), torch.randn(3, 5)
    store_contiguous(cache, x)
    assert_close(cache, x * 1)


def square_in_place(x):
    x = x.contiguous()
    multiply[(1,)](x, x, x, x.numel(), 16)


def test_in_place():
    x = torch.randn(3, 5)
    expected = x * x
    square_in_place(x)
    assert_close(x, expected)


def test_out_like_an_input():
    x = torch.randn(3, 5)
    assert_close(into(torch.empty_like(x), x, torch.ones(3, 5)), x * 1)


def test_column_major():
    x, y = torch.randn(3, 5), torch.randn(3, 5).t()
    assert_close(forgetful(x, y), x * y.t())


def test_gradient():
    check_gradient(Square)


def test_careful_gradient():
    check_gradient(CarefulSquare)
