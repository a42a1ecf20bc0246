"""A kernel that crashes the interpreter on an odd size."""

import os
import signal

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def double(x, out, N: tl.constexpr):
    if N % 2:
        os.kill(os.getpid(), signal.SIGKILL)
    places = tl.arange(0, 8)
    tl.store(out + places, 2 * tl.load(x + places, places < N), places < N)


def launch(x):
    out = torch.empty_like(x)
    double[(1,)](x, out, len(x))
    return out


def of_pairs(x):
    assert len(x) % 2 == 0
    return x * 2


@pytest.mark.parametrize("n", [2, 4])
def test_ruled_out_by_the_reference(n):
    x = torch.randn(n)
    torch.testing.assert_close(launch(x), of_pairs(x))


@pytest.mark.parametrize("n", [2, 4])
def test_allowed(n):
    x = torch.randn(n)
    out = launch(x)
    assert not out.isnan().any()
    torch.testing.assert_close(out, x * 2)
