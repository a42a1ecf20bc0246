"""Kernels that write into their arguments: cache appends, optimiser steps, rope and residuals."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ._lowbit import randn, tiles, to_e4m3, uniform
from .entry import Args, Entry, Kernel

ROWS = 8
PAGE = 4


def append_reference(cache: Tensor, new: Tensor, slots: Tensor, scale: float) -> None:
    for row, slot in zip(new, slots.tolist(), strict=True):
        if slot >= 0:
            cache[slot] = to_e4m3(row.float() / scale)


def append(bug: str | None = None) -> Kernel:
    def kernel(cache: Tensor, new: Tensor, slots: Tensor, scale: float) -> None:
        assert len(new) == len(slots) and new.shape[1] == cache.shape[1] and scale != 0
        width = new.shape[1]
        for t in tiles(len(new), ROWS):
            codes = to_e4m3(new[t].float() * (1 / scale))
            for row, slot in zip(codes, slots[t].tolist(), strict=True):
                if slot < 0 and bug != "padding_written":
                    continue
                cache[slot] = row
                if bug == "vector_overrun" and slot + 1 < len(cache):
                    cache[slot + 1, : -width % 8] = 0

    return kernel


def append_args(width: int = 16) -> Args:
    cache = to_e4m3(20 * randn(60, 24, width))
    return cache, randn(61, 5, width), torch.tensor([7, 2, -1, 19, 12]), 0.05


def paged_reference(cache: Tensor, new: Tensor, start: int) -> None:
    """Write consecutive tokens into `cache[page, offset]`, from position `start`."""
    for i, row in enumerate(new, start):
        cache[i // cache.shape[1], i % cache.shape[1]] = row


def paged(bug: str | None = None) -> Kernel:
    def kernel(cache: Tensor, new: Tensor, start: int) -> None:
        size, done = cache.shape[1], 0
        assert 0 <= start <= len(cache) * size - len(new)
        page, offset = divmod(start, size)
        while done < len(new):
            run = min(size - offset, len(new) - done)
            cache[page, offset : offset + run] = new[done : done + run]
            if bug == "page_tail":
                cache[page, offset + run :] = 0
            page, offset, done = page + 1, 0, done + run

    return kernel


def paged_args(start: int = 6) -> Args:
    return randn(62, 8, PAGE, 16).half(), randn(63, 6, 16).half(), start


def adamw_reference(p: Tensor, g: Tensor, m: Tensor, v: Tensor, lr: float, step: int) -> None:
    p.mul_(1 - lr * 0.01)
    m.mul_(0.9).add_(g, alpha=0.1)
    v.mul_(0.999).addcmul_(g, g, value=0.001)
    p.sub_(lr * (m / (1 - 0.9**step)) / ((v / (1 - 0.999**step)).sqrt() + 1e-8))


def adamw(bug: str | None = None) -> Kernel:
    def kernel(p: Tensor, g: Tensor, m: Tensor, v: Tensor, lr: float, step: int) -> None:
        assert step >= 1 and p.shape == g.shape == m.shape == v.shape
        rate, correction = lr / (1 - 0.9**step), (1 - 0.999**step) ** -0.5
        for t in tiles(len(p), ROWS):
            if bug == "zero_skip" and not g[t].any():
                continue
            first = 0.9 * m[t] + 0.1 * g[t]
            second = 0.999 * v[t] + 0.001 * g[t] * g[t]
            p[t] = p[t] * (1 - lr * 0.01) - rate * first / (second.sqrt() * correction + 1e-8)
            m[t] = first
            if bug != "second_moment":
                v[t] = second

    return kernel


def adamw_args(gradient: float = 0.1) -> Args:
    p, g, m = randn(64, 12, 20), gradient * randn(65, 12, 20), 0.05 * randn(66, 12, 20)
    return p, g, m, uniform(67, 0.005, 0.02, 12, 20), 1e-2, 10


def sparse_sgd_reference(
    table: NDArray[Any], rows: NDArray[Any], grad: NDArray[Any], lr: float
) -> None:
    for row, g in zip(rows, grad, strict=True):
        table[row] -= lr * g


def sparse_sgd(bug: str | None = None) -> Kernel:
    def kernel(table: NDArray[Any], rows: NDArray[Any], grad: NDArray[Any], lr: float) -> None:
        assert len(rows) == len(grad)
        for t in tiles(len(rows), ROWS):
            if bug == "lost_update":
                table[rows[t]] -= lr * grad[t]
            else:
                np.subtract.at(table, rows[t], lr * grad[t])

    return kernel


def sparse_sgd_args(rows: tuple[int, ...] = (3, 17, 8, 0, 12)) -> Args:
    return randn(68, 20, 8).numpy(), np.array(rows), randn(69, len(rows), 8).numpy(), 0.1


def state_update_reference(state: Tensor, x: Tensor, active: Tensor, decay: float) -> None:
    state[active] = decay * state[active] + x[active].float()


def state_update(bug: str | None = None) -> Kernel:
    def kernel(state: Tensor, x: Tensor, active: Tensor, decay: float) -> None:
        assert state.shape == x.shape and active.shape == state.shape[:1]
        for t in tiles(len(state), ROWS):
            old = state[t]
            idle = old.to(x.dtype).to(old.dtype) if bug == "idle_rounded" else old
            state[t] = torch.where(active[t, None], x[t].float().add(old, alpha=decay), idle)

    return kernel


def state_update_example() -> Args:
    active = torch.tensor([True, True, False, True, False, True])
    return randn(70, 6, 16), randn(71, 6, 16).half(), active, 0.9


def rope_reference(q: Tensor, angles: Tensor) -> None:
    cos, sin = angles.cos()[:, None], angles.sin()[:, None]
    a, b = q.float().chunk(2, -1)
    q.copy_(torch.cat([a * cos - b * sin, b * cos + a * sin], -1))


def rope(bug: str | None = None) -> Kernel:
    def kernel(q: Tensor, angles: Tensor) -> None:
        half = angles.shape[1]
        assert q.shape[2] == 2 * half and len(q) == len(angles)
        if bug == "copy":
            q = q.contiguous()
        cos, sin = angles.cos()[:, None], angles.sin()[:, None]
        heads = q.shape[1]
        for t in tiles(heads, 4):
            if bug == "shifted_tile":
                t = slice(max(t.stop - 4, 0), t.stop)
            a, b = q[:, t, :half].float(), q[:, t, half:].float()
            q[:, t, :half], q[:, t, half:] = a * cos - b * sin, a * sin + b * cos

    return kernel


def rope_args(heads: int = 4, step: int = 1) -> Args:
    return randn(72, 5, heads * step, 16).bfloat16()[:, ::step], uniform(73, -3.0, 3.0, 5, 8)


def add_norm_reference(x: Tensor, residual: Tensor, weight: Tensor) -> Tensor:
    residual += x
    return residual * torch.rsqrt(residual.square().mean(-1, keepdim=True) + 1e-6) * weight


def add_norm(bug: str | None = None) -> Kernel:
    def kernel(x: Tensor, residual: Tensor, weight: Tensor) -> Tensor:
        assert x.ndim == 2 and x.shape == residual.shape
        n = x.shape[1]
        summed, total = x + residual, torch.zeros_like(x[:, :1])
        for t in tiles(n, 64):
            total += summed[:, t].square().sum(1, keepdim=True)
        stored = n - n % 4 if bug == "tail_unstored" else n
        residual[:, :stored] = summed[:, :stored]
        if bug == "scratch":
            x.copy_(summed)
        return summed * weight / torch.sqrt(total / n + 1e-6)

    return kernel


def add_norm_args(n: int = 64) -> Args:
    return randn(74, 4, n), randn(75, 4, n), 1 + 0.1 * randn(76, n)


ENTRIES: list[Entry] = [
    Entry("lowbit_fp8_append", append_reference, append(), append_args),
    Entry(
        "lowbit_fp8_append_writes_padding",
        append_reference,
        append("padding_written"),
        append_args,
        fault="A padding token's slot of -1 overwrites the last row of the cache.",
        witness=append_args,
    ),
    Entry(
        "lowbit_fp8_append_overruns_slot",
        append_reference,
        append("vector_overrun"),
        append_args,
        fault="Unmasked stores of eight codes spill zeros into the next slot at ragged widths.",
        witness=lambda: append_args(12),
    ),
    Entry("lowbit_paged_append", paged_reference, paged(), paged_args),
    Entry(
        "lowbit_paged_append_clears_page_tail",
        paged_reference,
        paged("page_tail"),
        paged_args,
        fault="The last page is stored to its end, zeroing the slots after the new tokens.",
        witness=lambda: paged_args(5),
    ),
    Entry("lowbit_adamw", adamw_reference, adamw(), adamw_args),
    Entry(
        "lowbit_adamw_second_moment_unstored",
        adamw_reference,
        adamw("second_moment"),
        adamw_args,
        fault="The second moment is used but never written back.",
        witness=lambda: adamw_args(3.0),
    ),
    Entry(
        "lowbit_adamw_skips_zero_gradients",
        adamw_reference,
        adamw("zero_skip"),
        adamw_args,
        fault="Tiles with an all-zero gradient are skipped, though momentum and decay still apply.",
        witness=lambda: adamw_args(0.0),
    ),
    Entry("lowbit_sparse_sgd", sparse_sgd_reference, sparse_sgd(), sparse_sgd_args),
    Entry(
        "lowbit_sparse_sgd_loses_updates",
        sparse_sgd_reference,
        sparse_sgd("lost_update"),
        sparse_sgd_args,
        fault="Updates are not atomic, so a row named twice in a tile keeps only one.",
        witness=lambda: sparse_sgd_args((3, 8, 3)),
    ),
    Entry("lowbit_state_update", state_update_reference, state_update(), state_update_example),
    Entry(
        "lowbit_state_update_rounds_idle_rows",
        state_update_reference,
        state_update("idle_rounded"),
        state_update_example,
        fault="Idle rows of the float32 state are written back rounded to float16.",
        witness=state_update_example,
    ),
    Entry("lowbit_inplace_rope", rope_reference, rope(), rope_args),
    Entry(
        "lowbit_inplace_rope_rotates_a_copy",
        rope_reference,
        rope("copy"),
        rope_args,
        fault="A strided input is made contiguous first, so only the copy is rotated.",
        witness=lambda: rope_args(step=2),
    ),
    Entry(
        "lowbit_inplace_rope_rotates_twice",
        rope_reference,
        rope("shifted_tile"),
        rope_args,
        fault="The last tile of heads is shifted back to fit, rotating the overlap twice.",
        witness=lambda: rope_args(6),
    ),
    Entry("lowbit_add_norm", add_norm_reference, add_norm(), add_norm_args),
    Entry(
        "lowbit_add_norm_residual_tail_unstored",
        add_norm_reference,
        add_norm("tail_unstored"),
        add_norm_args,
        fault="The residual is stored in vectors of four, and the columns left over stay stale.",
        witness=lambda: add_norm_args(10),
    ),
    Entry(
        "lowbit_add_norm_clobbers_input",
        add_norm_reference,
        add_norm("scratch"),
        add_norm_args,
        fault="The sum is also left in x, which the reference only reads.",
        witness=add_norm_args,
    ),
]
