"""The host side of each kernel: it picks a variant and a grid. Outputs must be contiguous."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import diffcheck
from diffcheck.cuda import Kernel, view

if TYPE_CHECKING:
    from torch import Tensor

_HERE = Path(__file__).parent
SOFTMAX_RESIDENT = Kernel(_HERE / "softmax.cu", "softmax_resident")
SOFTMAX_ONLINE = Kernel(_HERE / "softmax.cu", "softmax_online")
CUMSUM = Kernel(_HERE / "cumsum.cu", "cumsum")
ONLINE_SOFTMAX_STEP = Kernel(_HERE / "online_softmax_step.cu", "online_softmax_step")
PASA_STEP = Kernel(_HERE / "pasa_step.cu", "pasa_step")
ATTENTION = Kernel(_HERE / "attention.cu", "attention")
MASKED_ATTENTION = Kernel(_HERE / "attention.cu", "masked_attention")
PAGED_ATTENTION = Kernel(_HERE / "paged_attention.cu", "paged_attention")
CSR_THREAD_PER_ROW = Kernel(_HERE / "csr_attention.cu", "csr_thread_per_row")
CSR_COOPERATIVE = Kernel(_HERE / "csr_attention.cu", "csr_cooperative")

_WARP = 32
_BLOCK = 256
_PACK_BYTES = 16
# A resident row takes this many registers in each of at most so many threads.
RESIDENT_ITEMS, _RESIDENT_THREADS = 32, 512
_ATTENTION_ROWS, _ATTENTION_THREADS = 64, 128
_MASKS = ("none", "causal", "sliding", "chunked")

_on_gpu = partial(
    diffcheck.implementation,
    backend="torch",
    device="cuda",
    dtypes=["float32", "float16", "bfloat16"],
    requires=["cuda.core"],
)


@_on_gpu("softmax", inplace={"out": "x"})
def cuda_softmax(x: Tensor, out: Tensor) -> None:
    rows, n = (x := _as_matrix(x)).shape
    if n <= RESIDENT_ITEMS * _RESIDENT_THREADS:
        kernel, threads = SOFTMAX_RESIDENT[x.dtype, RESIDENT_ITEMS], _ceil_div(n, RESIDENT_ITEMS)
    else:
        kernel, threads = SOFTMAX_ONLINE[x.dtype], 1024
    kernel(view(x), view(out.view(rows, n)), **_team_per_row(rows, threads))


@_on_gpu("cumsum", inplace={"out": "x"})
def cuda_cumsum(x: Tensor, out: Tensor) -> None:
    rows, n = (x := _as_matrix(x)).shape
    CUMSUM[x.dtype](view(x), view(out.view(rows, n)), **_team_per_row(rows, _row_threads(x)))


@_on_gpu("online_softmax_step")
def cuda_online_softmax_step(
    scores: Tensor, running_max: Tensor, running_sum: Tensor, scale: float, out: tuple[Tensor, ...]
) -> None:
    inputs = map(view, (scores, running_max, running_sum))
    weights, *state = out
    teams = _team_per_row(len(scores), _row_threads(scores))
    ONLINE_SOFTMAX_STEP[scores.dtype](*inputs, float(scale), view(weights), *state, **teams)


@_on_gpu(
    "pasa_step",
    dtypes=["float16"],
    inplace={"dst": "x", "max": "in_max", "sum": "in_sum", "mean": "in_mean"},
)
def cuda_pasa_step(
    x: Tensor,
    in_max: Tensor,
    in_sum: Tensor,
    in_mean: Tensor,
    alpha: float,
    loop_count: int,
    update: bool,
    grouping: str,
    out: tuple[Tensor, ...],
) -> None:
    inputs = map(view, (x, in_max, in_sum, in_mean))
    scalars = alpha / (1 - alpha), loop_count, update, grouping == "lanes"
    dst, *state = out
    PASA_STEP[x.dtype](*inputs, *scalars, view(dst), *state, grid=len(x), block=_BLOCK)


@_on_gpu("attention")
def cuda_attention(
    q: Tensor, k: Tensor, v: Tensor, scale: float, causal: bool, out: Tensor
) -> None:
    _launch_dense(ATTENTION, q, k, v, float(scale), causal, view(out))


@_on_gpu("masked_attention")
def cuda_masked_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float,
    mask: str,
    span: int,
    softcap: float,
    out: tuple[Tensor, Tensor],
) -> None:
    scalars = float(scale), _MASKS.index(mask), span, float(softcap)
    _launch_dense(MASKED_ATTENTION, q, k, v, *scalars, *map(view, out))


@_on_gpu("paged_attention")
def cuda_paged_attention(
    q: Tensor,
    q_offsets: Tensor,
    k_pages: Tensor,
    v_pages: Tensor,
    page_table: Tensor,
    kv_lens: Tensor,
    scale: float,
    causal: bool,
    out: Tensor,
) -> None:
    tokens, q_heads, head_dim = q.shape
    kv_heads = k_pages.shape[2]
    tiles = tokens * (q_heads // kv_heads) // _ATTENTION_ROWS + len(kv_lens)
    depth = attention_depth(head_dim, q.element_size())
    grid = tiles * kv_heads, _ceil_div(head_dim, depth)
    inputs = map(view, (q, q_offsets, k_pages, v_pages, page_table, kv_lens))
    args = *inputs, float(scale), causal, view(out)
    PAGED_ATTENTION[q.dtype, depth](*args, grid=grid, block=_ATTENTION_THREADS)


@_on_gpu("csr_attention")
def cuda_csr_thread_per_row(
    row_ptr: Tensor, col_idx: Tensor, edge_scores: Tensor, node_value: Tensor, out: Tensor
) -> None:
    views = map(view, (row_ptr, col_idx, edge_scores, node_value, out))
    CSR_THREAD_PER_ROW[out.dtype](*views, grid=_ceil_div(len(out), _BLOCK), block=_BLOCK)


@_on_gpu("csr_attention")
def cuda_csr_cooperative(
    row_ptr: Tensor, col_idx: Tensor, edge_scores: Tensor, node_value: Tensor, out: Tensor
) -> None:
    rows, packs = len(out), _packs_per_row(out)
    # A warp for each row, unless the mean row has work for a whole block.
    team = _BLOCK if packs > _WARP or len(col_idx) > rows * _BLOCK // 2 else _WARP
    lanes = min(team, 1 << (packs - 1).bit_length())
    views = map(view, (row_ptr, col_idx, edge_scores, node_value, out))
    CSR_COOPERATIVE[out.dtype](*views, lanes, **_team_per_row(rows, team))


def attention_depth(head_dim: int, element_size: int) -> int:
    """The columns of a tile. Two float32 tiles of 128 would not fit 48 KB of shared memory."""
    return 128 if head_dim > 64 and element_size == 2 else 64


def _launch_dense(kernel: Kernel, q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> None:
    batch, q_heads, q_len, head_dim = q.shape
    kv_heads = k.shape[1]
    tiles = _ceil_div(q_len * (q_heads // kv_heads), _ATTENTION_ROWS)
    depth = attention_depth(head_dim, q.element_size())
    grid = batch * kv_heads * tiles, _ceil_div(head_dim, depth)
    args = view(q), view(k), view(v), *rest, tiles
    kernel[q.dtype, depth](*args, grid=grid, block=_ATTENTION_THREADS)


def _as_matrix(x: Tensor) -> Tensor:
    """Copies only where several batch axes cannot be walked with one stride."""
    return x.reshape(x.shape[:-1].numel(), x.shape[-1])


def _packs_per_row(matrix: Tensor) -> int:
    return _ceil_div(matrix.shape[1] * matrix.element_size(), _PACK_BYTES)


def _row_threads(matrix: Tensor) -> int:
    # Four packs a thread spread the cost of a team's barriers.
    return min(_ceil_div(_packs_per_row(matrix), 4), _BLOCK)


def _team_per_row(rows: int, threads: int) -> dict[str, Any]:
    """The grid and block that give each row whole warps. Rows of one warp share a block."""
    if threads > _WARP:
        return {"grid": rows, "block": _ceil_div(threads, _WARP) * _WARP}
    teams = _BLOCK // _WARP
    return {"grid": _ceil_div(rows, teams), "block": (_WARP, teams)}


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)
