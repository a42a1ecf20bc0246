"""Builders in a user's project: in a worker, under pytest, and through their reproducers."""

import pytest

pytestmark = pytest.mark.slow

SUMS = """\
import dataclasses

import numpy as np

import diffcheck

REACH = 20


@dataclasses.dataclass
class Batch:
    x: np.ndarray
    lens: list


def build(seqs=3, width=8):
    lens = np.random.randint(1, 4, seqs).tolist()
    return Batch(np.random.randn(sum(lens), width).astype(np.float32), lens)


def sums(batch):
    return batch.x.sum(-1)


@diffcheck.implementation(sums, build=build, dims={"seqs": range(1, 6)})
def whole(batch):
    return batch.x.sum(-1)


@diffcheck.implementation(sums, build=build, dims={"seqs": range(1, 6)})
def short(batch, out):
    out[:] = batch.x[:, :REACH].sum(-1)
"""

SCALE = """\
import torch

REACH = 8


class Scale(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(width))

    def forward(self, x, turn):
        return x * self.weight * turn


class Tiled(Scale):
    def forward(self, x, turn):
        frozen = torch.arange(len(self.weight)) >= REACH
        return x * torch.where(frozen, self.weight.detach(), self.weight) * turn


def build(width=4):
    return torch.randn(2, width), torch.randn(width, dtype=torch.complex64)
"""

WITHOUT_DIFFCHECK = """\
import runpy, sys
sys.modules["diffcheck"] = None
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture(autouse=True)
def small_budget(project):
    project.write("pyproject.toml", "[tool.diffcheck]\nexamples = 25\nshrink_seconds = 600\n")


def reproducer(project):
    (file,) = project.folder.glob(".diffcheck/reproducers/*.py")
    return file


def test_pytest_collects_a_kernel_with_a_builder(project):
    project.write("test_sums.py", SUMS)
    printed = project.run("-m", "pytest", "-q", status=1)
    assert "1 failed, 1 passed" in printed
    assert "built with seqs=1, width=21" in printed


def test_the_command_line_leaves_a_reproducer_and_no_saved_case(project):
    project.write("sums.py", SUMS)
    project.diffcheck("run", "sums.py", "--json", "report.json", status=1)
    assert project.statuses() == {"whole": "passed", "short": "failed"}
    (failure,) = project.results()["short"]["failures"]
    assert (failure["parameters"], failure["saved_case"]) == ({"seqs": "1", "width": "21"}, None)
    project.run(reproducer(project), status=1)
    project.write("sums.py", SUMS.replace("= 20", "= None"))
    project.run(reproducer(project))


def test_a_reproducer_constructs_its_module_without_diffcheck(project):
    project.write("scale.py", SCALE)
    check = "diffcheck.check(Scale, Tiled, build=build, init=lambda width: (width,))"
    script = f"import diffcheck\nfrom scale import *\nprint({check})"
    assert "built with width=9" in project.run(project.write("go.py", script))
    alone = project.write("alone.py", WITHOUT_DIFFCHECK)
    assert "grad_weight" in project.run(alone, reproducer(project), status=1)
    project.write("scale.py", SCALE.replace("= 8", "= 1000"))
    project.run(alone, reproducer(project))


def test_a_hang_far_from_the_defaults_is_a_failure(project):
    script = """\
import threading
import numpy as np
import diffcheck

def kernel(x):
    if len(x) > 1000:
        threading.Event().wait()
    return 2 * x

if __name__ == "__main__":
    build = lambda n=4: np.random.randn(n)
    print(diffcheck.check(lambda x: 2 * x, kernel, build=build, timeout=2, shrink_seconds=0.01))
"""
    assert "float64: timeout" in project.run(project.write("go.py", script))
