"""Tests that give each sequence the same positions. Each passes as it is written."""

import pytest
import torch
from library import row_sum
from torch.testing import assert_close

sizes = pytest.mark.parametrize("batch, n", [(2, 8)])


@torch.library.custom_op("samples::embedded", mutates_args=())
def embedded(x: torch.Tensor, table: torch.Tensor, at: torch.Tensor, faulty: bool) -> torch.Tensor:
    """The faulty one reads only the first sequence's positions."""
    return x + table[at[:1] if faulty else at]


@torch.library.custom_op("samples::doubled", mutates_args=())
def doubled(x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
    """Padding is left as it is."""
    return torch.where(torch.arange(x.shape[1]) < lengths[:, None], 2 * x, x)


class Forms:
    @sizes
    def test_expand(self, batch, n):
        x, table = torch.randn(batch, n), torch.randn(n)
        at = torch.arange(n).unsqueeze(0).expand(batch, -1)
        assert_close(embedded(x, table, at, self.faulty), x + table[at])

    @sizes
    def test_repeat(self, batch, n):
        x, table = torch.randn(batch, n), torch.randn(n)
        at = torch.arange(n).int().repeat(batch, 1)
        assert_close(embedded(x, table, at, self.faulty), x + table[at])


class TestRight(Forms):
    faulty = False

    @sizes
    def test_mask_on_both_sides(self, batch, n):
        x, lengths = torch.randn(batch, n), torch.randint(1, n + 1, [batch])
        mask = torch.arange(n).expand(batch, n) < lengths[:, None]
        assert_close(doubled(x, lengths) * mask, 2 * x * mask)

    @sizes
    def test_reference_that_counts_on_them(self, batch, n):
        x, table = torch.randn(batch, n), torch.randn(n)
        assert_close(embedded(x, table, torch.arange(n).expand(batch, n), False), x + table)

    @sizes
    def test_kernel_that_counts_on_them(self, batch, n):
        x = torch.randn(batch, n)
        at = torch.arange(n).expand(batch, n)
        assert_close(row_sum(x * torch.arange(n), False), (x * at).sum(-1))


class TestFaulty(Forms):
    faulty = True
