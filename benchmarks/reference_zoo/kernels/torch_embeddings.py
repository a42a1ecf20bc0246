"""Embedding look-ups and scatter reductions."""

import math
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ._case import Case
from ._torch import Grads, build, launch, randint, randn, raw_read, rows, wide
from .entry import Args, Entry, Kernel


def embedding(ids: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    return F.embedding(ids, weight, padding_idx=padding_idx)


class Lookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, ids: Tensor, weight: Tensor, padding: int | None, bug: str) -> Tensor:
        ids = raw_read(ids).clamp(0, len(weight) - 1) if bug == "id_strides" else ids
        ctx.save_for_backward(ids)
        ctx.shape, ctx.padding, ctx.bug = weight.shape, padding, bug
        return weight.index_select(0, ids.flatten()).reshape(*ids.shape, weight.shape[1])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Grads:
        ids, order = ctx.saved_tensors[0].flatten().sort(descending=True, stable=True)
        dy = wide(rows(grads[0]))[order]
        dw = dy.new_zeros(ctx.shape)
        if ctx.bug == "duplicates":
            last = ids != F.pad(ids[1:], (0, 1), value=-1)
            dw[ids[last]] = dy[last]
        else:
            dw.index_add_(0, ids, dy)
        if ctx.padding is not None and ctx.bug != "padding_row":
            dw[ctx.padding] = 0
        return None, dw, None, None


def make_embedding(bug: str) -> Kernel:
    def kernel(ids: Tensor, weight: Tensor, padding_idx: int | None = None) -> Any:
        return launch(Lookup, ids, weight, padding_idx, bug)

    return kernel


def embedding_args(
    length: int = 8, distinct: int = 128, dtype: torch.dtype = torch.float32, columns: bool = False
) -> Args:
    ids = (torch.arange(2 * length) * 37 + 5) % distinct
    ids = ids.view(length, 2).T if columns else ids.view(2, length)
    return ids, randn(0, 128, 16, dtype=dtype)


class InputEmbedding(nn.Module):
    positions: Tensor

    def __init__(self, vocabulary: int = 100, width: int = 16, context: int = 512) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width, padding_idx=0)
        angles = torch.outer(torch.arange(context), 10000 ** -(torch.arange(0, width, 2) / width))
        self.register_buffer("positions", torch.cat((angles.sin(), angles.cos()), dim=-1))

    def forward(self, ids: Tensor) -> Any:
        x = self.tokens(ids) * math.sqrt(self.tokens.embedding_dim)
        return x + self.positions[: ids.size(1)]


class FusedInputEmbedding(InputEmbedding):
    def __init__(self, bug: str) -> None:
        super().__init__()
        self.bug = bug

    def forward(self, ids: Tensor) -> Any:
        table = self.tokens.weight
        x = launch(Lookup, ids, wide(table), self.tokens.padding_idx, self.bug)
        place = torch.arange(ids.shape[1], device=ids.device)
        if self.bug == "local_position":
            place = place % 128
        return torch.add(self.positions[place], x, alpha=table.shape[1] ** 0.5).to(table.dtype)


def input_args(length: int = 16, low: int = 1, high: int = 100) -> Args:
    return (randint(0, low, high, 2, length),)


def segment_mean(source: Tensor, index: Tensor, num_segments: int) -> Tensor:
    total = source.new_zeros(num_segments, source.size(1)).index_add(0, index, source)
    count = source.new_zeros(num_segments).index_add(0, index, source.new_ones(len(index)))
    return total / count.clamp(min=1).unsqueeze(1)


def make_segment_mean(bug: str) -> Kernel:
    class SegmentMean(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, source: Tensor, index: Tensor, segments: int) -> Tensor:
            count = torch.bincount(index, minlength=segments)
            ordered, order = index.sort(stable=True)
            h = wide(source if bug == "assumes_sorted" else source[order])
            ctx.save_for_backward(index, count)
            total = h.new_zeros(segments, h.shape[1]).index_add(0, ordered, h)
            return (total * count.clamp_min(1).to(h).reciprocal()[:, None]).to(source.dtype)

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Grads:
            index, count = ctx.saved_tensors
            size = len(index) / len(count) if bug == "equal_sizes" else count[index, None]
            return wide(grads[0])[index] / size, None, None

    def kernel(source: Tensor, index: Tensor, num_segments: int) -> Any:
        return launch(SegmentMean, source, index, num_segments)

    return kernel


def segment_args(shuffled: bool = False) -> Args:
    index = randint(1, 0, 8, 32) if shuffled else torch.arange(32) // 4
    return randn(0, 32, 16), index, 8


LOOKUP = Case("embeddings.lookup", embedding, make_embedding, embedding_args)
LOOKUP_BF16 = LOOKUP.using("bf16", dtype=torch.bfloat16)
INPUT = Case(
    "embeddings.input", build(InputEmbedding), partial(build, FusedInputEmbedding), input_args
)
SEGMENT = Case("embeddings.segment_mean", segment_mean, make_segment_mean, segment_args)

ENTRIES: list[Entry] = [
    LOOKUP.right("sorted"),
    LOOKUP.wrong("id_strides", "Reads the indices as if contiguous.", columns=True),
    LOOKUP.wrong_backward("duplicates", "Repeated indices overwrite each other.", distinct=5),
    LOOKUP_BF16.right("sorted"),
    INPUT.right("fused"),
    INPUT.wrong("local_position", "Positions restart in each tile of 128.", length=160),
    INPUT.wrong_backward("padding_row", "The padding row receives a gradient.", low=0, high=4),
    SEGMENT.right("sorted"),
    SEGMENT.wrong("assumes_sorted", "Assumes that the indices are sorted.", shuffled=True),
    SEGMENT.wrong_backward("equal_sizes", "Divides by the mean segment size.", shuffled=True),
]
