"""The formats of FlashInfer-Bench and SOL-ExecBench."""

import json

import pytest

from diffcheck.audit.definitions.definition import read_definition
from diffcheck.audit.definitions.solution_file import build_options
from diffcheck.audit.definitions.workloads import read_workloads
from diffcheck.errors import UsageError

from .files import definition, solution, workload

GIVEN = """
def run(x, indptr, gain, scale, sums):
    for row, (first, end) in enumerate(zip(indptr[:-1].tolist(), indptr[1:].tolist())):
        if {}:
            sums[row] = x[first:end].sum(0) * (gain[row] * scale)
"""
RETURNED = """
import torch
def run(x, indptr, gain, scale):
    parts = x.split(indptr.diff().tolist())
    return torch.stack([part.sum(0) for part in parts]) * scale * gain[:, None]
"""


@pytest.mark.slow
def test_solutions_return_their_outputs_or_are_given_them(project):
    project.write("ragged/definition.json", json.dumps(definition()))
    project.write("ragged/workload.jsonl", workload(3, 12) + workload(5, 40))
    solutions = {
        "given": solution(GIVEN.format(True)),
        "returned": solution(RETURNED, destination_passing_style=False, languages=["pytorch"]),
        "skips_empty_rows": solution(GIVEN.format("end > first")),
    }
    for name, fields in solutions.items():
        project.write(f"solutions/{name}.json", json.dumps(fields))
    project.write("pyproject.toml", "[tool.diffcheck]\nexamples = 24\nshrink_seconds = 0.5\n")
    words = "--against", "ragged", "--json", "report.json", "--stop-at-first", "-n", 1
    project.diffcheck("run", "solutions", *words, status=1)
    results = project.results()
    assert [results[name]["grade"] for name in ("given", "returned")] == ["held", "held"]
    assert results["given"]["audit"]["workloads_run"] == 2
    failure = results["skips_empty_rows"]["failures"][0]
    assert failure["kind"] == "unwritten"
    project.run(failure["reproducer"], status=1)


def read(project, text):
    return read_definition(project.write("definition.json", text))


def tensor(shape, dtype="float32"):
    return {"x": {"shape": shape, "dtype": dtype}}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"schema_version": 2}, "schema_version is 2.*newer format"),
        ({"axes": {"n": {"type": "ragged"}}}, "axes.n.type is 'ragged'.*newer format"),
        ({"axes": {"n": {"type": "const", "value": "4"}}}, "axes.n.value must be a whole number"),
        ({"axes": {"n": {"type": "expr", "expression": "open('f')"}}}, "no arithmetic on axes"),
        ({"inputs": tensor(["rows"], "float6")}, "inputs.x.dtype is 'float6'"),
        ({"inputs": tensor(["rows"], "float4_e2m1")}, "packed float4"),
        ({"inputs": tensor(["depth"])}, "names the axis 'depth'"),
        ({"outputs": {}}, "outputs is empty"),
        ({"reference": "def run(:"}, "reference is no Python"),
        ({"reference": None}, "reference must be a string"),
        ({"constraints": ["rows >"]}, "constraints is no Python"),
    ],
)
def test_a_malformed_or_newer_definition_is_named(project, changes, cause):
    with pytest.raises(UsageError, match=cause):
        read(project, json.dumps(definition(**changes)))


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"name": ', "line 1 column 10"), ("[]", "must be an object"), ('{"a":1,"a":2}', "twice")],
)
def test_broken_json_is_named(project, text, cause):
    with pytest.raises(UsageError, match=cause):
        read(project, text)


def test_an_unknown_field_gets_a_note(project):
    assert "ignored: sharding" in read(project, json.dumps(definition(sharding="tp2"))).notes[0]


def test_files_may_have_a_byte_order_mark(project):
    own = read(project, "\ufeff" + json.dumps(definition()))
    lines = project.write("w.jsonl", "\ufeff" + workload(3, 12) + "\r\n" + workload(5, 40))
    assert [each.sizes["rows"] for each in read_workloads(own, lines)] == [3, 5]


def test_a_workload_that_contradicts_its_definition_is_named(project):
    own = read(project, json.dumps(definition()))
    lines = workload(3, 12) + workload(3, 12).replace('"len_indptr": 4', '"len_indptr": 9')
    with pytest.raises(UsageError, match=r"line 2.*len_indptr is 9"):
        read_workloads(own, project.write("w.jsonl", lines))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"definition": "other"}, "the problem is 'ragged_sum'"),
        ({"sources": [{"path": "../main.py", "content": ""}]}, "leaves the solution's own folder"),
        ({"sources": [{"path": "other.py", "content": ""}]}, "entry_point"),
        ({"spec": {"language": "mojo", "entry_point": "main.py::run"}}, "'mojo'.*newer format"),
    ],
)
def test_a_malformed_solution_is_named(project, changes, cause):
    file = project.write("solution.json", json.dumps(solution("") | changes))
    with pytest.raises(UsageError, match=cause):
        build_options(file, read(project, json.dumps(definition())))
