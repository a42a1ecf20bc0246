"""Short reproducers of kernels that are compiled for a GPU."""

import pytest

KERNEL = """\
import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": n}) for n in (256, 64, 32)], key=["n"])
@triton.jit
def sums(X, Y, n, BLOCK: tl.constexpr):
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        total += tl.load(X + tl.program_id(0) * n + at, MASK, 0)
    tl.store(Y + tl.program_id(0), tl.sum(total))


def row_sums(x):
    y = x.new_empty(len(x))
    sums[(len(x),)](x.contiguous(), y, x.shape[1])
    return y
"""
CHECK = """\
import diffcheck, kernels, torch
x = torch.randn(4, 256, device="cuda", dtype=torch.bfloat16)
options = {"examples": 20, "stop_at_first": True}
diffcheck.check(lambda x: x.sum(-1), kernels.row_sums, example=(x,), **options)
"""


def reproducer(project):
    (file,) = project.folder.glob(".diffcheck/reproducers/*.py")
    assert len(file.read_text().splitlines()) <= 40 and not file.with_suffix(".loader").exists()
    return file


@pytest.mark.parametrize("mask", ["(at < n) & ((BLOCK != 64) | (at < 64))", "at <= n"])
def test_it_forces_the_config_and_poisons_what_lies_past_the_input(torch, project, mask):
    pytest.importorskip("triton")
    project.write("kernels.py", KERNEL.replace("MASK", mask))
    project.run(project.write("go.py", CHECK))
    assert "FAULT: out[" in project.run(reproducer(project), status=1)
    project.write("kernels.py", KERNEL.replace("MASK", "at < n"))
    project.run(reproducer(project))


def test_one_of_jax_runs_on_the_gpu(torch, project):
    pytest.importorskip("jax")
    kernel = "def scan(x):\n    return x.cumsum(-1) + (x.device.platform == 'WRONG')\n"
    project.write("kernels.py", kernel.replace("WRONG", "gpu"))
    words = "--op", "cumsum", "--backend", "jax", "--device", "cuda", "--dtype", "float32"
    project.diffcheck("run", "kernels.py::scan", *words, "--stop-at-first", status=1)
    project.run(reproducer(project), status=1)
    project.write("kernels.py", kernel.replace("WRONG", "cpu!!"))
    project.run(reproducer(project))
