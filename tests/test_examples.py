"""The examples that extend diffcheck, each from a copy, as a user would take them."""

import shutil
from importlib.util import find_spec

import pytest


@pytest.mark.skipif(
    not (find_spec("onnx") and find_spec("onnxruntime")), reason="needs onnx and onnxruntime"
)
@pytest.mark.slow
def test_onnx_package_adds_a_backend(project, checkout):
    project.environment["ORT_DISABLE_TELEMETRY"] = "1"
    package = shutil.copytree(checkout / "examples/onnx_backend", project.folder / "package")
    project.install(package)
    shutil.copy(package / "test_conformance.py", project.folder)
    shutil.rmtree(package)
    assert "1 passed" in project.run("-m", "pytest", "test_conformance.py")
    options = ["--backend", "onnx", "--dtype", "float32", "--examples", 40]
    project.diffcheck("run", *options, "--json", "report.json")
    assert project.statuses() == {"onnx_softmax": "passed", "onnx_matmul": "passed"}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_c_kernel_holds_until_it_writes_past_the_end(project, checkout):
    shutil.copytree(checkout / "examples/c_kernel", project.folder, dirs_exist_ok=True)
    command = ["run", "check_rms_norm.py", "--examples", 40, "--json", "report.json"]
    project.diffcheck(*command)
    source = (project.folder / "rms_norm.c").read_text()
    project.write("rms_norm.c", source.replace("i < n; i++) out", "i <= n; i++) out"))
    project.diffcheck(*command, status=1)
    failure = project.results()["c_rms_norm"]["failures"][0]
    assert (failure["kind"], failure["shapes"]["x"]) == ("out-of-bounds", [1, 1])
