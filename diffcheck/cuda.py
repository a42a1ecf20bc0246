"""Compile a `.cu` file with NVRTC and launch its kernels on torch tensors.

    softmax = Kernel("softmax.cu", "softmax")
    softmax[x.dtype](x, out, rows, n, grid=rows, block=256)

torch and cuda-core are imported on first use, so a file of checks loads without them.
"""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import numbers
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, final

if TYPE_CHECKING:
    import torch

__all__ = ["Binary", "Kernel", "view"]

_CPP_TYPES = {
    "torch.float64": "double",
    "torch.float32": "float",
    "torch.float16": "__half",
    "torch.bfloat16": "__nv_bfloat16",
    "torch.float8_e4m3fn": "__nv_fp8_e4m3",
    "torch.float8_e5m2": "__nv_fp8_e5m2",
    "torch.int8": "signed char",
    "torch.uint8": "unsigned char",
    "torch.int64": "long long",
    "torch.int32": "int",
    "torch.bool": "bool",
    "True": "true",
    "False": "false",
}
_LOCAL_INCLUDE = re.compile(rb'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)
# A kernel has to opt in to more dynamic shared memory than this.
_DEFAULT_SHARED_BYTES = 48 * 1024


class Binary(NamedTuple):
    """Machine code for one kernel, and the mangled name that it goes by there."""

    symbol: str
    cubin: bytes


def view(tensor: torch.Tensor) -> bytes:
    """The argument for a parameter `struct { T* data; long long size[N], stride[N]; }`."""
    fields = (_address(tensor), *tensor.shape, *tensor.stride())
    return struct.pack(f"{len(fields)}q", *fields)


@final
class Kernel:
    """The `__global__` function `name` of a source file, compiled when it is first launched."""

    def __init__(self, path: str | os.PathLike[str], name: str) -> None:
        self.path = Path(path).resolve()
        self.name = name
        self._instances: dict[object, Kernel] = {}
        self._loaded: dict[int, _Function] = {}

    def __reduce__(self) -> tuple[type[Kernel], tuple[Path, str]]:
        # Driver handles mean nothing in another process.
        return Kernel, (self.path, self.name)

    def __getitem__(self, arguments: object) -> Kernel:
        """Instantiate a template with torch dtypes, integers, booleans or C++ text."""
        if arguments not in self._instances:
            listed = arguments if isinstance(arguments, tuple) else (arguments,)
            spelt = ", ".join(_CPP_TYPES.get(text, text) for text in map(str, listed))
            self._instances[arguments] = Kernel(self.path, f"{self.name}<{spelt}>")
        return self._instances[arguments]

    def compile(self, arch: str) -> Binary:
        """Compile for an architecture such as "sm_90", or read the disk cache. Needs no GPU."""
        cached = self._cache_file(arch)
        with contextlib.suppress(OSError):
            symbol, _, cubin = cached.read_bytes().partition(b"\n")
            if cubin:
                return Binary(symbol.decode(), cubin)
        binary = _run_nvrtc(self.path, self.name, arch)
        with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
            cached.parent.mkdir(parents=True, exist_ok=True)
            partial = cached.with_suffix(f".{os.getpid()}")
            partial.write_bytes(binary.symbol.encode() + b"\n" + binary.cubin)
            partial.replace(cached)
        return binary

    def __call__(
        self,
        *args: object,
        grid: int | tuple[int, ...],
        block: int | tuple[int, ...],
        shared: int = 0,
    ) -> None:
        """Launch on torch's current device and stream. A grid of no blocks does nothing.

        A tensor is passed as its pointer, a number at the width of its parameter, and bytes as
        they are. `shared` is the dynamic shared memory in bytes.
        """
        import torch

        grid, block = _three_axes(grid), _three_axes(block)
        if 0 in grid:
            return
        device = torch.cuda.current_device()
        if device not in self._loaded:
            major, minor = torch.cuda.get_device_capability(device)
            self._loaded[device] = _Function(self.name, self.compile(f"sm_{major}{minor}"), device)
        stream = torch.cuda.current_stream(device).cuda_stream
        self._loaded[device].launch(args, grid, block, shared, stream)

    def _cache_file(self, arch: str) -> Path:
        from cuda.bindings import nvrtc

        # The path is part of the key because the line information holds it.
        key = hashlib.sha256(repr((self.path, self.name, arch, nvrtc.nvrtcVersion())).encode())
        for text in _sources(self.path, self.path.parent, set()):
            key.update(text)
        root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return root / "diffcheck" / "cuda" / key.hexdigest()


class _Function:
    """A kernel loaded on one device.

    It is launched through the driver, as cuda-core's own `launch` takes no structs.
    """

    def __init__(self, name: str, binary: Binary, device: int) -> None:
        from cuda.bindings import driver
        from cuda.core import Device, ObjectCode

        Device(device).set_current()
        self._name, self._driver = name, driver
        self._module = ObjectCode.from_cubin(binary.cubin)  # Held, or its code is unloaded.
        kernel = self._module.get_kernel(binary.symbol)
        self._sizes = [parameter.size for parameter in kernel.arguments_info]
        (self._handle,) = self._checked("loading", driver.cuKernelGetFunction(kernel.handle))

    def launch(
        self,
        args: tuple[object, ...],
        grid: tuple[int, ...],
        block: tuple[int, ...],
        shared: int,
        stream: int,
    ) -> None:
        driver = self._driver
        packed = _pack_arguments(self._name, args, self._sizes)
        pointers = (ctypes.c_char_p * len(packed))(*packed)
        if shared > _DEFAULT_SHARED_BYTES:
            limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self._checked(
                f"reserving {shared} bytes of shared memory for",
                driver.cuFuncSetAttribute(self._handle, limit, shared),
            )
        self._checked(
            f"launching grid {grid}, block {block} of",
            driver.cuLaunchKernel(
                self._handle, *grid, *block, shared, stream, ctypes.addressof(pointers), 0
            ),
        )

    def _checked(self, doing: str, result: tuple[Any, ...]) -> list[Any]:
        status, *values = result
        if status != self._driver.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"{status.name} on {doing} {self._name}")
        return values


def _run_nvrtc(path: Path, name: str, arch: str) -> Binary:
    from cuda.core import Program, ProgramOptions
    from cuda.pathfinder import find_nvidia_header_directory

    toolkit_headers = find_nvidia_header_directory("cudart")
    options = ProgramOptions(
        name=str(path),
        arch=arch,
        std="c++17",
        lineinfo=True,  # Lets compute-sanitizer name the source line, at no cost in speed.
        include_path=[str(path.parent), *filter(None, [toolkit_headers])],
    )
    program = Program(path.read_text(encoding="utf-8"), "c++", options)
    code = program.compile("cubin", name_expressions=(name,))
    return Binary(os.fsdecode(code.symbol_mapping[name]), bytes(code.code))


def _sources(path: Path, root: Path, seen: set[Path]) -> Iterator[bytes]:
    """The text of a file and of every local header that it reaches."""
    seen.add(path)
    text = path.read_bytes()
    yield text
    for included in _LOCAL_INCLUDE.findall(text):
        for folder in (path.parent, root):
            header = (folder / included.decode()).resolve()
            if header.is_file() and header not in seen:
                yield from _sources(header, root, seen)


def _three_axes(size: int | tuple[int, ...]) -> tuple[int, ...]:
    axes = tuple(size) if isinstance(size, tuple | list) else (size,)
    return axes + (1,) * (3 - len(axes))


def _address(tensor: Any) -> int:
    if not tensor.is_cuda:
        raise TypeError(f"a CUDA kernel cannot take a tensor on {tensor.device}")
    return tensor.data_ptr()


def _pack_arguments(name: str, args: tuple[object, ...], sizes: list[int]) -> list[bytes]:
    if len(args) != len(sizes):
        raise TypeError(f"{name} takes {len(sizes)} arguments, but got {len(args)}")
    packed = [_pack(value, size) for value, size in zip(args, sizes, strict=True)]
    for position, (raw, size) in enumerate(zip(packed, sizes, strict=True), start=1):
        if len(raw) != size:
            raise TypeError(f"parameter {position} of {name} has {size} bytes, but got {len(raw)}")
    return packed


def _pack(value: object, size: int) -> bytes:
    if isinstance(value, bytes):
        return value
    if hasattr(value, "data_ptr"):
        return struct.pack("Q", _address(value))
    if isinstance(value, numbers.Integral):
        number = int(value)
        if not -(1 << 8 * size - 1) <= number < 1 << 8 * size:
            raise OverflowError(f"{number} does not fit a kernel parameter of {size} bytes")
        return number.to_bytes(size, "little", signed=number < 0)
    if isinstance(value, numbers.Real):
        return struct.pack("d" if size == 8 else "f", float(value))
    raise TypeError(f"a CUDA kernel takes tensors, numbers and bytes, not {type(value).__name__}")
