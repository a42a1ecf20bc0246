"""Dense, masked and paged attention as one online softmax over tiles of keys."""

from collections.abc import Callable

import torch
from torch import Tensor

from .precision import masked_exp, widened

TILE_KEYS = 128


def _attend(
    q: Tensor,
    load: Callable[[Tensor], tuple[Tensor, Tensor]],
    starts: Tensor,
    limits: Tensor,
    scale: float,
    softcap: float = 0,
) -> tuple[Tensor, Tensor]:
    """The output and log-sum-exp when each query sees the keys from its start to before its limit.

    q is `[batch, kv_heads, queries, head_dim]`; starts and limits broadcast to `[..., queries, 1]`.
    `load(positions)` gives those keys and values, `[batch, kv_heads, tile, head_dim]`.
    """
    wide_q = widened(q)
    out = torch.zeros_like(wide_q)
    total = torch.zeros_like(wide_q[..., :1])
    old_max = total - torch.inf
    first, end = (max(int(starts.min()), 0), int(limits.max())) if q.numel() else (0, 0)
    for tile in range(first, end, TILE_KEYS):
        positions = torch.arange(tile, min(tile + TILE_KEYS, end), device=q.device)
        k, v = map(widened, load(positions))
        scores = scale * (wide_q @ k.mT)
        if softcap > 0:
            scores = softcap * (scores / softcap).tanh()
        scores = scores.masked_fill((positions < starts) | (positions >= limits), -torch.inf)
        new_max = torch.maximum(old_max, scores.amax(-1, keepdim=True))
        weights, rescale = masked_exp(scores, new_max), masked_exp(old_max, new_max)
        total = rescale * total + weights.sum(-1, keepdim=True)
        out = rescale * out + weights @ v
        old_max = new_max
    return (out / total).masked_fill(limits <= 0, 0).to(q.dtype), (old_max + total.log()).float()


def masked_attention(
    q: Tensor, k: Tensor, v: Tensor, scale: float, mask: str, span: int, softcap: float
) -> tuple[Tensor, Tensor]:
    batch, q_heads, q_len, head_dim = q.shape
    _, kv_heads, kv_len, _ = k.shape
    # A group's query heads are stacked as rows of one matrix, so k and v are never repeated.
    rows = q_heads // kv_heads * q_len
    own_key = torch.arange(rows, device=q.device)[:, None] % q_len + kv_len - q_len
    limits = torch.full_like(own_key, kv_len) if mask == "none" else own_key + 1
    windowed = {"sliding": limits - span, "chunked": own_key // span * span}
    starts = windowed.get(mask, torch.zeros_like(own_key))
    stacked = q.reshape(batch, kv_heads, rows, head_dim)
    out, lse = _attend(
        stacked, lambda at: (k[:, :, at], v[:, :, at]), starts, limits, scale, softcap
    )
    return out.reshape(q.shape), lse.reshape(q.shape[:-1])


def attention(q: Tensor, k: Tensor, v: Tensor, scale: float, causal: bool) -> Tensor:
    return masked_attention(q, k, v, scale, "causal" if causal else "none", span=1, softcap=0)[0]


def paged_attention(
    q: Tensor,
    q_offsets: Tensor,
    k_pages: Tensor,
    v_pages: Tensor,
    page_table: Tensor,
    kv_lens: Tensor,
    scale: float,
    causal: bool,
) -> Tensor:
    """Each token is a batch entry of its own, so there is no loop over sequences."""
    _, page_size, kv_heads, _ = k_pages.shape
    seq = torch.repeat_interleave(q_offsets.diff().long())
    later_tokens = q_offsets[seq + 1] - 1 - torch.arange(len(q), device=q.device)
    limits = (kv_lens[seq] - causal * later_tokens).reshape(-1, 1, 1, 1)

    def load(positions: Tensor) -> tuple[Tensor, Tensor]:
        pages, slots = page_table[seq[:, None], positions // page_size], positions % page_size
        k, v = (cache[pages, slots].transpose(1, 2) for cache in (k_pages, v_pages))
        # A zero weight does not remove a NaN in an unused slot.
        return k, v.masked_fill(positions[:, None] >= limits, 0)

    out, _ = _attend(q.unflatten(1, (kv_heads, -1)), load, torch.zeros_like(limits), limits, scale)
    return out.flatten(1, 2)
