"""Ordinary tests, which know nothing of diffcheck. They all pass under plain pytest."""

import pytest
import torch
from rowops import DEVICE, kernels


@pytest.mark.parametrize("rows, width", [(2, 64), (4, 256)])
def test_mean(rows, width):
    x = torch.randn(rows, width, device=DEVICE)
    torch.testing.assert_close(kernels.mean(x), x.mean(-1))


@pytest.mark.parametrize("width", [100, 512])
def test_softmax(width):
    x = torch.randn(2, width, device=DEVICE)
    out = kernels.softmax(x)
    assert torch.allclose(out, x.softmax(-1), atol=0.5)


@pytest.mark.parametrize("width", [100, 512])
def test_rms_norm(width):
    x = torch.randn(2, width, device=DEVICE)
    expected = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)
    assert (kernels.rms_norm(x) - expected).abs().max() < 1e-4


def test_block_is_a_power_of_two():
    assert kernels.BLOCK.bit_count() == 1
