"""KernelBench's own rules for types and constructors, and which weights are redrawn."""

import pytest

from diffcheck.audit.inspection import inspected
from diffcheck.audit.kernelbench.problem import ModelProblem

from .files import LAYER, layer

ROOM = 2**28
TWO_INPUTS = """
import torch
class Model(torch.nn.Module):
    def forward(self, x, other):
        return {}
def get_inputs():
    return [torch.rand(4, 16), {}]
def get_init_inputs():
    return []
"""
MASK, COUNTS = "torch.rand(4, 16) > 0.5", "torch.randint(4, (4, 16))"
NORM = """
import torch
from torch.nn.functional import layer_norm
class {}(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = torch.nn.Linear(8, 8), torch.nn.LayerNorm(8)
        {}
    def forward(self, x):
        return {}
def get_inputs():
    return [torch.rand(4, 8)]
def get_init_inputs():
    return []
"""


def seen_of(project, solution, problem):
    setup = next(ModelProblem(project.write("task.py", problem), None, ROOM).setups(ROOM))
    return inspected(setup.solution(project.write("mine.py", solution), "cpu"), setup, 60, {})


def needing(dtype, result):
    return f"""
import torch
class ModelNew(torch.nn.Module):
    def forward(self, x, other):
        assert other.dtype == torch.{dtype}
        return {result}
"""


@pytest.mark.parametrize(
    ("result", "other", "dtype", "runs"),
    [
        ("x * other", MASK, "float32", True),
        ("x * other", MASK, "bool", False),
        ("x.masked_fill(other, 0)", MASK, "bool", True),
        ("x * other", COUNTS, "float32", True),
        ("x * other", COUNTS, "int64", True),
        ("x.gather(0, other)", COUNTS, "int64", True),
    ],
)
def test_inputs_are_converted_where_the_reference_takes_that(project, result, other, dtype, runs):
    seen = seen_of(project, needing(dtype, result), TWO_INPUTS.format(result, other))
    assert seen.agrees == runs


def test_a_converted_mask_still_holds_only_0_and_1(audited):
    solution = needing("float32", "x.where(other > 0.5, 0)")
    assert audited(solution, TWO_INPUTS.format("x * other", MASK), examples=8).grade == "held"


def test_other_floats_become_float32_for_a_solution_that_needs_it(audited):
    problem = TWO_INPUTS.format("x * other", "torch.rand(4, 16).double()")
    result = audited(needing("float32", "x * other"), problem, examples=2)
    assert result.grade == "held"
    assert any("made float32" in note for note in result.notes)


def test_a_constructor_runs_without_gradients(project):
    solution = layer().replace("), slope\n", "), slope\n        self.weight.mul_(1)\n")
    assert seen_of(project, solution, LAYER).agrees


PLAIN = "self.norm(self.linear(x))"
ALL = "linear.weight linear.bias norm.weight norm.bias"


@pytest.mark.parametrize(
    ("extra", "result", "redrawn"),
    [
        ("", PLAIN, ALL),
        (
            "self.eps = torch.tensor(1e-5)",
            "layer_norm(self.linear(x), [8])",
            "norm.weight norm.bias",
        ),
        (
            "self.turned = self.linear.weight.T.contiguous()",
            "layer_norm(x @ self.turned + self.linear.bias, [8])",
            "norm.weight norm.bias",
        ),
        (
            "self.gain = self.norm.weight.clone()",
            "layer_norm(self.linear(x), [8], self.gain)",
            "norm.bias",
        ),
        (
            "self.shift = self.linear.bias.tolist()",
            "self.norm(torch.addmm(torch.tensor(self.shift), x, self.linear.weight.T))",
            "norm.weight norm.bias",
        ),
        (
            "self.gain = None",
            "layer_norm(self.linear(x), [8], kept.setdefault(0, self.norm.weight + 0))\nkept = {}",
            "",
        ),
    ],
    ids=["nothing", "eps", "other weight", "copy", "numbers", "global cache"],
)
def test_uniform_weights_are_redrawn_unless_they_are_copied(project, extra, result, redrawn):
    seen = seen_of(project, NORM.format("ModelNew", extra, result), NORM.format("Model", "", PLAIN))
    assert seen.weights.redrawn == redrawn.split()
