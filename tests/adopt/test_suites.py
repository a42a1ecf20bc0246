"""What the flag does to a suite as a whole."""

from collections import Counter

import pytest

from tests.adopt.runs import project_with, run_pytest, search

pytestmark = pytest.mark.slow

AS_WRITTEN = {
    "test_wrong_in_its_own_row[33]": "FAILED",
    "test_no_kernel[1]": "PASSED",
    "test_no_kernel[2]": "PASSED",
    "test_no_kernel[3]": "FAILED",
    "test_shape_alone": "PASSED",
    "test_expected_to_fail": "XFAIL",
}
SCOPES = ["session", "module", "class", "function"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return search(project_with(tmp_path_factory.mktemp("mixed"), "mixed", "scopes"), examples=20)


@pytest.fixture(scope="module")
def logs(run):
    """Those of pytest's own process and of the worker, which makes more calls."""
    texts = sorted((path.read_text() for path in run.folder.glob("*.log")), key=len)
    own, workers = ([tuple(line.split()) for line in text.splitlines()] for text in texts)
    return {"pytest": own, "worker": workers}


def test_parametrisations_make_one_search(run):
    assert [test for test in run.outcomes if "after" in test] == ["test_after_the_crash"]
    adopted = run.results["test_after_the_crash"]["adopted"]
    assert adopted["rows"] == adopted["rows_run"] == 6


def test_a_crash_costs_only_its_test(run):
    failure = run.failure("test_crash")
    assert (failure["kind"], failure["parameters"]) == ("crash", {"n": "1"})
    assert run.holds("test_after_the_crash")


def test_rows_that_fail_or_cannot_be_searched_run_as_they_always_did(run):
    assert AS_WRITTEN.items() <= run.outcomes.items()
    assert "assert 3 < 3" in run.printed
    assert "1 skipped" in run.printed


@pytest.mark.parametrize(
    ("test", "reason"),
    [
        ("test_no_kernel", "it shows no kernel"),
        ("test_shape_alone", "it compares no result of its kernel with another tensor"),
        ("test_expected_to_fail", "it is expected to fail"),
        ("test_skipped", "it is skipped"),
    ],
)
def test_the_summary_says_why_a_test_was_not_searched(run, test, reason):
    assert f"test_mixed.py::{test}" in run.listed_under(f"not searched, as {reason}:")
    assert run.results[test]["adopted"] == {"searched": False}


def test_the_summary_counts_functions(run):
    assert "searched 5 of 11 test functions" in run.printed


@pytest.mark.parametrize("process", ["pytest", "worker"])
def test_fixtures_nest_around_every_call_and_are_all_torn_down(logs, process):
    active = []
    for event, name in logs[process]:
        if event == "up":
            active.append(name)
        elif event == "down":
            assert active.pop() == name
        else:
            assert active == SCOPES
    assert not active


@pytest.mark.parametrize("process", ["pytest", "worker"])
def test_each_fixture_is_set_up_once_for_its_scope(logs, process):
    counts = Counter(logs[process])
    calls = counts["call", "first"] + counts["call", "second"]
    assert [counts["up", scope] for scope in SCOPES] == [1, 1, 2, calls]
    assert (calls == 3) if process == "pytest" else (calls > 7)


def test_without_the_flag_each_row_has_its_own_result(tmp_path):
    plain = run_pytest(project_with(tmp_path, "mixed"), status=1)
    assert AS_WRITTEN.items() <= plain.outcomes.items()
    assert "2 failed, 12 passed, 1 skipped, 1 xfailed" in plain.printed
    assert "test functions" not in plain.printed


def test_xdist_gives_the_same_outcomes_and_one_summary(run, tmp_path):
    shared = search(project_with(tmp_path, "mixed"), "-n", "2", examples=20)
    assert shared.outcomes == {test: o for test, o in run.outcomes.items() if "::" not in test}
    assert shared.failure("test_crash")["command"] == run.failure("test_crash")["command"]
    assert shared.printed.count("searched 3 of 7 test functions") == 1


def test_the_flag_hides_no_error_of_a_teardown_or_a_warning_filter(tmp_path):
    run = search(project_with(tmp_path, "errors"), examples=5)
    assert run.outcomes["test_teardown[32]"] == run.outcomes["test_wider_teardown[32]"] == "ERROR"
    assert run.outcomes["test_warning[32]"] == "FAILED"


def test_a_row_that_needs_more_memory_than_a_worker_gets_is_left_to_pytest(tmp_path):
    run = search(project_with(tmp_path, "hungry"), examples=5, status=0)
    assert run.outcomes == {"test_sum": "PASSED", "test_sum[12345]": "PASSED"}
