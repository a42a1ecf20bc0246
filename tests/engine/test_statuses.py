"""Statuses beside pass and fail: precision, known, refused, skipped."""

import numpy as np
import pytest

import diffcheck
from diffcheck import Known
from tests.kernels import check, failure, softmax, wrong_when

WIDE_ROWS = Known("wide rows", where=lambda n: n > 64)


def tf32_matmul(a, b):
    return np.matmul(*((x.copy().view(np.uint32) & 0xFFFFE000).view(np.float32) for x in (a, b)))


def half_cumsum(x):
    return np.cumsum(x, axis=-1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("operator", "kernel", "dtype", "cause", "option"),
    [
        ("matmul", tf32_matmul, "float32", "TF32", {"allow": ["tf32"]}),
        ("cumsum", half_cumsum, "float16", "16-bit accumulator", {"accumulate": "float16"}),
    ],
)
def test_imprecision_names_its_cause_and_the_option_that_accepts_it(
    operator, kernel, dtype, cause, option
):
    found, *overflows = check(operator, kernel, dtypes=[dtype]).failures
    assert all(overflow.kind == "non-finite" for overflow in overflows)
    assert found.kind == "precision" and cause in found.hints[0]
    assert f"{next(iter(option))}=" in found.hints[1]
    assert check(operator, kernel, dtypes=[dtype], **option).passed


@pytest.mark.slow
def test_the_search_goes_on_past_imprecision():
    def kernel(a, b):
        return tf32_matmul(a[:, :2000], b[:2000])

    kinds = [found.kind for found in check("matmul", kernel, examples=200).failures]
    assert kinds[0] in ("value", "non-finite") and kinds[1:] == ["precision"]


def test_a_small_bias_is_no_imprecision():
    assert failure("softmax", lambda x: softmax(x) * np.float32(1.001)).kind == "value"


def test_a_known_failure_is_known_only_in_its_region():
    report = check("softmax", wrong_when(lambda x: x.shape[-1] > 64), known=[WIDE_ROWS])
    assert report.results[0].status == "known" and not report.passed and not report.failures
    report.raise_for_failures()

    report = check("softmax", wrong_when(lambda x: x.shape[-1] > 32), known=[WIDE_ROWS])
    assert report.failures[0].shapes == {"x": [1, 33]}
    with pytest.raises(AssertionError, match="FAILED"):
        report.raise_for_failures()


def test_one_known_failure_does_not_vouch_for_another_that_overlaps_it():
    mended = Known("wider rows", where=lambda n: n > 128)
    report = check("softmax", wrong_when(lambda x: x.shape[-1] > 64), known=[WIDE_ROWS, mended])
    assert [found.known for found in report.results[0].known] == ["wide rows"]


def test_a_known_failure_that_stops_reproducing_is_reported():
    assert "no longer reproduces: wide rows" in str(check("softmax", softmax, known=[WIDE_ROWS]))


@pytest.mark.parametrize(("limit", "status"), [(2000, "passed"), (1, "inconclusive")])
def test_refusing_most_cases_is_inconclusive(limit, status):
    def kernel(x):
        if x.shape[-1] > limit:
            raise diffcheck.Unsupported("too wide")
        return softmax(x)

    (result,) = check("softmax", kernel).results
    assert result.status == status and result.coverage["refused"] > 0


def test_judging_too_little_is_inconclusive():
    @diffcheck.operator(x="n")
    def undefined(x):
        return np.log(-1 - np.abs(x))

    report = check(undefined, np.zeros_like)
    assert report.results[0].status == "inconclusive" and report.exit_status == 3


def test_a_missing_module_is_a_skip_that_says_what_to_install():
    report = check("softmax", softmax, requires=["absent_framework"])
    assert "pip install absent_framework" in report.results[0].reason
    assert not report.passed and report.exit_status == 3


@pytest.mark.slow
def test_the_next_run_tries_a_past_failure_first(tmp_path):
    kernel = wrong_when(lambda x: x.shape[-1] > 3000)
    assert check("softmax", kernel, state_dir=tmp_path).results[0].examples > 1
    assert (
        check("softmax", kernel, state_dir=tmp_path, seed=5, stop_at_first=True).results[0].examples
        == 1
    )


def test_a_decorated_kernel_is_unchanged_and_is_checked_as_declared():
    namespace = {"diffcheck": diffcheck, "softmax": softmax}
    source = "@diffcheck.implementation('softmax', dtypes='half')\ndef mine(x): return softmax(x)"
    exec(source, namespace)
    assert namespace["mine"](np.zeros(2, np.float32)).tolist() == [0.5, 0.5]
    report = diffcheck.check("softmax", namespace["mine"], examples=10, state_dir=None)
    assert [(r.dtype, r.status) for r in report.results] == [("float16", "passed")]


def test_a_past_failure_is_not_held_against_a_narrowed_declaration(tmp_path):
    def kernel(x, tile):
        return softmax(x) * np.float32(tile != 3)

    assert check("softmax", kernel, config={"tile": [3, 4]}, state_dir=tmp_path).failures
    assert check("softmax", kernel, config={"tile": [4, 8]}, state_dir=tmp_path).passed


def test_no_case_breaks_what_the_operator_requires():
    @diffcheck.operator(x="n")
    def first_is_small(x):
        return x

    first_is_small.requires(lambda x: bool(x[0] < 2))
    assert check(first_is_small, lambda x: x if x[0] < 2 else -x).passed
