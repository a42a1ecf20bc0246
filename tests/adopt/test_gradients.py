import pytest

from tests.adopt import runs

pytestmark = pytest.mark.slow

FORMS = ["ones", "sum", "sum_of_sums", "grad_of_a_mean", "cast_sum", "loss"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = runs.project_with(tmp_path_factory.mktemp("upstream"), "upstream")
    runs.keep_small(project, rows=64)
    return runs.search(project, examples=25)


@pytest.mark.parametrize("form", FORMS)
def test_a_backward_that_misreads_its_gradient_fails(run, form):
    (line,) = run.failure(f"TestFaulty::test_{form}")["inputs"][1:]
    assert line.startswith("the upstream gradient of ones")


@pytest.mark.parametrize(
    "form", [*FORMS, "formula", "kernel_for_ones", "sum_against_ones", "axes_in_another_order"]
)
def test_a_right_one_passes_and_most_cases_are_judged(run, form):
    assert run.holds(test := f"TestRight::test_{form}")
    assert run.results[test]["coverage"]["judged"] >= 18


def test_a_backward_may_take_the_other_side_of_a_kink(tmp_path):
    case = '{"row": "4", "changes": {"rows": 2000}, "draws": {0: "small integers"}}'
    run = runs.run_pytest(runs.project_with(tmp_path, "kinks"), "--diffcheck-case", case, status=0)
    assert run.outcomes == {"test_sparsemax": "PASSED"}
    assert run.results["test_sparsemax"]["adopted"]["judged_by"] == "a reference"
