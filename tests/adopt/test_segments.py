import pytest

from tests.adopt import runs

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return runs.search(runs.project_with(tmp_path_factory.mktemp("segments"), "segments"))


def test_a_kernel_that_skips_an_empty_segment_fails(run):
    failure = run.failure("test_faulty")
    assert (failure["kind"], failure["parameters"]) == ("unwritten", {"offsets": "[0, 1, 1]"})
    assert failure["restrict"][1:] == ["offsets = { min = 1 }"]


def test_its_right_twin_passes_with_one(run):
    assert run.holds("test_right")
    assert run.results["test_right"]["coverage"]["sizes"]["offsets"]["min"] == 0


def test_attention_to_nothing_is_no_case(run):
    assert run.holds("test_attention")
    assert run.results["test_attention"]["coverage"]["sizes"]["offsets"]["min"] == 1


def test_a_reference_need_not_have_the_value_of_an_empty_segment(run):
    assert run.holds(test := "test_reference_for_full_segments")
    assert run.results[test]["coverage"]["why_invalid"] == "an empty segment has no agreed value"
