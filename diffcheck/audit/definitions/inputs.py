"""Makes the arguments of a workload, as its benchmark would."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import torch

from ...errors import UsageError, describe
from ..solutions.file_log import log_use
from ..weighing import placed_on
from .definition import Definition
from .indexer import KEY_CACHE, drawn_keys, has_key_cache
from .named_inputs import Named, drawn_by_name
from .reference import Reference
from .workloads import Workload, offsets_of

_SCALARS = {"eps": 1e-5, "scale": 0.125}  # where there is no workload
_WIDEST = 1024  # of random integers
_LFS_POINTER = b"version https://git-lfs"


def arguments_of(definition: Definition, workload: Workload) -> tuple[Any, ...]:
    with placed_on("cpu"):
        torch.manual_seed(0)
        given = {name: stored_input(definition, workload, name) for name in workload.stored}
        given |= workload.scalars
        if workload.custom:
            make = Reference(definition).function(str(definition.custom_inputs))
            made = make(workload.sizes | workload.scalars, torch.device("cpu"))
            given |= {name: made[name] for name in workload.custom if name in made}
        return tuple(
            given[name] if name in given else _drawn(definition, name, workload)
            for name in definition.interface.inputs
        )


def stored_input(definition: Definition, workload: Workload, name: str) -> Any:
    file, key = workload.stored[name]
    log_use("read", str(file))
    try:
        from safetensors import safe_open

        with safe_open(file, "pt") as tensors:
            tensor = tensors.get_tensor(key)
    except Exception as error:
        cause = describe(error)
        if _is_pointer(file):
            cause = "it is a Git LFS pointer; run git lfs pull"
        raise UsageError(f"cannot read {key} from {file}: {cause}") from None
    axes, dtype = definition.interface.inputs[name]
    shape = [workload.sizes[axis] for axis in axes or ()]
    if list(tensor.shape) != shape or tensor.dtype != getattr(torch, dtype):
        raise UsageError(
            f"{key} in {file} is {str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}, "
            f"where the workload's {name} is {dtype} {shape}"
        )
    return tensor


def plain_integers(definition: Definition, workload: Workload) -> tuple[str, ...]:
    """The random integer inputs for which the reference takes the benchmark's whole range.

    On the others, such as indices, it would raise, and the benchmark could grade nothing.
    """
    inputs, offsets = definition.interface.inputs, offsets_of(definition)
    given = {*workload.scalars, *workload.stored, *workload.custom, *offsets}
    found: tuple[str, ...] = ()
    for name, (axes, dtype) in inputs.items():
        if name in given or axes is None or dtype not in ("int16", "int32", "int64"):
            continue
        wide = dataclasses.replace(workload, plain=(*found, name))
        arguments = dict(zip(inputs, arguments_of(definition, wide), strict=True))
        with contextlib.suppress(Exception), placed_on("cpu"):
            for end in (-_WIDEST, _WIDEST - 1):
                arguments[name].view(-1)[0] = end
                Reference(definition)(*arguments.values())
            found += (name,)
    return found


def _is_pointer(file: Path) -> bool:
    with contextlib.suppress(OSError), file.open("rb") as stream:
        return stream.read(len(_LFS_POINTER)) == _LFS_POINTER
    return False


def _drawn(definition: Definition, name: str, workload: Workload) -> Any:
    axes, type_name = definition.interface.inputs[name]
    dtype, sizes = getattr(torch, type_name), workload.sizes
    if axes is None:
        return _scalar(name, dtype, workload)
    shape = [sizes[axis] for axis in axes]
    if dtype.is_floating_point:
        named = Named(name, definition.descriptions[name].lower(), shape, dtype)
        return _floats(definition, named, workload).to(dtype)
    if (total := offsets_of(definition).get(name)) in sizes and len(shape) == 1:
        return (torch.arange(shape[0]) * sizes[total] // max(shape[0] - 1, 1)).to(dtype)
    if name == KEY_CACHE and has_key_cache(definition):
        return drawn_keys(shape)
    if dtype is torch.bool:
        return torch.randint(2, shape).bool()
    if dtype.itemsize == 1:
        return torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max + 1, shape).to(dtype)
    if name in workload.plain:
        return torch.randint(-_WIDEST, _WIDEST, shape, dtype=dtype)
    # Valid as an index into any axis that varies, and as a length.
    least = min((sizes[axis] for axis in definition.free), default=2)
    return torch.randint(max(least, 1), shape, dtype=dtype)


def _scalar(name: str, dtype: Any, workload: Workload) -> Any:
    if not dtype.is_floating_point:
        return True if dtype is torch.bool else 1
    if workload.is_made_up:
        return next((value for part, value in _SCALARS.items() if part in name), 1.0)
    value = torch.randn(()).to(dtype).item()
    return abs(value) if "eps" in name else value  # the reference would mostly give NaN


def _floats(definition: Definition, named: Named, workload: Workload) -> Any:
    if named.name == "probs" and (definition.op_type == "sampling" or workload.is_made_up):
        return torch.randn(named.shape).softmax(-1)
    if named.name == "top_p" and workload.is_made_up:
        return torch.rand(named.shape)
    if named.dtype.itemsize == 1:
        return torch.randn(named.shape).clamp(-2, 2)
    by_name = drawn_by_name(named) if workload.by_name or workload.is_made_up else None
    return torch.randn(named.shape) if by_name is None else by_name
