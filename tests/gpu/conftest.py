import pytest


@pytest.fixture
def nvrtc():
    pytest.importorskip("cuda.core", reason="needs cuda-core: install the `cuda` extra")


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
