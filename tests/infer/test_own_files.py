"""A reference and its kernel in a user's own files, each in a worker process."""

import os

import numpy as np
import pytest
import torch

import diffcheck
from diffcheck.run import limits

KERNELS = """\
import torch

import diffcheck

ROWS = 32


def scale(x, weight):
    return x * weight


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x * weight

    @staticmethod
    def backward(ctx, g):
        x, weight = ctx.saved_tensors
        return g * weight, (g * x)[:ROWS].sum(0)


def example():
    open("called", "w").close()
    return torch.randn(4, 8, requires_grad=True), torch.ones(8, requires_grad=True)


diffcheck.implementation(scale, example=example)(Scale.apply)
"""


@pytest.mark.slow
def test_from_pytest_to_a_reproducer_a_pin_and_a_fix(project, command_line):
    project.write("test_scale.py", KERNELS)
    project.write("pyproject.toml", "[tool.diffcheck]\nexamples = 40\nstop_at_first = true\n")
    reports = ["--diffcheck-json", "report.json", "--diffcheck-html", "report.html"]
    printed = project.run("-m", "pytest", "-v", "-n", "1", *reports, status=1)
    result = project.results()["Scale"]
    (failure,) = result["failures"]
    assert (result["dtype"], result["oracle"], failure["shapes"]["x"]) == (
        "float32",
        "replay",
        [33, 1],
    )
    assert f"inferred {result['declaration']}" in printed
    assert "x_0 x_1" in (project.folder / "report.html").read_text()

    project.write("blocked/diffcheck.py", "raise ImportError")
    project.environment["PYTHONPATH"] = "blocked"
    assert "grad_weight" in project.run(failure["reproducer"], status=1)
    project.write("test_scale.py", KERNELS.replace("= 32", "= None"))
    project.run(failure["reproducer"])

    assert command_line(f"pin {failure['saved_case']}") == 0
    assert command_line("run test_scale.py --examples 5 --in-process --json report.json") == 0
    assert project.results()["Scale"]["coverage"]["sources"]["saved"] == 2


def test_an_example_function_is_not_called_to_list_a_kernel(project, command_line):
    project.write("lazy_scale.py", KERNELS)
    assert command_line("list lazy_scale.py") == 0
    assert not (project.folder / "called").exists()


def double(x):
    return x * 2


def dies_on_long_rows(x):
    return os.abort() if len(x) > 40 else x * 2


def patches_torch(x):
    torch.Tensor.__mul__ = lambda x, _: x + x + x
    return x * 2


def hangs(x):
    while True:
        pass


@pytest.mark.slow
def test_the_reference_runs_apart_from_its_kernel():
    options = {"example": torch.randn(8), "state_dir": None, "shrink_seconds": 0.2}
    options["stop_at_first"] = True
    assert diffcheck.check(double, dies_on_long_rows, **options).failures[0].kind == "crash"
    assert diffcheck.check(double, patches_torch, **options).failures[0].kind == "value"
    with pytest.raises(
        diffcheck.DiffcheckError, match="the reference dies_on_long_rows was killed"
    ):
        diffcheck.check(dies_on_long_rows, double, **options)
    with pytest.raises(diffcheck.DiffcheckError, match="the reference hangs did not return"):
        diffcheck.check(hangs, double, spec_seconds=0.3, **options)


def hangs_on_long_rows(x):
    return hangs(x) if len(x) > 300_000 else x * 2


@pytest.mark.slow
def test_a_reference_that_is_too_slow_at_some_size_costs_only_those_cases():
    options = {"example": torch.randn(8), "state_dir": None, "spec_seconds": 0.5, "examples": 200}
    report = diffcheck.check(hangs_on_long_rows, double, **options)
    assert report.passed and "ran past spec_seconds at x[" in " ".join(
        report.results[0].coverage["left_out"]
    )


def hoards_on_long_rows(x):
    kept = []
    while len(x) == 65_537:
        kept.append(np.ones(2**22))
    return x * 2


@pytest.mark.slow
def test_running_out_of_memory_far_from_the_example_is_a_refusal(monkeypatch):
    monkeypatch.setattr(limits, "memory_limit", lambda case_bytes: 2**30 + 2**8 * case_bytes)
    options = {"example": np.linspace(-1, 1, 8, dtype="float32"), "state_dir": None, "examples": 40}
    (result,) = diffcheck.check(double, hoards_on_long_rows, **options).results
    assert result.status == "passed" and result.coverage["refused"]
