import json

import pytest

from diffcheck.audit.pairing import paired
from diffcheck.errors import UsageError

from .files import LAYER, definition, layer, solution


def pairing(project):
    return paired([project.folder / "solutions"], project.folder / "problems", None)


@pytest.mark.parametrize(
    ("file", "problem"),
    [
        ("19_ReLU.py", "level1/19_ReLU.py"),
        ("level2/3_Sum.py", "level2/3_Sum.py"),
        ("level_2_problem_3_sample_0_kernel.py", "level2/3_Sum.py"),
        ("19_ReLU/second_try.py", "level1/19_ReLU.py"),
        ("run7_gemm_solution.py", "gemm/reference.py"),
        ("3_Sum.py", None),
        ("other.py", None),
    ],
)
def test_a_solution_finds_its_problem(project, file, problem):
    for name in ("level1/19_ReLU", "level1/3_Sum", "level2/3_Sum", "gemm/reference"):
        project.write(f"problems/{name}.py", LAYER)
    project.write(f"solutions/{file}", layer())
    project.write("solutions/helper.py", "TILE = 32")
    [pair] = pairing(project).pairs
    assert pair.problem == (problem and project.folder / "problems" / problem)
    assert bool(pair.trouble) == (problem is None)


def test_a_trace_set_pairs_by_the_name_inside(project):
    project.write("problems/definitions/reduce/a.json", json.dumps(definition()))
    unsolved = project.write("problems/definitions/b.json", json.dumps(definition(name="b")))
    workloads = project.write("problems/workloads/reduce/a.jsonl", "")
    project.write("solutions/b.json", json.dumps(solution("")))
    found = pairing(project)
    assert [(pair.problem.name, pair.workloads) for pair in found.pairs] == [("a.json", workloads)]
    assert found.unsolved == [unsolved]


def test_an_empty_folder_is_an_error(project):
    project.write("problems/layer.py", LAYER)
    project.write("solutions/notes.txt", "")
    with pytest.raises(UsageError, match="no solution was found"):
        pairing(project)


def test_only_its_own_sources_belong_to_a_json_solution(project):
    project.write("problems/ragged.json", json.dumps(definition()))
    project.write("problems/layer.py", LAYER)
    project.write("solutions/mine.json", json.dumps(solution("")))
    project.write("solutions/main.py", "def run(): ...")
    project.write("solutions/layer_a.py", layer())
    project.write("solutions/layer_empty.py", "")
    assert [pair.name for pair in pairing(project).pairs] == ["layer_a", "layer_empty", "mine"]


def test_one_solution_goes_with_a_folders_only_problem(project):
    problem = project.write("task/definition.json", json.dumps(definition()))
    mine = project.write("task/mine.py", "def run(): ...")
    assert paired([mine], problem.parent, None).pairs[0].problem == problem


def names_and_ignored(project, files):
    problem = project.write("layer.py", LAYER)
    for name, text in files.items():
        project.write(f"solutions/{name}", text)
    found = paired([project.folder / "solutions"], problem, None)
    return [pair.name for pair in found.pairs], [file.name for file in found.ignored]


def test_a_model_under_another_name_is_audited_unless_it_is_a_helper(project):
    misnamed = layer().replace("ModelNew", "Fused")
    files = {"a.py": layer(before="from lib import (\n    blocks,\n)"), "b.py": misnamed}
    files |= {"lib/blocks.py": misnamed, "unused/script.py": "import b"}
    assert names_and_ignored(project, files) == (["a", "b"], ["script.py"])


def test_code_that_no_solution_refers_to_is_named(project):
    files = {"a.py": layer(before="import ops"), "ops.py": "load(sources=['used.cu'])"}
    files |= {"used.cu": "", "lone.cu": "", "empty.py": "", "odd.json": "{}", "notes.txt": ""}
    (project.folder / "solutions").mkdir()
    (project.folder / "solutions/gone.py").symlink_to("nowhere.py")
    ignored = ["empty.py", "gone.py", "lone.cu", "odd.json"]
    assert names_and_ignored(project, files) == (["a"], ignored)


def test_linked_folders_are_searched_once(project):
    project.write("elsewhere/b.py", layer())
    project.write("solutions/__runs/a.py", layer())
    (project.folder / "solutions/linked").symlink_to(project.folder / "elsewhere")
    (project.folder / "elsewhere/back").symlink_to(project.folder / "solutions")
    assert names_and_ignored(project, {}) == (["__runs/a", "linked/b"], [])


def test_a_solution_that_carries_its_problem_is_still_a_solution(project):
    problem = project.write("all/layer.py", LAYER)
    project.write("all/layer_v2.py", LAYER + layer())
    found = paired([problem.parent], problem.parent, None)
    assert [(pair.name, pair.problem) for pair in found.pairs] == [("layer_v2", problem)]
    assert found.unsolved == []
