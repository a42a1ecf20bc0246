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
from diffcheck.engine.status import decide
from diffcheck.run.runner import Unavailable
from tests.kernels import check, cumsum, failure, rejects, softmax, wrong_when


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


@pytest.mark.slow
def test_a_known_finding_covers_only_its_kinds():
    def kernel(x):
        return os.abort() if x.shape[-1] > 2048 else wrong_when(lambda x: x.shape[-1] > 64)(x)

    known = Known("wide rows", where=lambda n: n > 64, kinds=["value"])
    options = {"max_abs": 9, "shrink_seconds": 0.5, "stop_at_first": True}
    (result,) = check("softmax", kernel, known=[known], **options).results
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


def test_a_known_finding_excuses_neither_a_refused_value_nor_a_vacuous_tolerance():
    def kernel(x, block):
        if block == 128:
            raise diffcheck.Unsupported("no shared memory")
        return wrong_when(lambda x: x.shape[-1] > 4)(x)

    options = {"known": [Known("wide rows", where=lambda n: n > 4)], "shrink_seconds": 0.2}
    refusing = check("softmax", kernel, config={"block": [8, 16, 32, 64, 128]}, **options)
    assert "block=128: the kernel refused" in reason(refusing)

    def zeros(x):
        return np.zeros_like(x[..., : 1 if x.shape[-1] > 999 else None])

    options["known"] = [Known("wide rows", where=lambda n: n > 999)]
    assert "typical element" in reason(check("softmax", zeros, tolerance=(0, 1), **options))


def refusing_strides(x):
    if x.size and not x.flags.c_contiguous:
        raise diffcheck.Unsupported("strided")
    return cumsum(x)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["transposed", "stepped"])
def test_a_layout_counts_only_where_it_changes_the_strides(layout):
    said = reason(check("cumsum", refusing_strides, layouts=["contiguous", layout], examples=200))
    assert f"the layout {layout}: the kernel refused it" in said
    left_out = check("cumsum", refusing_strides).results[0].coverage["left_out"]
    assert f"the layout {layout} (refused)" in left_out


def test_a_layout_that_no_array_can_show_is_not_owed():
    double = diffcheck.operator(x="n", name="double")(lambda x: 2 * x)
    assert check(double, lambda x: x + x, layouts=["contiguous", "transposed"]).passed


def test_a_size_that_a_function_lists_runs_or_is_named():
    def kernel(x):
        if x.shape[-1] == 77:
            raise diffcheck.Unsupported("odd")
        return cumsum(x)

    report = check("cumsum", kernel, dims={"n": lambda batch: [2, 4, 8, 64, 77, 128]})
    assert "n=77 (refused)" in report.results[0].coverage["left_out"]


@diffcheck.operator(x=diffcheck.Array("n", dtype="int32"))
def total(x):
    return x.sum()


@pytest.mark.slow
@pytest.mark.parametrize("narrow", [np.int8, np.int16])
def test_integers_reach_past_the_narrower_types(narrow):
    assert failure(total, lambda x: x.astype(narrow).sum(), shrink_seconds=0.5).kind == "value"


def test_a_pass_says_how_far_its_integers_went():
    (result,) = check(total, lambda x: x.sum()).results
    assert result.status == "passed"
    assert "x outside -46,340 to 46,340 (give it low and high)" in result.coverage["left_out"]


@diffcheck.operator(x=diffcheck.Array("m n", finite=True), dims={"n": range(2, 9)})
def best_two(x):
    return np.argsort(-np.exp(x / 1e16))[:, :2].astype(np.int32)


@pytest.mark.parametrize(("given", "wrong"), [([2, 1], False), ([0, 3], True), ([1, 1], True)])
@pytest.mark.filterwarnings("ignore:.*no element")
def test_a_tie_excuses_no_index_that_is_out_of_range_or_repeated(given, wrong):
    x = np.ones((1, 3), np.float32)
    assert rejects(best_two, [x], np.array([given], np.int32)) == wrong


def test_assert_matches_warns_where_zero_would_pass():
    summed = diffcheck.operator(x="n", name="summed")(lambda x: x.sum())
    x = np.full(8192, 0.3, np.float32)
    with pytest.warns(UserWarning, match="0 would have passed"):
        diffcheck.assert_matches(summed, [x], np.float32(0), accumulate="bfloat16")


def test_a_result_that_is_returned_beside_out_is_judged():
    def kernel(x, out):
        out[...] = cumsum(x)
        return out + 1

    assert "in what it returns" in check("cumsum", kernel, stop_at_first=True).failures[0].message
    returning_out = check("cumsum", lambda x, out: np.cumsum(x, -1, out=out)[...])
    assert returning_out.results[0].notes == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", [lambda x: x.t_(), lambda x: x.unsqueeze_(0), lambda x: setattr(x, "data", x + 1)]
)
def test_an_input_that_is_rearranged_in_place_has_been_changed(change):
    pytest.importorskip("torch")
    found = failure("cumsum", lambda x: (x.cumsum(-1), change(x))[0], backend="torch")
    assert found.kind == "input-mutated"


def test_an_input_that_is_only_moved_has_not():
    pytest.importorskip("torch")

    def kernel(x):
        x.data = x.data.clone()
        return x.cumsum(-1)

    assert check("cumsum", kernel, backend="torch", examples=20).passed
