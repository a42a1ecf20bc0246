"""What a user does with a failure: each thing that it prints is followed."""

import json
import re
import shlex

import pytest

from tests.adopt.runs import add_settings, project_with, run_pytest, search

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return search(project_with(tmp_path_factory.mktemp("sums"), "sums"))


@pytest.fixture
def project(tmp_path):
    return project_with(tmp_path, "sums")


def printed_as(run, label):
    (text,) = set(re.findall(f"^  {label} +(.*)$", run.printed, re.MULTILINE))
    return text


def edit(project, old, new):
    source = (project.folder / "test_sums.py").read_text()
    assert old in source
    project.write("test_sums.py", source.replace(old, new))


def test_a_failure_names_the_test_its_line_and_the_shrunk_parameters(run):
    failure = run.failure("test_sum")
    assert "FAILED test_sums.py::test_sum: " in run.printed
    assert printed_as(run, "at") == f"test_sums.py:{failure['line']}"
    assert run.source_at(failure).startswith("torch.testing.assert_close(")
    assert printed_as(run, "input") == "rows=1, n=17"


def test_the_command_fails_until_the_kernel_is_fixed(run, project):
    program, *words = shlex.split(printed_as(run, "rerun"))
    assert program == "pytest"
    again = run_pytest(project, *words, status=1)
    assert again.failure("test_sum")["message"] == run.failure("test_sum")["message"]
    assert "smaller input" not in again.printed and "were not run" not in again.printed
    edit(project, "FAULTY = True", "FAULTY = False")
    fixed = run_pytest(project, *words, status=0)
    assert fixed.outcomes == {"test_sum": "PASSED"}
    assert "passed test_sums.py::test_sum: 1 case; rows = 1, n = 17" in fixed.printed


def test_the_row_to_add_fails_under_plain_pytest(run, project):
    row, _, names = printed_as(run, "add row").rpartition(", to keep")[0].partition(" to ")
    edit(project, f"{names}, [", f"{names}, [{row}, ")
    outcomes = run_pytest(project, status=1).outcomes
    assert [test for test in outcomes if outcomes[test] == "FAILED"] == ["test_sum[1-17]"]


def test_the_suggested_table_makes_the_test_pass(run, project):
    lines = run.failure("test_sum")["restrict"]
    assert all(line in run.printed for line in lines)
    add_settings(project, *lines)
    restricted = search(project, status=0)
    assert restricted.holds("test_sum")
    assert restricted.results["test_sum"]["coverage"]["sizes"]["n"]["distinct"] > 2


def test_a_malformed_table_fails_its_test_alone_and_a_table_can_leave_one_out(tmp_path):
    project = project_with(tmp_path, "sums", "mixed")
    add_settings(project, "[tool.diffcheck.tests.test_sum]", 'n = "even"')
    add_settings(project, '[tool.diffcheck.tests."*_crash"]', 'not-searched = "it is slow"')
    run = search(project, "-k", "test_sum or test_crash")
    assert run.outcomes == {
        "test_sum": "FAILED",
        "test_crash[2]": "PASSED",
        "test_crash[4]": "PASSED",
    }
    assert '[tool.diffcheck.tests."test_sum"]: n must be a list of sizes' in run.printed
    assert run.listed_under("not searched, as it is left out in pyproject.toml: it is slow:")


def test_a_baseline_excuses_the_fault_that_it_lists_and_no_other(project):
    baseline = "--diffcheck-baseline=baseline.json"
    search(project, baseline, "--diffcheck-update-baseline", status=0)
    (entry,) = json.loads((project.folder / "baseline.json").read_text())["faults"]
    assert entry["test"] == "test_sums.py::test_sum"
    source = (project.folder / "test_sums.py").read_text()
    project.write("test_twin.py", source.replace("test_sum", "test_new"))
    later = search(project, baseline, "--diffcheck-seed=1")
    assert later.outcomes == {"test_sum": "XFAIL", "test_new": "FAILED"}
    assert later.results["test_sum"]["status"] == "known"
