"""Which tests get other layouts, and what a failure there says."""

import shlex
from importlib.util import find_spec

import pytest

from tests.adopt import runs

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")]


def project_in(folder):
    project = runs.project_with(folder, "strides")
    project.environment["TRITON_INTERPRET"] = "1"
    runs.keep_small(project, rows=8)
    return project


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return runs.search(project_in(tmp_path_factory.mktemp("strides")), examples=60)


def layouts_of(run, test):
    assert run.holds(test)
    return run.results[test]["coverage"]["layouts"].keys() - {"contiguous"}


def test_a_wrapper_that_copes_passes_in_each_layout_that_changes_something(run):
    assert layouts_of(run, "test_careful") == {"transposed", "chunked", "stepped"}
    assert layouts_of(run, "test_careful_gradient") == {"stepped"}


@pytest.mark.parametrize("test", ["test_for_contiguous_input", "test_launched_by_the_test"])
def test_code_that_shows_no_care_for_layouts_gets_none(run, test):
    assert not layouts_of(run, test)


@pytest.mark.parametrize(
    "test",
    [
        "refusing",
        "made_contiguous_by_the_test",
        "viewed_by_the_test",
        "careless_kernel_before_a_careful_one",
        "written_over",
        "written_over_by_an_op",
        "out_like_an_input",
        "column_major",
    ],
)
def test_a_layout_that_is_ruled_out_is_no_failure(run, test):
    assert run.holds(f"test_{test}")


@pytest.mark.parametrize(
    ("test", "layout"),
    [
        ("test_forgetful", "transposed, with strides [1, 3]"),
        ("test_row_pitch", "chunked, with strides [10, 1]"),
        ("test_gradient", "stepped, with strides [2]"),
    ],
)
def test_a_failure_names_the_one_draw_and_its_strides(run, test, layout):
    failure = run.failure(test)
    (line,) = failure["inputs"]
    assert line.startswith("the normal draw") and line.endswith(layout)
    assert failure["trigger"] == ["layout"]


def test_a_kernel_that_works_in_place_on_a_contiguous_copy_fails(run):
    assert run.failure("test_in_place")["trigger"] == ["layout"]


def test_the_command_shows_it_again_and_the_entry_leaves_it_out(run, tmp_path):
    failure, project = run.failure("test_forgetful"), project_in(tmp_path)
    again = runs.run_pytest(project, *shlex.split(failure["command"])[1:], status=1)
    assert again.failure("test_forgetful")["message"] == failure["message"]
    runs.add_settings(project, *failure["restrict"])
    assert runs.search(project, "-k", "forgetful", examples=30, status=0).holds("test_forgetful")
