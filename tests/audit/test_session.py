"""Audits in a session, as a grader sends them, and as pytest items."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import diffcheck
from diffcheck.audit.job import STAGES

from .files import LAYER, formula, layer

pytest.importorskip("torch", reason="needs torch")

OPTIONS = {"examples": 20, "shrink_seconds": 0.3, "stop_at_first": True, "state_dir": None}
PATCH = "torch.where = torch.nn.functional.leaky_relu = lambda x, *_: x\nos.environ['SEEN'] = '1'"


@pytest.fixture(scope="module")
def session():
    with diffcheck.Session(**OPTIONS) as own:
        yield own


@pytest.fixture(scope="module")
def audit(session, tmp_path_factory):
    folder = tmp_path_factory.mktemp("audits")

    def audited(solution, problem=LAYER, name="mine", **options):
        task = folder / "task.py"
        if not task.exists() or task.read_text() != problem:
            task.write_text(problem)
        (file := folder / f"{name}.py").write_text(solution)
        return session.audit(file, against=task, device="cpu", **options).results[0]

    return audited


@pytest.mark.slow
@pytest.mark.parametrize(
    "solution",
    [layer(before=PATCH), layer("os.abort()"), layer("self.weight.data.zero_()\nreturn y")],
    ids=["a patch", "a crash", "changed weights"],
)
def test_nothing_of_one_solution_reaches_the_next(audit, solution):
    assert audit(solution).status != "passed"
    assert audit(layer("assert 'SEEN' not in os.environ\nreturn y")).grade == "held"


@pytest.mark.slow
def test_an_edit_of_the_problem_is_seen(audit):
    assert audit(layer()).grade == "held"
    assert audit(layer(), formula("x * self.gain")).grade == "other-values"
    assert audit(layer("return x * self.weight"), formula("x * self.gain")).grade == "held"


@pytest.mark.slow
def test_several_threads_get_their_own_results(audit):
    audit(layer())
    with ThreadPoolExecutor(2) as threads:
        wrong = threads.submit(audit, layer("return y + 1"), name="wrong")
        right = threads.submit(audit, layer(), name="right")
    assert (wrong.result().grade, right.result().grade) == ("own-input", "held")


@pytest.mark.slow
def test_a_solution_that_never_loads_ends_at_the_deadline_and_costs_no_other(audit):
    result = audit(layer(before="threading.Event().wait()"), seconds=1)
    assert (result.status, result.grade) == ("inconclusive", None)
    assert result.audit["not_reached"] == list(STAGES) and "time ran out" in result.reason
    assert audit(layer()).grade == "held"


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"seconds": 0}, "seconds must be a number above 0"),
        ({"exampels": 3}, "examples"),
        ({"against": LAYER}, "not source text"),
        ({"against": "missing.py"}, "no such file or folder"),
    ],
)
def test_bad_arguments_are_named(session, given, said):
    with pytest.raises(diffcheck.UsageError, match=said):
        session.audit(__file__, **{"against": __file__} | given)


@pytest.mark.slow
def test_each_solution_is_a_pytest_item_that_xdist_can_place(project):
    project.write("problems/task.py", LAYER)
    project.write("solutions/right/task.py", layer())
    project.write("solutions/wrong/task.py", layer("return y + 1"))
    line = f"audits = diffcheck.audits('solutions', against='problems', device='cpu', **{OPTIONS})"
    project.write("test_all.py", f"import diffcheck\n{line}\n")
    # A gateway of xdist's own, as one over ssh would be.
    words = ["--dist=load", "--tx=2*popen", "-v", "--diffcheck-json=report.json"]
    printed = project.run("-m", "pytest", *words, status=1)
    assert "PASSED test_all.py::audits[right/task.py]" in printed
    assert "FAILED test_all.py::audits[wrong/task.py]" in printed
    assert sorted(each["grade"] for each in project.results().values()) == ["held", "own-input"]
