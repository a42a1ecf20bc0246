"""The indices and offsets that an ATen operation takes. A stray one may end the process."""

from collections.abc import Sequence
from typing import Any

import torch

from .aten_steps import name_of
from .recording import Segments
from .torch_internals import DispatchMode

_BAGS = ("embedding_bag", "embedding_bag_forward_only")
_ALONG_AN_AXIS = ("gather", "index_select", "index_add", "index_copy", "index_fill")
UNCHECKED = (*_BAGS, "ctc_loss", "grouped_mm")  # torch trusts their integers on a CPU too


def indexings(name: str, args: Sequence[Any]) -> list[tuple[Any, int]]:
    """Each tensor of indices that the operation takes, with the length of the axis it indexes."""
    if name == "embedding" or name in _BAGS:
        return [(args[1], args[0].shape[0])]
    if name == "ctc_loss":
        return [(args[1], args[0].shape[-1])]
    if name == "take":
        return [(args[1], args[0].numel())]
    if name in _ALONG_AN_AXIS or name.startswith("scatter"):
        return [(args[2], args[0].shape[args[1]])] if args[0].ndim else []
    if name in ("index", "index_put", "index_put_impl", "unsafe_index", "unsafe_index_put"):
        found, axis = [], 0
        for index in args[1]:
            is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
            if index is not None and not is_mask:
                found.append((index, args[0].shape[axis]))
            axis += index.ndim if is_mask else 1
        return found
    return []


def lowest_index(name: str, size: int) -> int:
    wraps = name.removeprefix("unsafe_") in ("index", "take") or "_put" in name or "_fill" in name
    return -size if wraps else 0


def segmentings(name: str, args: Sequence[Any]) -> list[tuple[Any, Segments]]:
    """Each tensor that cuts an axis into segments."""
    if name in _BAGS:
        has_end = len(args) > 7 and args[7]
        return [(args[2], Segments("offsets" if has_end else "starts", len(args[1])))]
    if name == "grouped_mm" and len(args) > 2 and args[2] is not None:
        a, b = args[:2]
        total = b.shape[-1] if a.ndim == 3 else a.shape[0 if b.ndim == 3 else 1]
        return [(args[2], Segments("ends", total))]
    if name == "ctc_loss" and isinstance(args[2], torch.Tensor):
        targets = Segments("lengths" if args[1].ndim == 2 else "sizes", args[1].shape[-1])
        return [(args[2], Segments("lengths", len(args[0]))), (args[3], targets)]
    return []


def segments_of(argument: Any, used: Any, how: Segments) -> Segments | None:
    """What an integer argument is, given the tensor that was made of it and how that was used."""
    argument, used = argument.flatten().tolist(), used.flatten().tolist()
    if argument == used:
        return how
    if used == {"ends": argument[1:], "starts": argument[:-1]}.get(how.kind):
        return how._replace(kind="offsets")
    ends = used if how.kind == "ends" else used[1:]
    sizes = [end - start for start, end in zip([0, *ends], ends, strict=False)]
    return how._replace(kind="sizes") if ends and argument[: len(sizes)] == sizes else None


def require_in_range(name: str, args: Sequence[Any]) -> None:
    for index, size in indexings(name, args):
        if name == "ctc_loss":
            index = _labels(index, args[3])
        is_read = (index.is_cuda or name in UNCHECKED) and index.numel()
        if is_read and not lowest_index(name, size) <= int(index.min()) <= int(index.max()) < size:
            raise IndexError(f"an index is out of range for an axis of {size}")
    if name in ("nll_loss_forward", "nll_loss2d_forward") and args[1].is_cuda and args[0].ndim:
        labels, classes = args[1][args[1] != args[4]], args[0].shape[min(args[0].ndim - 1, 1)]
        if ((labels < 0) | (labels >= classes)).any():
            raise IndexError(f"a label is out of range for {classes} classes")
    for tensor, how in segmentings(name, args):
        edges = [0, *tensor.flatten().tolist(), how.total]
        if how.kind in ("starts", "offsets", "ends") and edges != sorted(edges):
            raise IndexError(f"the offsets of {name} do not ascend from 0 to at most {how.total}")


def _labels(targets: Any, lengths: Any) -> Any:
    """Without the padding, which may hold anything."""
    lengths = torch.as_tensor(lengths, device=targets.device).reshape(-1, 1)
    if targets.ndim < 2 or len(lengths) != len(targets):
        return targets
    return targets[torch.arange(targets.shape[1], device=targets.device) < lengths]


class IndicesInRange(DispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        require_in_range(name_of(func), args)
        return func(*args, **(kwargs or {}))
