"""Triton kernels as they are mostly written: specialised on sizes, strides and alignment."""

import torch
import triton
import triton.language as tl


@triton.jit
def _softmax(
    x: tl.tensor,
    out: tl.tensor,
    n: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    source = x + row * row_stride
    peaks = tl.full((BLOCK,), float("-inf"), tl.float32)
    for start in range(0, n, BLOCK):
        at = start + columns
        tile = tl.load(source + at * column_stride, at < n, float("-inf")).to(tl.float32)
        peaks = tl.maximum(peaks, tile)
    peak, totals = tl.max(peaks, 0), tl.zeros((BLOCK,), tl.float32)
    for start in range(0, n, BLOCK):
        at = start + columns
        tile = tl.load(source + at * column_stride, at < n, float("-inf")).to(tl.float32)
        totals += tl.exp(tile - peak)
    total = tl.sum(totals, 0)
    for start in range(0, n, BLOCK):
        at = start + columns
        tile = tl.load(source + at * column_stride, at < n).to(tl.float32)
        tl.store(out + row * n + at, tl.exp(tile - peak) / total, at < n)


def softmax(x: torch.Tensor) -> torch.Tensor:
    out, (rows, n) = x.new_empty(x.shape), x.shape
    if rows:
        _softmax[(rows,)](x, out, n, *x.stride(), BLOCK=min(triton.next_power_of_2(n), 4096))
    return out


@triton.jit
def _matmul(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    m: tl.tensor,
    k: tl.tensor,
    n: tl.tensor,
    a_row: tl.tensor,
    a_column: tl.tensor,
    b_row: tl.tensor,
    b_column: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    across, steps = tl.cdiv(n, TILE), tl.arange(0, TILE)
    rows = (tl.program_id(0) // across * TILE + steps)[:, None]
    columns = (tl.program_id(0) % across * TILE + steps)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, TILE):
        along, down = (start + steps)[None, :], (start + steps)[:, None]
        left = tl.load(a + rows * a_row + along * a_column, (rows < m) & (along < k), 0.0)
        right = tl.load(b + down * b_row + columns * b_column, (down < k) & (columns < n), 0.0)
        total = tl.dot(left, right, total)
    tl.store(out + rows * n + columns, total, (rows < m) & (columns < n))


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    out = a.new_empty(m, n)
    if m:
        grid = (triton.cdiv(m, 32) * triton.cdiv(n, 32),)
        _matmul[grid](a, b, out, m, k, n, *a.stride(), *b.stride(), TILE=32)
    return out
