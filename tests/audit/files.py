"""Problems and solutions, as their benchmarks publish them."""

import json
import textwrap

LAYER = """
import torch

class Model(torch.nn.Module):
    def __init__(self, width, slope):
        super().__init__()
        self.gain, self.slope = torch.nn.Parameter(torch.rand(width)), slope

    def forward(self, x):
        return torch.nn.functional.leaky_relu(x, self.slope) * self.gain

batch_size, width, slope = 8, 16, 0.25

def get_inputs():
    return [torch.rand(batch_size, width)]

def get_init_inputs():
    return [width, slope]
"""


def formula(expression):
    return LAYER.replace("torch.nn.functional.leaky_relu(x, self.slope) * self.gain", expression)


def layer(body="return y", before=""):
    """A solution whose `body` has the input, x, and the right result, y."""
    return f"""
import os, threading, time, torch
{before}
class ModelNew(torch.nn.Module):
    def __init__(self, width, slope):
        super().__init__()
        self.weight, self.slope = torch.nn.Parameter(torch.rand(width)), slope

    def forward(self, x):
        y = torch.where(x > 0, x, x * self.slope) * self.weight
{textwrap.indent(body, " " * 8)}
"""


def definition(**changes):
    """Sums of ragged rows, with a constraint on the offsets and an axis that is a formula."""
    return {
        "name": "ragged_sum",
        "op_type": "reduce",
        "axes": {
            "rows": {"type": "var"},
            "len_indptr": {"type": "var"},
            "total": {"type": "var"},
            "half": {"type": "const", "value": 4},
            "width": {"type": "expr", "expression": "half * 2"},
        },
        "constraints": ["len_indptr == rows + 1", "total == indptr[-1].item()"],
        "inputs": {
            "x": {"shape": ["total", "width"], "dtype": "float32"},
            "indptr": {"shape": ["len_indptr"], "dtype": "int32"},
            "gain": {"shape": ["rows"], "dtype": "float32"},
            "scale": {"shape": None, "dtype": "float32"},
        },
        "outputs": {"sums": {"shape": ["rows", "width"], "dtype": "float32"}},
        "reference": (
            "import torch\n"
            "def run(x, indptr, gain, scale):\n"
            "    places = torch.arange(len(x), device=x.device)\n"
            "    rows = torch.searchsorted(indptr[1:].long(), places, right=True)\n"
            "    sums = x.new_zeros(len(gain), x.shape[1]).index_add(0, rows, x)\n"
            "    return sums * gain[:, None] * scale\n"
        ),
    } | changes


def workload(rows, total):
    inputs = {name: {"type": "random"} for name in ("x", "indptr", "gain")}
    inputs["scale"] = {"type": "scalar", "value": 0.5}
    axes = {"rows": rows, "len_indptr": rows + 1, "total": total}
    return json.dumps({"uuid": str(rows), "axes": axes, "inputs": inputs}) + "\n"


def solution(code, **spec):
    return {
        "name": "mine",
        "definition": "ragged_sum",
        "author": "a model",
        "spec": {"language": "python", "entry_point": "main.py::run"} | spec,
        "sources": [{"path": "main.py", "content": code}],
    }
