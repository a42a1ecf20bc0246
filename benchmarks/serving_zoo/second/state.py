"""State caches, sampling and speculative decoding."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..kernels.common import cdiv
from ..kernels.entry import Entry


def delta_rule_step_reference(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, pool: Tensor, slots: Tensor
) -> tuple[Tensor, Tensor]:
    out = torch.zeros_like(v)
    live = slots >= 0  # -1 pads the batch
    q, k = F.normalize(q[live], dim=-1), F.normalize(k[live], dim=-1)
    h = pool[slots[live].long()] * g[live].exp()[..., None, None]
    delta = (v[live] - torch.einsum("bhk,bhkv->bhv", k, h)) * beta[live][..., None]
    h = h + torch.einsum("bhk,bhv->bhkv", k, delta)
    pool[slots[live].long()] = h
    out[live] = torch.einsum("bhk,bhkv->bhv", q, h)
    return out, pool


def _delta_rule_step(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, pool: Tensor, slots: Tensor, bug: bool
) -> tuple[Tensor, Tensor]:
    out = torch.zeros_like(v)
    b = (slots > 0 if bug else slots >= 0).nonzero()[:, 0]
    at = slots[b].long()  # each request has a slot of its own
    qn, kn = (F.normalize(x[b], dim=-1)[..., None] for x in (q, k))
    for lo in range(0, v.shape[2], 32):  # one program per tile of the value dimension
        cols = slice(lo, lo + 32)
        h = pool[at, :, :, cols] * g[b].exp()[..., None, None]
        delta = (v[b, :, cols] - (h * kn).sum(2)) * beta[b][..., None]
        h = h + kn * delta[:, :, None]
        out[b, :, cols] = (h * qn).sum(2)
        pool[at, :, :, cols] = h
    return out, pool


def delta_rule_step_correct(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, pool: Tensor, slots: Tensor
) -> tuple[Tensor, Tensor]:
    return _delta_rule_step(q, k, v, g, beta, pool, slots, bug=False)


def delta_rule_step_faulty(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, pool: Tensor, slots: Tensor
) -> tuple[Tensor, Tensor]:
    return _delta_rule_step(q, k, v, g, beta, pool, slots, bug=True)


def _delta_rule_step_inputs(slots: list[int]) -> tuple[Any, ...]:
    n = len(slots)
    q, k, v = torch.randn(n, 2, 8), torch.randn(n, 2, 8), torch.randn(n, 2, 12)
    g, beta = F.logsigmoid(torch.randn(n, 2)), torch.rand(n, 2)
    return q, k, v, g, beta, torch.randn(9, 2, 8, 12), torch.tensor(slots, dtype=torch.int32)


def delta_rule_step_example() -> tuple[Any, ...]:
    return _delta_rule_step_inputs([5, 2, 7, 3, -1])


def delta_rule_step_build(
    batch: int = 5,
    heads: int = 2,
    key_dim: int = 8,
    value_dim: int = 12,
    spare_slots: int = 4,
    padding: float = 0.2,
) -> tuple[Any, ...]:
    q, k = (torch.randn(batch, heads, key_dim) for _ in range(2))
    v = torch.randn(batch, heads, value_dim)
    g, beta = F.logsigmoid(torch.randn(batch, heads)), torch.rand(batch, heads)
    pool = torch.randn(batch + spare_slots, heads, key_dim, value_dim)
    slots = torch.randperm(len(pool))[:batch].int()
    return q, k, v, g, beta, pool, slots.masked_fill(torch.rand(batch) < padding, -1)


def delta_rule_step_witness() -> tuple[Any, ...]:
    return _delta_rule_step_inputs([5, 0, 7, -1])


def token_bitmask_reference(logits: Tensor, bitmask: Tensor, indices: list[int]) -> Tensor:
    token = torch.arange(logits.shape[1])
    allowed = (bitmask[indices][:, token // 32] >> (token % 32)) & 1
    logits[indices] = logits[indices].masked_fill(allowed == 0, -torch.inf)
    return logits


def _token_bitmask(logits: Tensor, bitmask: Tensor, indices: list[int], bug: bool) -> Tensor:
    vocab = logits.shape[1]
    assert bitmask.dtype == torch.int32 and bitmask.shape[1] * 32 >= vocab
    rows = torch.tensor(indices, dtype=torch.long)
    words = bitmask[rows]
    banned = ((words[..., None] >> torch.arange(32)) & 1) == 0
    # Fast path: a word that allows all its tokens is skipped.
    skip = (words == -1) | (words == 0) if bug else words == -1
    r, t = (banned & ~skip[..., None]).flatten(1)[:, :vocab].nonzero(as_tuple=True)
    logits[rows[r], t] = -torch.inf
    return logits


def token_bitmask_correct(logits: Tensor, bitmask: Tensor, indices: list[int]) -> Tensor:
    return _token_bitmask(logits, bitmask, indices, bug=False)


def token_bitmask_faulty(logits: Tensor, bitmask: Tensor, indices: list[int]) -> Tensor:
    return _token_bitmask(logits, bitmask, indices, bug=True)


def _token_bitmask_inputs(density: float) -> tuple[Any, ...]:
    allowed = torch.rand(6, 4, 32) < density
    bitmask = (allowed.long() << torch.arange(32)).sum(-1).int()
    return torch.randn(6, 120), bitmask, [0, 2, 5]


def token_bitmask_example() -> tuple[Any, ...]:
    return _token_bitmask_inputs(0.5)


def token_bitmask_build(batch: int = 6, vocab: int = 120, density: float = 0.5) -> tuple[Any, ...]:
    allowed = torch.rand(batch, cdiv(vocab, 32), 32) < density
    bitmask = (allowed.long() << torch.arange(32)).sum(-1).int()
    guided = int(torch.randint(1, batch + 1, ()))
    return torch.randn(batch, vocab), bitmask, torch.randperm(batch)[:guided].tolist()


def token_bitmask_witness() -> tuple[Any, ...]:
    return _token_bitmask_inputs(0.005)


def top_k_renorm_reference(probs: Tensor, top_k: Tensor) -> Tensor:
    # Everything that ties with the k-th largest is kept.
    k = top_k.long().clamp(max=probs.shape[1])
    pivot = probs.sort(dim=1, descending=True).values.gather(1, k[:, None] - 1)
    kept = torch.where(probs >= pivot, probs, 0.0)
    return kept / kept.sum(1, keepdim=True)


def _top_k_renorm(probs: Tensor, top_k: Tensor, bug: bool) -> Tensor:
    # No sort: the pivot is found bit by bit, as non-negative floats order like integers.
    bits = probs.float().contiguous().view(torch.int32)
    k = top_k.clamp(max=probs.shape[1])[:, None]
    pivot = torch.zeros(len(probs), 1, dtype=torch.int32)
    for bit in range(30, -1, -1):
        trial = pivot | (1 << bit)
        pivot = torch.where((bits >= trial).sum(1, keepdim=True) >= k, trial, pivot)
    keep = bits >= pivot
    if bug:
        keep &= keep.cumsum(1) <= k
    kept = probs * keep
    return kept / kept.sum(1, keepdim=True)


def top_k_renorm_correct(probs: Tensor, top_k: Tensor) -> Tensor:
    return _top_k_renorm(probs, top_k, bug=False)


def top_k_renorm_faulty(probs: Tensor, top_k: Tensor) -> Tensor:
    return _top_k_renorm(probs, top_k, bug=True)


def _top_k_renorm_inputs(tied: bool) -> tuple[Any, ...]:
    logits = torch.randn(5, 111)
    if tied:
        logits = logits.round()
    return logits.softmax(1), torch.randint(1, 20, (5,), dtype=torch.int32)


def top_k_renorm_example() -> tuple[Any, ...]:
    return _top_k_renorm_inputs(False)


def top_k_renorm_build(
    batch: int = 5, vocab: int = 111, largest_k: int = 20, ties: bool = False
) -> tuple[Any, ...]:
    logits = torch.randn(batch, vocab)
    probs = (logits.round() if ties else logits).softmax(1)
    return probs, torch.randint(1, largest_k + 1, (batch,), dtype=torch.int32)


def top_k_renorm_witness() -> tuple[Any, ...]:
    return _top_k_renorm_inputs(True)


def ngram_propose_reference(tokens: Tensor, num_tokens: Tensor, n: int = 2, k: int = 3) -> Tensor:
    # Proposes what followed the earliest match of the last n tokens, padded with -1.
    out = tokens.new_full((len(tokens), k), -1)
    for i, length in enumerate(num_tokens.tolist()):
        if length <= n:
            continue
        row = tokens[i, :length]
        hits = (row[:-1].unfold(0, n, 1) == row[-n:]).all(1).nonzero()
        if len(hits):
            draft = row[int(hits[0]) + n :][:k]
            out[i, : len(draft)] = draft
    return out


def _ngram_propose(tokens: Tensor, num_tokens: Tensor, n: int, k: int, bug: bool) -> Tensor:
    assert n > 0 and k > 0
    width = tokens.shape[1]
    pos, length = torch.arange(width), num_tokens.long()[:, None]
    match = pos + n < length
    for j in range(n):
        tail = tokens.gather(1, (length - n + j).clamp(0, width - 1))
        match &= tokens[:, (pos + j).clamp(max=width - 1)] == tail
    source = torch.where(match, pos, width).amin(1, keepdim=True) + n + torch.arange(k)
    valid = source < (width if bug else length)
    return torch.where(valid, tokens.gather(1, source.clamp(max=width - 1)), -1)


def ngram_propose_correct(tokens: Tensor, num_tokens: Tensor, n: int = 2, k: int = 3) -> Tensor:
    return _ngram_propose(tokens, num_tokens, n, k, bug=False)


def ngram_propose_faulty(tokens: Tensor, num_tokens: Tensor, n: int = 2, k: int = 3) -> Tensor:
    return _ngram_propose(tokens, num_tokens, n, k, bug=True)


def _ngram_propose_inputs(stutter: bool) -> tuple[Any, ...]:
    tokens = torch.stack([torch.randperm(50)[:7].repeat(32)[:32] for _ in range(4)]).int()
    num_tokens = torch.randint(12, 29, (4,), dtype=torch.int32)
    if stutter:
        tokens[0, int(num_tokens[0]) - 3 :] = 50
    return tokens.masked_fill(torch.arange(32) >= num_tokens[:, None], 0), num_tokens


def ngram_propose_example() -> tuple[Any, ...]:
    return _ngram_propose_inputs(False)


def ngram_propose_build(
    batch: int = 4, longest: int = 32, vocab: int = 5, n: int = 2, k: int = 3
) -> tuple[Any, ...]:
    # A small vocabulary makes matches likely.
    tokens = torch.randint(0, vocab, (batch, longest), dtype=torch.int32)
    return tokens, torch.randint(0, longest + 1, (batch,), dtype=torch.int32), n, k


def ngram_propose_witness() -> tuple[Any, ...]:
    return _ngram_propose_inputs(True)


def tree_mask_reference(parents: Tensor, seq_lens: Tensor) -> tuple[Tensor, Tensor]:
    # A draft node attends to itself and its ancestors. Parents come first; a root has -1.
    batch, nodes = parents.shape
    mask = torch.eye(nodes, dtype=torch.bool).repeat(batch, 1, 1)
    for i in range(1, nodes):
        p = parents[:, i]
        mask[:, i] |= mask[torch.arange(batch), p.clamp(min=0)] & (p >= 0)[:, None]
    return mask, seq_lens[:, None] + mask.sum(-1) - 1


def _tree_mask(parents: Tensor, seq_lens: Tensor, bug: bool) -> tuple[Tensor, Tensor]:
    batch, nodes = parents.shape
    # One thread per node climbs to the root and sets bits in 32-bit words.
    words = torch.zeros(batch, nodes, -(-nodes // 32), dtype=torch.long)
    node = torch.arange(nodes).repeat(batch, 1)
    depth = torch.zeros_like(node)
    for _ in range(nodes):
        live, at = node >= 0, node.clamp(min=0)
        if not live.any():
            break
        word = (torch.zeros_like(at) if bug else at // 32)[..., None]
        bit = (live.long() << (at % 32))[..., None]
        words.scatter_(2, word, words.gather(2, word) | bit)
        depth += live
        node = torch.where(live, parents.gather(1, at).long(), -1)
    col = torch.arange(nodes)
    return ((words[..., col // 32] >> (col % 32)) & 1).bool(), seq_lens[:, None] + depth - 1


def tree_mask_correct(parents: Tensor, seq_lens: Tensor) -> tuple[Tensor, Tensor]:
    return _tree_mask(parents, seq_lens, bug=False)


def tree_mask_faulty(parents: Tensor, seq_lens: Tensor) -> tuple[Tensor, Tensor]:
    return _tree_mask(parents, seq_lens, bug=True)


def _tree_mask_inputs(nodes: int) -> tuple[Any, ...]:
    parents = (torch.rand(3, nodes) * torch.arange(nodes)).long()
    parents[:, 0] = -1
    return parents, torch.randint(5, 60, (3,))


def tree_mask_example() -> tuple[Any, ...]:
    return _tree_mask_inputs(8)


def tree_mask_build(batch: int = 3, nodes: int = 8, longest: int = 60) -> tuple[Any, ...]:
    parents = torch.stack([torch.randint(-1, i, (batch,)) for i in range(nodes)], dim=1)
    return parents, torch.randint(1, longest + 1, (batch,))


def tree_mask_witness() -> tuple[Any, ...]:
    return _tree_mask_inputs(40)


ENTRIES: list[Entry] = [
    Entry(
        "delta_rule_step",
        delta_rule_step_reference,
        delta_rule_step_correct,
        delta_rule_step_faulty,
        delta_rule_step_example,
        delta_rule_step_build,
        delta_rule_step_witness,
        "Slot 0 is taken for padding and skipped.",
    ),
    Entry(
        "token_bitmask",
        token_bitmask_reference,
        token_bitmask_correct,
        token_bitmask_faulty,
        token_bitmask_example,
        token_bitmask_build,
        token_bitmask_witness,
        "The fast path also skips words that ban all 32 of their tokens.",
    ),
    Entry(
        "top_k_renorm",
        top_k_renorm_reference,
        top_k_renorm_correct,
        top_k_renorm_faulty,
        top_k_renorm_example,
        top_k_renorm_build,
        top_k_renorm_witness,
        "Only the first k survivors are kept, so ties at the pivot push out larger values.",
    ),
    Entry(
        "ngram_propose",
        ngram_propose_reference,
        ngram_propose_correct,
        ngram_propose_faulty,
        ngram_propose_example,
        ngram_propose_build,
        ngram_propose_witness,
        "The draft is bounded by the buffer, so a match near the end proposes padding.",
    ),
    Entry(
        "tree_mask",
        tree_mask_reference,
        tree_mask_correct,
        tree_mask_faulty,
        tree_mask_example,
        tree_mask_build,
        tree_mask_witness,
        "Every ancestor bit goes to the first word, which is wrong beyond 32 nodes.",
    ),
]
