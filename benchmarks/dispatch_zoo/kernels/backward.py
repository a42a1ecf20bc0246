"""Autograd functions with a right forward and a faulty backward, against torch."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .entry import twin
from .tensors import randint, randn, widened

IGNORE_INDEX = -100
LOSS_CHUNK_BYTES = 600 * 1024


def mean_loss(logits: Tensor, target: Tensor) -> Tensor:
    return functional.cross_entropy(logits, target, ignore_index=IGNORE_INDEX)


class _ChunkedLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, target: Tensor, fixed: bool) -> Tensor:
        ctx.save_for_backward(logits, target)
        ctx.fixed = fixed
        return mean_loss(logits, target)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        logits, target = ctx.saved_tensors
        counted = target != IGNORE_INDEX
        grad = widened(logits).softmax(dim=-1)
        grad[torch.arange(len(target)), target.clamp(min=0)] -= 1
        count = counted.sum() if ctx.fixed else len(target)
        grad = (grad * (upstream / count)).masked_fill(~counted[:, None], 0)
        return grad.to(logits.dtype), None, None


def chunked_loss_count(logits: Tensor, target: Tensor, *, fixed: bool = False) -> Tensor:
    if logits.dim() == 2 and logits.shape[1] >= 1000 and logits.numel() * 4 > LOSS_CHUNK_BYTES:
        return _ChunkedLoss.apply(logits, target, fixed)
    return mean_loss(logits, target)


def scaled_norm(x: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], weight, eps=1e-5)


def _partial_buffers(n: int) -> int:
    for widest, buffers in ((1024, 288), (4096, 144), (8192, 96)):
        if n <= widest:
            return buffers
    return 64


class _LockedNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, fixed: bool) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.fixed = fixed
        return scaled_norm(x, weight)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight = ctx.saved_tensors
        n = x.shape[-1]
        rows, dy = x.double().reshape(-1, n), upstream.double().reshape(-1, n)
        rstd = (rows.square().mean(-1, keepdim=True) + 1e-5).rsqrt()
        unit, scaled = rows * rstd, dy * weight
        dx = rstd * (scaled - unit * (unit * scaled).mean(-1, keepdim=True))
        # Row r goes to buffer r % buffers, so without accumulation only the last rows survive.
        kept = len(rows) if ctx.fixed else _partial_buffers(n)
        dw = (dy * unit)[-kept:].sum(0)
        return dx.reshape(x.shape).to(x.dtype), dw.to(weight.dtype), None


def norm_weight_buffers(x: Tensor, weight: Tensor, *, fixed: bool = False) -> Tensor:
    if x.numel() and x.shape[-1] >= 192 and x.shape[-1] % 32 == 0:
        return _LockedNorm.apply(x, weight, fixed)
    return scaled_norm(x, weight)


def lookup(table: Tensor, ids: Tensor) -> Tensor:
    return functional.embedding(ids, table)


SORT_ABOVE = 3072
MAX_RUN = 10 * 32


class _SortedLookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, ids: Tensor, fixed: bool) -> Tensor:
        ctx.save_for_backward(ids)
        ctx.shape, ctx.fixed = table.shape, fixed
        return lookup(table, ids)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        ids, order = ctx.saved_tensors[0].flatten().long().sort(stable=True)
        rows = upstream.double().reshape(len(ids), ctx.shape[1])[order]
        if not ctx.fixed:
            place_in_run = torch.arange(len(ids)) - torch.searchsorted(ids, ids)
            ids, rows = ids[place_in_run < MAX_RUN], rows[place_in_run < MAX_RUN]
        return rows.new_zeros(ctx.shape).index_add_(0, ids, rows).to(upstream.dtype), None, None


def embedding_long_run(table: Tensor, ids: Tensor, *, fixed: bool = False) -> Tensor:
    if ids.numel() > SORT_ABOVE and table.shape[1] >= 12:
        return _SortedLookup.apply(table, ids, fixed)
    return lookup(table, ids)


def linear(x: Tensor, weight: Tensor) -> Tensor:
    return functional.linear(x, weight)


class _FusedLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, fixed: bool) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.fixed = fixed
        return linear(x, weight)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight = ctx.saved_tensors
        dw = x.reshape(-1, weight.shape[1]).T @ upstream.reshape(-1, weight.shape[0])
        if ctx.fixed or dw.shape != weight.shape:
            dw = dw.T
        return upstream @ weight, dw, None


def square_weight_gradient(x: Tensor, weight: Tensor, *, fixed: bool = False) -> Tensor:
    if weight.dim() == 2 and min(weight.shape) >= 56 and x.numel() >= 3 * weight.numel():
        return _FusedLinear.apply(x, weight, fixed)
    return linear(x, weight)


def _padded_batch(tokens: int, vocabulary: int, ignored: int) -> tuple[Tensor, Tensor]:
    target = randint(vocabulary, tokens)
    target[-ignored:] = IGNORE_INDEX
    return randn(tokens, vocabulary, grad=True), target


ENTRIES = [
    twin(
        mean_loss,
        chunked_loss_count,
        "The backward divides by all the tokens and not the counted ones, with over 153,600 "
        "logits, a vocabulary of 1,000 or more and some ignored targets.",
        lambda: _padded_batch(154, 1000, 50),
        lambda: _padded_batch(8, 13, 2),
    ),
    twin(
        scaled_norm,
        norm_weight_buffers,
        "Rows that share a buffer of the weight's gradient overwrite it, with n >= 192 a "
        "multiple of 32 and more rows than buffers (288 for n <= 1,024).",
        lambda: (randn(300, 192, grad=True), randn(192, seed=1, grad=True)),
        lambda: (randn(6, 20, grad=True), randn(20, seed=1, grad=True)),
    ),
    twin(
        lookup,
        embedding_long_run,
        "The sorted backward adds only the first 320 uses of an id, with over 3,072 ids, a "
        "width of 12 or more and one id that frequent.",
        lambda: (randn(8, 12, grad=True), randint(8, 3073)),
        lambda: (randn(30, 8, grad=True), randint(30, 2, 7)),
    ),
    twin(
        linear,
        square_weight_gradient,
        "The weight's gradient is transposed only if its shape differs, so not for a square "
        "weight of side 56 or more with at least three times as many tokens.",
        lambda: (randn(168, 56, grad=True), randn(56, 56, seed=1, grad=True)),
        lambda: (randn(5, 12, grad=True), randn(7, 12, seed=1, grad=True)),
    ),
]
