"""Dense attention."""

import math

import numpy as np

from .common import attend, cdiv, last_keys, next_pow2, normal, store, wide
from .entry import twin

Array = np.ndarray
MULTIPROCESSORS = 58


def _general(q: Array, k: Array, v: Array, scale: float, causal: bool) -> Array:
    return store(attend(q, k, v, scale, last_keys(q.shape[2], k.shape[2], causal)), q)


def _partials(
    q: Array, k: Array, v: Array, scale: float, block: int
) -> list[tuple[Array, Array, Array]]:
    """The maximum, sum and unnormalised output of each block of keys, without a mask."""
    queries = wide(q).reshape(*k.shape[:2], -1, q.shape[3])
    parts = []
    for start in range(0, k.shape[2], block):
        keys, values = wide(k[:, :, start : start + block]), wide(v[:, :, start : start + block])
        scores = queries @ keys.swapaxes(-1, -2) * scale
        top = scores.max(axis=-1, keepdims=True)
        weights = np.exp(scores - top)
        parts.append((top, weights.sum(axis=-1, keepdims=True), weights @ values))
    return parts


def _decode_splits(programs: int, kv_len: int) -> int:
    if programs >= 0.8 * MULTIPROCESSORS:
        return 1
    return min(cdiv(MULTIPROCESSORS, programs), kv_len // 352)


def decode_merge_base(
    q: Array, k: Array, v: Array, scale: float, causal: bool, *, fixed: bool = False
) -> Array:
    batch, heads, q_len, head_dim = q.shape
    if q.size == 0 or q_len != 1 or head_dim % 8:
        return _general(q, k, v, scale, causal)
    splits = _decode_splits(batch * heads, k.shape[2])
    if splits < 2:
        return _general(q, k, v, scale, causal)
    parts = _partials(q, k, v, scale, cdiv(k.shape[2], splits))
    tops, sums, outs = (np.stack(column) for column in zip(*parts, strict=True))
    factors = (np.exp if fixed else np.exp2)(tops - tops.max(axis=0))
    return store((factors * outs).sum(axis=0) / (factors * sums).sum(axis=0), q)


# Largest head size, to the query and key blocks.
BLOCKS = {64: (128, 128), 96: (96, 64), 128: (128, 64), 256: (64, 32)}


def causal_block_bound(
    q: Array, k: Array, v: Array, scale: float, causal: bool, *, fixed: bool = False
) -> Array:
    q_len, kv_len, head_dim = q.shape[2], k.shape[2], q.shape[3]
    last = last_keys(q_len, kv_len, causal)
    blocks = next((pair for limit, pair in BLOCKS.items() if head_dim <= limit), None)
    if causal and blocks and q_len == kv_len:
        block_m, block_n = blocks
        rows_end = (np.arange(q_len) // block_m + 1) * block_m
        key_blocks = (rows_end + (block_n - 1 if fixed else 0)) // block_n
        last = np.minimum(last, key_blocks * block_n - 1)
    return store(attend(q, k, v, scale, last), q)


def packed_group_shift(
    q: Array, k: Array, v: Array, scale: float, causal: bool, *, fixed: bool = False
) -> Array:
    (batch, heads, q_len, head_dim), (kv_heads, kv_len) = q.shape, k.shape[1:3]
    group = heads // max(kv_heads, 1)
    if not (causal and q.size and group >= 4 and group * q_len <= 64 and kv_len >= 80):
        return _general(q, k, v, scale, causal)
    packed = q.reshape(batch, kv_heads, group, q_len, head_dim).swapaxes(2, 3)
    token = np.arange(q_len * group) // (group if fixed else next_pow2(group))
    out = attend(packed.reshape(batch, kv_heads, -1, head_dim), k, v, scale, token + kv_len - q_len)
    return store(out.reshape(packed.shape).swapaxes(2, 3), q)


def layout_from_shape(
    q: Array, k: Array, v: Array, scale: float, causal: bool, *, fixed: bool = False
) -> Array:
    heads, q_len, head_dim = q.shape[1:]
    if head_dim % 16 or min(heads, q_len) < 6:
        return _general(q, k, v, scale, causal)
    out = _general(q, k, v, scale, causal).swapaxes(1, 2)  # the fused kernel writes tokens first
    heads_first = not fixed and out.shape == q.shape
    return np.ascontiguousarray(out if heads_first else out.swapaxes(1, 2))


def _vendor_kernel(q: Array, k: Array, v: Array, scale: float | None = None) -> Array:
    return _general(q, k, v, 1 / math.sqrt(q.shape[3]) if scale is None else scale, False)


def vendor_default_scale(
    q: Array, k: Array, v: Array, scale: float, causal: bool, *, fixed: bool = False
) -> Array:
    supported = q.shape[3] in {40, 80, 160} and q.shape[1] == k.shape[1] and not causal
    if supported and q.shape[2] * k.shape[2] >= 64 * 77:
        return _vendor_kernel(q, k, v, scale) if fixed else _vendor_kernel(q, k, v)
    return _general(q, k, v, scale, causal)


RESCALE_THRESHOLD = 8 * math.log(2)
KEY_BLOCK = 176


def lazy_rescale_sum(
    q: Array, k: Array, v: Array, scale: float, causal: bool, *, fixed: bool = False
) -> Array:
    if causal or q.size == 0 or q.shape[2] < 20 or q.shape[3] < 24 or k.shape[2] < 5 * KEY_BLOCK:
        return _general(q, k, v, scale, causal)
    (top, total, out), *rest = _partials(q, k, v, scale, KEY_BLOCK)
    for block_top, block_sum, block_out in rest:
        new_top = np.where(block_top - top > RESCALE_THRESHOLD, block_top, top)
        old, new = np.exp(top - new_top), np.exp(block_top - new_top)
        out = out * old + block_out * new
        total = (total * old if fixed else total) + block_sum * new
        top = new_top
    return store(out / total, q)


def _qkv(heads: int, kv_heads: int, q_len: int, kv_len: int, dim: int) -> tuple[Array, ...]:
    k, v = (normal(1, kv_heads, kv_len, dim, seed=seed) for seed in (1, 2))
    return normal(1, heads, q_len, dim), k, v


ENTRIES = [
    twin(
        "attention",
        decode_merge_base,
        "The split decode merges natural-log maxima with exp2, for q_len 1, kv_len >= 704, a "
        "head size that is a multiple of 8 and under 47 heads in the batch.",
        lambda: (*_qkv(4, 1, 1, 704, 8), 1.0, False),
    ),
    twin(
        "attention",
        causal_block_bound,
        "The count of key blocks rounds down, which drops keys where 64 does not divide the "
        "query block: causal, q_len = kv_len > 64 and a head size from 65 to 96.",
        lambda: (*_qkv(1, 1, 72, 72, 72), 0.125, True),
    ),
    twin(
        "attention",
        packed_group_shift,
        "A packed row finds its token by a shift, when causal with a group over 4 that is no "
        "power of two, q_len >= 2, group * q_len <= 64 and kv_len >= 80.",
        lambda: (*_qkv(7, 1, 9, 80, 4), 1.0, True),
    ),
    twin(
        "attention",
        layout_from_shape,
        "The output is transposed back only if its shape differs from q's, so not when q_len "
        "equals q_heads, from 6 up, with a head size that is a multiple of 16.",
        lambda: (*_qkv(6, 1, 6, 2, 16), 0.3, False),
    ),
    twin(
        "attention",
        vendor_default_scale,
        "The scale is not passed to the vendor kernel, used for head sizes 40, 80 and 160 with "
        "no mask, no grouping and q_len * kv_len >= 4,928.",
        lambda: (*_qkv(1, 1, 64, 77, 40), 0.3, False),
    ),
    twin(
        "attention",
        lazy_rescale_sum,
        "A lazy rescale corrects the output but not the sum, with no mask, q_len >= 20, "
        "head_dim >= 24, kv_len >= 880 and a later block's maximum over 5.5 higher.",
        lambda: (*_qkv(1, 1, 20, 880, 24), 2.0, False),
    ),
]
