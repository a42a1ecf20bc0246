"""A counterexample's error is large wherever the fault can give a large one."""

import numpy as np
import pytest

from diffcheck.faults import Fault, Kind
from diffcheck.results import Result
from diffcheck.session.write_up import headline
from tests.kernels import check


def one_pass_variance(x, weight, bias, eps):
    mean = x.mean(-1, keepdims=True)
    variance = np.maximum((x * x).mean(-1, keepdims=True) - mean * mean, 0)
    return (x - mean) / np.sqrt(variance + np.float32(eps)) * weight + bias


def unstable_difference(x):
    return np.sqrt(x * x + 1) - np.abs(x)


@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in (0, 3, 4))])
def test_a_one_pass_variance_is_shown_far_outside_its_tolerance(seed):
    failures = check("layer_norm", one_pass_variance, seed=seed, examples=400).failures
    assert failures and min(each.ratio or np.inf for each in failures) >= 10
    assert failures[0].elements <= 12


def test_so_is_any_other_formula_that_cancels():
    def stable(x):
        return 1 / (np.sqrt(x * x + 1) + np.abs(x))

    example = np.random.default_rng(0).standard_normal((4, 8), "f") / 9
    (found,) = check(stable, unstable_difference, example=example, stop_at_first=True).failures
    x = found.case.arguments["x"]
    assert np.abs(unstable_difference(x) / stable(x.astype(float)) - 1).max() > 5e-4
    assert found.ratio > 100


def test_the_first_line_about_a_marginal_fault_has_no_figure():
    result = Result("op", "kernel", "numpy", "cpu", "float32")
    faults = [Fault(Kind.VALUE, f"{r} times", output="out", ratio=r) for r in (1.17, 50)]
    lines = [headline(result, fault, {"x": [2]}) for fault in faults]
    assert "1.17" not in lines[0] and "50 times" in lines[1]
