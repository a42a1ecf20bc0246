"""Idle cores change how long a check takes, and nothing else."""

import os

import numpy as np
import pytest

import diffcheck
from diffcheck.executor import prefetch
from diffcheck.executor.caller import Caller
from tests.kernels import check, softmax

CALLS = []


def wrong_on_one_call(x):
    CALLS.append(x.shape)
    return softmax(x) * np.float32(2 if len(CALLS) == 70 else 1)


def wide_rows_wrong(x):
    return softmax(x) * x.dtype.type(2 if x.shape[-1] > 2000 else 1)


def on_cores(count, monkeypatch, operator, kernel, **options):
    helpers, real = [], prefetch.Helper
    with monkeypatch.context() as patch:
        patch.setattr(prefetch, "own_cores", lambda: count)
        patch.setattr(prefetch, "Helper", lambda *given: helpers.append(1) or real(*given))
        data = check(operator, kernel, **options).results[0].to_json()
    assert bool(helpers) == (count > 1)
    return {key: value for key, value in data.items() if "seconds" not in key}


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [softmax, wide_rows_wrong])
def test_the_result_is_the_same_on_any_number(kernel, monkeypatch):
    one, three = (on_cores(n, monkeypatch, "softmax", kernel, dtypes=["bfloat16"]) for n in (1, 3))
    assert one == three


@pytest.mark.slow
def test_the_kernel_sees_the_same_calls_in_the_same_order(monkeypatch):
    options = {"shrink_seconds": 0.01, "stop_at_first": True}
    one, three = (on_cores(n, monkeypatch, "softmax", wrong_on_one_call, **options) for n in (1, 3))
    assert one["status"] == three["status"] == "failed" and one["examples"] == three["examples"]


def test_a_helper_that_dies_costs_nothing(monkeypatch):
    home = os.getpid()

    @diffcheck.operator(x="n")
    def doubled(x):
        return 2 * x if os.getpid() == home else os.kill(os.getpid(), 9)

    result = on_cores(2, monkeypatch, doubled, lambda x: 2 * x)
    assert (result["status"], result["examples"]) == ("passed", 80)


def aborts_on_one_call(x):
    CALLS.append(x.shape)
    return os.abort() if len(CALLS) == 60 else softmax(x)


@pytest.mark.parametrize(
    "kernel",
    [softmax, wrong_on_one_call, pytest.param(aborts_on_one_call, marks=pytest.mark.slow)],
)
def test_calls_that_begin_early_change_no_result(kernel, monkeypatch):
    options = {"shrink_seconds": 0.01, "stop_at_first": True}
    begun, begin = [], Caller.begin
    monkeypatch.setattr(Caller, "begin", lambda *given: begun.append(1) or begin(*given))
    in_turn = on_cores(1, monkeypatch, "softmax", kernel, **options)
    assert not begun
    monkeypatch.setattr(prefetch, "_gains_by_beginning_early", lambda executor: True)
    early = on_cores(1, monkeypatch, "softmax", kernel, **options)
    assert begun and (early["status"], early["examples"]) == (
        in_turn["status"],
        in_turn["examples"],
    )


def test_helpers_build_the_same_cases_for_a_reference(monkeypatch):
    example = (np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32),)
    one, many = (on_cores(n, monkeypatch, np.tanh, np.tanh, example=example) for n in (1, 8))
    assert one == many and one["status"] == "passed"
