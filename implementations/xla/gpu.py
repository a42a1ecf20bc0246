"""JAX's own kernels on an NVIDIA GPU, with each attention path by itself."""

from __future__ import annotations

from typing import TYPE_CHECKING

import diffcheck

from ..regions import OVERFLOWING_SUM
from .faults import CUDNN_ATTENTION, MATMUL_ON_GPU, XLA_ATTENTION_ON_GPU

if TYPE_CHECKING:
    from jax import Array


@diffcheck.implementation(
    "softmax", backend="jax", device="cuda", allow=["intermediates"], known=[OVERFLOWING_SUM]
)
def jax_softmax_gpu(x: Array) -> Array:
    from . import library

    return library.softmax(x)


# JAX sums in the input's type.
@diffcheck.implementation("cumsum", backend="jax", device="cuda", dtypes=["float32"])
@diffcheck.implementation(
    "cumsum",
    backend="jax",
    device="cuda",
    name="jax_cumsum_gpu_float16",
    dtypes=["float16"],
    accumulate="float16",
)
@diffcheck.implementation(
    "cumsum",
    backend="jax",
    device="cuda",
    name="jax_cumsum_gpu_bfloat16",
    dtypes=["bfloat16"],
    accumulate="bfloat16",
)
def jax_cumsum_gpu(x: Array) -> Array:
    from . import library

    return library.cumsum(x)


@diffcheck.implementation(
    "matmul", backend="jax", device="cuda", allow=["tf32"], known=MATMUL_ON_GPU
)
def jax_matmul_gpu(a: Array, b: Array) -> Array:
    from . import library

    return library.matmul(a, b)


@diffcheck.implementation(
    "attention", backend="jax", device="cuda", allow=["tf32"], known=XLA_ATTENTION_ON_GPU
)
def jax_attention_xla_gpu(q: Array, k: Array, v: Array, scale: float, causal: bool) -> Array:
    from . import library

    return library.xla_attention(q, k, v, scale, causal)


@diffcheck.implementation(
    "attention",
    backend="jax",
    device="cuda",
    dtypes=["float16", "bfloat16"],
    dims={"batch": range(1, 65536), "head_dim": range(8, 129, 8)},
    known=CUDNN_ATTENTION,
)
def jax_attention_cudnn_gpu(q: Array, k: Array, v: Array, scale: float, causal: bool) -> Array:
    from . import library

    return library.cudnn_attention(q, k, v, scale, causal)
