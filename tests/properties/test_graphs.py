"""What needs no GPU of cuda_graph. tests/gpu has the rest."""

import numpy as np
import pytest
import torch

import diffcheck
from tests.infer.calls import check, failure, normal, passed


def combined(x, y):
    return x + 2 * y


PAIR = normal(6, 32), normal(6, 32).flip(0)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_gpu_it_is_a_skip():
    report = check(combined, combined, PAIR, cuda_graph=True)
    assert not report.passed
    assert report.results[0].status == "skipped"
    assert "cuda_graph" in report.results[0].reason


@pytest.mark.parametrize(
    ("example", "given", "message"),
    [((np.ones(3),) * 2, True, "needs a torch kernel, not a numpy one"), (PAIR, "yes", "True or")],
)
def test_where_it_does_not_apply_the_error_says_why(example, given, message):
    with pytest.raises(diffcheck.DiffcheckError, match=message):
        check(combined, combined, example, cuda_graph=given)


@pytest.mark.slow
def test_a_stale_flag_under_a_graph_of_the_kernels_own_is_found():
    def replayed(resets):
        ready = {}  # one workspace for each captured shape

        def kernel(x, y):
            if resets or y.shape not in ready:
                ready[y.shape] = 2 * y
            return x + ready[y.shape]

        return kernel

    passed(combined, replayed(True), PAIR)
    assert failure(combined, replayed(False), PAIR, in_process=False).kind == "stateful"
