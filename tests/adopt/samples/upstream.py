"""Tests whose upstream gradient is all ones. Each passes as it is written."""

import pytest
import torch
from library import row_sum
from torch.testing import assert_close


class Squares(torch.autograd.Function):
    """The faulty one reads only the first row's gradient."""

    @staticmethod
    def forward(context, x, faulty):
        context.save_for_backward(x)
        context.faulty = faulty
        return row_sum(x * x, False)

    @staticmethod
    def backward(context, gradient):
        rows = gradient[:1] if context.faulty else gradient
        return 2 * context.saved_tensors[0] * rows[..., None], None


class FusedSquares(Squares):
    """Its backward is a kernel too."""

    @staticmethod
    def backward(context, gradient):
        return row_sum(Squares.backward(context, gradient)[0][..., None], False), None


class Loss(torch.autograd.Function):
    """The faulty one returns what its forward has computed."""

    @staticmethod
    def forward(context, x, faulty):
        context.slope, context.faulty = row_sum(torch.stack([x, x], -1), False), faulty
        return row_sum((x * x).flatten(), False)

    @staticmethod
    def backward(context, gradient):
        return context.slope if context.faulty else context.slope * gradient, None


def make_pair(*shape):
    x = torch.randn(shape)
    return x.clone().requires_grad_(), x.clone().requires_grad_()


rows = pytest.mark.parametrize("rows", [3])


class Forms:
    @rows
    def test_ones(self, rows):
        x, y = make_pair(rows, 8)
        ours, theirs = Squares.apply(x, self.faulty), (y.double() ** 2).sum(-1)
        ours.backward(torch.ones_like(ours))
        theirs.backward(gradient=torch.ones(rows, dtype=torch.float64))
        assert_close(x.grad, y.grad)

    @rows
    def test_sum(self, rows):
        x, y = make_pair(rows, 8)
        Squares.apply(x, self.faulty).sum().backward()
        (y * y).sum(-1).sum().backward()
        assert_close(x.grad, y.grad)

    @rows
    def test_grad_of_a_mean(self, rows):
        x, _ = make_pair(rows, 8)
        with torch.device("cpu"):
            (ours,) = torch.autograd.grad(Squares.apply(x, self.faulty).mean(), x)
            assert_close(ours, *torch.autograd.grad((x * x).sum(-1).mean(), x))

    @rows
    def test_sum_of_sums(self, rows):
        x, y = make_pair(rows, 8)
        (x.sum() - 2 * Squares.apply(x, self.faulty).sum()).backward()
        (y.sum() - 2 * (y * y).sum(-1).sum()).backward()
        assert_close(x.grad, y.grad)

    @rows
    def test_cast_sum(self, rows):
        x, y = make_pair(rows, 8)
        FusedSquares.apply(x, self.faulty).sum().double().backward()
        FusedSquares.apply(y, False).sum().backward()
        assert_close(x.grad, y.grad)

    @rows
    def test_loss(self, rows):
        x, y = make_pair(rows, 8)
        Loss.apply(x, self.faulty).backward()
        (y * y).sum().backward()
        assert_close(x.grad, y.grad)


class TestRight(Forms):
    faulty = False

    @rows
    def test_formula(self, rows):
        x, _ = make_pair(rows, 8)
        Squares.apply(x, False).sum().backward()
        assert_close(x.grad, 2 * x.detach())

    @rows
    def test_kernel_for_ones(self, rows):
        x, y = make_pair(rows, 8)
        (y * y).sum().backward()
        assert_close(row_sum(torch.stack([x, x], -1).detach(), False), y.grad)

    @rows
    def test_sum_against_ones(self, rows):
        x, y = make_pair(rows, 8)
        FusedSquares.apply(x, False).backward(torch.ones(rows))
        FusedSquares.apply(y, False).sum().backward()
        assert_close(x.grad, y.grad)

    @rows
    def test_axes_in_another_order(self, rows):
        x, y = make_pair(rows, rows, 8)
        Squares.apply(x, False).sum().backward()
        (y * y).sum(-1).T.sum().backward()
        assert_close(x.grad, y.grad)


class TestFaulty(Forms):
    faulty = True
