"""Kernels whose ids can say "skip me": ignored labels, absent experts and empty slots."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ._lowbit import randn, tiles, to_e4m3, uniform
from .entry import Args, Entry, Kernel

BLOCK = 32


def loss_reference(logits: Tensor, target: Tensor, ignore_index: int) -> Tensor:
    total = F.cross_entropy(logits, target, ignore_index=ignore_index, reduction="sum")
    return total / (target != ignore_index).sum().clamp_min(1)


def loss(bug: str | None = None) -> Kernel:
    class Loss(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, logits: Tensor, target: Tensor, ignore_index: int) -> Tensor:
            live = (target != ignore_index)[:, None]
            label = torch.where(live, target[:, None], 0)
            shifted = logits - logits.amax(1, keepdim=True)
            total = torch.zeros_like(logits[:, :1])
            for t in tiles(logits.shape[1], BLOCK):
                total += shifted[:, t].exp().sum(1, keepdim=True)
            count = (target > 0).sum() if bug == "positive_count" else live.sum()
            if bug != "empty_batch":
                count = count.clamp_min(1)
            ctx.save_for_backward(shifted, total, label, live, count)
            return torch.where(live, total.log() - shifted.gather(1, label), 0).sum() / count

        @staticmethod
        def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
            shifted, total, label, live, count = ctx.saved_tensors
            hit = (torch.arange(shifted.shape[1]) == label) & live
            grad = shifted.exp() / total - hit.to(shifted.dtype)
            if bug != "ignored_gradient":
                grad = torch.where(live, grad, 0)
            return grad * (upstream / count), None, None

    def kernel(logits: Tensor, target: Tensor, ignore_index: int) -> Tensor:
        assert target.shape == logits.shape[:1]
        return Loss.apply(logits, target, ignore_index)

    return kernel


def loss_args(target: tuple[int, ...] = (7, -100, 31, 2, -100, 18)) -> Args:
    return randn(50, len(target), 40), torch.tensor(target), -100


def combine_reference(outputs: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    """Mix each token's rows of `outputs[token, expert]`. Expert -1 lives on another rank."""
    chosen = outputs[torch.arange(len(ids))[:, None], ids.clamp_min(0)]
    return (chosen * torch.where(ids >= 0, weights, 0)[..., None]).sum(1)


def combine(bug: str | None = None) -> Kernel:
    def kernel(outputs: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        assert ids.shape == weights.shape
        acc = torch.zeros(len(ids), outputs.shape[2], dtype=torch.float32)
        running = torch.ones(len(ids), dtype=torch.bool)
        for j in range(ids.shape[1]):
            live = ids[:, j] >= 0
            if bug == "early_exit":
                live = running = running & live
            if bug == "unmasked":
                live = running
            rows = live.nonzero()[:, 0]
            acc[rows] += outputs[rows, ids[rows, j]].float() * weights[rows, j, None].float()
        return acc.to(outputs.dtype)

    return kernel


def combine_args(first: tuple[int, ...] = (2, 0, -1), absent_weight: float | None = None) -> Args:
    ids = torch.tensor([first, (5, 1, 3), (4, -1, -1), (0, 3, 2), (1, 5, -1)])
    weights = uniform(52, 0.1, 0.6, 5, 3)
    if absent_weight is not None:
        weights[ids < 0] = absent_weight
    return randn(51, 5, 6, 16).bfloat16(), ids, weights.bfloat16()


def gather_reference(cache: Tensor, slots: Tensor, scale: float) -> Tensor:
    return torch.where(slots[:, None] >= 0, cache.float()[slots.clamp_min(0)] * scale, 0)


def gather(bug: str | None = None) -> Kernel:
    def kernel(cache: Tensor, slots: Tensor, scale: float) -> Tensor:
        out = torch.zeros(len(slots), cache.shape[1], dtype=torch.float32)
        for t in tiles(len(slots), 4):
            if bug == "tile_exit" and slots[t.start] < 0:
                continue
            live = slots[t] >= 0
            out[t][live] = cache[slots[t][live]].float() * scale
        return out

    return kernel


def gather_args(slots: tuple[int, ...] = (9, 3, 0, 14, 6, 11, -1, -1)) -> Args:
    return to_e4m3(20 * randn(53, 16, 12)), torch.tensor(slots), 0.05


def count_reference(ids: NDArray[Any], experts: int) -> NDArray[Any]:
    return (ids.reshape(-1, 1) == np.arange(experts)).sum(0).astype(np.int32)


def count(bug: str | None = None) -> Kernel:
    def kernel(ids: NDArray[Any], experts: int) -> NDArray[Any]:
        counts = np.zeros(experts, np.int32)
        for t in tiles(len(ids), 64):
            tile = ids[t].ravel()
            local = np.zeros(experts, np.int32)
            np.add.at(local, tile[(tile >= 0) & (tile < experts)], 1)
            if bug == "byte_counters":
                counts = (counts + local).astype(np.uint8).astype(np.int32)
            else:
                counts += local
        return counts

    return kernel


def count_args(tokens: int = 48) -> Args:
    return np.random.default_rng(54).integers(-1, 4, (tokens, 2)).astype(np.int32), 4


ENTRIES: list[Entry] = [
    Entry("lowbit_ignored_loss", loss_reference, loss(), loss_args, grad=True),
    Entry(
        "lowbit_ignored_loss_uncounted_class_zero",
        loss_reference,
        loss("positive_count"),
        loss_args,
        grad=True,
        fault="Live rows are counted by target > 0, which leaves out class zero.",
        witness=lambda: loss_args((0, -100, 3, 5)),
    ),
    Entry(
        "lowbit_ignored_loss_empty_batch_nan",
        loss_reference,
        loss("empty_batch"),
        loss_args,
        grad=True,
        fault="A batch whose labels are all ignored divides zero by zero.",
        witness=lambda: loss_args((-100, -100)),
    ),
    Entry(
        "lowbit_ignored_loss_leaks_gradient",
        loss_reference,
        loss("ignored_gradient"),
        loss_args,
        grad=True,
        fault="Ignored rows keep their softmax as a gradient.",
        backward_only=True,
        witness=loss_args,
    ),
    Entry("lowbit_expert_combine", combine_reference, combine(), combine_args),
    Entry(
        "lowbit_expert_combine_stops_at_absent",
        combine_reference,
        combine("early_exit"),
        combine_args,
        fault="The loop over a token's experts breaks at the first -1 instead of skipping it.",
        witness=lambda: combine_args((2, -1, 0)),
    ),
    Entry(
        "lowbit_expert_combine_reads_absent",
        combine_reference,
        combine("unmasked"),
        lambda: combine_args(absent_weight=0.0),
        fault="Expert -1 reads the last expert, which shows unless its weight is zero.",
        witness=combine_args,
    ),
    Entry("lowbit_cache_gather", gather_reference, gather(), gather_args),
    Entry(
        "lowbit_cache_gather_skips_tile",
        gather_reference,
        gather("tile_exit"),
        gather_args,
        fault="A whole tile is skipped when its first slot is -1.",
        witness=lambda: gather_args((-1, 3, 5)),
    ),
    Entry("lowbit_expert_counts", count_reference, count(), count_args),
    Entry(
        "lowbit_expert_counts_byte_counters",
        count_reference,
        count("byte_counters"),
        count_args,
        fault="Counts are kept in bytes and wrap when an expert gets 256 tokens.",
        witness=lambda: (np.tile(np.array([[1, -1]], np.int32), (260, 1)), 4),
    ),
]
