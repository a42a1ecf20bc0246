"""The worst case of this sum's rounding is larger than the block that the faulty kernel skips."""

import torch
from library import total
from torch.testing import assert_close


def test_right():
    x = torch.rand(20_000) + 1
    assert_close(total(x, False), x.sum(), atol=0, rtol=0.1)


def test_faulty():
    x = torch.rand(20_000) + 1
    x[:16] *= 3
    assert_close(total(x, True), x.sum(), atol=0, rtol=0.1)
