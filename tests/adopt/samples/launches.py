"""Triton kernels in the interpreter. Every test passes as it is written."""

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def double(x, out, n, stored, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + places, 2 * tl.load(x + places, places < n), places < stored)


@triton.jit
def double_in_one_block(x, out, n, BLOCK: tl.constexpr):
    places = tl.arange(0, BLOCK)
    tl.store(out + places, 2 * tl.load(x + places, places < n), places < n)


def tuned(*blocks):
    """The first config is the fastest."""
    calls = []

    def bench(call, quantiles=None):
        calls.append(call)
        return [len(calls)] * 3

    configs = [triton.Config({"BLOCK": block}) for block in blocks]
    return triton.autotune(configs, key=[], do_bench=bench)(double_in_one_block)


def launch(x, stored):
    out = torch.empty_like(x)
    double[(triton.cdiv(len(x), 64),)](x, out, len(x), stored, 64)
    return out


def launch_tuned(kernel, x):
    out = torch.empty_like(x)
    kernel[(1,)](x, out, len(x))
    return out


sizes = pytest.mark.parametrize("n", [64, 128])
right_configs, one_too_small = tuned(64, 32), tuned(64, 16)


@sizes
def test_right(n):
    x = torch.randn(n)
    torch.testing.assert_close(launch(x, n), x * 2)


@sizes
def test_stray_write(n):
    x = torch.randn(n)
    torch.testing.assert_close(launch(x, n + n % 2), x * 2)


@sizes
def test_unwritten(n):
    x = torch.randn(n)
    torch.testing.assert_close(launch(x, n - n % 2), x * 2)


def test_right_configs():
    x = torch.randn(32)
    torch.testing.assert_close(launch_tuned(right_configs, x), x * 2)


def test_bad_config():
    x = torch.randn(32)
    torch.testing.assert_close(launch_tuned(one_too_small, x), x * 2)


@triton.jit
def scaled(x, out, n, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + places, tl.load(x + places, places < n).to(tl.float32) * 0.317, places < n)


def launch_scaled(x):
    out = torch.empty_like(x)
    scaled[(triton.cdiv(len(x), 1024),)](x, out, len(x), 1024)
    return out


def test_right_in_bfloat16():
    x = torch.randn(4096, dtype=torch.bfloat16)
    torch.testing.assert_close(launch_scaled(x), x * 0.317)
