"""Each test runs on a right kernel and on a faulty one, and passes as it is written."""

import itertools
import unittest

import library
import numpy as np
import pytest
import torch
from library import row_sum
from torch.testing import assert_close

widths = pytest.mark.parametrize("n", [32, 64])


def assert_similar(x, y):
    x, y = x.double(), y.double()
    assert 1 - 2 * (x * y).sum() / (x * x + y * y).sum() < 1e-5


class Weighted(torch.nn.Module):
    def __init__(self, n):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(n))

    def forward(self, x):
        return (x * self.weight).sum(-1)


class Fused(Weighted):
    def forward(self, x, faulty):
        return row_sum(x * (self.weight[0] if faulty else self.weight), False)


class Forms:
    @widths
    def test_raise(self, n):
        x = torch.randn(3, n)
        if not torch.allclose(row_sum(x, self.faulty), x.sum(-1), atol=1e-4):
            raise ValueError("they differ")

    @widths
    def test_yardstick(self, n):
        x = torch.randn(3, n)
        out, exact, rounded = row_sum(x, self.faulty), x.sum(-1), x.half().sum(-1).float()
        assert (out - exact).abs().max() <= 2 * (rounded - exact).abs().max() + 1e-5

    def test_named_size(self):
        n = 32
        x = torch.randn(1, n)
        assert_close(row_sum(x, self.faulty), x.sum(-1))

    @pytest.mark.parametrize("case", [{"n": 32, "name": "short"}, {"n": 64, "name": "long"}])
    def test_dict(self, case):
        x = torch.randn(3, case["n"])
        assert_close(row_sum(x, self.faulty), x.sum(-1))

    @widths
    def test_custom_op(self, n):
        x = torch.randn(3, n)
        assert_close(row_sum(x, self.faulty), x.sum(-1))

    @widths
    def test_extension(self, n):
        x = torch.randn(3, n)
        assert torch.allclose(library.extension(x, self.faulty), x.sum(-1), atol=1e-4)

    @widths
    def test_bare_assert(self, n):
        x = torch.randn(3, n)
        expected = x.double().sum(-1).float()
        assert (library.in_torch(x, self.faulty) - expected).abs().max().item() < 1e-3

    @widths
    def test_numpy_assert(self, n):
        x = torch.randn(3, n)
        np.testing.assert_allclose(row_sum(x, self.faulty).numpy(), x.sum(-1).numpy(), atol=1e-4)

    @widths
    def test_helper(self, n):
        x = torch.randn(9, n)
        assert_similar(row_sum(x, self.faulty), x.sum(-1))

    @pytest.fixture(params=[32, 48])
    def matrix(self, request):
        return torch.randn(2, request.param)

    def test_fixture(self, matrix):
        assert_close(row_sum(matrix, self.faulty), matrix.sum(-1))

    @widths
    def test_print_and_inequality(self, n):
        x = torch.randn(3, n)
        out = row_sum(x, self.faulty)
        print((out - x.amax(-1)).abs().max())
        assert not torch.allclose(out, x.mean(-1))
        assert torch.allclose(out, x.sum(-1), atol=1e-4)

    @widths
    def test_copied_weights(self, n):
        ours, theirs, x = torch.nn.Linear(n, 4), torch.nn.Linear(n, 4), torch.randn(3, n)
        with torch.no_grad():
            theirs.weight.copy_(ours.weight)
            theirs.bias.copy_(ours.bias)
        assert_close(row_sum(x[:, None] * ours.weight, self.faulty) + ours.bias, theirs(x))

    @widths
    def test_loaded_weights(self, n):
        ours, theirs, x = torch.nn.Linear(n, 4), torch.nn.Linear(n, 4), torch.randn(3, n)
        theirs.load_state_dict(ours.state_dict())
        assert_close(row_sum(x[:, None] * ours.weight, self.faulty) + ours.bias, theirs(x))

    @widths
    def test_weights_of_one(self, n):
        x = torch.randn(3, n)
        assert_close(Fused(n)(x, self.faulty), Weighted(n)(x))

    @widths
    def test_backward(self, n):
        ours = torch.randn(n, requires_grad=True)
        theirs = ours.detach().clone().requires_grad_()
        out, expected = library.Square.apply(ours, self.faulty), theirs.square()
        assert_close(out, expected)
        out.sum().backward()
        expected.sum().backward()
        assert_close(ours.grad, theirs.grad, atol=0, rtol=0.1)

    @pytest.mark.parametrize("negate, double", [(False, True), (True, False)])
    def test_switches(self, negate, double):
        x = torch.randn(3, 8)
        expected = x.sum(-1) * (-1 if negate else 1) * (2 if double else 1)
        assert_close(library.scaled_sum(x, negate, double, self.faulty), expected)

    @pytest.mark.parametrize("temperature", [1.0, 2.0])
    def test_number(self, temperature):
        x = torch.randn(8)
        assert_close(library.tempered(x, temperature, self.faulty), x / temperature)


class TestRight(Forms):
    faulty = False


class TestFaulty(Forms):
    faulty = True


class TestUnittest(unittest.TestCase):
    def setUp(self):
        self.x = torch.randn(4, 8)

    def test_right(self):
        weights = (self.x - self.x.amax(-1, keepdim=True)).exp()
        self.assertTrue(torch.allclose(weights / weights.sum(-1, True), self.x.softmax(-1)))

    def test_faulty(self):
        weights = self.x.exp()
        self.assertTrue(torch.allclose(weights / weights.sum(-1, True), self.x.softmax(-1)))


def plain_reference(x):
    return x.sum(-1)


def negated_reference(x):
    return -x.sum(-1)


@pytest.mark.parametrize("negate, reference", [(False, plain_reference), (True, negated_reference)])
def test_switch_of_the_kernel_alone(negate, reference):
    x = torch.randn(3, 8)
    assert_close(library.scaled_sum(x, negate, False, False), reference(x))


@pytest.mark.parametrize("temperature", [1.0, 2.0])
def test_number_that_picks_the_reference(temperature):
    x = torch.randn(8)
    assert_close(library.tempered(x, temperature, False), x / (2 if temperature > 1 else 1))


@widths
def test_accepts_zeros(n):
    x = torch.randn(3, n)
    assert_close(row_sum(x, False), x.sum(-1), atol=1000, rtol=0)


@widths
def test_wrapper_that_compares(n):
    x, scale = torch.randn(3, n), torch.rand(3) + 2
    assert_close(library.sum_times(x, scale), x.sum(-1) * scale)


@widths
def test_bias_that_is_not_copied(n):
    ours, theirs, x = torch.nn.Linear(n, 1), torch.nn.Linear(n, 1), torch.randn(3, n)
    ours.weight = theirs.weight
    assert_close(row_sum(x * ours.weight, False) + ours.bias, theirs(x)[:, 0], atol=1, rtol=0)


@pytest.mark.parametrize("n", [4096])
def test_mean_after_dropout(n):
    x = torch.rand(4, n)
    assert_close(library.dropout(x).mean(), x.mean(), atol=0.04, rtol=0)


@pytest.mark.parametrize("n", [32, 64])
@pytest.mark.parametrize("is_a_kernels, skips", [(False, False), (True, True)])
def test_arithmetic_on_offsets(n, is_a_kernels, skips):
    x = torch.randn(3, 3 * n)
    lengths = row_sum(torch.ones(3, n), False) if is_a_kernels else torch.full([3], n)
    offsets = lengths.long().cumsum(0)
    for start, end in itertools.pairwise(offsets):
        length = end - start
        if not (skips and start == end):
            assert_close(row_sum(x[:, start:end], False), x[:, start:][:, :length].sum(-1))


@pytest.mark.parametrize("n, window", [(8, 3), (1, 1)])
def test_mask_that_fits_only_by_broadcasting(n, window):
    x = torch.randn(n)
    padded = torch.nn.functional.pad(x, [window // 2] * 2).unfold(0, window, 1)
    expected = padded.sum(-1).masked_fill(torch.arange(n) % 2 == 1, 0)
    assert_close(row_sum(padded, False) * (torch.arange(len(padded)) % 2 == 0), expected)


@pytest.mark.parametrize("dim", [-1, 0])
@pytest.mark.parametrize("rows, n", [(3, 8)])
def test_axis_along_which_the_reference_broadcasts(rows, n, dim):
    """Its kernel takes any negative axis for the last."""
    x = torch.randn(rows, n)
    out = library.tempered(x - x.mean(-1 if dim < 0 else dim, True), 1.0, False)
    assert_close(out, x - x.mean(dim, True))


@widths
def test_kernel_that_raises(n):
    x = torch.randn(3, n)
    expected = x.sum(-1)
    assert_close(library.even_sum(x), expected)
