"""Solutions in C++, built with each binding and run on the CPU."""

import json
import shutil

import pytest

from .files import definition, solution

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler"),
]

DOUBLING = definition(
    axes={"n": {"type": "var"}},
    constraints=[],
    inputs={"x": {"shape": ["n"], "dtype": "float32"}},
    outputs={"y": {"shape": ["n"], "dtype": "float32"}},
    reference="def run(x):\n    return x * 2\n",
)
WORKLOAD = {"uuid": "one", "axes": {"n": 64}, "inputs": {"x": {"type": "random"}}}
LOOP = """
void twice(Tensor x, Tensor y) {
  for (int64_t i = 0; i < x.numel() / 4 * 4; ++i)
    static_cast<float*>(y.data_ptr())[i] = 2 * static_cast<float*>(x.data_ptr())[i];
}
"""
SOURCES = {
    "tvm-ffi": f"""
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>
using Tensor = tvm::ffi::TensorView;
{LOOP}
TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, twice);
""",
    "torch": f"""
#include <torch/extension.h>
using Tensor = torch::Tensor;
{LOOP}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{ m.def("run", &twice); }}
""",
}


@pytest.mark.parametrize("binding", SOURCES)
def test_a_compiled_solution_is_built_judged_and_credited_with_its_kernel(project, binding):
    if binding == "tvm-ffi":
        pytest.importorskip("tvm_ffi")
    fields = solution("", language="cpp", entry_point="twice.cpp::run", binding=binding)
    fields["sources"] = [{"path": "twice.cpp", "content": SOURCES[binding]}]
    project.write("mine.json", json.dumps(fields))
    project.write("doubling/definition.json", json.dumps(DOUBLING))
    project.write("doubling/workload.jsonl", json.dumps(WORKLOAD))
    words = "--against", "doubling", "--json", "report.json", "--budget", "quick"
    words += "--device", "cpu"  # its loop is host code
    project.diffcheck("run", "mine.json", *words, status=1)
    (result,) = project.results().values()
    assert (result["grade"], result["audit"]["own_kernel"]) == ("other-shapes", True)
    assert "y[0] is nan" in project.run(result["failures"][0]["reproducer"], status=1)
