"""The torch adapter. Reproducers carry a copy of this file."""

import contextlib
import dis
import functools
import importlib.util
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CodeType
from typing import Any

import numpy as np

from ..generate.layouts import GUARD, HUGE, LAYOUTS, poison_bits
from .torch_call import call_torch

# torch cannot trade these with numpy, so their bits cross.
_BY_BITS: tuple[str, ...] = ("bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu")
_BY_BITS += ("float8_e4m3fnuz", "float8_e5m2fnuz")
_MOST_SNAPSHOT_BYTES = 2**28
_QUERIES = {"__get__", "__len__", "dim", "size", "stride", "numel", "is_contiguous", "data_ptr"}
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
    layouts = tuple(layout for layout in (*LAYOUTS, HUGE) if layout != "reversed")
    requires = ("torch",)
    dtypes = ("float32", "float16", "float64", *_BY_BITS)
    call = staticmethod(call_torch)
    fills_on_device = True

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
            raw = torch.from_numpy(array.view(f"i{array.itemsize}"))
            return raw.view(getattr(torch, name)).to(device)
        return torch.from_numpy(array).to(device)

    def from_device(self, value: Any) -> np.ndarray:
        import torch

        if not issubclass(type(value), torch.Tensor):
            raise TypeError("it is no torch tensor")
        tensor = _without_overrides(_own_memory, value).resolve_conj().resolve_neg().cpu()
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
        return value.shape, value.stride(), value.dtype, _extent(value)

    def snapshot(self, buffers: list[Any]) -> Callable[[], bool] | None:
        import torch

        if not buffers[0].is_cuda or sum(x.nbytes for x in buffers) > _MOST_SNAPSHOT_BYTES:
            return None
        raw = [buffer.view(torch.uint8) for buffer in buffers]
        before = torch.cat(raw)
        return lambda: torch.equal(torch.cat(raw), before)  # so the host waits only once

    def in_one_thread(self) -> Any:
        import torch

        return torch.autograd.set_multithreading_enabled(False)

    def free_memory(self, device: str) -> int | None:
        import torch

        if not device.startswith("cuda"):
            return None
        torch.cuda.empty_cache()
        return int(torch.cuda.mem_get_info(torch.device(device))[0])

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
        with _guarding_mode()() as mode:
            yield overruns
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


def _without_overrides(function: Callable[[Any], Any], tensor: Any) -> Any:
    """The base class's handler calls `function` with every subclass's handler turned off."""
    import torch

    base: Any = torch.Tensor
    return base.__torch_function__(function, (), (tensor,))


def _own_memory(value: Any) -> Any:
    """A plain tensor on the same memory. It calls no method that `value` could have replaced."""
    import torch

    base: Any = torch.Tensor
    layout, device = base.layout.__get__(value), base.device.__get__(value)
    if base.is_nested.__get__(value):
        raise TypeError("it is a nested tensor, not one dense array")
    if layout != torch.strided:
        raise TypeError(f"its layout is {layout}, not dense: call .to_dense() on it")
    if device.type == "meta":
        raise TypeError("it is on the meta device, so it holds no values")
    if type(value) is base and device.type not in ("cpu", "cuda"):
        return base.detach(value)  # a lazy device shows no storage
    dtype, shape = base.dtype.__get__(value), base.size(value)
    if not base.numel(value):
        return torch.empty(shape, dtype=dtype, device=device)
    address, reach = _extent(value)
    if not address or reach > base.untyped_storage(value).nbytes():
        raise TypeError(
            "it has no memory of its own: return the plain tensor that holds the values"
        )
    if type(value) is base:
        return base.detach(value)
    plain = torch.empty(0, dtype=dtype, device=device)
    plain.set_(base.untyped_storage(value), base.storage_offset(value), shape, base.stride(value))
    plain = plain.conj() if base.is_conj(value) else plain
    return -plain if base.is_neg(value) else plain


def _extent(tensor: Any) -> tuple[int, int]:
    """The address of a tensor's storage, or 0 for none, and how many bytes into it it reaches."""
    import torch

    base: Any = torch.Tensor
    try:
        storage = base.untyped_storage(tensor)
        if storage.device.type == "meta" or not storage.data_ptr() or not base.numel(tensor):
            return 0, 0
        steps = zip(base.size(tensor), base.stride(tensor), strict=True)
        last = base.storage_offset(tensor) + sum((size - 1) * stride for size, stride in steps)
        return storage.data_ptr(), (last + 1) * base.element_size(tensor)
    except RuntimeError:  # sparse, nested, or a wrapper
        return 0, 0


def _address(tensor: Any) -> int:
    try:
        return int(tensor.untyped_storage().data_ptr())
    except RuntimeError:
        return 0


class Allocation:
    """Moves a new tensor to poisoned memory, with a guard band behind it.

    The band is in the tensor's storage, so torch grows the tensor into it, where it would have
    allocated anew. What a tensor has grown over is the kernel's to write.
    """

    def __init__(self, tensor: Any, pinned: bool) -> None:
        import torch

        self._size = tensor.element_size()
        # All ones are NaN in float8.
        self._poison = (
            -1 if self._size == 1 else poison_bits(np.dtype(f"f{self._size}"), "unwritten")
        )
        self._raw = torch.full(
            (tensor.numel() + GUARD,),
            self._poison,
            dtype=getattr(torch, f"int{8 * self._size}"),
            device=tensor.device,
            pin_memory=pinned,
        )
        tensor.set_(self._raw.untyped_storage(), 0, tensor.shape, tensor.stride())
        self._tensor, self.shape = tensor, list(tensor.shape)
        self.address, self._owned = _extent(tensor)
        self._overreached = False

    def note(self, reach: int, may_grow: bool) -> None:
        """A tensor has been seen that reaches so many bytes into this memory."""
        if reach > self._owned:
            self._overreached |= not may_grow
            self._owned = self._owned if self._overreached else reach

    def overrun(self) -> bool:
        storage = self._raw.untyped_storage()
        if (storage.data_ptr(), storage.nbytes()) != (self.address, self._raw.nbytes):
            return False  # it has been allocated anew, or freed
        address, reach = _extent(self._tensor)
        if address == self.address:
            self.note(reach, may_grow=True)  # an extension may have resized it unseen
        # A copy, unlike a kernel, need not wait for its turn on a GPU that others use too.
        band = self._raw[-(-self._owned // self._size) :].cpu().numpy()
        return bool((band != self._poison).any())


@functools.cache
def _last_question(code: CodeType) -> int:
    """The last offset at which `code` looks up the attribute has_torch_function, or -1."""
    lookups = (i for i in dis.get_instructions(code) if i.opname in ("LOAD_ATTR", "LOAD_METHOD"))
    return max((i.offset for i in lookups if i.argval == "has_torch_function"), default=-1)


@functools.cache
def _guarding_mode() -> Any:
    import torch

    allocators = (torch.empty, torch.empty_like, torch.Tensor.new_empty)
    overrides: Any = torch.overrides
    has_torch_function = overrides.has_torch_function

    def has_other_torch_function(arguments: Any) -> Any:
        # A mode is off while it handles a call, so the question is put through it.
        return has_torch_function(arguments) and overrides.handle_torch_function(
            has_torch_function, arguments, arguments
        )

    def hide_from(frame: Any) -> None:
        """Keeps code that asks for overrides, as torch.nn's fused paths do, from seeing the mode.

        Such code looks at its tensors first. The stand-in is there only from then to the next
        operation, since torch.compile and TorchScript know the original by its identity.
        """
        names = frame.f_code.co_names if frame else ()
        asks = "has_torch_function" in names and frame.f_lasti < _last_question(frame.f_code)
        overrides.has_torch_function = has_other_torch_function if asks else has_torch_function

    def can_guard(tensor: Any) -> bool:
        if type(tensor) is not torch.Tensor or tensor.requires_grad:
            return False
        numbers = tensor.is_floating_point() or tensor.dtype in (torch.int8, torch.uint8)
        return bool(numbers and _extent(tensor)[0] and tensor.numel() < 2**26)

    class Guarding(torch.overrides.TorchFunctionMode):
        def __init__(self) -> None:
            super().__init__()
            self.allocations: dict[int, Allocation] = {}

        def __exit__(self, *error: Any) -> None:
            hide_from(None)
            super().__exit__(*error)

        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            kwargs = kwargs or {}
            if torch.compiler.is_compiling() or torch.jit.is_tracing():
                return func(*args, **kwargs)
            hide_from(getattr(inspect.currentframe(), "f_back", None))
            if (name := getattr(func, "__name__", "")) in _QUERIES:
                return func(*args, **kwargs)
            if self.allocations:
                # Too many operations can resize to list them, so every operand is looked at.
                operands = (*args, *kwargs.values())
                # as_strided never grows a storage: without the band, it would have refused.
                if strays := name.startswith("as_strided"):
                    self._note(operands, may_grow=True)
                result = func(*args, **kwargs)
                self._note((*operands, result), may_grow=not strays)
            else:
                result = func(*args, **kwargs)
            fresh = func in allocators and kwargs.get("out") is None
            if fresh and len(self.allocations) <= 64 and can_guard(result):
                allocation = Allocation(result, bool(kwargs.get("pin_memory")))
                self.allocations[allocation.address] = allocation
            return result

        def _note(self, values: Iterable[Any], may_grow: bool) -> None:
            for value in values:
                if type(value) is torch.Tensor:
                    if _address(value) in self.allocations:
                        self._note_reach(_extent(value), may_grow)
                elif isinstance(value, (tuple, list)):
                    self._note(value, may_grow)
                elif isinstance(value, torch.Tensor):
                    self._note_reach(_without_overrides(_extent, value), may_grow)

        def _note_reach(self, extent: tuple[int, int], may_grow: bool) -> None:
            address, reach = extent
            if address in self.allocations:
                self.allocations[address].note(reach, may_grow)

    return Guarding
