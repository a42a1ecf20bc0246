"""References, kernels and examples in the style of an inference library.

Each kernel relies on what its example obeys, and has one fault if `bug` is set.
"""

import itertools

import torch
from torch.nn import functional

from tests.infer.calls import normal


def ints(values):
    return torch.tensor(values, dtype=torch.int32)


def spans(bounds):
    return list(itertools.pairwise(bounds.tolist()))


def attend(q, k, v, causal=False):
    scores = torch.einsum("qhd,khd->hqk", q, k)
    if causal:
        hidden = torch.ones(len(q), len(k), dtype=torch.bool).triu(len(k) - len(q) + 1)
        scores = scores.masked_fill(hidden, -torch.inf)
    return torch.einsum("hqk,khd->qhd", scores.softmax(-1), v)


def prefix_sums(x, cu_seqlens, max_seqlen):
    return torch.cat([x[a:b].cumsum(0) for a, b in spans(cu_seqlens)])


def prefix_sums_kernel(x, cu_seqlens, max_seqlen, bug=False):
    out = torch.empty_like(x)
    for a, b in spans(cu_seqlens):
        b = min(b, a + max_seqlen)
        out[a:b] = x[a:b].cumsum(0) + (bug and b - a == 1)
    return out


def prefix_sums_example():
    return normal(24, 4), ints([0, 5, 17, 24]), 12


def paged(q, k_cache, v_cache, table, seq_lens):
    outs = []
    for i, n in enumerate(seq_lens.tolist()):
        pages = table[i, : -(-n // k_cache.shape[1])].long()
        k, v = (cache[pages].flatten(0, 1)[:n] for cache in (k_cache, v_cache))
        outs.append(attend(q[i : i + 1], k, v))
    return torch.cat(outs)


def paged_kernel(q, k_cache, v_cache, table, seq_lens, bug=False):
    out, page = torch.empty_like(q), k_cache.shape[1]
    assert len(q) == len(table) == len(seq_lens)
    for i in range(len(q)):
        at = torch.arange(int(seq_lens[i]))
        pages = table[i, (at // page).clamp(max=2) if bug else at // page].long()
        k, v = (cache[pages.clamp(min=0), at % page] for cache in (k_cache, v_cache))
        out[i : i + 1] = attend(q[i : i + 1], k, v)
    return out


def paged_example():
    table = ints([[7, 2, -1], [4, -1, -1], [0, 9, 5]])
    return normal(3, 2, 8), normal(10, 4, 2, 8), -normal(10, 4, 2, 8), table, ints([6, 3, 11])


def chunk(q, k_cache, v_cache, table, query_start_loc, seq_lens, max_query_len):
    outs = []
    for i, (a, b) in enumerate(spans(query_start_loc)):
        k, v = (c[table[i].long()].flatten(0, 1)[: seq_lens[i]] for c in (k_cache, v_cache))
        outs.append(attend(q[a:b], k, v, causal=True))
    return torch.cat(outs)


def chunk_kernel(q, k_cache, v_cache, table, query_start_loc, seq_lens, max_query_len, bug=False):
    out, page = torch.empty_like(q), k_cache.shape[1]
    for i, (a, b) in enumerate(spans(query_start_loc)):
        at, b = torch.arange(int(seq_lens[i])), min(b, a + max_query_len)
        k, v = (cache[table[i, at // page].long(), at % page] for cache in (k_cache, v_cache))
        out[a:b] = attend(q[a:b], k, v, causal=not (bug and b - a == 2))
        out[a:b] += b - a > len(at)
    return out


def chunk_example():
    table, caches = ints([[7, 2, 1], [4, 3, 8]]), (normal(10, 4, 2, 8), -normal(10, 4, 2, 8))
    return normal(9, 2, 8), *caches, table, ints([0, 4, 9]), ints([7, 11]), 5


def copy_blocks(cache, sources, targets):
    for source, target in zip(sources.tolist(), targets.tolist(), strict=False):
        cache[target] = cache[source]


def copy_blocks_kernel(cache, sources, targets, bug=False):
    count = 4 if bug else len(sources)
    cache[targets[:count].long()] = cache[sources[:count].long()]


def copy_blocks_example():
    return normal(12, 5), ints([3, 8, 0]), ints([5, 1, 10])


def experts(x, weight, topk_ids, expert_offsets, order):
    return torch.einsum("td,tkde->te", x, weight[topk_ids.long()])


def experts_kernel(x, weight, topk_ids, expert_offsets, order, bug=False):
    out = x.new_zeros(len(x), weight.shape[2])
    for expert, (a, b) in enumerate(spans(expert_offsets)):
        rows = order[a : min(b, a + 8) if bug else b] // topk_ids.shape[1]
        out[rows] += x[rows] @ weight[expert]
    return out


def experts_example():
    ids = normal(7, 5).topk(2).indices
    offsets = functional.pad(ids.flatten().bincount(minlength=5).cumsum(0), (1, 0))
    return normal(7, 4), normal(5, 4, 3), ids, offsets, ids.flatten().argsort(stable=True)


def grouped(x, weight, group_sizes):
    parts = x.split(group_sizes.tolist())
    return torch.cat([part @ weight[group] for group, part in enumerate(parts)])


def grouped_kernel(x, weight, group_sizes, bug=False):
    sizes = group_sizes[group_sizes > 0] if bug else group_sizes
    group = torch.arange(len(sizes)).repeat_interleave(sizes)
    return torch.einsum("td,tde->te", x, weight[group])


def grouped_example():
    return normal(13, 4), normal(3, 4, 5), torch.tensor([6, 2, 5])


def conv(x, weight, states, cu_seqlens, read, write):
    outs = []
    for i, (a, b) in enumerate(spans(cu_seqlens)):
        if a < b:
            seen = torch.cat([states[read[i]], x[:, a:b]], -1)
            outs.append(functional.conv1d(seen[None], weight[:, None], groups=len(x))[0])
            states[write[i]] = seen[:, 1 - weight.shape[1] :]
    return torch.cat(outs, -1)


def conv_kernel(x, weight, states, cu_seqlens, read, write, bug=False):
    out, before, kept = torch.empty_like(x), states[read.long()], states.shape[2]
    for i, (a, b) in enumerate(spans(cu_seqlens)):
        if a < b:
            seen = torch.cat([before[i], x[:, a:b]], -1)
            out[:, a:b] = (seen.unfold(1, kept + 1, 1) * weight[:, None]).sum(-1)
            states[read[i] if bug and b - a < kept else write[i]] = seen[:, -kept:]
    return out


def conv_example():
    indices = ints([0, 9, 15, 20]), ints([7, 2, 9]), ints([4, 11, 0])
    return normal(5, 20), normal(5, 4), normal(12, 5, 3), *indices


KINDS = ("prefix_sums", "paged", "chunk", "copy_blocks", "experts", "grouped", "conv")


def of_kind(kind, bug=False):
    """The reference, the kernel and the example."""
    reference, kernel, example = (globals()[kind + end] for end in ("", "_kernel", "_example"))
    return reference, lambda *arguments: kernel(*arguments, bug=bug), example
