"""Triton kernels in the interpreter, and the example project."""

from importlib.util import find_spec

import pytest

from tests.adopt import runs

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = runs.project_with(tmp_path_factory.mktemp("launches"), "launches")
    project.environment["TRITON_INTERPRET"] = "1"
    runs.keep_small(project, n=256)
    return runs.search(project, examples=30)


@pytest.mark.parametrize("test", ["test_right", "test_right_configs"])
def test_a_right_kernel_passes(run, test):
    assert run.holds(test)


def test_the_interpreters_truncation_to_bfloat16_is_not_the_kernels(run):
    assert run.holds("test_right_in_bfloat16")


def test_a_stray_write_fails_though_the_result_is_right(run):
    failure = run.failure("test_stray_write")
    assert (failure["kind"], failure["parameters"]) == ("out-of-bounds", {"n": "1"})


def test_an_unwritten_output_is_called_so(run):
    failure = run.failure("test_unwritten")
    assert (failure["kind"], failure["parameters"]) == ("unwritten", {"n": "1"})


def test_a_config_that_the_tuner_does_not_pick_is_checked(run):
    (config,) = [line for line in run.failure("test_bad_config")["inputs"] if "autotune" in line]
    assert "double_in_one_block" in config and "16" in config
    (tuned,) = run.results["test_right_configs"]["coverage"]["autotune"].values()
    assert tuned["checked"] == tuned["configs"] == 2


def test_the_interpreters_loads_are_counted_and_foreseen(run):
    project = runs.Project(run.folder)
    project.environment["TRITON_INTERPRET"] = "1"
    script = """
import torch, test_launches
from diffcheck.run.triton_internals import counting_loads
with counting_loads((to_come := []).append):
    test_launches.launch(torch.ones(640), 640)
print(len(to_come), to_come[8])
"""
    # Ten programs with one load each. When the fifth starts, six are left.
    assert project.run("-c", script).split()[-2:] == ["20", "12.0"]


def test_a_crash_counts_unless_the_reference_then_refuses_those_sizes(tmp_path):
    project = runs.project_with(tmp_path, "stray")
    project.environment["TRITON_INTERPRET"] = "1"
    runs.add_settings(project, '[tool.diffcheck.tests."*"]', "n = [2, 3, 4]")
    run = runs.search(project, examples=8)
    assert run.holds("test_ruled_out_by_the_reference")
    assert run.results["test_ruled_out_by_the_reference"]["coverage"]["invalid"] > 0
    assert run.failure("test_allowed")["kind"] == "crash"


def test_the_example_project_has_two_faults(tmp_path):
    runs.assert_the_examples_faults_are_found(tmp_path, "cpu")


def test_the_example_project_passes_without_the_flag(tmp_path):
    run = runs.run_pytest(runs.example_project(tmp_path), status=0)
    assert "7 passed" in run.printed
