import pytest

from tests.adopt import runs

pytestmark = pytest.mark.slow

FORMS = ["expand", "repeat"]
OF_EQUAL_ROWS = [
    "mask_on_both_sides",
    "reference_that_counts_on_them",
    "kernel_that_counts_on_them",
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = runs.project_with(tmp_path_factory.mktemp("positions"), "positions")
    runs.keep_small(project, batch=8, n=64)
    return runs.search(project, examples=25)


@pytest.mark.parametrize("form", FORMS)
def test_a_kernel_that_reads_one_row_of_positions_fails(run, form):
    sizes, rows = run.failure(f"TestFaulty::test_{form}")["inputs"]
    assert sizes == "batch=2, n=2"
    assert rows.startswith("the equal rows of positions [2, 2] on line")


@pytest.mark.parametrize("form", [*FORMS, *OF_EQUAL_ROWS])
def test_a_right_one_passes_and_most_cases_are_judged(run, form):
    assert run.holds(test := f"TestRight::test_{form}")
    assert run.results[test]["coverage"]["judged"] >= 18
