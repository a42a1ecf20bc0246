"""torch kernels that quantise, route and write in place, on the CPU and on a GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import diffcheck

if TYPE_CHECKING:
    from torch import Tensor

_LEAST_PEAK = 1e-10


def _on_both(operator: str, **options: Any) -> Callable[[Any], Any]:
    def declare(kernel: Any) -> Any:
        diffcheck.implementation(operator, backend="torch", **options)(kernel)
        name = f"{kernel.__name__}_gpu"
        return diffcheck.implementation(
            operator, backend="torch", device="cuda", name=name, **options
        )(kernel)

    return declare


@_on_both("cross_entropy")
def torch_cross_entropy(logits: Tensor, target: Tensor, smoothing: float, reduction: str) -> Tensor:
    from torch.nn.functional import cross_entropy

    return cross_entropy(logits.float(), target, reduction=reduction, label_smoothing=smoothing)


@_on_both("rope")
def torch_rope(x: Tensor, positions: Tensor, base: float, interleaved: bool) -> Tensor:
    import torch

    half = x.shape[-1] // 2
    angles = positions[:, None, None] / base ** (torch.arange(half, device=x.device) / half)
    pairs = x.float().unflatten(-1, (half, 2) if interleaved else (2, half))
    axis = -1 if interleaved else -2
    a, b = pairs.unbind(axis)
    turned = torch.stack(
        [a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()], axis
    )
    return turned.flatten(-2).to(x.dtype)


@_on_both("quantize")
def torch_quantize(x: Tensor, block: int, to: str) -> tuple[Tensor, Tensor]:
    import torch

    dtype, n = getattr(torch, to), x.shape[1]
    top = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype).max
    blocks = torch.nn.functional.pad(x.float(), (0, -n % block)).unflatten(1, (-1, block))
    scales = blocks.abs().amax(-1).clamp(min=_LEAST_PEAK) / top
    scaled = (blocks * scales.reciprocal()[..., None]).clamp(-top, top).flatten(1)[:, :n]
    return (scaled if dtype.is_floating_point else scaled.round()).to(dtype), scales


@diffcheck.implementation("scaled_matmul", backend="torch", dtypes=["float32"])
def torch_scaled_matmul(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    return (a.float() * a_scale[:, None]) @ b.float().T * b_scale


@_on_both("topk_softmax")
def torch_topk_softmax(logits: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    weights, ids = logits.float().softmax(-1).topk(k)
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights, ids.int()


@_on_both("cache_append")
def torch_cache_append(
    k_cache: Tensor, v_cache: Tensor, k: Tensor, v: Tensor, slot_ids: Tensor
) -> None:
    (tokens,) = (slot_ids >= 0).nonzero(as_tuple=True)
    k_cache.index_copy_(0, slot_ids[tokens], k[tokens])
    v_cache.index_copy_(0, slot_ids[tokens], v[tokens])


# The fused step wants its state in the parameter's type, and all four laid out alike.
@_on_both("adamw_step", dtypes=["float32"], layouts=["contiguous", "offset"])
def torch_fused_adamw(
    param: Tensor,
    grad: Tensor,
    mean: Tensor,
    square: Tensor,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    step: int,
) -> None:
    import torch
    from torch.optim.adamw import adamw

    steps = [torch.tensor(step - 1.0, device=param.device)]  # it counts this step itself
    options: dict[str, Any] = {
        "lr": lr,
        "beta1": beta1,
        "beta2": beta2,
        "eps": eps,
        "weight_decay": weight_decay,
    }
    adamw(
        [param],
        [grad],
        [mean],
        [square],
        [],
        steps,
        fused=True,
        amsgrad=False,
        maximize=False,
        **options,
    )


# With a scale for each row, it gives only bfloat16.
@diffcheck.implementation(
    "scaled_matmul",
    backend="torch",
    device="cuda",
    dtypes=["bfloat16"],
    dims=dict.fromkeys("nk", range(16, 2**20, 16)),
    layouts=["contiguous"],
    allow=["fp8_sums"],
)
def torch_scaled_mm_gpu(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    import torch

    scales = a_scale[:, None], b_scale[None]
    return torch._scaled_mm(a, b.T, *scales, out_dtype=torch.bfloat16)
