"""Running past the time limit at a large size is a hang only if half that size is quick."""

import numpy as np
import pytest

import diffcheck
from diffcheck.executor.slow_sizes import SlowSizes
from diffcheck.generate.domain import Domain


def case_at(n):
    return diffcheck.Case("double", "float32", {"n": n}, {"x": np.zeros(n, "f")})


@pytest.fixture
def slow():
    operator = diffcheck.operator(x="n")(lambda x: 2 * x)
    operator.example = case_at(16)
    return SlowSizes(Domain(operator))


def test_a_cost_that_grows_smoothly_leaves_those_sizes_out(slow):
    def timer(case):
        share = (case.sizes["n"] / 3000) ** 2
        return share if share < 1 else None

    assert slow.explains(case_at(8192), timer) == "it is too slow from n=2,048 on"
    assert slow.rules_out(case_at(4000))
    assert not slow.rules_out(case_at(2000))


@pytest.mark.parametrize("hangs_from", [1, 1500, 8192])
def test_a_hang_stays_one(slow, hangs_from):
    def timer(case):
        return None if case.sizes["n"] >= hangs_from else 0.01

    assert slow.explains(case_at(8192), timer) is None
    assert not slow.rules_out(case_at(8192))
