"""Right kernels, in tests that plain pytest does not pass."""

import warnings

import pytest
import torch
from library import row_sum
from torch.testing import assert_close

pytestmark = pytest.mark.parametrize("n", [32])


@pytest.fixture
def leak():
    yield
    raise AssertionError("it leaks")


@pytest.fixture(scope="module")
def wider_leak():
    yield
    raise AssertionError("it leaks")


def check_sums(n):
    x = torch.randn(3, n)
    assert_close(row_sum(x, False), x.sum(-1))


def test_teardown(n, leak):
    check_sums(n)


@pytest.mark.filterwarnings("error")
def test_warning(n):
    check_sums(n)
    warnings.warn("it is deprecated", stacklevel=1)


def test_wider_teardown(n, wider_leak):
    check_sums(n)
