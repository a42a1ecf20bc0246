"""What NVRTC can show without a GPU."""

import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest

from diffcheck.cuda import Kernel
from diffcheck.implementations.cuda import launches

pytestmark = pytest.mark.usefixtures("nvrtc")

ROOT = Path(__file__).parents[2]
ELF = b"\x7fELF"
BUNDLED = [value for value in vars(launches).values() if isinstance(value, Kernel)]
SIZES = {"float": 4, "__half": 2, "__nv_bfloat16": 2}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "diffcheck" / "cuda"


@pytest.fixture
def fill(tmp_path):
    (tmp_path / "value.cuh").write_text("constexpr int kValue = 1;")
    source = '#include "value.cuh"\n__global__ void fill(int* out) { *out = kValue; }'
    (tmp_path / "fill.cu").write_text(source)
    return Kernel(tmp_path / "fill.cu", "fill")


def instance(kernel, element):
    if kernel is launches.SOFTMAX_RESIDENT:
        return kernel[element, launches.RESIDENT_ITEMS]
    if kernel in (launches.ATTENTION, launches.MASKED_ATTENTION, launches.PAGED_ATTENTION):
        # The deepest tile needs the most registers and shared memory.
        return kernel[element, launches.attention_depth(512, SIZES[element])]
    return kernel[element]


@pytest.mark.parametrize(
    ("kernel", "element"),
    [
        # Short runs compile each in one type, in turn.
        pytest.param(
            kernel,
            element,
            id=f"{kernel.name}-{element}",
            marks=[pytest.mark.slow] * (n != place % len(SIZES)),
        )
        for place, kernel in enumerate(BUNDLED)
        for n, element in enumerate(SIZES)
    ],
)
def test_bundled_kernel_compiles(kernel, element):
    symbol, cubin = instance(kernel, element).compile("sm_90")
    assert kernel.name in symbol
    assert cubin.startswith(ELF)


def test_no_bundled_kernel_is_left_out():
    text = "".join(path.read_text() for path in launches.CUMSUM.path.parent.glob("*.cu"))
    defined = re.findall(r"__global__ void (?:__launch_bounds__\(.*?\))?\s*(\w+)", text)
    assert sorted(defined) == sorted(kernel.name for kernel in BUNDLED)


def test_attention_compiles_for_a_card_without_bfloat16_tensor_cores():
    assert launches.ATTENTION["__nv_bfloat16", 64].compile("sm_75").cubin.startswith(ELF)


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("examples/cuda_kernel/softmax.cu", "softmax<__half>"),
        ("tests/gpu/faulty.cu", "softmax<none>"),
    ],
)
def test_other_sources_compile_with_line_information(path, name):
    assert b".debug_line" in Kernel(ROOT / path, name).compile("sm_90").cubin


def test_a_second_compilation_comes_from_the_cache(fill, cache):
    fill.compile("sm_90")
    (entry,) = cache.iterdir()
    entry.write_bytes(b"planted\ncode")
    assert pickle.loads(pickle.dumps(fill)).compile("sm_90") == ("planted", b"code")
    assert fill.compile("sm_80").cubin.startswith(ELF)


def test_an_edited_header_is_compiled_again(fill):
    before = fill.compile("sm_90")
    fill.path.with_name("value.cuh").write_text("constexpr int kValue = 2;")
    assert fill.compile("sm_90").cubin != before.cubin


def test_a_cache_that_cannot_be_written_is_done_without(fill, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(fill.path))
    assert fill.compile("sm_90").cubin.startswith(ELF)


def test_a_compile_error_names_its_line(fill):
    fill.path.write_text("__global__ void fill(int* out) {\n  *out = missing;\n}")
    with pytest.raises(Exception, match=r"fill\.cu\(2\).*missing"):
        fill.compile("sm_90")


def test_declarations_load_without_the_gpu_packages():
    script = (
        "import sys; sys.modules.update(torch=None, triton=None, cuda=None)\n"
        "from diffcheck.implementations import cuda, triton_kernels"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
