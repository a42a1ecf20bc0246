"""Tests that crash, that fail as they are written, and that cannot be searched."""

import os
import signal

import pytest
import torch
from library import row_sum
from torch.testing import assert_close


def crashing(x):
    if x.shape[-1] % 2:
        os.kill(os.getpid(), signal.SIGKILL)
    return row_sum(x, False)


@pytest.mark.parametrize("n", [2, 4])
def test_crash(n):
    x = torch.randn(3, n)
    expected = x.sum(-1)
    assert_close(crashing(x), expected)


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("n", [32, 48, 64])
def test_after_the_crash(rows, n):
    x = torch.randn(rows, n)
    assert_close(row_sum(x, False), x.sum(-1))


@pytest.mark.parametrize("n", [32, 33])
def test_wrong_in_its_own_row(n):
    x = torch.rand(3, n) + 1
    assert_close(row_sum(x, True), x.sum(-1))


@pytest.mark.parametrize("n", [1, 2, 3])
def test_no_kernel(n):
    assert n < 3


def test_shape_alone():
    assert row_sum(torch.randn(3, 8), False).shape == (3,)


@pytest.mark.xfail(strict=True)
def test_expected_to_fail():
    x = torch.rand(3, 17) + 1
    assert_close(row_sum(x, True), x.sum(-1))


@pytest.mark.skip
def test_skipped():
    raise AssertionError
