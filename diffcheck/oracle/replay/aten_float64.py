"""ATen operations that torch runs slowly in float64, or not at all."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

_MANY_GROUPS = 8


def _has_many_groups(weight: Any, transposed: bool, groups: int) -> bool:
    """In float64 torch loops over the groups on a CPU, which is slow for a depthwise filter."""
    taps = math.prod(weight.shape[2:])
    return weight.is_cpu and not transposed and groups >= max(_MANY_GROUPS, taps)


def _by_taps(
    x: Any,
    weight: Any,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Any:
    rank = x.ndim - 2
    stride, padding, dilation = ([*v] * (rank // len(v)) for v in (stride, padding, dilation))
    x = torch.nn.functional.pad(x, [side for side in padding[::-1] for _ in range(2)])
    x, filters = x.unflatten(1, (groups, -1)), weight.unflatten(0, (groups, -1))
    sides = zip(x.shape[3:], weight.shape[2:], dilation, strict=True)
    spans = [length - step * (taps - 1) for length, taps, step in sides]
    total: Any = 0
    for tap in itertools.product(*map(range, weight.shape[2:])):
        steps = zip(tap, dilation, spans, stride, strict=True)
        window = x[(..., *(slice(t * d, t * d + span, s) for t, d, span, s in steps))]
        total = total + torch.einsum("ngc...,goc->ngo...", window, filters[(..., *tap)])
    return total.flatten(1, 2)


def _convolution(x: Any, weight: Any, bias: Any, *layout: Any) -> Any:
    stride, padding, dilation, transposed, _, groups = layout
    if not _has_many_groups(weight, transposed, groups):
        return torch.ops.aten.convolution(x, weight, bias, *layout)
    result = _by_taps(x, weight, stride, padding, dilation, groups)
    return result if bias is None else result + bias.reshape(-1, *[1] * (x.ndim - 2))


def _convolution_backward(upstream: Any, x: Any, weight: Any, *layout: Any) -> Any:
    _, stride, padding, dilation, transposed, _, groups, wanted = layout
    if not _has_many_groups(weight, transposed, groups):
        found = torch.ops.aten.convolution_backward(upstream, x, weight, *layout)
    else:
        with torch.enable_grad():
            x, weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
            result = _by_taps(x, weight, stride, padding, dilation, groups)
            found = torch.autograd.grad(result, (x, weight), upstream)
        found = (*found, upstream.sum([0, *range(2, x.ndim)]))
    return [gradient if wants else None for gradient, wants in zip(found, wanted, strict=True)]


def _grouped_mm(a: Any, b: Any, offs: Any = None, bias: Any = None, out_dtype: Any = None) -> Any:
    """What lies past the last group is left unwritten by torch, so it is NaN, and not judged."""
    if offs is None:
        return a @ b
    groups = list(itertools.starmap(slice, itertools.pairwise([0, *offs.tolist()])))
    if a.ndim == b.ndim:
        return torch.stack([a[:, group] @ b[group] for group in groups])
    result = a.new_full((a.shape[-2], b.shape[-1]), math.nan)
    for number, group in enumerate(groups):
        if a.ndim == 2:
            result[group] = a[group] @ b[number]
        else:
            result[:, group] = a[number] @ b[:, group]
    return result


def _ctc_loss_backward(upstream: Any, log_probs: Any, targets: Any, *others: Any) -> Any:
    """A blank among the labels is not allowed, and makes torch's gradient wrong."""
    gradient = torch.ops.aten._ctc_loss_backward(upstream, log_probs, targets, *others)
    lengths, blank = torch.as_tensor(others[1]).tolist(), others[4]
    rows = targets if targets.ndim == 2 else targets[: sum(lengths)].split(lengths)
    for number, (labels, length) in enumerate(zip(rows, lengths, strict=True)):
        if (labels[:length] == blank).any():
            gradient[:, number] = math.nan
    return gradient


IN_FLOAT64: dict[str, Callable[..., Any]] = {
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "ctc_loss_backward": _ctc_loss_backward,
    "grouped_mm": _grouped_mm,
}
