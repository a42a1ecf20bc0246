"""Reads tensors captured from a real model.

numpy's formats and safetensors are read as plain data. A .pt file is a pickle: torch's restricted
unpickler reads it, which is no sandbox, so versions with published holes are refused.
"""

import contextlib
import pickle
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from packaging.version import Version

from ..backends import to_numpy
from ..errors import UsageError, describe, unknown

OLDEST_TORCH = Version("2.10.0")


@dataclass(frozen=True)
class Unreadable:
    """Stands for a value that was not loaded, which matters only if an argument needs it."""

    reason: str  # follows the value's name in a sentence


PICKLED = Unreadable("is a pickled object, which is not loaded because it can run code")


def read_tensors(path: Path) -> dict[str, Any]:
    """The file's tensors and scalars by dotted path, such as "inputs.x" or "args.0".

    Unnamed ones are "arr_0", "arr_1" and so on. A tensor that numpy cannot view stays torch's.
    """
    try:
        if not path.is_file():
            raise UsageError(f"no such file: {path}")
        with path.open("rb") as file:
            empty = not file.read(1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    if not is_tensor_file(path):
        raise UsageError(f"cannot read {path}: {unknown('file type', path.suffix, _READERS)}")
    if empty:
        raise UsageError(f"{path} is empty")
    try:
        return _READERS[path.suffix.lower()](path)
    except UsageError:
        raise
    except ImportError as error:
        raise UsageError(f"reading {path} needs {error.name}: pip install {error.name}") from error
    except MemoryError as error:
        raise UsageError(f"{path} does not fit in memory") from error
    except Exception as error:
        if _is_about_pickles(error):
            raise UsageError(
                f"{path} is no plain {path.suffix} file: it is foreign, or holds pickled objects, "
                "which are not loaded because they can run code. Save only tensors and numbers"
            ) from error
        cause = "truncated or damaged" if isinstance(error, _DAMAGE) else "truncated, or foreign"
        raise UsageError(f"{path} is {cause}: {headline(error)}") from error


def is_tensor_file(path: Path) -> bool:
    return path.suffix.lower() in _READERS


def headline(error: Exception) -> str:
    return describe(error).splitlines()[0][:200]


def _is_about_pickles(error: Exception) -> bool:
    return "pickle" in str(error).lower() or isinstance(error, pickle.UnpicklingError)


def _numpy(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"arr_0": _native(loaded)}
        found = {key: _member(loaded, key) for key in loaded}
    arrays = {key: value for key, value in found.items() if not isinstance(value, bytes)}
    if found and not arrays:
        raise UsageError(f"{path} is a zip file of something other than arrays")
    return arrays


def _member(archive: Mapping[str, Any], key: str) -> Any:
    try:
        value = archive[key]
    except ValueError as error:
        if _is_about_pickles(error):
            return PICKLED
        if "descr" in str(error):  # numpy saves float8_e5m2 under a name that it cannot read
            return Unreadable(
                f"has a type that numpy cannot read ({error}). Save its .view(np.uint8)"
            )
        return Unreadable(f"is damaged ({headline(error)})")
    return _native(value) if isinstance(value, np.ndarray) else value


def _native(array: np.ndarray) -> np.ndarray:
    if array.dtype == "V2":  # numpy saves bfloat16 as two anonymous bytes
        return array.view("bfloat16")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


class _Inert:
    """Takes the place of each class and function that torch does not allow a file to name."""

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def _torch(path: Path) -> dict[str, Any]:
    import torch

    if Version(torch.__version__) < OLDEST_TORCH:
        raise UsageError(
            f"{path} is not loaded: torch {torch.__version__} lets a crafted file corrupt memory "
            "or run code even with weights_only (CVE-2026-24747, and before 2.6.0 CVE-2025-32434). "
            f"Save the tensors as .safetensors or .npz, or upgrade to torch {OLDEST_TORCH} or later"
        )
    # A hook's arguments often include a cache or a config, which must not cost the whole file.
    zipped = zipfile.is_zipfile(path)
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipped else []
    stand_ins: list[Any] = [
        ((lambda *factory: {}) if name == "collections.defaultdict" else _Inert, name)
        for name in names
    ]
    with torch.serialization.safe_globals(stand_ins), torch.sparse.check_sparse_tensor_invariants():
        try:
            loaded = torch.load(path, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, TypeError, AttributeError) as error:
            if not names:
                raise
            raise UsageError(
                f"{path} holds pickled objects ({', '.join(sorted(names))}), which are not loaded "
                "because they can run code. Save only plain tensors and numbers"
            ) from error
    if not isinstance(loaded, Mapping):
        parts = loaded if isinstance(loaded, (list, tuple)) else [loaded]
        loaded = {f"arr_{position}": part for position, part in enumerate(parts)}
    found: dict[str, Any] = {}
    for key, value in _leaves(loaded, ""):
        if isinstance(value, torch.Tensor):
            with contextlib.suppress(TypeError, ValueError, RuntimeError):
                value = to_numpy(value)
        elif isinstance(value, _Inert) or value is _Inert:
            value = PICKLED
        found[key] = Unreadable("is the path of two values") if key in found else value
    return found


def _leaves(container: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in container.items() if isinstance(container, Mapping) else enumerate(container):
        if isinstance(value, (Mapping, list, tuple)) and not _is_literal(value):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _is_literal(value: Any) -> bool:
    """A sequence of plain values is one argument, such as a shape or a list of lengths."""
    if isinstance(value, (list, tuple)):
        return all(map(_is_literal, value))
    return value is None or isinstance(value, (int, float, str))


def _safetensors(path: Path) -> dict[str, Any]:
    from safetensors import deserialize  # its loader for numpy has no float8

    def array(dtype: str, shape: list[int], data: bytes) -> Any:
        if dtype not in _SAFETENSORS_TYPES:
            return Unreadable(f"holds {dtype}, which is an unsupported type")
        shape = [*shape[:-1], shape[-1] // 2] if dtype == "F4" else shape  # two to a byte
        return np.frombuffer(data, _SAFETENSORS_TYPES[dtype]).reshape(shape)

    return {key: array(**entry) for key, entry in sorted(deserialize(path.read_bytes()))}


_SAFETENSORS_TYPES = {
    **{f"{sign[0].upper()}{n}": f"{sign}{n}" for sign in ("int", "uint") for n in (8, 16, 32, 64)},
    **{f"F{n}": f"float{n}" for n in (16, 32, 64)},
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "uint8",
}
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError)
_READERS = {
    ".npz": _numpy,
    ".npy": _numpy,
    ".pt": _torch,
    ".pth": _torch,
    ".safetensors": _safetensors,
}
