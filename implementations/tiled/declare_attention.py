"""The attention kernels and their softmax steps as diffcheck sees them."""

import numpy as np
from hypothesis import strategies as st

import diffcheck
from diffcheck.implementations.regions import largest_score

from . import csr_online, depth512_attention, depth512_masks, depth512_softmax, softmax_flash_v3
from .chips import ASCEND, CORES, GPU
from .machine import Machine
from .tiling import LOG2_E


@diffcheck.implementation(
    "online_softmax_step",
    config={
        "cores": CORES,
        "depth": st.sampled_from([256, 512]),
        "tile_cols": st.sampled_from([64, 48, 128]),
    },
    inplace={"weights": "scores", "new_max": "running_max", "new_sum": "running_sum"},
)
def depth512_step(
    scores: np.ndarray,
    running_max: np.ndarray,
    running_sum: np.ndarray,
    scale: float,
    *,
    out: tuple[np.ndarray, ...],
    cores: int,
    depth: int,
    tile_cols: int,
) -> None:
    tile_rows, threads = depth512_attention.tile_plan(depth)
    Machine(cores, GPU).launch(
        depth512_softmax.eager_step,
        scores,
        running_max,
        running_sum,
        *out,
        scale=scale,
        tile_rows=tile_rows,
        tile_cols=tile_cols,
        threads=threads,
    )


KEY_TILES = {"cores": CORES, "tile_keys": st.sampled_from([32, 16, 48, 64])}
# A group of query heads must fit in the smaller query tile.
HEADS = {"q_heads": range(1, 65)}
DEPTH512 = {**HEADS, "head_dim": [256, 512]}
ANY_DEPTH = {**HEADS, "head_dim": range(1, 513)}
# This limit is the model's own: it spends a Python loop on each sequence and kv head.
SEQUENCES = range(65)
DENSE_DEPTH512 = {**DEPTH512, "batch": SEQUENCES, "q_len": lambda kv_len: range(1, kv_len + 1)}
DENSE_ANY_DEPTH = {**ANY_DEPTH, "batch": SEQUENCES}


@diffcheck.implementation(
    "attention", name="depth512_attention", dims=DENSE_DEPTH512, config=KEY_TILES
)
@diffcheck.implementation("attention", dims=DENSE_ANY_DEPTH, config=KEY_TILES)
def tiled_attention(
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    scale: float,
    causal: bool,
    *,
    cores: int,
    tile_keys: int,
) -> np.ndarray:
    return depth512_attention.dense_attention(
        Machine(cores, GPU), q, k, v, scale=scale, causal=causal, tile_keys=tile_keys
    )


def _weights_can_leave_their_range(q: np.ndarray, k: np.ndarray, scale: float, dtype: str) -> bool:
    # All weights of a row are off by 2^r, with r up to half an ulp of its max's product. From 2^27
    # r reaches 8, which a lagging max brings to float16's limit of 16. From 2^29 it reaches 32,
    # more than float32's subnormals leave for a product with a small value.
    return largest_score(q, k, scale) * LOG2_E >= (2**27 if dtype == "float16" else 2**29)


UNCANCELLED_MAX = diffcheck.Known(
    "a fused s * c - m * c rounds only the max's product, so huge scores give NaN or zeros",
    where=_weights_can_leave_their_range,
    kinds=["non-finite", "law"],
)


@diffcheck.implementation(
    "attention",
    dtypes=["float32", "float16", "bfloat16"],
    dims=DENSE_DEPTH512,
    config=KEY_TILES,
    known=[UNCANCELLED_MAX],
)
def depth512_attention_shipped(
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    scale: float,
    causal: bool,
    *,
    cores: int,
    tile_keys: int,
) -> np.ndarray:
    return depth512_attention.dense_attention(
        Machine(cores, GPU),
        *(q, k, v),
        scale=scale,
        causal=causal,
        tile_keys=tile_keys,
        softmax_type=depth512_softmax.FusedLazySoftmax,
    )


@diffcheck.implementation(
    "masked_attention", name="depth512_masked_attention", dims=DENSE_DEPTH512, config=KEY_TILES
)
@diffcheck.implementation("masked_attention", dims=DENSE_ANY_DEPTH, config=KEY_TILES)
def tiled_masked_attention(
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    scale: float,
    mask: str,
    span: int,
    softcap: float,
    *,
    cores: int,
    tile_keys: int,
) -> tuple[np.ndarray, np.ndarray]:
    return depth512_attention.masked_attention(
        Machine(cores, GPU),
        *(q, k, v),
        scale=scale,
        mask=depth512_masks.named(mask, span),
        softcap=softcap,
        tile_keys=tile_keys,
    )


@diffcheck.implementation(
    "paged_attention",
    name="depth512_paged_attention_float32_out",
    dtypes=["float16", "bfloat16"],
    outputs={"out": "float32"},
    dims={**DEPTH512, "seqs": SEQUENCES},
    config=KEY_TILES,
)
@diffcheck.implementation(
    "paged_attention",
    name="depth512_paged_attention",
    dims={**DEPTH512, "seqs": SEQUENCES},
    config=KEY_TILES,
)
@diffcheck.implementation(
    "paged_attention", dims={**ANY_DEPTH, "seqs": SEQUENCES}, config=KEY_TILES
)
def tiled_paged_attention(
    q: np.ndarray,
    q_offsets: np.ndarray,
    k_pages: np.ndarray,
    v_pages: np.ndarray,
    page_table: np.ndarray,
    kv_lens: np.ndarray,
    scale: float,
    causal: bool,
    *,
    out: np.ndarray,
    cores: int,
    tile_keys: int,
) -> None:
    Machine(cores, GPU).launch(
        depth512_attention.paged_attention,
        *(q, q_offsets, k_pages, v_pages, page_table, kv_lens, out),
        scale=scale,
        causal=causal,
        tile_keys=tile_keys,
    )


@diffcheck.implementation(
    "pasa_step",
    name="softmax_flash_v3",
    dtypes=["float16"],
    # Eight rows of source, result and float32 work space, and their state, must fit on the chip.
    dims={"m": range(0, 1 << 20, 8), "n": range(512, 3009, 64)},
    params={"grouping": "lanes"},
    config={"cores": CORES, "reuse": st.booleans()},
    inplace={"dst": "x", "max": "in_max", "sum": "in_sum", "mean": "in_mean"},
)
def tiled_pasa_step(
    x: np.ndarray,
    in_max: np.ndarray,
    in_sum: np.ndarray,
    in_mean: np.ndarray,
    alpha: float,
    loop_count: int,
    update: bool,
    grouping: str,
    *,
    out: tuple[np.ndarray, ...],
    cores: int,
    reuse: bool,
) -> None:
    if grouping != "lanes":
        raise diffcheck.Unsupported("the vector unit sums by lanes only")
    softmax_flash_v3.pasa_step(
        Machine(cores, ASCEND),
        x,
        (in_max, in_sum, in_mean),
        out,
        alpha=alpha,
        loop_count=loop_count,
        update=update,
        reuse=reuse,
    )


@diffcheck.implementation(
    "csr_attention",
    config={
        "cores": CORES,
        "tile_rows": st.sampled_from([256, 24, 64]),
        "tile_edges": st.sampled_from([64, 20, 256]),
        "tile_features": st.sampled_from([64, 32, 128]),
    },
)
def tiled_csr_attention(
    row_ptr: np.ndarray,
    col_idx: np.ndarray,
    edge_scores: np.ndarray,
    node_value: np.ndarray,
    *,
    out: np.ndarray,
    cores: int,
    tile_rows: int,
    tile_edges: int,
    tile_features: int,
) -> None:
    Machine(cores, GPU).launch(
        csr_online.csr_attention,
        *(row_ptr, col_idx, edge_scores, node_value, out),
        tile_rows=tile_rows,
        tile_edges=tile_edges,
        tile_features=tile_features,
    )
