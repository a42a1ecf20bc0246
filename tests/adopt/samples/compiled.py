"""The same function compiled and not. The faulty one takes another path when it is compiled."""

import pytest
import torch

widths = pytest.mark.parametrize("n", [8, 16])


def right(x):
    return x.sum(-1)


def faulty(x):
    kept = torch.arange(x.shape[-1]) < 16
    return (x * kept if torch.compiler.is_compiling() else x).sum(-1)


@widths
def test_right(n):
    x = torch.randn(3, n)
    torch.testing.assert_close(torch.compile(right, dynamic=True)(x), right(x))


@widths
def test_faulty(n):
    x = torch.randn(3, n)
    torch.testing.assert_close(torch.compile(faulty, dynamic=True)(x), faulty(x))
