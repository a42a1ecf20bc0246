"""Dense attention."""

import math
from typing import Any

import numpy as np

from .paths import attend, cdiv, key_limits, quiet, store
from .witnesses import entry, normal


def _general(q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float, causal: bool) -> np.ndarray:
    return store(attend(q, k, v, scale, key_limits(q.shape[2], k.shape[2], causal))[0], q)


PACKED_ROWS = 48


def should_pack_groups(group: int, q_len: int, kv_len: int) -> bool:
    return group >= 3 and group * q_len <= PACKED_ROWS and kv_len >= 288


@quiet
def packed_attention(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float, causal: bool, fixed: bool = False
) -> np.ndarray:
    group, q_len, kv_len = q.shape[1] // k.shape[1], q.shape[2], k.shape[2]
    if not should_pack_groups(group, q_len, kv_len):
        return _general(q, k, v, scale, causal)
    row = np.arange(group * q_len).reshape(group, q_len)
    token = row % max(q_len, 1) if fixed else row // group
    return store(attend(q, k, v, scale, key_limits(q_len, kv_len, causal)[token])[0], q)


COMPILED_HEAD_DIMS = (32, 64, 96, 128, 160, 192, 256)


@quiet
def padded_attention(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float, causal: bool, fixed: bool = False
) -> np.ndarray:
    q_len, head_dim = q.shape[2:]
    if q_len >= 144 and 32 < head_dim <= COMPILED_HEAD_DIMS[-1] and head_dim % 8 == 0:
        padded = min(d for d in COMPILED_HEAD_DIMS if d >= head_dim)
        # The default scale has a build of its own, in which it is a constant.
        if math.isclose(scale, (padded if fixed else head_dim) ** -0.5, rel_tol=1e-7):
            scale = padded**-0.5
    return _general(q, k, v, scale, causal)


def num_kv_splits(programs: int, q_len: int, kv_len: int, sms: int = 108) -> int:
    if q_len > 12 or not 0 < programs < 0.8 * sms:
        return 1
    return max(min(sms // programs, kv_len // 352), 1)


@quiet
def split_kv_attention(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float, causal: bool, fixed: bool = False
) -> np.ndarray:
    (batch, heads, q_len, head_dim), kv_len = q.shape, k.shape[2]
    splits = num_kv_splits(batch * heads, q_len, kv_len)
    if splits <= 4 or head_dim < 40:
        return _general(q, k, v, scale, causal)
    span, limits = cdiv(kv_len, splits), key_limits(q_len, kv_len, causal)
    parts = [
        attend(q, k[:, :, at : at + span], v[:, :, at : at + span], scale, limits - at)
        for at in range(0, kv_len, span)
    ]
    outs, lses = (np.stack(column) for column in zip(*parts, strict=True))
    weights = (np.exp if fixed else np.exp2)(lses - lses.max(axis=0))[..., None]
    return store((weights * outs).sum(axis=0) / weights.sum(axis=0), q)


def prefill_tile(head_dim: int) -> tuple[int, int]:
    if head_dim <= 64:
        return 192, 96
    return (160, 80) if head_dim <= 128 else (96, 48)


@quiet
def prefill_attention(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float, causal: bool, fixed: bool = False
) -> np.ndarray:
    (q_len, head_dim), kv_len = q.shape[2:], k.shape[2]
    block_m, block_n = prefill_tile(head_dim)
    cached = kv_len - q_len
    if not causal or q_len <= block_m or cached < 2 * block_n:
        return _general(q, k, v, scale, causal)
    # Key blocks above the diagonal are skipped.
    tile_end = (np.arange(q_len) // block_m + 1) * block_m
    cached_blocks = cdiv(cached, block_n) if fixed else cached // block_n
    limits = np.minimum(key_limits(q_len, kv_len, True), tile_end + cached_blocks * block_n)
    return store(attend(q, k, v, scale, limits)[0], q)


@quiet
def any_layout_attention(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float, causal: bool, fixed: bool = False
) -> np.ndarray:
    _, heads, q_len, head_dim = q.shape
    if heads >= 10 and head_dim % 16 == 0:
        # The vendor kernel takes either order, and is told which axis holds the heads.
        head_axis = 2 if q_len == heads and not fixed else 1
        q = np.moveaxis(q, head_axis, 1)
    return _general(q, k, v, scale, causal)


def _arguments(
    heads: tuple[int, int], lengths: tuple[int, int], head_dim: int, scale: float, causal: bool
) -> tuple[Any, ...]:
    k, v = (normal(1, heads[1], lengths[1], head_dim, seed=seed) for seed in (1, 2))
    return normal(1, heads[0], lengths[0], head_dim), k, v, scale, causal


ENTRIES = [
    entry(
        "packed_attention",
        "attention",
        packed_attention,
        "the mask takes packed rows as token-major: causal, group >= 3, q_len >= 2, "
        "group * q_len <= 48, kv_len >= 288",
        lambda: _arguments((8, 2), (10, 300), 16, 0.5, True),
    ),
    entry(
        "padded_attention",
        "attention",
        padded_attention,
        "the default scale is the padded head's: q_len >= 144, head_dim % 8 == 0 in 40..248 and "
        "not compiled, scale == head_dim ** -0.5",
        lambda: _arguments((1, 1), (150, 40), 72, 72**-0.5, False),
    ),
    entry(
        "split_kv_attention",
        "attention",
        split_kv_attention,
        "splits merge in base 2: q_len <= 12, kv_len >= 1760, batch * heads <= 21, head_dim >= 40",
        lambda: _arguments((2, 1), (2, 1800), 48, 0.5, False),
    ),
    entry(
        "prefill_attention",
        "attention",
        prefill_attention,
        "the cached blocks round down: causal, q_len over a tile, and kv_len - q_len over two key "
        "blocks and no multiple of one",
        lambda: _arguments((1, 1), (200, 450), 16, 0.5, True),
    ),
    entry(
        "any_layout_attention",
        "attention",
        any_layout_attention,
        "the head axis is guessed from its size: q_len == q_heads >= 10, head_dim % 16 == 0",
        lambda: _arguments((12, 4), (12, 20), 32, 0.125, False),
    ),
]
