"""Kernels that should give a row the same bits in any batch. All are right within rounding."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from .common import block_sum, normal, require, tree_sum
from .entry import maker

EPS = 1e-6


def linear(x: Tensor, weight: Tensor) -> Tensor:
    return x @ weight.T


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + EPS) * weight


def softmax(x: Tensor) -> Tensor:
    return torch.softmax(x, -1)


def row_sum(x: Tensor) -> Tensor:
    return x.sum(-1)


def row_norm(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=-1)


def prefix_sum(x: Tensor) -> Tensor:
    return x.cumsum(-1)


def pool(scores: Tensor, values: Tensor) -> Tensor:
    return (torch.softmax(scores, -1)[:, :, None] * values).sum(1)


def linear_example() -> tuple[Tensor, Tensor]:
    return normal(6, 48), normal(10, 48, seed=1)


def norm_example() -> tuple[Tensor, Tensor]:
    return normal(6, 96), normal(96, seed=1)


def rows_example() -> tuple[Tensor]:
    return (normal(6, 64),)


def pool_example() -> tuple[Tensor, Tensor]:
    return normal(3, 40), normal(3, 40, 8, seed=1)


def _product(x: Tensor, weight: Tensor, total: Callable[[Tensor], Tensor] = tree_sum) -> Tensor:
    require(x.shape[1] == weight.shape[1], "the inner sizes differ")
    # Taking a few rows at a time bounds memory and leaves each row's order of addition alone.
    rows = max(1, 2**20 // max(weight.numel(), 1))
    return torch.cat([total(part[:, None, :] * weight) for part in x.split(rows)])


def _normalize(x: Tensor, weight: Tensor, squares: Tensor) -> Tensor:
    return x / torch.sqrt(squares[:, None] / x.shape[1] + EPS) * weight


def _exp_rows(x: Tensor) -> Tensor:
    # A fresh copy of each row meets the vector body and the scalar tail at the same columns.
    return torch.stack([row.clone(memory_format=torch.contiguous_format).exp() for row in x])


def _pool(scores: Tensor, values: Tensor, block: int) -> Tensor:
    weights = softmax_by_row(scores)
    return block_sum((weights[:, :, None] * values).transpose(1, 2), block)


def linear_tree(x: Tensor, weight: Tensor) -> Tensor:
    return _product(x, weight)


def linear_padded_tiles(x: Tensor, weight: Tensor) -> Tensor:
    # The tile height follows the batch, but the split of the inner axis does not.
    height = 4 if len(x) <= 16 else 64
    padded = F.pad(x, (0, 0, 0, -len(x) % height))
    total = partial(block_sum, block=16)
    return torch.cat([_product(tile, weight, total) for tile in padded.split(height)])[: len(x)]


def rms_norm_tree(x: Tensor, weight: Tensor) -> Tensor:
    return _normalize(x, weight, tree_sum(x * x))


def softmax_by_row(x: Tensor) -> Tensor:
    weights = _exp_rows(x - x.amax(-1, keepdim=True))
    return weights / tree_sum(weights)[:, None]


def row_norm_own_scale(x: Tensor) -> Tensor:
    largest = x.abs().amax(-1)
    scale = torch.where(largest > 0, largest, 1)
    scaled = x / scale[:, None]
    return tree_sum(scaled * scaled).sqrt() * scale


def prefix_sum_doubling(x: Tensor) -> Tensor:
    total = x.to(torch.float64, copy=True)
    step = 1
    while step < x.shape[1]:
        total = total + F.pad(total[:, :-step], (step, 0))
        step *= 2
    return total.to(x.dtype)


def pool_fixed_split(scores: Tensor, values: Tensor) -> Tensor:
    return _pool(scores, values, 16)


def linear_split_k(x: Tensor, weight: Tensor) -> Tensor:
    if len(x) > 16:
        return _product(x, weight)
    return _product(x, weight, partial(block_sum, block=-(-x.shape[1] // 4)))


def linear_vector_path(x: Tensor, weight: Tensor) -> Tensor:
    return _product(x, weight, partial(block_sum, block=8) if len(x) == 1 else tree_sum)


def linear_tail_tile(x: Tensor, weight: Tensor) -> Tensor:
    edge = partial(block_sum, block=4)
    tiles = [_product(t, weight, tree_sum if len(t) == 32 else edge) for t in x.split(32)]
    return torch.cat(tiles)


def linear_staggered(x: Tensor, weight: Tensor) -> Tensor:
    # Tiles start at different columns so that they do not all read the same memory at once.
    total = partial(block_sum, block=8)
    tiles = [
        _product(tile.roll(-4 * index, 1), weight.roll(-4 * index, 1), total)
        for index, tile in enumerate(x.split(64))
    ]
    return torch.cat(tiles)


def rms_norm_tuned_block(x: Tensor, weight: Tensor) -> Tensor:
    return _normalize(x, weight, block_sum(x * x, 64 if len(x) < 256 else 16))


def rms_norm_wide_fallback(x: Tensor, weight: Tensor) -> Tensor:
    if x.abs().max() > 255:
        return rms_norm_tree(x.double(), weight.double()).to(x.dtype)
    return rms_norm_tree(x, weight)


def softmax_shared_max(x: Tensor) -> Tensor:
    peaks = x.amax(-1, keepdim=True)
    # One shift serves all rows when none of them would underflow.
    shift = peaks.max() if peaks.max() - peaks.min() < 4 else peaks
    weights = _exp_rows(x - shift)
    return weights / tree_sum(weights)[:, None]


def row_sum_peeled(x: Tensor) -> Tensor:
    out = x.new_empty(len(x))
    heads = -torch.arange(len(x)) * x.shape[1] % 4
    for head in range(4):
        rows = x[heads == head]
        out[heads == head] = tree_sum(rows[:, :head]) + tree_sum(rows[:, head:])
    return out


def row_sum_long_rows_split(x: Tensor) -> Tensor:
    if x.shape[1] >= 2048 and len(x) < 8:
        return block_sum(x, 512)
    return tree_sum(x)


def pool_fill_processors(scores: Tensor, values: Tensor) -> Tensor:
    splits = max(1, 24 // len(scores))
    return _pool(scores, values, max(32, -(-scores.shape[1] // splits)))


_entry = maker("batch", batch_invariant=True)


ENTRIES = [
    _entry(linear, linear_tree, linear_example),
    _entry(linear, linear_padded_tiles, linear_example),
    _entry(rms_norm, rms_norm_tree, norm_example),
    _entry(softmax, softmax_by_row, rows_example),
    _entry(row_norm, row_norm_own_scale, rows_example),
    _entry(prefix_sum, prefix_sum_doubling, rows_example),
    _entry(pool, pool_fixed_split, pool_example),
    _entry(
        linear,
        linear_split_k,
        linear_example,
        "The inner axis is split in four only for batches of up to 16 rows.",
    ),
    _entry(
        linear,
        linear_vector_path,
        linear_example,
        "A single row takes a matrix-vector path that adds in another order.",
    ),
    _entry(
        linear,
        linear_tail_tile,
        linear_example,
        "Rows in a last tile of fewer than 32 rows are added in another order.",
    ),
    _entry(
        linear,
        linear_staggered,
        linear_example,
        "Each tile of 64 rows starts its sum at a different column.",
    ),
    _entry(
        rms_norm,
        rms_norm_tuned_block,
        norm_example,
        "The reduction block shrinks once the batch has 256 rows.",
    ),
    _entry(
        rms_norm,
        rms_norm_wide_fallback,
        norm_example,
        "One value above 255 in any row moves the whole batch to float64.",
    ),
    _entry(
        softmax,
        softmax_shared_max,
        rows_example,
        "Rows with similar maxima are all shifted by the maximum of the batch.",
    ),
    _entry(
        row_sum,
        row_sum_peeled,
        rows_example,
        "At widths not divisible by four, a row's alignment decides which elements go first.",
    ),
    _entry(
        row_sum,
        row_sum_long_rows_split,
        rows_example,
        "Rows of 2048 or more columns are split only in batches of fewer than eight.",
    ),
    _entry(
        pool,
        pool_fill_processors,
        pool_example,
        "The number of splits of a long sequence is chosen from the batch size.",
    ),
]
