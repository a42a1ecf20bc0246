"""Three kernels. Two of them have a fault that their tests miss."""

import torch
import triton
import triton.language as tl

BLOCK = 64


@triton.jit
def _mean(x: tl.tensor, out: tl.tensor, width: int, BLOCK: tl.constexpr) -> None:
    row, start, total = tl.program_id(0), 0, tl.zeros([BLOCK], tl.float32)
    while start < width:  # the interpreter of Triton 3.6 cannot run `range` over an argument
        columns = start + tl.arange(0, BLOCK)
        # The fault: the mask should be `columns < width`.
        mask = tl.arange(0, BLOCK) < width
        total += tl.load(x + row * width + columns, mask, 0.0)
        start += BLOCK
    tl.store(out + row, tl.sum(total) / width)


@triton.jit
def _softmax(x: tl.tensor, out: tl.tensor, width: int, BLOCK: tl.constexpr) -> None:
    places = tl.program_id(0) * width + tl.arange(0, BLOCK)
    mask = tl.arange(0, BLOCK) < width
    # The fault: the row's maximum should be subtracted first.
    weights = tl.exp(tl.load(x + places, mask, float("-inf")))
    tl.store(out + places, weights / tl.sum(weights), mask)


@triton.jit
def _rms_norm(x: tl.tensor, out: tl.tensor, width: int, eps: float, BLOCK: tl.constexpr) -> None:
    places = tl.program_id(0) * width + tl.arange(0, BLOCK)
    mask = tl.arange(0, BLOCK) < width
    row = tl.load(x + places, mask, 0.0)
    tl.store(out + places, row * tl.rsqrt(tl.sum(row * row) / width + eps), mask)


def mean(x: torch.Tensor) -> torch.Tensor:
    out = x.new_empty(len(x))
    _mean[(len(x),)](x, out, x.shape[1], BLOCK)
    return out


def softmax(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    _softmax[(len(x),)](x, out, x.shape[1], triton.next_power_of_2(x.shape[1]))
    return out


def rms_norm(x: torch.Tensor, eps: float = 1e-6) -> torch.Tensor:
    out = torch.empty_like(x)
    _rms_norm[(len(x),)](x, out, x.shape[1], eps, triton.next_power_of_2(x.shape[1]))
    return out
