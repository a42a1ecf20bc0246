"""How the kernel is called on a large case, and what its exceptions mean there."""

import numpy as np
import pytest

import diffcheck
from diffcheck.generate import domain
from diffcheck.model.executor import Executor
from diffcheck.oracle.screened import memory_budget

QUICK = {"examples": 5, "state_dir": None, "shrink_seconds": 0.001, "in_process": True}


@pytest.fixture(autouse=True)
def in_small(monkeypatch):
    monkeypatch.setattr(domain, "CASE_BUDGET", 2**10)


def double(x):
    return x * 2


def check(kernel, width=64, **options):
    example = (np.random.default_rng(0).standard_normal((4, width), np.float32),)
    options = QUICK | {"example": example, "at": {"x_0": 299}} | options
    return diffcheck.check(double, kernel, **options).results[0]


@pytest.mark.parametrize("width", [4, 64])
@pytest.mark.parametrize(
    ("error", "status"),
    [(RuntimeError, "failed"), (AssertionError, "failed"), (diffcheck.Unsupported, "inconclusive")],
)
def test_raising_at_a_listed_size(width, error, status):
    def kernel(x):
        if len(x) == 299:
            raise error("grid too large")
        return x * 2

    assert check(kernel, width).status == status


def test_an_error_in_one_of_the_repeated_calls_is_found(monkeypatch):
    monkeypatch.setattr(Executor, "least_repeats", 3)
    calls = []

    def kernel(x):
        out = x * 2
        calls.append(x.shape)
        if x.shape == (299, 64) and calls.count(x.shape) == 2:
            out[200, 7] += 1
        return out

    (failure,) = check(kernel).failures
    assert failure.kind == "nondeterministic" and "out[200, 7]" in failure.message


def test_memory_that_others_take_during_a_check_is_noticed(monkeypatch):
    free = [2**34]
    monkeypatch.setattr(memory_budget, "free_host_memory", lambda: free[0])

    def kernel(x):
        free[0] = 2**12
        return x * 2

    result = check(kernel)
    assert result.status == "inconclusive" and "no longer fits" in result.reason


def out_of_memory_when_large(x):
    if x.size > 2**12:
        raise MemoryError("out of memory")
    return x * 2


def test_no_memory_at_a_listed_size_is_inconclusive():
    assert check(out_of_memory_when_large).status == "inconclusive"


def test_no_memory_on_a_large_case_that_a_spec_allows_is_a_failure():
    spec = diffcheck.operator(x="n")(lambda x: x * 2)
    options = QUICK | {"examples": 60, "stop_at_first": True}
    (failure,) = diffcheck.check(spec, out_of_memory_when_large, **options).failures
    assert failure.kind == "exception"
