"""A right kernel, with a row that takes more memory than a worker may."""

import os
import signal

import psutil
import pytest
import torch
from library import row_sum
from torch.testing import assert_close

from diffcheck.run import limits

LIMIT = psutil.Process().memory_info().rss + 2**30
limits.memory_limit = lambda case_bytes: LIMIT
PYTESTS_OWN = int(os.environ.setdefault("FIRST_TO_IMPORT", str(os.getpid())))


@pytest.mark.parametrize("n", [8, 12345])
def test_sum(n):
    if n == 12345 and os.getpid() != PYTESTS_OWN:
        _workspace = torch.ones(2**29)
        signal.pause()  # until the worker is stopped
    x = torch.randn(3, n)
    assert_close(row_sum(x, False), x.sum(-1))
