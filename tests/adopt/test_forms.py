"""The ways in which tests are written, each on a faulty kernel and on its right twin."""

import shutil

import pytest

from tests.adopt.runs import project_with, run_pytest, search

pytestmark = pytest.mark.slow

OF_A_SIZE = [
    "custom_op",
    "raise",
    "yardstick",
    "extension",
    "bare_assert",
    "numpy_assert",
    "helper",
    "fixture",
    "named_size",
    "print_and_inequality",
    "copied_weights",
    "loaded_weights",
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return search(project_with(tmp_path_factory.mktemp("forms"), "forms"))


@pytest.mark.parametrize(
    "form", [*OF_A_SIZE, "weights_of_one", "backward", "switches", "dict", "number"]
)
def test_a_right_kernel_passes(run, form):
    assert run.holds(f"TestRight::test_{form}")


@pytest.mark.parametrize("form", OF_A_SIZE)
def test_a_dropped_tail_is_found_and_shrunk(run, form):
    failure = run.failure(f"TestFaulty::test_{form}")
    assert list(failure["parameters"].values()) == ["17"]
    assert failure["trigger"] == ["shape"]


@pytest.mark.parametrize(
    ("form", "line"),
    [
        ("custom_op", "assert_close(row_sum(x, self.faulty), x.sum(-1))"),
        ("helper", "assert_similar(row_sum(x, self.faulty), x.sum(-1))"),
        ("print_and_inequality", "assert torch.allclose(out, x.sum(-1), atol=1e-4)"),
        ("backward", "assert_close(ours.grad, theirs.grad, atol=0, rtol=0.1)"),
    ],
)
def test_a_failure_is_at_the_comparison_that_is_wrong(run, form, line):
    failure = run.failure(f"TestFaulty::test_{form}")
    assert run.source_at(failure) == line
    assert failure["compared"] == [line]


def test_a_size_in_the_body_is_to_be_changed_on_its_line(run):
    row = run.failure("TestFaulty::test_named_size")["row"]
    edit, _, line = row.rpartition(" on line ")
    assert edit == "a copy of the test with n = 17"
    assert run.source_at({"file": "test_forms.py", "line": int(line)}) == "n = 32"


def test_weights_that_start_as_ones_are_varied(run):
    inputs = run.failure("TestFaulty::test_weights_of_one")["inputs"]
    assert any("weights" in line for line in inputs)


def test_a_pair_of_switches_that_no_row_has_is_tried(run):
    failure = run.failure("TestFaulty::test_switches")
    assert failure["row"] == '(True, True) to "negate, double"'
    assert failure["restrict"][1:] == ["own-switches = true"]


def test_a_number_that_no_row_has_is_tried_if_the_reference_computes_with_it(run):
    assert run.failure("TestFaulty::test_number")["row"] == '0.5 to "temperature"'
    assert run.holds("test_number_that_picks_the_reference")


def test_a_long_sum_of_random_terms_is_judged_sharply_in_any_order(tmp_path):
    run = search(project_with(tmp_path, "long_sums"))
    assert run.holds("test_right")
    assert run.failure("test_faulty")["trigger"] == []


def test_a_size_in_a_dict_is_varied(run):
    assert "'n': 17" in run.failure("TestFaulty::test_dict")["parameters"]["case"]


def test_a_comparison_within_a_wrapper_gets_its_true_answer(run):
    assert run.holds("test_wrapper_that_compares")


@pytest.mark.parametrize("test", ["test_bias_that_is_not_copied", "test_mean_after_dropout"])
def test_sides_that_differ_by_design_are_held_to_the_tests_own_assertion(run, test):
    assert run.outcomes[test] == "PASSED"
    assert run.results[test]["adopted"]["judged_by"] == "its own assertions"


@pytest.mark.parametrize("test", ["arithmetic_on_offsets", "mask_that_fits_only_by_broadcasting"])
def test_a_reference_is_not_led_astray(run, test):
    assert run.holds(f"test_{test}")


def test_another_axis_is_no_broadcast_by_accident(run):
    assert (
        run.failure("test_axis_along_which_the_reference_broadcasts")["parameters"]["dim"] == "-2"
    )


def test_a_switch_that_only_the_kernel_takes_is_no_failure(run):
    assert run.holds("test_switch_of_the_kernel_alone")


def test_a_test_without_parameters_is_searched_by_its_values(run):
    assert run.holds("TestUnittest::test_right")
    failure = run.failure("TestUnittest::test_faulty")
    assert (failure["trigger"], failure["row"]) == (["values"], None)


def test_weak_assertions_are_listed_and_tight_ones_are_not(run):
    (zeros,) = run.listed_under("assertions that would accept all zeros from the kernel:")
    assert zeros.startswith("test_forms.py:") and zeros.endswith("atol=1000, rtol=0)")
    loose = run.listed_under("assertions that would accept a 5% error from the kernel:")
    (close,) = loose
    assert close.endswith("assert_close(ours.grad, theirs.grad, atol=0, rtol=0.1)")


def test_a_weak_assertion_does_not_fail_its_test(run):
    assert run.holds("test_accepts_zeros")


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_what_torch_compile_makes_is_a_kernel(tmp_path):
    run = search(project_with(tmp_path, "compiled"), examples=20)
    assert run.holds("test_right")
    assert run.failure("test_faulty")["parameters"] == {"n": "17"}


@pytest.mark.parametrize(
    ("test", "kind"),
    [("TestFaulty::test_helper", "value"), ("test_kernel_that_raises", "exception")],
)
def test_a_case_fails_alone_though_only_other_cases_show_what_is_compared(tmp_path, test, kind):
    words = f"test_forms.py::{test}", "--diffcheck-case", '{"row": "32", "changes": {"n": 31}}'
    failure = run_pytest(project_with(tmp_path, "forms"), *words, status=1).failure(test)
    assert (failure["kind"], failure["parameters"]["n"]) == (kind, "31")
