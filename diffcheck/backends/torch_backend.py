"""The torch adapter. Reproducers carry a copy of this file."""

import contextlib
import functools
import importlib.util
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..generate.layouts import HUGE, LAYOUTS
from .torch_call import call_torch, in_one_step
from .torch_guard import guarding_mode
from .torch_memory import address_of, as_bytes, own_memory

# torch cannot trade these with numpy, so their bits cross.
_BY_BITS: tuple[str, ...] = ("bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu")
_BY_BITS += ("float8_e4m3fnuz", "float8_e5m2fnuz")
_JOINED_BYTES = 2**26  # of a snapshot that is compared in one piece
_SNAPSHOT_SHARE = 1 / 8  # of the device's free memory, for a larger one
_KEPT_SHARE = 1 / 128  # of it, that torch may keep cached: to give it back holds up every process
_ROCM_ADVICE = 'torch calls an AMD GPU "cuda": use that device, with a ROCm build of torch'
_TORCH_ADVICE = {
    "rocm": _ROCM_ADVICE,
    "hip": _ROCM_ADVICE,
    "tpu": 'torch reaches a TPU through torch_xla, which calls the device "xla"',
    "xla": "needs torch_xla, imported, and a device for it such as a TPU",
    "mps": "needs an Apple GPU and a macOS build of torch",
    "xpu": "needs an Intel GPU and an XPU build of torch",
}


class TorchBackend:
    CARRIED = tuple(each.__module__ for each in (own_memory, guarding_mode, call_torch))
    layouts = tuple(layout for layout in (*LAYOUTS, HUGE) if layout != "reversed")
    requires = ("torch",)
    dtypes = ("float32", "float16", "float64", *_BY_BITS)
    call = staticmethod(call_torch)
    unwatched = staticmethod(in_one_step)
    fills_on_device = True
    operators: frozenset[str] = frozenset()  # of torch.library, in the call that was last watched

    def unavailable(self, device: str) -> str | None:
        if importlib.util.find_spec("torch") is None:
            return "torch is not installed: pip install torch"
        import torch

        kind = device.partition(":")[0]
        if kind == "cuda" and not torch.cuda.is_available():
            if torch.version.hip is not None:
                return "needs an AMD GPU; this ROCm build of torch finds none"
            if torch.version.cuda is not None:
                return "needs an NVIDIA GPU; this CUDA build of torch finds none"
            return "needs a GPU and a CUDA (NVIDIA) or ROCm (AMD) build of torch; this is neither"
        try:
            torch.zeros(1, device=device)
        except Exception as error:
            # Where there is such a device, torch's own words say more than advice to get one.
            present = getattr(getattr(torch, kind, None), "is_available", lambda: False)()
            if kind in _TORCH_ADVICE and not present:
                return _TORCH_ADVICE[kind]
            headline = str(error).partition("\n")[0]
            return f"torch cannot use the device {device!r}: {headline}"
        return None

    def switches(self) -> dict[str, Any]:
        """The settings of this process that change numerical results."""
        if sys.modules.get("torch") is None:
            return {}
        values = {name: _read_switch(read) for name, (read, _) in _torch_switches().items()}
        return {name: value for name, value in values.items() if value is not None}

    def set_switches(self, switches: Mapping[str, Any]) -> None:
        """Takes over another process's `switches()`."""
        if not switches:
            return
        # A mere default does not undo what a variable asks for.
        forced = os.environ.get("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE") == "1"
        forced = forced and switches.get("float32_matmul_precision") == "highest"
        of_tf32 = ("matmul_precision", "matmul.allow_tf32", "matmul.fp32_precision")
        for name, (read, write) in _torch_switches().items():
            if forced and name.endswith(of_tf32):
                continue
            if name in switches and _read_switch(read) != switches[name]:
                write(switches[name])

    def to_device(self, array: np.ndarray, device: str) -> Any:
        import torch

        if (name := array.dtype.type.__name__) in _BY_BITS:  # dtype.name takes microseconds
            tensor = torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, name))
        else:
            tensor = torch.from_numpy(array)
        # CUDA has read unpinned memory by the time that it returns. To wait for the copy would be
        # to wait for a turn on a GPU that others use too.
        return tensor.to(device, non_blocking=device.startswith("cuda"))

    def from_device(self, value: Any) -> np.ndarray:
        import torch

        tensor = own_memory(value).resolve_conj().resolve_neg().cpu()
        name = str(tensor.dtype).removeprefix("torch.")
        if name in _BY_BITS:
            import ml_dtypes

            raw = tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))
            return np.asarray(raw.numpy().view(getattr(ml_dtypes, name)))
        if name == "float4_e2m1fn_x2":
            tensor = tensor.view(torch.uint8)
        return np.asarray(tensor.numpy())

    def synchronize(self, device: str) -> None:
        import torch

        if device.startswith("mps"):
            torch.mps.synchronize()  # there is only one, so it takes no device
        elif device != "cpu":
            torch.get_device_module(torch.device(device)).synchronize(torch.device(device))

    def view(
        self, buffer: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int
    ) -> Any:
        return buffer.as_strided(shape, strides, offset)

    def placement(self, value: Any) -> object:
        return value.shape, value.stride(), value.dtype, address_of(value), value.storage_offset()

    def snapshot(self, values: list[Any]) -> Callable[..., bool] | None:
        import torch

        tensors = list(map(own_memory, values))
        forms, size = (
            [(x.shape, x.dtype, x.device) for x in tensors],
            sum(x.nbytes for x in tensors),
        )
        device = tensors[0].device
        if device.type not in ("cuda", "cpu") or any(x.device != device for x in tensors):
            return None
        is_small = size <= _JOINED_BYTES
        free = 0 if is_small or device.type == "cpu" else torch.cuda.mem_get_info(device)[0]
        if not is_small and size > _SNAPSHOT_SHARE * free:
            return None

        def pieces(raw: list[Any]) -> list[Any]:
            return [torch.cat(raw)] if is_small else raw  # so that the host waits only once

        own = list(map(as_bytes, tensors))
        before = pieces(own) if is_small else [x.clone() for x in own]

        def have_those_bits(others: list[Any] | None = None) -> bool:
            if others is None:
                return all(map(torch.equal, pieces(own), before))
            now = list(map(own_memory, others))
            is_alike = [(x.shape, x.dtype, x.device) for x in now] == forms
            return is_alike and all(map(torch.equal, pieces(list(map(as_bytes, now))), before))

        return have_those_bits

    def in_one_thread(self) -> Any:
        import torch

        return torch.autograd.set_multithreading_enabled(False)

    def load_libraries(self, device: str) -> Iterator[object]:
        import torch

        ones = torch.ones(1, 8, 8, 8, device=device)
        yield torch.addmm(ones[0, 0, 0], ones[0, 0], ones[0, 0]) @ ones[0, 0]
        yield torch.nn.functional.conv2d(ones, ones)

    def free_memory(self, device: str) -> int | None:
        import torch

        if not device.startswith("cuda"):
            return None
        place = torch.device(device)
        unused = torch.cuda.memory_reserved(place) - torch.cuda.memory_allocated(place)
        if unused > _KEPT_SHARE * torch.cuda.mem_get_info(place)[0]:
            torch.cuda.empty_cache()
        return int(torch.cuda.mem_get_info(place)[0])

    def allocate(self, length: int, dtype: np.dtype[Any], device: str) -> Any:
        import torch

        free = self.free_memory(device)
        # Others may share the card, so half of what is free stays free.
        if free is not None and 2 * length * dtype.itemsize > free:
            raise MemoryError
        try:
            return torch.empty(length, dtype=getattr(torch, dtype.name), device=device)
        except RuntimeError as error:
            raise MemoryError from error

    @contextlib.contextmanager
    def watching(self, device: str) -> Iterator[list[str]]:
        """Poisons and guards what the kernel gets from torch.empty, and lists any overrun."""
        overruns: list[str] = []
        if os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING"):
            yield overruns  # a sanitizer is watching, and needs allocations as they are
            return
        with guarding_mode()() as mode:
            yield overruns
        self.operators = frozenset(mode.operators)
        shapes = [each.shape for each in mode.allocations.values() if each.overrun()]
        overruns += [
            f"wrote past the end of a {shape} tensor that it allocated" for shape in shapes
        ]


def _torch_switches() -> dict[str, tuple[Callable[[], Any], Callable[[Any], Any]]]:
    """How to read and write each switch that this torch may have, in the order to write them."""
    import torch

    def find(path: list[str]) -> Any:
        return functools.reduce(getattr, path, torch.backends)

    def attribute(name: str) -> tuple[Any, Any]:
        *owner, last = name.split(".")
        return lambda: find([*owner, last]), lambda value: setattr(find(owner), last, value)

    def functions(owner: str, read: str, write: str) -> tuple[Any, Any]:
        return lambda: find([owner, read])(), lambda value: find([owner, write])(value)

    def reduction(dtype: str) -> tuple[Any, Any]:
        matmul, name = torch.backends.cuda.matmul, f"allow_{dtype}_reduced_precision_reduction"
        return (
            lambda: [getattr(matmul, name), getattr(matmul, f"{name}_split_k", True)],
            lambda pair: setattr(matmul, name, pair[0] if pair[1] else tuple(pair)),
        )

    # Writing a precision writes others too: so the older API first, then from whole to part.
    attributes = ["cuda.matmul.allow_tf32", "cudnn.allow_tf32", "fp32_precision"]
    parts = ["cudnn", "cudnn.conv", "cudnn.rnn", "cuda.matmul"]
    parts += ["mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn"]
    attributes += [f"{part}.fp32_precision" for part in parts]
    attributes += ["cudnn.enabled", "cudnn.deterministic", "cudnn.benchmark"]
    attributes += ["mkldnn.enabled", "mkldnn.deterministic", "mkldnn.allow_tf32"]
    attributes += ["cuda.matmul.allow_fp16_accumulation"]
    return {
        "float32_matmul_precision": (
            torch.get_float32_matmul_precision,
            torch.set_float32_matmul_precision,
        ),
        **{name: attribute(name) for name in attributes},
        **{f"{dtype}_reduced_precision_reduction": reduction(dtype) for dtype in ("fp16", "bf16")},
        **{
            f"{name}_sdp": functions("cuda", f"{name}_sdp_enabled", f"enable_{name}_sdp")
            for name in ("flash", "mem_efficient", "math", "cudnn")
        },
        "reduced_precision_math_sdp": functions(
            "cuda", "fp16_bf16_reduction_math_sdp_allowed", "allow_fp16_bf16_reduction_math_sdp"
        ),
        "mha_fastpath": functions("mha", "get_fastpath_enabled", "set_fastpath_enabled"),
        "grad": (torch.is_grad_enabled, torch.set_grad_enabled),  # fused paths need it off
        "default_dtype": (
            lambda: str(torch.get_default_dtype()).removeprefix("torch."),
            lambda name: torch.set_default_dtype(getattr(torch, name)),
        ),
        "deterministic_algorithms": (
            torch.get_deterministic_debug_mode,
            torch.set_deterministic_debug_mode,
        ),
    }


def _read_switch(read: Callable[[], Any]) -> Any:
    """None if this torch lacks the switch, or refuses its old name since the new one was used."""
    with (
        contextlib.suppress(AttributeError, AssertionError, RuntimeError),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")  # some releases deprecate the old names
        return read()
    return None
