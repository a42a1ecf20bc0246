"""Softmax, masked attention and rotary embeddings."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ._case import Case, require
from ._torch import Grads, launch, online_max_sum, randn, raw_read, row_sum, wide
from .entry import Args, Entry, Kernel

BLOCK = 64


class Flash(torch.autograd.Function):
    """Online softmax over key tiles; the backward pass recomputes each tile."""

    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, keep: Tensor, scale: float, bug: str
    ) -> Tensor:
        floor = -torch.inf if bug == "empty_tile" else torch.finfo(q.dtype).min
        top = q.new_full((*q.shape[:-1], 1), floor)
        total, acc = torch.zeros_like(top), q.new_zeros(*q.shape[:-1], v.shape[-1])
        for start in range(0, k.shape[-2], BLOCK):
            tile = slice(start, start + BLOCK)
            s = q @ k[..., tile, :].mT * scale
            if bug == "finite_mask":
                s = s - 1e4 * ~keep[..., tile]
            else:
                s = s.masked_fill(~keep[..., tile], -torch.inf)
            new = torch.maximum(top, s.amax(-1, keepdim=True))
            p, shrink = (s - new).exp(), (top - new).exp()
            total = total * shrink + p.sum(-1, keepdim=True)
            acc = (acc if bug == "no_rescale" else acc * shrink) + p @ v[..., tile, :]
            top = new
        if bug == "key_tail" and k.shape[-2] % BLOCK:
            total = total + (-k.shape[-2] % BLOCK) * (-top).exp()
        total = torch.where(total == 0, 1, total)
        ctx.save_for_backward(q, k, v, keep, top, total)
        ctx.scale, ctx.bug = scale, bug
        return acc / total

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Grads:
        q, k, v, keep, top, total = ctx.saved_tensors
        do, bug = grads[0], ctx.bug
        spans = [slice(i, i + BLOCK) for i in range(0, k.shape[-2], BLOCK)]

        def recompute(tile: slice) -> tuple[Tensor, Tensor]:
            s = q @ k[..., tile, :].mT * ctx.scale
            if bug != "unmasked_backward":
                s = s.masked_fill(~keep[..., tile], -torch.inf)
            return (s - top).exp() / total, do @ v[..., tile, :].mT

        # Summing p * dp, not out * do, cancels exactly when the softmax saturates.
        delta = sum((p * dp).sum(-1, keepdim=True) for p, dp in map(recompute, spans))
        scale = q.shape[-1] ** -0.5 if bug == "default_scale" else ctx.scale
        dq, dk, dv = torch.zeros_like(q), [], []
        for tile in spans:
            p, dp = recompute(tile)
            ds = p * (dp - delta) * scale
            dq = ds @ k[..., tile, :] + (0 if bug == "dq_stored" else dq)
            dk.append(ds.mT @ q)
            dv.append(p.mT @ do)
        return dq, torch.cat(dk, -2), torch.cat(dv, -2), None, None, None


def flash(q: Tensor, k: Tensor, v: Tensor, keep: Tensor, scale: float | None, bug: str) -> Any:
    require(q.shape[:-2] == k.shape[:-2], "matching batch and heads")
    require(k.shape[:-1] == v.shape[:-1] and k.shape[-2] > 0, "one value for each key")
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    keep = keep.expand(*q.shape[:-1], k.shape[-2])
    return launch(Flash, wide(q), wide(k), wide(v), keep, scale, bug).to(q.dtype)


def triangle(q: Tensor, k: Tensor, offset: int) -> Tensor:
    keys = torch.arange(k.shape[-2], device=q.device)
    return keys <= torch.arange(q.shape[-2], device=q.device)[:, None] + offset


def causal_attention(q: Tensor, k: Tensor, v: Tensor, scale: float | None = None) -> Tensor:
    """The queries are the last positions of the key sequence, as with a cache."""
    n, m = q.size(2), k.size(2)
    assert n <= m, "more queries than keys"
    if scale is None:
        scale = 1 / math.sqrt(q.size(-1))
    scores = torch.einsum("bhid,bhjd->bhij", q, k) * scale
    mask = torch.ones(n, m, dtype=torch.bool, device=q.device).tril(m - n)
    probs = scores.masked_fill(~mask, float("-inf")).softmax(dim=-1, dtype=torch.float32)
    return torch.einsum("bhij,bhjd->bhid", probs.to(v.dtype), v)


def make_causal(bug: str) -> Kernel:
    def kernel(q: Tensor, k: Tensor, v: Tensor, scale: float | None = None) -> Any:
        offset = 0 if bug == "top_left" else k.shape[-2] - q.shape[-2]
        return flash(q, k, v, triangle(q, k, offset), scale, bug)

    return kernel


def causal_by_query_tiles(q: Tensor, k: Tensor, v: Tensor, scale: float | None = None) -> Tensor:
    """Never loads the keys that lie beyond a query tile's diagonal."""
    require(q.shape[-1] in (8, 16, 32, 64, 128), "head size must be a power of two, 8 to 128")
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    offset, parts = k.shape[2] - q.shape[2], []
    keys, values = wide(k), wide(v)
    for i, tile in enumerate(wide(q).split(32, 2)):
        end = offset + 32 * i + tile.shape[2]
        s = (tile * scale) @ keys[:, :, :end].mT
        s = s.masked_fill(~triangle(tile, keys[:, :, :end], offset + 32 * i), -torch.inf)
        parts.append(s.softmax(-1) @ values[:, :, :end])
    return torch.cat(parts, 2).to(q.dtype)


def causal_args(n: int = 32, m: int = 32, scale: float = 0.25, size: float = 1.0) -> Args:
    q, k = randn(0, 2, 2, n, 16, scale=size), randn(1, 2, 2, m, 16, scale=size)
    return q, k, randn(2, 2, 2, m, 16), scale


def padded_attention(q: Tensor, k: Tensor, v: Tensor, key_mask: Tensor | None = None) -> Tensor:
    mask = None if key_mask is None else key_mask[:, None, None, :]
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask)


def make_padded(bug: str) -> Kernel:
    def kernel(q: Tensor, k: Tensor, v: Tensor, key_mask: Tensor | None = None) -> Any:
        if key_mask is None:
            key_mask = q.new_ones(1, k.shape[-2], dtype=torch.bool)
        if bug == "prefix_mask":
            key_mask = torch.arange(k.shape[-2], device=q.device) < key_mask.sum(-1, keepdim=True)
        return flash(q, k, v, key_mask[:, None, None, :], None, bug)

    return kernel


def padded_args(length: int = 32, left: int = 0, right: int = 8) -> Args:
    mask = torch.ones(2, length, dtype=torch.bool)
    mask[1, :left] = False
    mask[1, length - right :] = False
    q, k, v = (randn(seed, 2, 2, length, 16) for seed in range(3))
    return {"q": q, "k": k, "v": v, "key_mask": mask}


def grouped_attention(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    groups = q.shape[1] // k.shape[1]
    k, v = k.repeat_interleave(groups, dim=1), v.repeat_interleave(groups, dim=1)
    out = F.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=causal)
    return out.type_as(q)


def make_grouped(bug: str) -> Kernel:
    class ShareHeads(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor, groups: int) -> Tensor:
            heads = torch.arange(x.shape[1] * groups, device=x.device)
            ctx.source = heads % x.shape[1] if bug == "head_modulo" else heads // groups
            ctx.shape = x.shape
            return x[:, ctx.source]

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Grads:
            source = ctx.source
            if bug == "group_order":
                source = torch.arange(len(source), device=source.device) % ctx.shape[1]
            return grads[0].new_zeros(ctx.shape).index_add(1, source, grads[0]), None

    def kernel(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Any:
        k, v = (launch(ShareHeads, wide(x), q.shape[1] // k.shape[1]) for x in (k, v))
        return flash(q, k, v, triangle(q, k, 0 if causal else k.shape[-2]), None, bug)

    return kernel


def grouped_args(shared: int = 2, length: int = 64) -> Args:
    q = randn(0, 1, 4, length, 16, dtype=torch.bfloat16)
    k, v = (randn(seed, 1, shared, length, 16, dtype=torch.bfloat16) for seed in (1, 2))
    return q, k, v


def scaled_softmax(x: Tensor, scale: float = 1.0) -> Tensor:
    return torch.softmax(x.float() * scale, dim=-1).to(x.dtype)


def make_softmax(bug: str) -> Kernel:
    class Softmax(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor, scale: float) -> Tensor:
            h = wide(x) * scale
            top, total = online_max_sum(h)
            if bug == "max_from_zero":
                top = top.clamp_min(0)
                total = row_sum((h - top).exp())
            p = (h - top).exp() / total
            ctx.save_for_backward(p)
            ctx.scale = scale
            return p.to(x.dtype)

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Grads:
            (p,) = ctx.saved_tensors
            terms = p * grads[0]
            dot = row_sum(terms[..., :2048] if bug == "short_dot" else terms)
            return (terms - p * dot) * ctx.scale, None

    def kernel(x: Tensor, scale: float = 1.0) -> Any:
        return launch(Softmax, x, scale)

    return kernel


def softmax_args(width: int = 128, **x: Any) -> Args:
    return randn(0, 8, width, dtype=torch.float16, **x), 0.5


def apply_rotary(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    def rotate(x: Tensor) -> Tensor:
        x1, x2 = x.float().chunk(2, dim=-1)
        return torch.cat((x1 * cos - x2 * sin, x2 * cos + x1 * sin), dim=-1).type_as(x)

    return rotate(q), rotate(k)


def make_rotary(bug: str) -> Kernel:
    def turn(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        z = torch.complex(*wide(x).chunk(2, -1)) * torch.complex(wide(cos), wide(sin))
        return torch.cat((z.real, z.imag), -1).to(x.dtype)

    class Rotary(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
            ctx.save_for_backward(x, cos, sin)
            y = turn(raw_read(x) if bug == "strides" else x, cos, sin)
            if bug == "head_block":
                y[:, 16:] = x[:, 16:]
            return y

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Grads:
            x, cos, sin = ctx.saved_tensors
            dy = raw_read(grads[0]) if bug == "dy_strides" else grads[0]
            (x1, x2), (d1, d2) = wide(x).chunk(2, -1), wide(dy).chunk(2, -1)
            return turn(dy, cos, -sin), d1 * x1 + d2 * x2, d2 * x1 - d1 * x2

    def kernel(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
        for x in (q, k):
            require(x.shape[-1] == 2 * cos.shape[-1], "one angle for each pair")
            require(cos.shape == sin.shape and len(cos) == x.shape[-2], "one row for each position")
        return launch(Rotary, q, cos, sin), launch(Rotary, k, cos, sin)

    return kernel


def rotary_args(heads: int = 4, **x: Any) -> Args:
    angles = torch.outer(torch.arange(16.0), 10000 ** -(torch.arange(16.0) / 16))
    q, k = randn(0, 2, heads, 16, 32, **x), randn(1, 2, 2, 16, 32, **x)
    return q, k, angles.cos(), angles.sin()


CAUSAL = Case("attention.causal", causal_attention, make_causal, causal_args)
PADDED = Case("attention.padded", padded_attention, make_padded, padded_args)
GQA = Case("attention.grouped", grouped_attention, make_grouped, grouped_args)
MQA = GQA.using("single", shared=1)
SOFTMAX = Case("attention.softmax", scaled_softmax, make_softmax, softmax_args)
ROTARY = Case("attention.rotary", apply_rotary, make_rotary, rotary_args)

ENTRIES: list[Entry] = [
    CAUSAL.right("flash"),
    CAUSAL.right("query_tiles", causal_by_query_tiles),
    CAUSAL.wrong("no_rescale", "The accumulator is not rescaled between tiles.", n=96, m=96),
    CAUSAL.wrong("top_left", "Aligns the mask top left when lengths differ.", n=8),
    CAUSAL.wrong("finite_mask", "Masks by subtracting 1e4, which large scores beat.", size=100.0),
    CAUSAL.wrong_backward("default_scale", "dq and dk use 1 / sqrt(d), not scale.", scale=0.5),
    CAUSAL.wrong_backward("dq_stored", "Each key tile overwrites dq.", n=96, m=96),
    PADDED.right("flash"),
    PADDED.wrong("prefix_mask", "Reduces the mask to a length.", left=4),
    PADDED.wrong("empty_tile", "A fully masked first tile gives NaN.", length=96, left=64),
    PADDED.using("full", right=0).wrong_backward(
        "unmasked_backward", "Recomputes probabilities without the mask.", right=8
    ),
    GQA.right("flash"),
    GQA.wrong("key_tail", "Zero-filled keys of the last tile join the softmax.", length=40),
    MQA.right("flash"),
    MQA.wrong("head_modulo", "Maps query heads to key heads by remainder.", shared=2),
    MQA.wrong_backward("group_order", "Sums dk and dv over the wrong query heads.", shared=2),
    SOFTMAX.right("online"),
    SOFTMAX.wrong("max_from_zero", "The running maximum starts at zero.", shift=-400.0),
    SOFTMAX.wrong_backward(
        "short_dot", "The row dot product stops at 2048 columns.", width=4000, scale=8.0
    ),
    ROTARY.right("complex"),
    ROTARY.using("bf16", dtype=torch.bfloat16).right("complex"),
    ROTARY.wrong("strides", "Reads transposed heads as if contiguous.", swap=(1, 2)),
    ROTARY.wrong("head_block", "Rotates only the first 16 heads.", heads=20),
    ROTARY.wrong_backward("dy_strides", "Reads the upstream gradient as if contiguous."),
]
