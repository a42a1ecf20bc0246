"""Kernels that have no importable name, from a script with no __main__ guard."""

import pytest

SCRIPT = """\
import functools

import diffcheck
import {backend}

with open("runs", "a") as runs:
    runs.write("once")

{kernels}

for scale in (1.0, 1.1):
    for kernel in kernels(scale):
        report = diffcheck.check(
            "softmax", kernel, backend="{backend}", dtypes=["float32"], examples=10,
            dims=dict(batch=2, n=8), layouts=["contiguous"], state_dir=None,
        )
        assert report.results[0].status == ("passed" if scale == 1 else "failed"), str(report)
        assert all(f.kind in ("value", "precision") for f in report.failures), str(report)
        print("checked")
"""

TORCH = """\
def scaled(x, scale):
    return torch.softmax(x * scale, -1)

class Scaled(torch.nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.tensor(scale))

    def forward(self, x):
        return scaled(x, self.scale)

def kernels(scale):
    def closure(x):
        return scaled(x, scale)

    yield closure
    yield lambda x: scaled(x, scale)
    yield functools.partial(scaled, scale=scale)
    yield Scaled(scale)
    if scale != 1:  # once, as each worker spends seconds on importing the compiler
        yield torch.compile(closure, backend="eager")
"""

JAX = """\
def kernels(scale):
    yield jax.jit(lambda x: jax.nn.softmax(x * scale))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "kernels", "count"), [("torch", TORCH, 9), ("jax", JAX, 2)], ids=["torch", "jax"]
)
def test_script_without_a_main_guard(project, backend, kernels, count):
    pytest.importorskip(backend)
    project.write("script.py", SCRIPT.format(backend=backend, kernels=kernels))
    assert project.run("script.py").count("checked") == count
    assert (project.folder / "runs").read_text() == "once"
