"""A search goes on past a fault, lists each once, and ends with the options that held."""

import json
import math

import numpy as np
import pytest

import diffcheck
from diffcheck.options import Options
from diffcheck.results import Result
from tests.kernels import check, failure, softmax, wrong_when


def three_faults(x):
    if x.size and min(x.strides) < 0:
        raise ValueError("negative stride")
    wide = x.astype(np.float32)
    weights = np.exp(wide - np.minimum(wide.max(-1, keepdims=True), 1000))
    y = weights / weights.sum(-1, keepdims=True)
    y[..., 200:] *= 1.5
    return y.astype(x.dtype)


def three_of_shape(x):
    y = softmax(x)
    y[..., max(x.shape[-1] // 32 * 32, 32) :] *= 2
    y[100:] = 0
    y[..., 512:] *= 0.5
    return y


@pytest.fixture(scope="module")
def report():
    return check("softmax", three_faults, dtypes=["float32", "float16"], examples=120)


@pytest.mark.slow
def test_three_faults_get_three_entries_the_most_ordinary_first(report):
    assert [f.trigger for f in report.results[0].failures] == [["shape"], ["layout"], ["extreme"]]
    assert [fault.also_in for fault in report.faults] == [["float16"]] * 3
    assert str(report).count("FAILED softmax") == 3


def test_the_options_that_held_can_be_pasted_or_unpacked(report):
    holds = report.results[0].holds
    assert f"passes in float32{', float16' * (holds == report.results[1].holds)} if" in str(report)
    assert holds in str(report) and eval(f"dict({holds})") == dict(**holds)
    assert holds["dims"] == {"n": range(1, 201)} and "stepped" in holds["layouts"]
    assert check("softmax", three_faults, seed=1, **holds).passed


def test_they_outlast_json(report):
    result = report.results[0]
    again = Result.from_json(json.loads(json.dumps(result.to_json())))
    assert dict(**again.holds) == dict(**result.holds)
    assert [f.trigger for f in again.failures] == [f.trigger for f in result.failures]
    with pytest.raises(ValueError, match="malformed"):
        dict(**Options('dims=__import__("os").getpid()'))


def test_faults_of_shape_are_told_apart_without_a_branch_to_go_by():
    failures = check("softmax", three_of_shape, examples=150).failures
    assert sorted(f.shapes["x"] for f in failures) == [[1, 33], [1, 544], [101, 1]]


def test_stop_at_first_stops_at_the_first():
    report = check("softmax", three_faults, dtypes=["float32", "float16"], stop_at_first=True)
    assert len(report.failures) == len(report.results) == 1 and report.results[0].holds is None


@pytest.mark.slow
@pytest.mark.parametrize(
    "condition", [lambda x: x.shape[0] == x.shape[1] > 2, lambda x: len(x) > x.shape[1]]
)
def test_one_fault_gets_one_entry_wherever_it_is_met(condition):
    assert len(check("softmax", wrong_when(condition), examples=50, shrink_seconds=2).failures) == 1


def test_a_fault_on_ordinary_input_has_no_trigger_and_nothing_holds():
    (result,) = check("softmax", np.zeros_like).results
    assert (result.failures[0].trigger, result.holds) == ([], None)


def test_a_scalar_is_fenced_off_and_the_users_own_options_stay():
    def kernel(x, weight, eps):
        exact = diffcheck.get_operator("rms_norm")(x.astype(float), weight.astype(float), eps)
        return (exact * (2 if eps == 0.5 else 1)).astype(x.dtype)

    options = {"params": {"eps": [1e-5, 0.5, 1e-3]}, "max_abs": 100, "examples": 40}
    (result,) = check("rms_norm", kernel, **options).results
    assert result.failures[0].trigger == ["scalar"]
    assert result.holds == 'params={"eps": [1e-05, 0.001]}'


def test_a_pass_holds_as_it_was_declared():
    assert dict(**check("softmax", softmax, examples=10).results[0].holds) == {}


def test_a_counterexample_is_far_outside_the_tolerance():
    def kernel(x):
        wide = x.astype(np.float64)
        return (np.cumsum(wide, axis=-1) + 1e-7 * wide**2).astype(x.dtype)

    found = failure("cumsum", kernel)
    assert found.elements == 1 and found.ratio >= 10


def test_a_fault_of_one_value_in_ten_has_no_trigger():
    def doubling(x):
        return np.where(np.floor(x * 1000) % 10 == 3, 3 * x, 2 * x)

    twice = diffcheck.operator(x="rows n")(lambda x: 2 * x)
    assert failure(twice, doubling).trigger == []


def test_a_pattern_of_values_is_fenced_off_by_the_size_that_it_takes():
    kernel = wrong_when(lambda x: len(x) > 1 and (x[0] == x[1]).all())
    (result,) = check("softmax", kernel, examples=60, shrink_seconds=2).results
    assert result.failures[0].trigger == ["values"]
    assert result.holds["dims"] == {"batch": range(2)}


def test_a_fault_in_place_is_fenced_off():
    def kernel(x, out):
        out[...] = 0
        out[...] = softmax(x)

    (result,) = check("softmax", kernel, inplace={"out": "x"}, examples=30).results
    assert result.holds == "inplace={}"
    assert check("softmax", kernel, examples=30, **result.holds).passed


@pytest.mark.slow
def test_a_limit_on_a_product_of_sizes_is_fenced_off():
    kernel = wrong_when(lambda x: x.size > 700)
    (result,) = check("softmax", kernel, examples=50, shrink_seconds=2).results
    assert math.prod(sizes[-1] for sizes in result.holds["dims"].values()) <= 700
    assert result.holds["dims"].keys() == {"batch", "n"} and len(result.failures) == 1
