"""Dense attention."""

import math

import numpy as np

from .common import Array, attend, cdiv, entry, last_keys, normal, store, wide

MAX_DRAFT_TOKENS = 5
LEAST_KEYS_PER_SPLIT = 416


def attention_split_decode(
    q: Array, k: Array, v: Array, scale: float, causal: bool, fixed: bool = False
) -> Array:
    (batch, heads, q_len, _), kv_len = q.shape, k.shape[2]
    last = last_keys(q_len, kv_len, causal)
    splits = cdiv(kv_len, LEAST_KEYS_PER_SPLIT)
    if q_len <= MAX_DRAFT_TOKENS and splits >= 4 and batch * heads < 66:
        final_split = (splits - 1) * LEAST_KEYS_PER_SPLIT
        unmasked_keys = 0 if fixed else final_split
        last = np.maximum(last, unmasked_keys - 1)
    return attend(q, k, v, scale, last)


def attention_packed_groups(
    q: Array, k: Array, v: Array, scale: float, causal: bool, fixed: bool = False
) -> Array:
    block_m = 64
    (_, q_heads, q_len, head_dim), (kv_heads, kv_len) = q.shape, k.shape[1:3]
    group = q_heads // max(kv_heads, 1)
    last = last_keys(q_len, kv_len, causal)
    if not (causal and q.size and 4 < group <= 16 and head_dim % 16 == 0):
        return attend(q, k, v, scale, last)
    # Row r of the packed matrix is token r // group of head r % group.
    by_token = q.reshape(len(q), kv_heads, group, q_len, head_dim).swapaxes(2, 3)
    packed = by_token.reshape(len(q), kv_heads, q_len * group, head_dim)
    block, row = np.divmod(np.arange(q_len * group), block_m)
    token = (block * block_m + row) // group if fixed else block * (block_m // group) + row // group
    out = attend(packed, k, v, scale, last[token])
    return out.reshape(by_token.shape).swapaxes(2, 3).reshape(q.shape)


SLICE_DIM = 144


def attention_sliced_head(
    q: Array, k: Array, v: Array, scale: float, causal: bool, fixed: bool = False
) -> Array:
    q_len, head_dim = q.shape[2:]
    last = last_keys(q_len, k.shape[2], causal)
    # A power of two folds into the queries without rounding.
    exact = math.frexp(scale)[0] == 0.5
    if not (exact and head_dim > SLICE_DIM and q_len >= 20):
        return attend(q, k, v, scale, last)
    queries = wide(q)
    queries[..., : head_dim if fixed else SLICE_DIM] *= scale
    return store(attend(queries, k, v, 1.0, last), q)


# By head size: the queries and the keys in a tile.
TILES = {32: (64, 64), 40: (64, 32), 64: (128, 64), 80: (64, 112), 96: (96, 48), 128: (64, 32)}


def attention_block_skipping(
    q: Array, k: Array, v: Array, scale: float, causal: bool, fixed: bool = False
) -> Array:
    (q_len, head_dim), kv_len = q.shape[2:], k.shape[2]
    last = last_keys(q_len, kv_len, causal)
    if causal and head_dim in TILES and kv_len >= q_len > TILES[head_dim][0]:
        block_m, block_n = TILES[head_dim]
        block_end = (np.arange(q_len) // block_m + 1) * block_m
        prefix = kv_len - q_len
        prefix_tiles = cdiv(prefix, block_n) if fixed else prefix // block_n
        tiles = prefix_tiles + -(-block_end // block_n)
        last = np.minimum(last, tiles * block_n - 1)
    return attend(q, k, v, scale, last)


def _qkv(
    q_heads: int, kv_heads: int, q_len: int, kv_len: int, head_dim: int
) -> tuple[Array, Array, Array]:
    k, v = (normal(1, kv_heads, kv_len, head_dim, seed=seed) for seed in (1, 2))
    return normal(1, q_heads, q_len, head_dim), k, v


def _drafts_across_a_split() -> tuple[Array, Array, Array, float, bool]:
    q, k, v = _qkv(1, 1, 4, 1249, 16)
    k[:, :, -4:] = 2 * q[:, :, :1]
    return q, k, v, 1.0, True


ENTRIES = [
    entry(
        "attention",
        attention_split_decode,
        "Only the last split is masked: causal, 3 to 5 queries, under 66 heads in all, over 1,248 "
        "keys, and a last split (of 416) shorter than q_len - 1.",
        _drafts_across_a_split,
    ),
    entry(
        "attention",
        attention_packed_groups,
        "A block is taken to hold whole tokens: causal, a group of 5 to 15 but not 8, "
        "q_len * group > 64, and a head size that is a multiple of 16.",
        lambda: (*_qkv(7, 1, 24, 24, 32), 0.3, True),
    ),
    entry(
        "attention",
        attention_sliced_head,
        "Only the first slice of q is scaled: a scale that is a power of two other than 1, a head "
        "size over 144, and 20 queries or more.",
        lambda: (*_qkv(1, 1, 20, 12, 160), 0.125, False),
    ),
    entry(
        "attention",
        attention_block_skipping,
        "The prefix's key tiles are rounded down: causal, a tuned head size, more than one query "
        "tile, and kv_len - q_len positive and no multiple of the key tile.",
        lambda: (*_qkv(1, 1, 70, 95, 40), 0.3, True),
    ),
]
