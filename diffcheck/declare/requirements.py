"""What a check needs of the machine: a missing thing is a skip, a misspelt one an error."""

import difflib
import importlib.util
from collections.abc import Iterable

from ..backends.adapter import Adapter
from ..errors import UsageError, unknown
from ..run.runner import Unavailable

_DISTRIBUTIONS = {"cuda": "cuda-core", "cuda.core": "cuda-core", "fla": "fla-core"}
_USUAL_MODULES = ("torch", "jax", "jaxlib", "triton", "cuda", "cupy", "numba", "scipy", "flax")
_MODULES_OF = {"pytorch": "torch", "cuda-core": "cuda.core", "cuda_core": "cuda.core"}
_DEVICES = ("cpu", "cuda", "rocm", "hip", "mps", "metal", "xpu", "tpu", "xla", "hpu", "npu", "mtia")


def missing_module(modules: Iterable[str]) -> str | None:
    for module in modules:
        if not _is_installed(module):
            return f"{module} is not installed: pip install {_DISTRIBUTIONS.get(module, module)}"
    return None


def require_spelt_rightly(modules: Iterable[str]) -> None:
    for module in modules:
        if module in _MODULES_OF:
            raise UsageError(
                f"requires takes modules: {module!r} is imported as {_MODULES_OF[module]}"
            )
        if not isinstance(module, str) or not all(map(str.isidentifier, module.split("."))):
            raise UsageError(f"requires takes names as they are imported, not {module!r}")
        top = module.partition(".")[0]
        alike = [usual for usual in _USUAL_MODULES if abs(len(usual) - len(top)) <= 1]
        near = difflib.get_close_matches(top.lower(), alike, n=1, cutoff=0.8)
        if near and near != [top] and not (_is_installed(top) or top[-1].isdigit()):
            raise UsageError(f"unknown module {module!r} in requires. Did you mean {near[0]!r}?")


def require_a_gpu_for_graphs(wanted: bool, adapter: Adapter, device: str) -> None:
    if not wanted or device.startswith("cuda"):
        return
    if reason := adapter.unavailable("cuda"):
        raise Unavailable(f"cuda_graph {reason}")
    raise UsageError(f'cuda_graph needs the kernel on a GPU, not on {device}: pass device="cuda"')


def require_a_real_device(device: str) -> None:
    """For a device that a built-in backend cannot use: it has to exist somewhere."""
    kind, colon, index = device.partition(":")
    if kind not in _DEVICES or (colon and not index.isdigit()):
        raise unknown("device", device, _DEVICES)


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except (ImportError, ValueError):
        return False
