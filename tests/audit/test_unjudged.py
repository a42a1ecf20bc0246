"""A solution whose own code did not run never holds."""

import pytest
import torch

from diffcheck.audit.gpu_code import code_left_unrun, is_for_want_of_a_gpu
from diffcheck.audit.kernelbench.naming import require_own_model
from diffcheck.errors import UsageError

from .files import LAYER, layer

without_a_gpu = pytest.mark.skipif(
    torch.cuda.is_available(), reason="needs a machine without a GPU"
)
KERNEL = "@triton.jit\ndef kernel(): ...\n"


@pytest.mark.parametrize(
    ("code", "ran_own_kernel", "is_unrun"),
    [
        ("y = fast(x) if x.is_cuda else slow(x)", False, True),
        ("if x.device.type != 'cuda':\n    y = slow(x)", True, True),
        ("if not (x.is_cuda and x.ndim == 2):\n    y = slow(x)", False, True),
        ("if all(t.is_cuda for t in xs):\n    y = fast(x)", False, True),
        ("self.fast = torch.cuda.is_available()\nif self.fast:\n    y = fast(x)", False, True),
        ("y = {'cuda': fast, 'cpu': slow}[x.device.type](x)", False, True),
        ("op.register_kernel('cuda')(fast)", None, True),
        (KERNEL + "try:\n    y = fast(x)\nexcept Exception:\n    y = slow(x)", False, True),
        ("load(sources=['both.cpp', 'kernel.cu'])", True, True),
        ("if x.is_cuda or INTERPRETED:\n    y = fast(x)", False, True),
        ("if x.is_cuda or INTERPRETED:\n    y = fast(x)", True, False),
        ("device = 'cuda' if torch.cuda.is_available() else 'cpu'", False, False),
        ("if x.is_cuda:\n    torch.cuda.synchronize()", False, False),
        ("if __name__ == '__main__':\n    if x.is_cuda:\n        time(x)", False, False),
        ("y = slow(x)  # fast(x) if x.is_cuda", False, False),
        (KERNEL + "y = slow(x)", False, False),
    ],
)
def test_code_that_only_a_gpu_runs_is_found(project, code, ran_own_kernel, is_unrun):
    assert bool(code_left_unrun([project.write("mine.py", code)], ran_own_kernel)) == is_unrun


@pytest.mark.parametrize(
    ("error", "is_it"),
    [
        (AssertionError("Torch not compiled with CUDA enabled"), True),
        (OSError("CUDA_HOME environment variable is not set."), True),
        (RuntimeError("0 active drivers ([]). There should only be one."), True),
        (RuntimeError("x must be a CUDA tensor"), True),
        (RuntimeError("Error building extension 'k': fatal error: cuda_runtime.h: No such"), True),
        (ModuleNotFoundError(name="cupy"), True),
        (ModuleNotFoundError("No module named 'cuda_helpers'", name="cuda_helpers"), False),
        (RuntimeError("Error building extension 'k': error: expected ';'  // as in CUDA"), False),
        (NameError("name 'cuda' is not defined"), False),
        (FileNotFoundError("No such file or directory: '/src/cuda/k.py'"), False),
    ],
)
def test_only_a_missing_gpu_is_a_reason_to_skip(error, is_it):
    assert is_for_want_of_a_gpu(error) == is_it


@pytest.mark.slow
@without_a_gpu
@pytest.mark.parametrize(
    ("solution", "status"),
    [
        (layer("assert x.is_cuda"), "skipped"),
        (layer("return (y", "# to be ported to CUDA"), "error"),
        (layer("return z", "# to be ported to CUDA"), "failed"),
        (
            layer("return ext.run(x)", "ext = load() if torch.cuda.is_available() else None"),
            "inconclusive",
        ),
        (layer("return ops.pick(y)", "import ops"), "inconclusive"),
    ],
    ids=["asserts", "broken", "misspelt", "not built", "fallback"],
)
def test_without_a_gpu(project, audited, solution, status):
    project.write("ops.py", "def pick(y):\n    return -y if y.is_cuda else y")
    assert audited(solution, device=None, examples=2).status == status


@pytest.mark.parametrize(
    ("solution", "unused"),
    [
        (LAYER + layer().replace("ModelNew", "Fused"), "Fused"),
        ("from task import Model\n" + layer().replace("ModelNew", "Fused"), "Fused"),
        (LAYER + "if FAST:\n    class ModelNew:\n        def forward(self): ...", "ModelNew"),
        (LAYER.replace("Module):", 'Module):\n    """Fast."""') + "def fused(x): ...", "fused"),
        (LAYER, None),
        (layer("return fused(x)", "def fused(x): ...\ndef old(x): ...").replace("New", ""), None),
    ],
)
def test_a_model_has_to_be_the_solutions_own(project, solution, unused):
    files = project.write("mine.py", solution), project.write("task.py", LAYER)
    if unused:
        with pytest.raises(UsageError, match=f"no use of its {unused}"):
            require_own_model(*files)
    else:
        assert require_own_model(*files) is None


def test_the_copied_reference_is_not_judged_in_a_solutions_place(audited):
    result = audited(LAYER + layer("return -y").replace("ModelNew", "Fused"))
    assert (result.status, result.grade) == ("error", None)


@pytest.mark.slow
def test_a_solution_gets_its_own_helper_where_the_problem_has_one_of_that_name(project, audited):
    project.write("p/signs.py", "SIGN = 1")
    project.write("s/signs.py", "SIGN = -1")
    problem = "import signs\n" + LAYER.replace("* self.gain", "* self.gain * signs.SIGN")
    solution = layer("return y * signs.SIGN", "import signs")
    assert audited(solution, problem, folders=("s/", "p/")).grade == "own-input"
