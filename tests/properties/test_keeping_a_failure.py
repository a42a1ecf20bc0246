"""A fault across calls has a reproducer and a pin, as any other has."""

import pytest

HEAD = "import numpy as np\nimport torch\nimport diffcheck\n\nFIXED = False\n"
KERNELS = {
    "distribution": """
def reference(x):
    return x * (torch.rand_like(x) < 0.75)

@diffcheck.implementation(reference, example=lambda: torch.randn(8, 32))
def kernel(x):
    return x * (torch.rand(x.shape) < (0.75 if FIXED else 0.7))
""",
    "batch-dependent": """
def reference(x):
    return x.sum(-1)

@diffcheck.implementation(
    reference, example=lambda: np.random.randn(4, 64).astype("f4"), batch_invariant=True
)
def kernel(x):
    return x[:, :: 1 if FIXED or len(x) < 20 else -1].cumsum(-1)[:, -1].copy()
""",
    "less-accurate": """
def old(x):
    return x.cumsum(-1, np.float64).astype(x.dtype)

@diffcheck.implementation("cumsum", dtypes=["float32"], replaces=old)
def kernel(x):
    return old(x) if FIXED else x.cumsum(-1)
""",
    "opcheck": """
def reference(x):
    return 2 * x

@torch.library.custom_op("mine::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return (2 * x).contiguous()

@doubled.register_fake
def _(x):
    return x.new_empty(x.shape, dtype=x.dtype if FIXED else torch.float16)

@diffcheck.implementation(reference, example=lambda: torch.randn(4, 8))
def kernel(x):
    return doubled(x)
""",
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KERNELS)
def test_a_reproducer_and_a_pin_fail_until_it_is_fixed(project, kind):
    project.write("pyproject.toml", "[tool.diffcheck]\nshrink_seconds = 2\n")
    project.write("kernels.py", HEAD + KERNELS[kind])
    project.diffcheck("run", "kernels.py", "--examples", 40, "--json", "report.json", status=1)
    (found,) = project.results()["kernel"]["failures"]
    assert found["kind"] == kind
    project.run(found["reproducer"], status=1)
    project.diffcheck("pin", found["saved_case"])
    (pin,) = project.folder.glob("diffcheck-cases/*/*.npz")
    assert kind in project.diffcheck("replay", pin, status=1)

    project.write("kernels.py", HEAD.replace("False", "1 > 0") + KERNELS[kind])
    project.run(found["reproducer"])
    project.diffcheck("replay", pin)
