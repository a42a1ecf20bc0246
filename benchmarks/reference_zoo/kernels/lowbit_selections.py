"""Argmax, top-k, argsort and expert routing."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ._lowbit import planted, randn, tiles
from .entry import Args, Entry, Kernel

BLOCK = 32


def last_argmax(x: Tensor) -> Tensor:
    """The tie order of a reduction that keeps the later lane."""
    return x.shape[-1] - 1 - x.flip(-1).argmax(-1, keepdim=True)


def pick(keys: Tensor, k: int, retired: float = -torch.inf) -> Tensor:
    """Ids of the `k` largest keys, by repeated argmax."""
    assert keys.ndim == 2 and 0 <= k <= keys.shape[1]
    keys = keys.detach().clone()
    ids = torch.empty(*keys.shape[:-1], k, dtype=torch.int64)
    for j in range(k):
        best = last_argmax(keys)
        ids[..., j : j + 1] = best
        keys.scatter_(-1, best, retired)
    return ids


def argmax_reference(logits: Tensor) -> Tensor:
    return logits.argmax(-1)


def argmax(bug: str | None = None) -> Kernel:
    def kernel(logits: Tensor) -> Tensor:
        rows, n = logits.shape
        best = logits.new_full((rows, 1), -torch.inf)
        ids = torch.zeros(rows, 1, dtype=torch.int64)
        for t in tiles(n, BLOCK):
            fill = 0.0 if bug == "zero_padding" else -torch.inf
            tile = F.pad(logits[:, t], (0, BLOCK - (t.stop - t.start)), value=fill)
            lane = last_argmax(tile)
            value = tile.gather(1, lane)
            if bug == "narrow_partials":
                value = value.bfloat16().to(logits.dtype)
            ids = torch.where(value >= best, lane + t.start, ids)
            best = torch.maximum(best, value)
        return ids[:, 0]

    return kernel


def logits_example() -> Args:
    return (randn(40, 5, 96),)


def topk_reference(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    values, ids = torch.topk(x, k)
    return values, ids


def topk(bug: str | None = None) -> Kernel:
    def kernel(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
        assert x.ndim == 2 and 0 <= k <= x.shape[1]
        keep = min(k, 4) if bug == "short_lists" else k
        retired = -1e4 if bug == "finite_mask" else -torch.inf
        lists = [
            pick(x[:, t], min(keep, t.stop - t.start), retired) + t.start
            for t in tiles(x.shape[1], BLOCK)
        ]
        candidates = torch.cat(lists, 1)
        values = x.gather(1, candidates)
        winners = pick(values, k)
        values, ids = values.gather(1, winners), candidates.gather(1, winners)
        if bug == "search_id":
            ids = (x[:, None, :] == values[:, :, None]).int().argmax(-1)
        return values, ids

    return kernel


def topk_example() -> Args:
    return randn(41, 4, 96), 4


def argsort_reference(x: Tensor) -> Tensor:
    return torch.argsort(x, dim=-1, descending=True, stable=True)


def bitonic_argsort(bug: str | None = None) -> Kernel:
    def kernel(x: Tensor) -> Tensor:
        rows, n = x.shape
        width = 1 << (n - 1).bit_length()
        keys = F.pad(x, (0, width - n), value=-65504.0 if bug == "padding" else -torch.inf)
        lane = torch.arange(width)
        ids = lane.repeat(rows, 1)
        for stage in range(1, width.bit_length()):
            for step in reversed(range(stage)):
                partner = lane ^ (1 << step)
                wants_larger = (lane < partner) == ((lane >> stage) % 2 == 0)
                other = keys[:, partner]
                swap = torch.where(wants_larger, other > keys, other < keys)
                keys, ids = torch.where(swap, other, keys), torch.where(swap, ids[:, partner], ids)
        return ids[:, :n]

    return kernel


def argsort_example() -> Args:
    return (randn(42, 3, 24),)


def softmax_topk_reference(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    weights, ids = logits.float().softmax(-1).topk(k)
    return weights, ids.int()


def softmax_topk(bug: str | None = None) -> Kernel:
    def kernel(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
        e = torch.exp(logits.float() - logits.float().amax(1, keepdim=True))
        p = e * e.sum(1, keepdim=True).reciprocal()
        ids = pick(p, k, 0.0 if bug == "zeroed" else -1.0)
        return p.gather(1, ids), ids.int()

    return kernel


def router_example() -> Args:
    return randn(43, 6, 16), 2


def topk_softmax_reference(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    values, ids = logits.topk(k)
    return values.softmax(-1), ids


def topk_softmax(bug: str | None = None) -> Kernel:
    def kernel(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
        ids = pick(logits, k)
        values = logits.gather(1, ids)
        e = torch.exp(values - values[:, :1])
        total = e.sum(1, keepdim=True)
        if bug == "threshold":
            kept = logits >= values[:, -1:]
            total = (torch.exp(logits - values[:, :1]) * kept).sum(1, keepdim=True)
        return e / total, ids

    return kernel


def biased_router_reference(logits: Tensor, bias: Tensor, k: int) -> tuple[Tensor, Tensor]:
    scores = logits.sigmoid()
    ids = (scores + bias).topk(k).indices
    return scores.gather(1, ids), ids


def biased_router(bug: str | None = None) -> Kernel:
    def kernel(logits: Tensor, bias: Tensor, k: int) -> tuple[Tensor, Tensor]:
        scores = logits.sigmoid()
        ids = pick(scores + bias, k)
        weights = scores.gather(1, ids)
        if bug == "resorted":
            weights = weights.sort(1, descending=True).values
        return weights, ids

    return kernel


def biased_example() -> Args:
    return randn(44, 5, 16), 0.003 * randn(45, 16), 3


ENTRIES: list[Entry] = [
    Entry("lowbit_argmax_last_tie", argmax_reference, argmax(), logits_example),
    Entry(
        "lowbit_argmax_zero_padding",
        argmax_reference,
        argmax("zero_padding"),
        logits_example,
        fault="Masked lanes load zero, so a negative row of ragged width returns a padding lane.",
        witness=lambda: (-1 - randn(40, 2, 40).abs(),),
    ),
    Entry(
        "lowbit_argmax_bfloat16_partials",
        argmax_reference,
        argmax("narrow_partials"),
        logits_example,
        fault="Tile maxima are compared in bfloat16, so a near-best in a later tile can win.",
        witness=lambda: (planted(planted(randn(40, 1, 64), (0, 3), 8.03), (0, 50), 8.0),),
    ),
    Entry("lowbit_topk_two_stage", topk_reference, topk(), topk_example),
    Entry(
        "lowbit_topk_short_candidate_lists",
        topk_reference,
        topk("short_lists"),
        topk_example,
        fault="Each tile offers at most four candidates, whatever k is.",
        witness=lambda: (torch.arange(64.0)[None], 5),
    ),
    Entry(
        "lowbit_topk_finite_mask",
        topk_reference,
        topk("finite_mask"),
        topk_example,
        fault="A winner is retired with -10000, and wins again when the rest are lower.",
        witness=lambda: (-2e4 - 100 * randn(41, 2, 8), 4),
    ),
    Entry(
        "lowbit_topk_ids_by_search",
        topk_reference,
        topk("search_id"),
        topk_example,
        fault="Ids are recovered by searching for each value, so tied winners share one id.",
        witness=lambda: (torch.tensor([[1.0, 3.0, 0.0, 3.0, 2.0]]), 4),
    ),
    Entry("lowbit_bitonic_argsort", argsort_reference, bitonic_argsort(), argsort_example),
    Entry(
        "lowbit_bitonic_argsort_returns_padding",
        argsort_reference,
        bitonic_argsort("padding"),
        argsort_example,
        fault="Padding holds the lowest float16, and sorts ahead of float32 keys below it.",
        witness=lambda: (torch.tensor([[1.0, -9e4, 2.0]]),),
    ),
    Entry("lowbit_softmax_topk", softmax_topk_reference, softmax_topk(), router_example),
    Entry(
        "lowbit_softmax_topk_repeats_expert",
        softmax_topk_reference,
        softmax_topk("zeroed"),
        router_example,
        fault="A winner is retired with zero, and is chosen again once the rest underflow.",
        witness=lambda: (planted(randn(43, 1, 8), (0, 7), 200.0), 2),
    ),
    Entry("lowbit_topk_softmax", topk_softmax_reference, topk_softmax(), router_example),
    Entry(
        "lowbit_topk_softmax_counts_ties",
        topk_softmax_reference,
        topk_softmax("threshold"),
        router_example,
        fault="The denominator takes every logit that reaches the k-th, tied losers included.",
        witness=lambda: (torch.tensor([[1.0, 2.0, 1.0, 0.0]]), 2),
    ),
    Entry("lowbit_biased_router", biased_router_reference, biased_router(), biased_example),
    Entry(
        "lowbit_biased_router_mispairs_weights",
        biased_router_reference,
        biased_router("resorted"),
        biased_example,
        fault="Weights are sorted without their ids, mispairing them when the bias changes order.",
        witness=lambda: (torch.tensor([[1.0, 0.5, -1.0]]), torch.tensor([0.0, 0.2, 0.0]), 2),
    ),
]
