import pytest

from diffcheck.nvrtc import toolkit


@pytest.fixture
def nvrtc():
    pytest.importorskip("cuda.core", reason="needs cuda-core: install the `cuda` extra")
    if (major := toolkit.nvrtc_version()[0]) < 13:
        pytest.skip(f"the `cuda` extra is for CUDA 13, and this torch has loaded NVRTC {major}")


@pytest.fixture
def torch():
    """torch, on a machine with a GPU."""
    module = pytest.importorskip("torch", reason="needs torch: install the `cuda` extra")
    if not module.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU and a CUDA build of torch")
    return module


@pytest.fixture
def gpu(torch, nvrtc):
    """Skips unless CUDA kernels can be compiled and run."""
