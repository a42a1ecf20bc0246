"""Operators on packed sequences of varying length."""

from itertools import accumulate, pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..kernels.common import indptr, random_lens
from ..kernels.entry import Entry


def chunk_cumsum_reference(g: Tensor, cu_seqlens: Tensor, chunk_size: int = 16) -> Tensor:
    out = torch.zeros_like(g)
    for bos, eos in pairwise(cu_seqlens.tolist()):
        x = F.pad(g[bos:eos], (0, 0, 0, -(eos - bos) % chunk_size))
        out[bos:eos] = x.reshape(-1, chunk_size, g.shape[1]).cumsum(1).flatten(0, 1)[: eos - bos]
    return out


def _chunk_cumsum(g: Tensor, cu_seqlens: Tensor, chunk_size: int, bug: bool) -> Tensor:
    assert chunk_size > 0 and chunk_size & (chunk_size - 1) == 0, "chunk_size must be a power of 2"
    cu = cu_seqlens.long()
    chunks = (cu.diff() + chunk_size - 1) // chunk_size
    seq = torch.repeat_interleave(chunks)
    index = torch.arange(len(seq)) - (chunks.cumsum(0) - chunks)[seq]
    if bug:
        seq = (index == 0).cumsum(0) - 1
    # One program per chunk.
    rows = (cu[seq] + index * chunk_size)[:, None] + torch.arange(chunk_size)
    mask = rows < cu[seq + 1, None]
    tile = g.new_zeros(len(seq), chunk_size, g.shape[1])
    tile[mask] = g[rows[mask]]
    out = torch.zeros_like(g)
    out[rows[mask]] = tile.cumsum(1)[mask]
    return out


def chunk_cumsum_correct(g: Tensor, cu_seqlens: Tensor, chunk_size: int = 16) -> Tensor:
    return _chunk_cumsum(g, cu_seqlens, chunk_size, bug=False)


def chunk_cumsum_faulty(g: Tensor, cu_seqlens: Tensor, chunk_size: int = 16) -> Tensor:
    return _chunk_cumsum(g, cu_seqlens, chunk_size, bug=True)


def _chunk_cumsum_inputs(lens: list[int]) -> tuple[Any, ...]:
    cu_seqlens = torch.tensor([0, *accumulate(lens)], dtype=torch.long)
    return F.logsigmoid(torch.randn(sum(lens), 4)), cu_seqlens


def chunk_cumsum_example() -> tuple[Any, ...]:
    return _chunk_cumsum_inputs([15, 40, 23])


def chunk_cumsum_build(
    seqs: int = 3, longest: int = 40, heads: int = 4, chunk_size: int = 16
) -> tuple[Any, ...]:
    assert chunk_size.bit_count() == 1, "chunk_size must be a power of 2"
    lens = random_lens(seqs, 0, longest)
    return F.logsigmoid(torch.randn(sum(lens), heads)), indptr(lens, torch.int64), chunk_size


def chunk_cumsum_witness() -> tuple[Any, ...]:
    return _chunk_cumsum_inputs([15, 0, 23])


def retention_reference(
    q: Tensor, k: Tensor, v: Tensor, slope: Tensor, seq_lens: list[int]
) -> Tensor:
    outs = []
    for qi, ki, vi in zip(*(torch.split(x, seq_lens) for x in (q, k, v)), strict=True):
        t = torch.arange(len(qi))
        gap = t[:, None] - t
        decay = torch.exp(-slope[:, None, None] * gap.clamp(min=0)) * (gap >= 0)
        scores = torch.einsum("ihd,jhd->hij", qi, ki) * q.shape[-1] ** -0.5
        outs.append(torch.einsum("hij,jhe->ihe", scores * decay, vi))
    return torch.cat(outs)


def _retention(
    q: Tensor, k: Tensor, v: Tensor, slope: Tensor, seq_lens: list[int], bug: bool
) -> Tensor:
    assert q.shape == k.shape
    out = torch.zeros_like(v)
    rate = slope[:, None, None]
    for bos, eos in pairwise([0, *accumulate(seq_lens)]):
        state = q.new_zeros(q.shape[1], q.shape[2], v.shape[2])
        for lo in range(bos, eos, 64):
            hi = min(lo + 64, eos)
            qc, kc, vc = (x[lo:hi].transpose(0, 1) for x in (q, k, v))
            qc = qc * q.shape[-1] ** -0.5
            t = torch.arange(hi - lo)[:, None]
            decay = torch.exp(-rate * (t - t.T).clamp(min=0)).tril()
            o = (qc @ kc.mT * decay) @ vc + (qc * torch.exp(-rate * (t + 1))) @ state
            out[lo:hi] = o.transpose(0, 1)
            if not bug:
                state = state * torch.exp(-rate * (hi - lo))
            state = state + (kc * torch.exp(-rate * (hi - lo - 1 - t))).mT @ vc
    return out


def retention_correct(
    q: Tensor, k: Tensor, v: Tensor, slope: Tensor, seq_lens: list[int]
) -> Tensor:
    return _retention(q, k, v, slope, seq_lens, bug=False)


def retention_faulty(q: Tensor, k: Tensor, v: Tensor, slope: Tensor, seq_lens: list[int]) -> Tensor:
    return _retention(q, k, v, slope, seq_lens, bug=True)


def _retention_inputs(seq_lens: list[int]) -> tuple[Any, ...]:
    q, k, v = (torch.randn(sum(seq_lens), 2, 16) for _ in range(3))
    return q, k, v, torch.rand(2) * 0.1 + 0.02, seq_lens


def retention_example() -> tuple[Any, ...]:
    return _retention_inputs([7, 70, 33])


def retention_build(
    seqs: int = 3,
    longest: int = 70,
    heads: int = 2,
    dim: int = 16,
    value_dim: int = 16,
    max_slope: float = 0.5,
) -> tuple[Any, ...]:
    assert max_slope >= 0
    lens = random_lens(seqs, 0, longest)
    q, k = (torch.randn(sum(lens), heads, dim) for _ in range(2))
    return q, k, torch.randn(sum(lens), heads, value_dim), torch.rand(heads) * max_slope, lens


def retention_witness() -> tuple[Any, ...]:
    return _retention_inputs([7, 150])


def sequence_logprob_reference(
    logits: Tensor, labels: Tensor, offsets: Tensor, ignore_index: int = -100
) -> Tensor:
    nll = F.cross_entropy(logits.float(), labels, ignore_index=ignore_index, reduction="none")
    return torch.stack([-nll[a:b].sum() for a, b in pairwise(offsets.tolist())])


def _sequence_logprob(
    logits: Tensor, labels: Tensor, offsets: Tensor, ignore_index: int, bug: bool
) -> Tensor:
    top = torch.full((len(logits),), -torch.inf)
    total = torch.zeros(len(logits))
    for tile in torch.split(logits.float(), 1024, dim=1):  # online softmax over the vocabulary
        new = torch.maximum(top, tile.amax(1))
        shift = new.masked_fill(new == -torch.inf, 0)
        if not bug:
            total = total * (top - shift).exp()
        total = total + (tile - shift[:, None]).exp().sum(1)
        top = new
    live = labels != ignore_index
    picked = logits.gather(1, (labels * live)[:, None])[:, 0].float()
    logp = torch.where(live, picked - top - total.log(), 0.0)
    seq = torch.searchsorted(offsets[1:].long().contiguous(), torch.arange(len(logp)), right=True)
    sums = torch.zeros(len(offsets) - 1, dtype=torch.float64)
    return sums.index_add_(0, seq, logp.double()).float()


def sequence_logprob_correct(
    logits: Tensor, labels: Tensor, offsets: Tensor, ignore_index: int = -100
) -> Tensor:
    return _sequence_logprob(logits, labels, offsets, ignore_index, bug=False)


def sequence_logprob_faulty(
    logits: Tensor, labels: Tensor, offsets: Tensor, ignore_index: int = -100
) -> Tensor:
    return _sequence_logprob(logits, labels, offsets, ignore_index, bug=True)


def _sequence_logprob_inputs(vocab: int) -> tuple[Any, ...]:
    offsets = torch.tensor([0, 6, 17, 26], dtype=torch.int32)
    labels = torch.randint(vocab, (26,))
    labels[offsets[1:].long() - 1] = -100  # the last token has no successor
    return torch.randn(26, vocab), labels, offsets


def sequence_logprob_example() -> tuple[Any, ...]:
    return _sequence_logprob_inputs(200)


def sequence_logprob_build(
    seqs: int = 3, longest: int = 12, vocab: int = 200, ignored: float = 0.2
) -> tuple[Any, ...]:
    lens = random_lens(seqs, 0, longest)
    labels = torch.randint(0, vocab, (sum(lens),))
    labels[torch.rand(sum(lens)) < ignored] = -100
    return torch.randn(sum(lens), vocab), labels, indptr(lens)


def sequence_logprob_witness() -> tuple[Any, ...]:
    return _sequence_logprob_inputs(4000)


def cross_attention_reference(
    q: Tensor, kv: Tensor, cu_q: Tensor, cu_k: Tensor, max_q: int, max_k: int
) -> Tensor:
    out = torch.zeros_like(q)
    for (a, b), (c, d) in zip(pairwise(cu_q.tolist()), pairwise(cu_k.tolist()), strict=True):
        k, v = kv[c:d].float().repeat_interleave(q.shape[1] // kv.shape[2], dim=2).unbind(1)
        s = torch.einsum("qhd,khd->hqk", q[a:b].float(), k) * q.shape[-1] ** -0.5
        out[a:b] = torch.einsum("hqk,khd->qhd", s.softmax(-1), v).to(q.dtype)
    return out


def _cross_attention(
    q: Tensor, kv: Tensor, cu_q: Tensor, cu_k: Tensor, max_q: int, max_k: int, bug: bool
) -> Tensor:
    heads, kv_heads = q.shape[1], kv.shape[2]
    assert heads % kv_heads == 0 and len(cu_q) == len(cu_k)
    head = torch.arange(heads) % kv_heads if bug else torch.arange(heads) // (heads // kv_heads)
    out = torch.zeros_like(q)
    for (a, b), (c, d) in zip(pairwise(cu_q.tolist()), pairwise(cu_k.tolist()), strict=True):
        # The launch is sized by the longest sequences, in tiles of 128.
        b = min(b, a + -(-max_q // 128) * 128)
        d = min(d, c + -(-max_k // 128) * 128)
        x = q[a:b].float().transpose(0, 1) * q.shape[-1] ** -0.5
        top = torch.full((heads, b - a, 1), -torch.inf)
        total, acc = torch.zeros_like(top), torch.zeros_like(x)
        for lo in range(c, d, 128):
            k, v = kv[lo : min(lo + 128, d)][:, :, head].float().permute(1, 2, 0, 3)
            s = x @ k.mT
            new = torch.maximum(top, s.amax(-1, keepdim=True))
            p, alpha = (s - new).exp(), (top - new).exp()
            total, acc, top = total * alpha + p.sum(-1, keepdim=True), acc * alpha + p @ v, new
        out[a:b] = (acc / total.masked_fill(total == 0, 1)).transpose(0, 1).to(q.dtype)
    return out


def cross_attention_correct(
    q: Tensor, kv: Tensor, cu_q: Tensor, cu_k: Tensor, max_q: int, max_k: int
) -> Tensor:
    return _cross_attention(q, kv, cu_q, cu_k, max_q, max_k, bug=False)


def cross_attention_faulty(
    q: Tensor, kv: Tensor, cu_q: Tensor, cu_k: Tensor, max_q: int, max_k: int
) -> Tensor:
    return _cross_attention(q, kv, cu_q, cu_k, max_q, max_k, bug=True)


def _cross_attention_inputs(kv_heads: int) -> tuple[Any, ...]:
    q_lens, k_lens = [3, 9, 5], [20, 11, 14]
    q = torch.randn(sum(q_lens), 4, 32, dtype=torch.bfloat16)
    kv = torch.randn(sum(k_lens), 2, kv_heads, 32, dtype=torch.bfloat16)
    cu_q = torch.tensor([0, *accumulate(q_lens)], dtype=torch.int32)
    cu_k = torch.tensor([0, *accumulate(k_lens)], dtype=torch.int32)
    return q, kv, cu_q, cu_k, max(q_lens), max(k_lens)


def cross_attention_example() -> tuple[Any, ...]:
    return _cross_attention_inputs(4)


def cross_attention_build(
    seqs: int = 3,
    longest_q: int = 10,
    longest_k: int = 20,
    kv_heads: int = 2,
    group: int = 2,
    dim: int = 32,
) -> tuple[Any, ...]:
    q_lens, k_lens = random_lens(seqs, 0, longest_q), random_lens(seqs, 0, longest_k)
    q = torch.randn(sum(q_lens), kv_heads * group, dim, dtype=torch.bfloat16)
    kv = torch.randn(sum(k_lens), 2, kv_heads, dim, dtype=torch.bfloat16)
    return q, kv, indptr(q_lens), indptr(k_lens), max(q_lens), max(k_lens)


def cross_attention_witness() -> tuple[Any, ...]:
    return _cross_attention_inputs(2)


def splade_pool_reference(x: Tensor, starts: Tensor, lens: Tensor) -> Tensor:
    out = x.new_zeros(len(lens), x.shape[1])
    for i, (s, n) in enumerate(zip(starts.tolist(), lens.tolist(), strict=True)):
        if n:
            out[i] = x[s : s + n].relu().log1p().amax(0)
    return out


def _splade_pool(x: Tensor, starts: Tensor, lens: Tensor, bug: bool) -> Tensor:
    seq = torch.repeat_interleave(lens.long())
    rows = starts[seq] + torch.arange(len(seq)) - (lens.cumsum(0) - lens)[seq]
    # The activation is monotonic, so it is applied once, after the maximum.
    best = x.new_zeros(len(lens), x.shape[1])
    index = seq[:, None].expand(-1, x.shape[1])
    best.scatter_reduce_(0, index, x[rows], "amax", include_self=not bug)
    return best.log1p()


def splade_pool_correct(x: Tensor, starts: Tensor, lens: Tensor) -> Tensor:
    return _splade_pool(x, starts, lens, bug=False)


def splade_pool_faulty(x: Tensor, starts: Tensor, lens: Tensor) -> Tensor:
    return _splade_pool(x, starts, lens, bug=True)


def _splade_pool_inputs(sizes: list[int]) -> tuple[Any, ...]:
    lens = torch.tensor(sizes, dtype=torch.int32)
    return torch.randn(sum(sizes), 24), (lens.cumsum(0) - lens).int(), lens


def splade_pool_example() -> tuple[Any, ...]:
    return _splade_pool_inputs([28, 41, 25])


def splade_pool_build(
    seqs: int = 3, longest: int = 40, vocab: int = 24, packed: bool = True
) -> tuple[Any, ...]:
    lens = torch.randint(0, longest + 1, (seqs,), dtype=torch.int32)
    rows = lens if packed else torch.full_like(lens, longest)
    return torch.randn(int(rows.sum()), vocab), (rows.cumsum(0) - rows).int(), lens


def splade_pool_witness() -> tuple[Any, ...]:
    return _splade_pool_inputs([28, 2, 1])


ENTRIES: list[Entry] = [
    Entry(
        "chunk_cumsum",
        chunk_cumsum_reference,
        chunk_cumsum_correct,
        chunk_cumsum_faulty,
        chunk_cumsum_example,
        chunk_cumsum_build,
        chunk_cumsum_witness,
        "A chunk finds its sequence by counting first chunks, which misses empty sequences.",
    ),
    Entry(
        "retention",
        retention_reference,
        retention_correct,
        retention_faulty,
        retention_example,
        retention_build,
        retention_witness,
        "The carried state is not decayed between chunks, which shows from the third chunk on.",
    ),
    Entry(
        "sequence_logprob",
        sequence_logprob_reference,
        sequence_logprob_correct,
        sequence_logprob_faulty,
        sequence_logprob_example,
        sequence_logprob_build,
        sequence_logprob_witness,
        "The running sum is not rescaled when a later vocabulary tile raises the maximum.",
    ),
    Entry(
        "cross_attention",
        cross_attention_reference,
        cross_attention_correct,
        cross_attention_faulty,
        cross_attention_example,
        cross_attention_build,
        cross_attention_witness,
        "Query heads map to KV heads by remainder, which is wrong for grouped queries.",
    ),
    Entry(
        "splade_pool",
        splade_pool_reference,
        splade_pool_correct,
        splade_pool_faulty,
        splade_pool_example,
        splade_pool_build,
        splade_pool_witness,
        "The ReLU is lost, which shows when a feature is negative on every token of a sequence.",
    ),
]
