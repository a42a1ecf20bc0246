"""The JAX kernels that run on the CPU, each with its precision contract and known faults."""

from __future__ import annotations

from typing import TYPE_CHECKING

import diffcheck

from ..regions import OVERFLOWING_SUM
from .faults import ATTENTION_ON_CPU

if TYPE_CHECKING:
    from jax import Array


@diffcheck.implementation(
    "softmax", backend="jax", allow=["intermediates"], known=[OVERFLOWING_SUM]
)
def jax_softmax(x: Array) -> Array:
    from . import library

    return library.softmax(x)


# JAX sums in the input's type.
@diffcheck.implementation("cumsum", backend="jax", dtypes=["float32"])
@diffcheck.implementation(
    "cumsum", backend="jax", name="jax_cumsum_float16", dtypes=["float16"], accumulate="float16"
)
@diffcheck.implementation(
    "cumsum", backend="jax", name="jax_cumsum_bfloat16", dtypes=["bfloat16"], accumulate="bfloat16"
)
def jax_cumsum(x: Array) -> Array:
    from . import library

    return library.cumsum(x)


@diffcheck.implementation("csr_attention", backend="jax")
def jax_csr_attention(
    row_ptr: Array, col_idx: Array, edge_scores: Array, node_value: Array
) -> Array:
    from . import composed

    return composed.csr_attention(row_ptr, col_idx, edge_scores, node_value)


# No float64: XLA flushes a rescale that is subnormal in float32, which that contract forbids.
@diffcheck.implementation(
    "online_softmax_step", backend="jax", dtypes=["float32", "float16", "bfloat16"]
)
def jax_scan_online_softmax_step(
    scores: Array, running_max: Array, running_sum: Array, scale: float
) -> tuple[Array, ...]:
    from . import steps

    return steps.online_softmax_step(scores, running_max, running_sum, scale)


@diffcheck.implementation("pasa_step", backend="jax")
def jax_scan_pasa_step(
    x: Array,
    in_max: Array,
    in_sum: Array,
    in_mean: Array,
    alpha: float,
    loop_count: int,
    update: bool,
    grouping: str,
) -> tuple[Array, ...]:
    from . import steps

    return steps.pasa_step(
        x, in_max, in_sum, in_mean, alpha / (1 - alpha), loop_count, update, grouping
    )


@diffcheck.implementation("attention", backend="jax")
def jax_scan_attention(q: Array, k: Array, v: Array, scale: float, causal: bool) -> Array:
    from . import flash

    return flash.attention(q, k, v, scale, causal)


# No float64: its softmax is always float32.
@diffcheck.implementation(
    "attention", backend="jax", dtypes=["float32", "float16", "bfloat16"], known=ATTENTION_ON_CPU
)
def jax_attention(q: Array, k: Array, v: Array, scale: float, causal: bool) -> Array:
    from . import library

    return library.xla_attention(q, k, v, scale, causal)


@diffcheck.implementation("masked_attention", backend="jax")
def jax_scan_masked_attention(
    q: Array, k: Array, v: Array, scale: float, mask: str, span: int, softcap: float
) -> tuple[Array, Array]:
    from . import flash

    return flash.masked_attention(q, k, v, scale, mask, span, softcap)


@diffcheck.implementation("paged_attention", backend="jax")
def jax_scan_paged_attention(
    q: Array,
    q_offsets: Array,
    k_pages: Array,
    v_pages: Array,
    page_table: Array,
    kv_lens: Array,
    scale: float,
    causal: bool,
) -> Array:
    from . import flash

    return flash.paged_attention(q, q_offsets, k_pages, v_pages, page_table, kv_lens, scale, causal)


@diffcheck.implementation(
    "log_softmax", backend="jax", allow=["intermediates"], known=[OVERFLOWING_SUM]
)
def jax_log_softmax(x: Array) -> Array:
    from . import library

    return library.log_softmax(x)


@diffcheck.implementation(
    "logsumexp", backend="jax", allow=["intermediates"], known=[OVERFLOWING_SUM]
)
def jax_logsumexp(x: Array) -> Array:
    from . import library

    return library.logsumexp(x)


@diffcheck.implementation("rms_norm", backend="jax")
def jax_rms_norm(x: Array, weight: Array, eps: float) -> Array:
    from . import composed

    return composed.rms_norm(x, weight, eps)


@diffcheck.implementation("layer_norm", backend="jax")
def jax_layer_norm(x: Array, weight: Array, bias: Array, eps: float) -> Array:
    from . import library

    return library.layer_norm(x, weight, bias, eps)


@diffcheck.implementation("gelu", backend="jax", allow=["intermediates"])
def jax_gelu(x: Array) -> Array:
    from . import library

    return library.gelu(x)


@diffcheck.implementation("matmul", backend="jax")
def jax_matmul(a: Array, b: Array) -> Array:
    from . import library

    return library.matmul(a, b)


@diffcheck.implementation("softmax_backward", backend="jax")
def jax_softmax_backward(y: Array, dy: Array) -> Array:
    from . import composed

    return composed.softmax_backward(y, dy)
