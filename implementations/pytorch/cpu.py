"""The torch kernels that run on the CPU, each with its precision contract and known faults."""

from __future__ import annotations

from typing import TYPE_CHECKING

import diffcheck

from ..regions import OVERFLOWING_SUM
from .faults import GELU_ON_CPU

if TYPE_CHECKING:
    from torch import Tensor


@diffcheck.implementation("softmax", backend="torch")
def torch_softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


@diffcheck.implementation("cumsum", backend="torch")
def torch_cumsum(x: Tensor) -> Tensor:
    return x.cumsum(-1)


@diffcheck.implementation("csr_attention", backend="torch")
def torch_csr_attention(
    row_ptr: Tensor, col_idx: Tensor, edge_scores: Tensor, node_value: Tensor
) -> Tensor:
    from . import sparse

    return sparse.csr_attention(row_ptr, col_idx, edge_scores, node_value)


@diffcheck.implementation("online_softmax_step", backend="torch")
def torch_tiled_online_softmax_step(
    scores: Tensor, running_max: Tensor, running_sum: Tensor, scale: float
) -> tuple[Tensor, ...]:
    from . import steps

    return steps.online_softmax_step(scores, running_max, running_sum, scale)


@diffcheck.implementation("pasa_step", backend="torch")
def torch_tiled_pasa_step(
    x: Tensor,
    in_max: Tensor,
    in_sum: Tensor,
    in_mean: Tensor,
    alpha: float,
    loop_count: int,
    update: bool,
    grouping: str,
) -> tuple[Tensor, ...]:
    from . import steps

    return steps.pasa_step(x, in_max, in_sum, in_mean, alpha, loop_count, update, grouping)


@diffcheck.implementation("attention", backend="torch")
def torch_tiled_attention(q: Tensor, k: Tensor, v: Tensor, scale: float, causal: bool) -> Tensor:
    from . import flash

    return flash.attention(q, k, v, scale, causal)


@diffcheck.implementation("attention", backend="torch")
def torch_attention(q: Tensor, k: Tensor, v: Tensor, scale: float, causal: bool) -> Tensor:
    from . import sdpa

    return sdpa.attention(q, k, v, scale, causal)


@diffcheck.implementation("masked_attention", backend="torch")
def torch_tiled_masked_attention(
    q: Tensor, k: Tensor, v: Tensor, scale: float, mask: str, span: int, softcap: float
) -> tuple[Tensor, Tensor]:
    from . import flash

    return flash.masked_attention(q, k, v, scale, mask, span, softcap)


@diffcheck.implementation("paged_attention", backend="torch")
def torch_tiled_paged_attention(
    q: Tensor,
    q_offsets: Tensor,
    k_pages: Tensor,
    v_pages: Tensor,
    page_table: Tensor,
    kv_lens: Tensor,
    scale: float,
    causal: bool,
) -> Tensor:
    from . import flash

    return flash.paged_attention(q, q_offsets, k_pages, v_pages, page_table, kv_lens, scale, causal)


@diffcheck.implementation(
    "log_softmax", backend="torch", allow=["intermediates"], known=[OVERFLOWING_SUM]
)
def torch_log_softmax(x: Tensor) -> Tensor:
    return x.log_softmax(-1)


@diffcheck.implementation(
    "logsumexp", backend="torch", allow=["intermediates"], known=[OVERFLOWING_SUM]
)
def torch_logsumexp(x: Tensor) -> Tensor:
    return x.logsumexp(-1)


@diffcheck.implementation("rms_norm", backend="torch")
def torch_rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    from torch.nn import functional

    return functional.rms_norm(x, weight.shape, weight, eps)


@diffcheck.implementation("layer_norm", backend="torch")
def torch_layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    from torch.nn import functional

    return functional.layer_norm(x, weight.shape, weight, bias, eps)


@diffcheck.implementation("gelu", backend="torch", known=GELU_ON_CPU)
def torch_gelu(x: Tensor) -> Tensor:
    from torch.nn import functional

    return functional.gelu(x)


@diffcheck.implementation("matmul", backend="torch")
def torch_matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@diffcheck.implementation("softmax_backward", backend="torch")
def torch_softmax_backward(y: Tensor, dy: Tensor) -> Tensor:
    import torch

    # Autograd's own kernel, handed y in place of the output that the forward pass saved.
    x = torch.zeros_like(y, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda _: y, lambda saved: saved):
        return torch.autograd.grad(x.softmax(-1), x, dy)[0]
