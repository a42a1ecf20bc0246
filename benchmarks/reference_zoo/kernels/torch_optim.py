"""Optimiser steps, which update their arguments in place."""

import math
from typing import Any

import torch
from torch import Tensor

from ._case import Case, require
from ._torch import randn, whole_tiles, wide
from .entry import Args, Entry, Kernel


@torch.no_grad()
def adamw_step(
    param: Tensor,
    grad: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    step: int,
    lr: float = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.0,
) -> None:
    beta1, beta2 = betas
    param.mul_(1 - lr * weight_decay)
    exp_avg.mul_(beta1).add_(grad, alpha=1 - beta1)
    exp_avg_sq.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
    denom = (exp_avg_sq.sqrt() / math.sqrt(1 - beta2**step)).add_(eps)
    param.addcdiv_(exp_avg, denom, value=-lr / (1 - beta1**step))


def make_adamw(bug: str) -> Kernel:
    @torch.no_grad()
    def kernel(
        param: Tensor,
        grad: Tensor,
        exp_avg: Tensor,
        exp_avg_sq: Tensor,
        step: int,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        (beta1, beta2), p, g = betas, wide(param), wide(grad)
        if bug == "coupled_decay":
            g, weight_decay = g + weight_decay * p, 0.0
        m = beta1 * wide(exp_avg) + (1 - beta1) * g
        v = beta2 * wide(exp_avg_sq) + (1 - beta2) * g * g
        root = math.sqrt(1 - beta2**step)
        denom = v.sqrt() + (eps if bug == "eps_uncorrected" else eps * root)
        p = p * (1 - lr * weight_decay) - lr * root / (1 - beta1**step) * (m / denom)
        (param.contiguous() if bug == "updates_copy" else param).copy_(p)
        exp_avg.copy_(m)
        if bug != "stale_moment":
            exp_avg_sq.copy_(v)

    return kernel


def adamw_args(decay: float = 0.0, size: float = 1.0, **param: Any) -> Args:
    return {
        "param": randn(0, 32, 32, grad=False, **param),
        "grad": randn(1, 32, 32, scale=size, grad=False),
        "exp_avg": torch.zeros(32, 32),
        "exp_avg_sq": torch.zeros(32, 32),
        "step": 1,
        "lr": 1e-2,
        "weight_decay": decay,
    }


def sgd_step(
    param: Tensor,
    grad: Tensor,
    velocity: Tensor,
    lr: float = 0.1,
    momentum: float = 0.9,
    nesterov: bool = False,
) -> Tensor:
    velocity.mul_(momentum).add_(grad)
    update = grad.add(velocity, alpha=momentum) if nesterov else velocity
    return param.sub_(update, alpha=lr)


def make_sgd(bug: str) -> Kernel:
    def kernel(
        param: Tensor,
        grad: Tensor,
        velocity: Tensor,
        lr: float = 0.1,
        momentum: float = 0.9,
        nesterov: bool = False,
    ) -> Tensor:
        require(param.shape == grad.shape == velocity.shape, "equal shapes")
        v = torch.add(wide(grad), wide(velocity), alpha=momentum)
        update = v * momentum + grad if nesterov and bug != "no_nesterov" else v.clone()
        if bug == "vector_tail":
            update = update.contiguous()
            update.view(-1)[whole_tiles(update.numel(), 4) :] = 0
        velocity.copy_(v)
        return param.copy_(wide(param) - lr * update)

    return kernel


def sgd_args(size: int = 1024, nesterov: bool = False) -> Args:
    param, grad, velocity = (randn(seed, size, grad=False) for seed in range(3))
    return param, grad, velocity, 0.1, 0.9, nesterov


ADAMW = Case("optim.adamw", adamw_step, make_adamw, adamw_args)
SGD = Case("optim.sgd", sgd_step, make_sgd, sgd_args)

ENTRIES: list[Entry] = [
    ADAMW.right("fused"),
    ADAMW.wrong("coupled_decay", "Adds the weight decay to the gradient.", decay=0.1),
    ADAMW.wrong("eps_uncorrected", "Adds eps before the bias correction.", size=1e-7),
    ADAMW.wrong("updates_copy", "Updates a copy of a strided parameter.", swap=(0, 1)),
    ADAMW.wrong("stale_moment", "Never stores the second moment."),
    SGD.right("fused"),
    SGD.wrong("no_nesterov", "Ignores the nesterov flag.", nesterov=True),
    SGD.wrong("vector_tail", "Four-wide stores skip the last elements.", size=1023),
]
