"""A right sparsemax. An element that lies on the threshold counts as kept in its backward."""

import pytest
import torch
from library import row_sum
from torch.testing import assert_close


def threshold(x):
    ordered = x.sort(-1, descending=True).values
    kept = 1 + torch.arange(1, x.shape[-1] + 1, dtype=x.dtype) * ordered > ordered.cumsum(-1)
    return ((ordered * kept).sum(-1, True) - 1) / kept.sum(-1, True)


def sparsemax(x):
    return (x - threshold(x)).clamp(min=0)


class Sparsemax(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.kept = x.double() >= threshold(x.double())
        return row_sum(sparsemax(x.double()).float()[..., None], False)

    @staticmethod
    def backward(context, gradient):
        kept = context.kept
        return kept * (gradient - (gradient * kept).sum(-1, True) / kept.sum(-1, True))


@pytest.mark.parametrize("rows", [4])
def test_sparsemax(rows):
    x, upstream = torch.randn(rows, 30, requires_grad=True), torch.randn(rows, 30)
    (ours,) = torch.autograd.grad(Sparsemax.apply(x), x, upstream)
    (expected,) = torch.autograd.grad(sparsemax(x), x, upstream)
    assert_close(ours, expected)
