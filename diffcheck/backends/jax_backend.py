"""The JAX adapter. Reproducers carry a copy of this file."""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from .jax_call import call_jax

# What JAX may call a device. "cuda" stands for an AMD GPU too, as it does in torch.
_JAX_PLATFORMS = {"cuda": ("cuda", "rocm"), "mps": ("mps", "METAL"), "xpu": ("oneapi", "sycl")}
_JAX_NEEDS = {
    "cuda": 'a GPU and JAX built for it: pip install "jax[cuda13]" for NVIDIA\'s '
    "(\"jax[cuda12]\" before JAX 0.7), or JAX's ROCm plugin for AMD's",
    "rocm": "an AMD GPU and JAX's ROCm plugin",
    "tpu": 'a TPU and JAX built for it: pip install "jax[tpu]"',
    "mps": "an Apple GPU and a Metal plugin for JAX",
    "xpu": "an Intel GPU and a oneAPI plugin for JAX",
}
# The options that change results, with their defaults.
_JAX_SWITCHES = {
    "jax_enable_x64": False,
    "jax_default_matmul_precision": None,
    "jax_disable_jit": False,
    "jax_disable_most_optimizations": False,
    "jax_numpy_dtype_promotion": "standard",
    "jax_softmax_custom_jvp": False,
    "jax_default_prng_impl": "threefry2x32",
    "jax_threefry_partitionable": True,
}


class JaxBackend:
    CARRIED = (call_jax.__module__,)
    requires = ("jax",)
    call = staticmethod(call_jax)
    cases_per_shape = 12  # a new shape costs a compilation, some hundred times a call

    def unavailable(self, device: str) -> str | None:
        if importlib.util.find_spec("jax") is None:
            return "JAX is not installed: pip install jax"
        kind, _, index = device.partition(":")
        count = len(self._devices(kind))
        if not count:
            usual = f"a JAX that can use the device {kind!r}; this one finds none"
            return f"needs {_JAX_NEEDS.get(kind, usual)}"
        if index and not (index.isdecimal() and int(index) < count):
            return f"JAX has no device {device!r}: the last is '{kind}:{count - 1}'"
        return None

    def environment(self, device: str, dtype: str) -> dict[str, str]:
        # x64 changes type promotion, so it is on only where the kernel's user would have it on.
        variables = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        variables |= {"JAX_PLATFORMS": "cpu"} if device == "cpu" else {}
        return variables | ({"JAX_ENABLE_X64": "1"} if dtype == "float64" else {})

    def switches(self) -> dict[str, Any]:
        """The settings of this process that change numerical results."""
        if sys.modules.get("jax") is None:
            return {}
        values = sys.modules["jax"].config.values
        known = (name for name in _JAX_SWITCHES if name in values)
        return {name: getattr(values[name], "value", values[name]) for name in known}  # no enums

    def set_switches(self, switches: Mapping[str, Any]) -> None:
        """Takes over another process's `switches()`."""
        if not switches:
            return
        import jax

        for name, current in self.switches().items():
            wanted = switches.get(name, current)
            # A mere default does not undo what a variable asks for, such as x64 for float64.
            yields = name.upper() in os.environ and wanted == _JAX_SWITCHES[name]
            if wanted != current and not yields:
                jax.config.update(name, wanted)

    def to_device(self, array: np.ndarray, device: str) -> Any:
        import jax

        return jax.device_put(array, self._device(device))

    def from_device(self, value: Any) -> np.ndarray:
        import jax

        if not isinstance(value, (jax.Array, np.ndarray, np.generic)):
            raise TypeError("it is no JAX array")
        return np.asarray(value)

    def synchronize(self, device: str) -> None:
        pass  # reading a result waits for it

    def free_memory(self, device: str) -> int | None:
        stats = self._device(device).memory_stats() or {}
        return stats["bytes_limit"] - stats["bytes_in_use"] if "bytes_limit" in stats else None

    def _device(self, device: str) -> Any:
        kind, _, index = device.partition(":")
        return self._devices(kind)[int(index or 0)]

    def _devices(self, kind: str) -> list[Any]:
        import jax

        for platform in _JAX_PLATFORMS.get(kind, (kind,)):
            with contextlib.suppress(RuntimeError, ValueError):
                return list(jax.devices(platform))
        return []
