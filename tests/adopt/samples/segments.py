"""Kernels over segments. No row has an empty one."""

import itertools

import pytest
import torch
from torch.testing import assert_close


@torch.library.custom_op("samples::segment_sums", mutates_args=())
def segment_sums(x: torch.Tensor, offsets: list[int], faulty: bool) -> torch.Tensor:
    out = torch.empty(len(offsets) - 1)
    for place, (start, end) in enumerate(itertools.pairwise(offsets)):
        if end > start or not faulty:
            out[place] = x[start:end].sum()
    return out


@torch.library.custom_op("samples::attend", mutates_args=())
def attend(x: torch.Tensor, offsets: list[int]) -> torch.Tensor:
    parts = (x[start:end].double() for start, end in itertools.pairwise(offsets))
    weighted = ((part, (part - part.logsumexp(0)).exp()) for part in parts)
    return torch.stack([(part * w).sum() / w.sum() for part, w in weighted]).float()


each_row = pytest.mark.parametrize("offsets", [[0, 15, 40], [0, 8, 16, 64]])


def check_sums(offsets, faulty):
    x = torch.randn(offsets[-1])
    sums = [x[start:end].sum() for start, end in itertools.pairwise(offsets)]
    assert_close(segment_sums(x, offsets, faulty), torch.stack(sums))


@each_row
def test_right(offsets):
    check_sums(offsets, False)


@each_row
def test_faulty(offsets):
    check_sums(offsets, True)


@each_row
def test_attention(offsets):
    x = torch.randn(offsets[-1])
    parts = [x[start:end] for start, end in itertools.pairwise(offsets)]
    assert_close(attend(x, offsets), torch.stack([part.softmax(0) @ part for part in parts]))


@each_row
def test_reference_for_full_segments(offsets):
    x = torch.randn(offsets[-1], dtype=torch.float64)
    totals = x.cumsum(0)[torch.tensor(offsets[1:]) - 1].float()
    assert_close(segment_sums(x.float(), offsets, False).cumsum(0), totals, atol=1e-4, rtol=0)
