"""The own rules of FlashInfer-Bench and SOL-ExecBench for inputs, outputs and files."""

import json

import numpy as np
import pytest
import torch

from diffcheck.audit.definitions.indexer import PackedKeys, drawn_keys
from diffcheck.audit.definitions.problem import DefinitionProblem
from diffcheck.errors import UsageError

from .files import solution

AXES = {"n": {"type": "var"}, "k": {"type": "const", "value": 16}}
FLASHINFER = {"op_type": "other", "tags": []}


def tensor(*shape, dtype="float32", **more):
    return {"shape": list(shape), "dtype": dtype, **more}


def task(inputs=None, result="x", outputs=None, **changes):
    inputs = inputs or {"x": tensor("n")}
    return {
        "name": "ragged_sum",
        "axes": AXES,
        "inputs": inputs,
        "outputs": outputs or {"y": tensor("n")},
        "reference": f"import torch\ndef run({', '.join(inputs)}):\n    return {result}\n",
    } | changes


def work(inputs=None, **axes):
    return {"uuid": "one", "axes": axes or {"n": 16}, "inputs": inputs or {}}


@pytest.fixture
def loaded(project, monkeypatch):
    """The setup of a definition, and its solution."""
    monkeypatch.setenv("XDG_CACHE_HOME", project.environment["XDG_CACHE_HOME"])

    def load(definition, workloads=None, mine=""):
        lines = "\n".join(map(json.dumps, workloads or [work()]))
        is_code = isinstance(mine, str)
        own = project.write(*(("s.py", mine) if is_code else ("s.json", json.dumps(mine))))
        files = project.write("p/d.json", json.dumps(definition)), project.write("p/d.jsonl", lines)
        setup = next(DefinitionProblem(*files, 2, own).setups(2**30))
        return setup, setup.solution(own, "cpu")

    return load


def is_causal(x):
    return torch.equal(x < -1e30, torch.ones(16, 16).triu(1).bool())


@pytest.mark.parametrize(
    ("name", "description", "holds"),
    [
        ("A", "", lambda x: -1 <= x.min() < x.max() < 0),
        ("A_log", "", lambda x: -5 <= x.min() < x.max() <= -1),
        ("A_cumsum", "", lambda x: (x.diff() <= 0).all()),
        ("q_norm_weight", "", lambda x: (x == 1).all()),
        ("layernorm2_bias", "", lambda x: (x == 0).all()),
        ("rope_cos", "", lambda x: x.abs().max() <= 1),
        ("attention_mask", "", is_causal),
        ("bias", "The causal attention mask", is_causal),
        ("drop_mask", "", lambda x: x.unique().tolist() == [0, 1]),
        ("pad_mask", "1.0 for valid tokens", lambda x: x.unique().tolist() == [0, 1]),
        ("ln_rstd2", "", lambda x: x.min() >= 0.1),
        ("p", "Output of the softmax", lambda x: torch.allclose(x.sum(1), torch.ones(16))),
        ("up_proj", "", lambda x: x.std() < 0.4),
        ("weighted", "", lambda x: x.std() > 0.8),
        ("probs", "", lambda x: x.min() < 0),
    ],
)
def test_only_sol_execbench_draws_by_name(loaded, name, description, holds):
    definition = task({name: tensor("n", "k", description=description)}, name)
    assert holds(loaded(definition)[0].example()[0])
    (plain,) = loaded(definition | FLASHINFER)[0].example()
    assert plain.min() < -1.5 < 1.5 < plain.max() < 6


def test_integers_have_the_benchmarks_range_unless_the_reference_indexes_by_them(loaded):
    inputs = {"x": tensor("n", dtype="int32"), "at": tensor("n", dtype="int64")}
    values, indices = loaded(task(inputs, "x[at]"))[0].example()
    assert values.min() < -16 < 16 < values.max()
    assert 0 <= indices.min() <= indices.max() < 16


def test_a_shape_may_hold_a_number(loaded):
    assert loaded(task({"x": tensor("n", "3")}))[0].example()[0].shape == (16, 3)


def test_a_custom_input_keeps_its_layout(loaded):
    definition = task({"x": tensor("n", "k")}, custom_inputs_entrypoint="make")
    definition["reference"] += "def make(axes, device):\n    return {'x': torch.ones(16, 16).T}"
    _, mine = loaded(definition, [work({"x": {"type": "custom"}})])
    assert mine.laid_out([torch.ones(2, 16)])[0].stride() == (1, 2)


def test_a_constraint_that_a_workload_breaks_is_ignored(loaded):
    setup, _ = loaded(task(constraints=["n > k", "x.shape[0] % 2 == 0", "n < unknown"]))
    assert setup.definition.constraints == ["x.shape[0] % 2 == 0"]
    assert "n > k was ignored" in setup.notes("")[0]


def test_a_tensor_file_is_found_under_the_trace_folder_and_checked(project, loaded, monkeypatch):
    save_file = pytest.importorskip("safetensors.torch").save_file
    file = project.write("trace/blob/x.safetensors", "version https://git-lfs.github.com/spec/v1")
    stored = {
        "x": {"type": "safetensors", "path": "data/set/blob/x.safetensors", "tensor_key": "x"}
    }
    with pytest.raises(UsageError, match="FLASHINFER_TRACE_DIR"):
        loaded(task(), [work(stored)])
    monkeypatch.setenv("FLASHINFER_TRACE_DIR", str(project.folder / "trace"))
    with pytest.raises(UsageError, match="git lfs pull"):
        loaded(task(), [work(stored)])[0].example()
    save_file({"x": torch.ones(16)}, file)
    assert loaded(task(), [work(stored)])[0].example()[0].sum() == 16
    with pytest.raises(UsageError, match=r"\[16\], where the workload's x is float32 \[8\]"):
        loaded(task(), [work(stored, n=8)])[0].example()


def test_sol_execbench_builds_the_outer_sources_of_a_header_entry_point(loaded):
    mine = solution("", languages=["cuda_cpp"], entry_point="k.cuh::run")
    mine["sources"] = [{"path": p, "content": "//"} for p in ("k.cuh", "k.cu", "parts/tile.cu")]
    built = loaded(task(), mine=mine)[1]
    assert (built.binding, built.compiled) == ("torch", ["k.cu"])


def test_sol_execbench_pairs_by_the_folder(audited):
    mine = solution("", languages=["cuda_cpp"], entry_point="k.cu::run")
    mine |= {"definition": "renamed", "sources": [{"path": "k.cu", "content": "//"}]}
    assert "needs a GPU" in audited(mine, task()).reason
    assert "the problem is 'ragged_sum'" in audited(mine, task(), folders=("s/", "p/")).reason


@pytest.mark.slow
def test_a_source_that_was_removed_is_not_imported_from_an_earlier_build(audited):
    mine = solution("import gain\ndef run(x, y):\n    y.copy_(x * gain.GAIN)")
    helper = {"path": "gain.py", "content": "GAIN = 1"}
    whole = mine | {"sources": [*mine["sources"], helper]}
    assert audited(whole, task(), examples=2).grade == "held"
    assert "No module named 'gain'" in audited(mine, task()).reason


@pytest.mark.parametrize(
    ("spec", "grade"), [({"languages": ["pytorch"]}, "held"), ({}, "own-input")]
)
def test_only_sol_execbench_zeroes_outputs(audited, spec, grade):
    adds = solution("def run(x, y):\n    y += x", **spec)
    assert audited(adds, task(), [work()], examples=4).grade == grade


def shapes_given(loaded, axes, workloads, *arguments):
    inputs = {"x": tensor("m"), "count": {"shape": None, "dtype": "int32"}}
    setup, _ = loaded(task(inputs, axes={"n": {"type": "var"}} | axes), workloads)
    return setup.definition.interface.output_shapes(arguments)["y"]


def test_an_axis_that_no_input_shows_is_solved_for_or_taken_from_the_workloads(loaded):
    formula = {"m": {"type": "expr", "expression": "3 * n + 1"}}
    assert shapes_given(loaded, formula, [work(n=2)], torch.ones(31), 1) == [10]
    with pytest.raises(ValueError, match="no size of n"):
        shapes_given(loaded, formula, [work(n=2)], torch.ones(30), 1)
    free = {"m": {"type": "var"}}
    assert shapes_given(loaded, free, [work(m=4, n=7), work(m=5, n=9)], torch.ones(5), 1) == [9]
    counted = [work({"count": {"type": "scalar", "value": n}}, m=4, n=n) for n in (2, 3)]
    assert shapes_given(loaded, free, counted, torch.ones(5), 6) == [6]


def test_outputs_are_as_the_evaluators_take_them(audited):
    outputs = {"y": tensor("n", dtype="bfloat16"), "lse": tensor("n")}
    definition = task(None, "x * 2, x", outputs, name="dsa_sparse_attention_h16")
    assert audited("def run(x):\n    return x + x", definition, examples=4).grade == "held"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("indices", "grade"),
    [("x.topk(4).indices.flip(1)", "held"), ("x.topk(5).indices[:, 1:]", "own-input")],
)
def test_the_indexers_choice_may_come_in_any_order(audited, indices, grade):
    outputs = {"best": tensor("n", "4", dtype="int64")}
    definition = task(
        {"x": tensor("n", "k")}, "x.topk(4).indices", outputs, name="dsa_topk_indexer"
    )
    assert audited(f"def run(x):\n    return {indices}", definition, examples=8).grade == grade


def test_the_indexers_keys_are_always_finite():
    form, own = PackedKeys("2 8 1 12"), drawn_keys([2, 8, 1, 12]).numpy()
    assert np.array_equal(form.repair(own, {}), own)
    noise = np.random.default_rng(0).choice([-1, 127, 5], own.shape)
    codes, scales = torch.from_numpy(form.repair(noise, {})).flatten(1).split([64, 32], 1)
    assert codes.view(torch.float8_e4m3fn).float().isfinite().all()
    assert scales.contiguous().view(torch.float32).log().abs().max() < 10


SAMPLER = """
import torch
def run(probs, top_k, top_p):
    ranked, order = probs.sort(descending=True, stable=True)
    k = top_k.where(top_k > 0, 2**30)[:, None]
    kept = ranked * (torch.arange(probs.shape[1]) < {})
    kept = kept / kept.sum(1, keepdim=True)
    kept[:, 1:] *= (kept.cumsum(1)[:, :-1] <= top_p[:, None]) | (top_p[:, None] >= 1)
    return order.gather(1, {}).flatten()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "draw", "words"),
    [
        ("k", "kept.multinomial(1)", None),
        ("k + 1", "kept.multinomial(1)", "outside its top_k"),
        ("k", "kept.argmax(1, keepdim=True)", "the same value in two calls"),
    ],
    ids=["right", "one too many", "greedy"],
)
def test_a_sampler_is_judged_by_what_it_draws_and_how_often(audited, limit, draw, words):
    inputs = {"probs": tensor("n", "k"), "top_k": tensor("n", dtype="int32"), "top_p": tensor("n")}
    definition = task(inputs, None, {"samples": tensor("n", dtype="int64")}, op_type="sampling")
    result = audited(SAMPLER.format(limit, draw), definition, examples=30)
    assert words in result.failures[0].message if words else result.grade == "held"
