"""Faults of JAX's own kernels. docs/findings.md has a reproducer and versions for each."""

import functools
import importlib.metadata
import math

import numpy as np
from packaging.version import Version

from diffcheck import Case, Known

from ..regions import largest_score, leaking_mask


@functools.cache
def _jax_version() -> tuple[int, ...]:
    return Version(importlib.metadata.version("jax")).release


def _product_error_overflows_exp(q: np.ndarray, k: np.ndarray, scale: float) -> bool:
    if math.frexp(abs(scale))[0] in (0, 0.5):  # the product with a power of two is exact
        return False
    # From here on half a float32 ulp is 128, and exp leaves float32's range at 88.
    return largest_score(q, k, scale) >= 2**31


def _scores_are_a_plain_loop(
    dtype: str,
    batch: int,
    q_heads: int,
    kv_heads: int,
    q_len: int,
    kv_len: int,
    head_dim: int,
    causal: bool,
) -> bool:
    """One bfloat16 matrix product with two sizes of 1, or before JAX 0.10.2 one row or column."""
    rows = q_heads * (min(q_len, kv_len) if causal else q_len)
    if _jax_version() < (0, 10, 2):
        vector = 1 in (rows, kv_len)
    else:
        vector = [rows, kv_len, head_dim].count(1) >= 2 and _jax_version() < (0, 11)
    return dtype == "bfloat16" and batch * kv_heads == 1 and vector


def _scores_are_a_large_outer_product(
    dtype: str, batch: int, q_heads: int, kv_heads: int, q_len: int, kv_len: int, head_dim: int
) -> bool:
    ungrouped = head_dim == 1 and q_heads == kv_heads
    return dtype == "bfloat16" and ungrouped and batch * q_heads * q_len * kv_len >= 4096


def _sizes_of_scores(case: Case) -> tuple[int, int, int]:
    """The rows, columns and depth of the product that gives one key head's scores."""
    q, k, _, _, causal = case.args
    (_, q_heads, q_len, head_dim), (kv_heads, kv_len) = q.shape, k.shape[1:3]
    return q_heads // kv_heads * (min(q_len, kv_len) if causal else q_len), kv_len, head_dim


def _has_a_vector_product(case: Case) -> bool:
    """XLA computes a matrix product with a size of 1 as a multiplication and a sum."""
    return 1 in _sizes_of_scores(case)


def _has_a_tiny_product(case: Case) -> bool:
    """Operands of under 100 elements in all get a plain loop, which may round each product."""
    rows, columns, depth = _sizes_of_scores(case)
    return (rows + columns) * depth < 100


def _values_are_summed_in_bfloat16(
    dtype: str, batch: int, q_heads: int, kv_heads: int, q_len: int
) -> bool:
    batched = min(batch, kv_heads, q_heads // kv_heads * q_len) > 1
    return dtype == "bfloat16" and batched and _jax_version() >= (0, 11)


ATTENTION_ON_CPU = [
    Known(
        "under jit, float16 asks for a dot algorithm that the CPU lacks, and raises",
        where=lambda dtype: dtype == "float16",
    ),
    Known(
        "XLA cannot compile the bfloat16 dot algorithm for a lone vector product",
        where=_scores_are_a_plain_loop,
    ),
    Known(
        "XLA aborts the process on bfloat16 heads of size 1",
        where=_scores_are_a_large_outer_product,
    ),
    Known(
        "XLA fuses the scale into the subtraction of the rounded max, so huge scores give NaN",
        where=_product_error_overflows_exp,
    ),
    Known(
        "with a batch and several heads, XLA sums the weighted values in bfloat16",
        where=_values_are_summed_in_bfloat16,
    ),
]
MATMUL_ON_GPU = [
    Known(
        "XLA rounds each product to 16 bits when one operand is a vector",
        where=lambda dtype, m, n: dtype != "float32" and 1 in (m, n),
    )
]
XLA_ATTENTION_ON_GPU = [
    Known(
        "XLA cannot compile the float16 dot algorithm for a vector product",
        where=lambda case: case.dtype == "float16" and _has_a_vector_product(case),
    ),
    Known(
        "XLA rounds each product to bfloat16 when one operand is a vector",
        where=lambda case: case.dtype == "bfloat16" and _has_a_vector_product(case),
    ),
    Known(
        "XLA rounds the scores to bfloat16 in some products of under 100 elements",
        where=lambda case: case.dtype == "bfloat16" and _has_a_tiny_product(case),
        kinds=["value"],
    ),
]
CUDNN_ATTENTION = [leaking_mask(float16=2**15, bfloat16=2**41)]
