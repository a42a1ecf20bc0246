"""Attention round the depth512 softmax stage: fused head groups, paged keys, a ragged store."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .depth512_masks import Mask, causal_or_none
from .depth512_softmax import LazySoftmax
from .machine import Core, GlobalTensor, Machine, poisoned
from .tiling import accumulator, aligned, round_up, tiles

# The matrix unit takes rows in eights, so a short query tile still computes some padded rows.
MATRIX_ROWS = 8


def tile_plan(head_dim: int) -> tuple[int, int]:
    """Rows in a query tile, and threads for each row. Above depth 256 is `split_o`."""
    return (64, 2) if head_dim > 256 else (128, 1)


@dataclass(frozen=True)
class _Job:
    """One query tile: some tokens of one sequence, with all query heads of one kv head."""

    sequence: int
    kv_head: int
    tokens: slice
    # Where the tile's first token stands among the keys.
    position: int
    kv_len: int


def attend_pages(
    core: Core,
    q: GlobalTensor,
    q_offsets: GlobalTensor,
    k_pages: GlobalTensor,
    v_pages: GlobalTensor,
    page_table: GlobalTensor,
    kv_lens: GlobalTensor,
    out: GlobalTensor,
    lse: GlobalTensor | None = None,
    *,
    scale: float,
    mask: Mask,
    tile_keys: int,
    softcap: float = 0,
    softmax_type: type[LazySoftmax] = LazySoftmax,
) -> None:
    """Attention for a ragged batch, with the query tiles shared out among the cores.

    `out` may have another type than q, k and v. The weights are rounded to theirs all the same.
    """
    _, page_size, kv_heads, head_dim = k_pages.shape
    group = q.shape[1] // kv_heads
    tile_rows, threads = tile_plan(head_dim)
    jobs = list(_jobs(core.read(q_offsets), core.read(kv_lens), kv_heads, tile_rows // group))
    jobs = [jobs[index] for index in core.share(len(jobs))]
    if not jobs:
        return

    wide, width = accumulator(q.dtype), aligned(head_dim, q.dtype)
    query_tile = core.allocate((tile_rows, width), q.dtype)
    output_tile = core.allocate((tile_rows, width), wide)
    weight_tile = core.allocate((tile_rows, tile_keys), q.dtype)
    key_slots = core.buffers((tile_keys, width), q.dtype)
    value_slots = core.buffers((tile_keys, width), q.dtype)
    result_tile = core.allocate((tile_rows, aligned(head_dim, out.dtype)), out.dtype)
    lse_tile = core.allocate((tile_rows,), np.float32)

    for job in jobs:
        heads = slice(job.kv_head * group, (job.kv_head + 1) * group)
        tokens = job.tokens.stop - job.tokens.start
        # Row r is token r // group. Only the valid rows are loaded, and only they are stored.
        valid = tokens * group
        rows = round_up(valid, MATRIX_ROWS)
        core.load(query_tile[:valid].reshape(tokens, group, width), q[job.tokens, heads], pad=0)
        queries = query_tile[:rows].astype(wide)

        # Key tiles that no row sees are never fetched, nor is the tail of a page.
        first, stop = mask.keys(job.position + np.arange(rows)[:, None] // group, job.kv_len)
        start = max(first.min(), 0) // tile_keys * tile_keys
        spans = tiles(range(start, stop[:valid].max()), tile_keys)
        pages = core.read(page_table[job.sequence])
        positions = [np.arange(span.start, span.stop) for span in spans]
        addresses = [(pages[at // page_size], at % page_size, job.kv_head) for at in positions]
        keys = core.stream(key_slots, (k_pages.gather(*at) for at in addresses), pad=0)
        values = core.stream(value_slots, (v_pages.gather(*at) for at in addresses), pad=0)

        # Under a cap, the tanh takes the place of the raw score and the cap that of the scale.
        softmax = softmax_type(rows, threads, softcap if softcap > 0 else scale, wide)
        output, rounded = output_tile[:rows], weight_tile[:rows]
        output.fill(0)
        for span, key_tile, value_tile in zip(spans, keys, values, strict=True):
            scores = queries @ key_tile.astype(wide, copy=False).T
            if softcap > 0:
                scores = np.tanh(scores * (scale / softcap))
            columns = span.start + np.arange(tile_keys)
            visible = (first <= columns) & (columns < stop)
            rounded[...], rescale = softmax.advance(np.where(visible, scores, -np.inf))
            output *= rescale
            output += rounded.astype(wide, copy=False) @ value_tile.astype(wide, copy=False)

        result_tile[:rows, :head_dim] = output[:, :head_dim] * softmax.reciprocal()
        core.store(out[job.tokens, heads], result_tile[:valid].reshape(tokens, group, -1))
        if lse is not None:
            lse_tile[:rows, None] = softmax.log_sum_exp()
            core.store(lse[job.tokens, heads], lse_tile[:valid].reshape(tokens, group))


def _jobs(
    q_offsets: np.ndarray, kv_lens: np.ndarray, kv_heads: int, tile_tokens: int
) -> Iterator[_Job]:
    for sequence in np.flatnonzero(np.diff(q_offsets)).tolist():
        start, stop = q_offsets[sequence : sequence + 2].tolist()
        kv_len = int(kv_lens[sequence])
        for kv_head in range(kv_heads):
            for tokens in tiles(range(start, stop), tile_tokens):
                yield _Job(sequence, kv_head, tokens, kv_len - (stop - tokens.start), kv_len)


def paged_attention(core: Core, *tensors: GlobalTensor, causal: bool, **options: Any) -> None:
    """`attend_pages` with a flag for its mask."""
    attend_pages(core, *tensors, mask=causal_or_none(causal), **options)


def dense_attention(
    machine: Machine,
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    *,
    causal: bool,
    **options: Any,
) -> np.ndarray:
    """The output alone. The options are `attend_pages`'s."""
    out = _token_major(q.shape, q.dtype)
    _launch_dense(machine, q, k, v, out, mask=causal_or_none(causal), **options)
    return out


def masked_attention(
    machine: Machine, q: np.ndarray, k: np.ndarray, v: np.ndarray, **options: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The output and the log-sum-exp. The options are `attend_pages`'s."""
    outputs = _token_major(q.shape, q.dtype), _token_major(q.shape[:-1], np.float32)
    _launch_dense(machine, q, k, v, *outputs, **options)
    return outputs


def _token_major(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """A fresh `[batch, heads, length, ...]` output whose tokens can be viewed as one axis."""
    batch, heads, length, *rest = shape
    return poisoned((batch, length, heads, *rest), dtype).swapaxes(1, 2)


def _launch_dense(
    machine: Machine,
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    *outputs: np.ndarray,
    **options: Any,
) -> None:
    """A dense batch is a ragged one in which each sequence has one page of its own."""
    batch, q_heads, q_len, _ = q.shape

    def ragged(x: np.ndarray) -> np.ndarray:
        return x.swapaxes(1, 2).reshape(batch * q_len, q_heads, *x.shape[3:])

    machine.launch(
        attend_pages,
        ragged(q),
        np.arange(batch + 1, dtype=np.int32) * q_len,
        k.swapaxes(1, 2),
        v.swapaxes(1, 2),
        np.arange(batch, dtype=np.int32)[:, None],
        np.full(batch, k.shape[2], np.int32),
        *map(ragged, outputs),
        **options,
    )
