"""A pass has judged all that was declared. Otherwise it says what is missing."""

import dataclasses
import os
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import diffcheck
from diffcheck import Known
from diffcheck.execution.runner import Unavailable
from diffcheck.search.verdict import decide

from .kernels import check, cumsum, failure, softmax, wrong_when


def reason(report):
    (result,) = report.results
    assert result.status == "inconclusive" and report.exit_status == 3, str(report)
    return result.reason


@pytest.mark.parametrize("axis", "mkn")
def test_every_listed_size_runs(axis):
    def kernel(a, b):
        return a @ b * ((*a.shape, b.shape[1])["mkn".index(axis)] != 4096)

    sizes = dict.fromkeys("mkn", (128, 4096))
    report = check("matmul", kernel, dims=sizes, examples=5, shrink_seconds=0.1, in_process=True)
    assert report.failures[0].case.dims[axis] == 4096


def test_sizes_that_never_ran_together_are_named():
    report = check("cumsum", cumsum, dims={"batch": [2, 4096], "n": [3, 4096]}, examples=5)
    assert "batch=4096, n=4096 all at once" in report.results[0].coverage["left_out"]


@pytest.mark.parametrize("values", [list(range(70)), st.sampled_from(range(40))])
def test_every_listed_value_rank_and_layout_runs(values):
    seen = set()

    def kernel(x, weight, eps, block):
        seen.update([("eps", eps), ("block", block), ("rank", x.ndim), x.strides[-1] < 0])
        return diffcheck.get_operator("rms_norm")(x, weight, eps)

    options = {"params": {"eps": [10.0**-n for n in range(9)]}, "ranks": {"batch": [0, 1, 2, 3]}}
    options |= {"config": {"block": values}, "layouts": ["contiguous", "reversed"]}
    assert check("rms_norm", kernel, examples=5, in_process=True, **options).passed
    assert len(seen) == 9 + (70 if isinstance(values, list) else 40) + 4 + 2


def test_a_listed_size_that_is_refused_or_impossible_is_no_pass():
    def kernel(x):
        if x.shape[-1] == 999:
            raise diffcheck.Unsupported("too wide")
        return softmax(x)

    refused = reason(check("softmax", kernel, dims={"n": [1, 2, 998, 999, 1000]}))
    assert "n=999: the kernel refused it (too wide)" in refused
    assert "n=0: softmax and the other" in reason(check("softmax", kernel, dims={"n": [0, 4]}))


def test_only_diffchecks_own_unsupported_is_a_refusal():
    def kernel(x):
        if x.shape[-1] > 128:
            raise type("Unsupported", (RuntimeError,), {})("graph break")
        return softmax(x)

    assert failure("softmax", kernel).kind == "exception"


def test_a_search_that_time_cuts_short_is_no_pass():
    report = check("softmax", lambda x: time.sleep(0.1) or softmax(x), seconds=0.15)
    assert "time ran out" in reason(report)


def test_one_example_is_not_enough():
    assert check("softmax", np.ones_like, examples=1).failures


@pytest.mark.parametrize("options", [{"dims": {"batch": 0}}, {"max_abs": 1e-44}])
def test_a_domain_in_which_zeros_are_right_is_no_pass(options):
    assert "all zeros would have passed" in reason(check("cumsum", np.zeros_like, **options))


def test_each_output_has_to_be_judged():
    @diffcheck.operator(x="n", outputs={"twice": None, "root": None})
    def pair(x):
        return 2 * x, np.sqrt(-1 - x * x)

    assert reason(check(pair, lambda x: (2 * x, x))).startswith("root could not be judged")


def test_one_sharp_element_does_not_vouch_for_the_rest():
    @diffcheck.operator(x=diffcheck.Array("n", finite=True))
    def swamped(x):
        return np.concatenate([x[:1], (x[1:] + x[1:] * 1e12) - x[1:] * 1e12])

    def kernel(x):
        return x * (np.arange(len(x)) == 0)

    assert "typical element" in reason(check(swamped, kernel, dims={"n": range(8, 99)}))


def test_held_at_counts_only_what_was_judged():
    @diffcheck.operator(x="n")
    def short_only(x):
        return x * (1.0 if len(x) <= 5000 else np.nan)

    (result,) = check(short_only, lambda x: x).results
    assert result.status == "passed" and 1000 < result.coverage["sizes"]["n"]["max"] <= 5000


def test_a_known_finding_covers_only_its_kinds():
    def kernel(x):
        return os.abort() if x.shape[-1] > 2048 else wrong_when(lambda x: x.shape[-1] > 64)(x)

    known = Known("wide rows", where=lambda n: n > 64, kinds=["value"])
    (result,) = check("softmax", kernel, known=[known], max_abs=9, shrink_seconds=0.5).results
    assert [f.kind for f in (*result.failures, *result.known)] == ["crash", "value"]
    with pytest.raises(diffcheck.UsageError, match="Did you mean 'crash'"):
        Known("typo", kinds=["carsh"])


def test_a_misspelt_lone_parameter_of_a_region_is_refused():
    typo = Known("half", where=lambda dtyp: dtyp != "float32")
    with pytest.raises(diffcheck.DiffcheckError, match="Did you mean 'dtype'"):
        check("softmax", np.zeros_like, known=[typo])
    whole = Known("single", where=lambda c: c.dtype == "float32")
    assert check("softmax", np.zeros_like, known=[whole]).results[0].status == "known"


def test_a_later_skip_or_error_overwrites_no_failure():
    (failed,) = check("softmax", np.zeros_like).results
    for cause in (Unavailable("the device has gone"), diffcheck.SpecError("it broke")):
        assert decide(dataclasses.replace(failed), (), cause).status == "failed"


def test_a_pass_notes_swallowed_nan_and_a_reused_result():
    buffer = np.empty(2**12, np.float32)

    def kernel(x):
        out = buffer[: x.size].reshape(x.shape)
        out[...] = np.nan_to_num(softmax(x))
        return out

    report = check("softmax", kernel, dims={"n": range(1, 64), "batch": range(1, 9)})
    notes = " ".join(report.results[0].notes)
    assert report.passed and 'nonfinite="strict"' in notes and "writes over the result" in notes
    assert check("softmax", softmax).results[0].notes == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"requires": ["trition"]}, "Did you mean 'triton'"),
        ({"requires": ["flash-attn"]}, "as they are imported"),
        ({"device": "mpss", "backend": "jax"}, "Did you mean 'mps'"),
        ({"device": "cuda:x"}, "unknown device"),
        ({"dims": {"n": 2**31 + 1}}, "too large"),
    ],
)
def test_what_is_misspelt_is_no_skip(options, message):
    with pytest.raises(diffcheck.DiffcheckError, match=message):
        check("softmax", softmax, **options)


@settings(max_examples=1)
@given(st.just(5))
def test_check_works_inside_given(n):
    report = check("cumsum", cumsum, dims={"n": n}, examples=None, budget="quick")
    assert report.passed and report.results[0].examples == 100


def test_a_known_finding_excuses_no_other_listed_size():
    known = Known("wide rows", where=lambda n: n > 64)
    report = check("softmax", np.zeros_like, dims={"n": [0, 99]}, known=[known])
    assert "n=0" in reason(report) and report.results[0].known
