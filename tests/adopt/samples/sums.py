"""One faulty kernel, until FAULTY is changed."""

import pytest
import torch
from library import row_sum

FAULTY = True


@pytest.mark.parametrize("rows, n", [(2, 32), (4, 64)])
def test_sum(rows, n):
    x = torch.randn(rows, n)
    torch.testing.assert_close(row_sum(x, FAULTY), x.sum(-1))
