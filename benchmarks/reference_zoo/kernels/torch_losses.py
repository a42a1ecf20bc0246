"""Classification, distillation and regression losses."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ._case import Case, require
from ._torch import (
    Grads,
    launch,
    log_softmax,
    randint,
    randn,
    row_mean,
    row_sum,
    tiles,
    whole_tiles,
    wide,
)
from .entry import Args, Entry, Kernel


def cross_entropy(
    logits: Tensor, target: Tensor, ignore_index: int = -100, label_smoothing: float = 0.0
) -> Tensor:
    return F.cross_entropy(
        logits.float(), target, ignore_index=ignore_index, label_smoothing=label_smoothing
    )


def make_cross_entropy(bug: str) -> Kernel:
    class CrossEntropy(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, logits: Tensor, target: Tensor, ignore: int, smooth: float) -> Tensor:
            h = wide(logits)
            if bug == "no_max":
                logp = h - row_sum(h.exp()).log()
            elif bug == "zero_lanes":
                logp = log_softmax(tiles(h, 128).flatten(1))[:, : h.shape[1]]
            else:
                logp = log_softmax(h)
            live = target != ignore
            index = torch.where(live, target, 0)[:, None]
            loss = -logp.gather(1, index)
            if smooth:
                loss = (1 - smooth) * loss - smooth * row_mean(logp)
            count = torch.ones_like(live).sum() if bug == "counts_ignored" else live.sum()
            ctx.save_for_backward(logp, index, live, count)
            ctx.smooth = smooth
            return torch.where(live, loss[:, 0], 0).sum() / count

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Grads:
            logp, index, live, count = ctx.saved_tensors
            smooth = 0.0 if bug == "unsmoothed_gradient" else ctx.smooth
            d = logp.exp() - smooth / logp.shape[1]
            d = d.scatter_add(1, index, d.new_full(index.shape, smooth - 1))
            if bug != "ignored_rows":
                d = torch.where(live[:, None], d, 0)
            upstream = 1.0 if bug == "unit_upstream" else grads[0]
            return d * (upstream / count.clamp_min(1).to(d.dtype)), None, None, None

    def kernel(
        logits: Tensor, target: Tensor, ignore_index: int = -100, label_smoothing: float = 0.0
    ) -> Any:
        require(logits.ndim == 2 and target.shape == logits.shape[:1], "one label for each row")
        return launch(CrossEntropy, logits, target, ignore_index, label_smoothing)

    return kernel


def cross_entropy_args(
    classes: int = 128, ignored: int = 0, smooth: float = 0.0, **logits: Any
) -> Args:
    target = randint(1, 0, classes, 16)
    target[:ignored] = -100
    return {
        "logits": randn(0, 16, classes, **logits),
        "target": target,
        "ignore_index": -100,
        "label_smoothing": smooth,
    }


def distillation(student: Tensor, teacher: Tensor, temperature: float = 1.0) -> Tensor:
    log_q = F.log_softmax(student / temperature, dim=-1)
    p = F.softmax(teacher.detach() / temperature, dim=-1)
    return F.kl_div(log_q, p, reduction="batchmean") * temperature**2


def make_distillation(bug: str) -> Kernel:
    class Distil(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, student: Tensor, teacher: Tensor, heat: float) -> Tensor:
            log_q, log_p = log_softmax(wide(student) / heat), log_softmax(wide(teacher) / heat)
            p = log_p.exp()
            if bug == "log_of_zero":
                terms = p * (p.log() - log_q)
            else:
                terms = torch.where(p > 0, p * (log_p - log_q), 0)
            ctx.save_for_backward(log_q.exp() - p)
            ctx.factor = (heat**2 if bug == "chain_rule" else heat) / len(student)
            return (row_sum(terms).sum() * (heat**2 / len(student))).to(student.dtype)

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Grads:
            return ctx.saved_tensors[0] * (wide(grads[0]) * ctx.factor), None, None

    def kernel(student: Tensor, teacher: Tensor, temperature: float = 1.0) -> Any:
        require(student.shape == teacher.shape, "equal shapes")
        return launch(Distil, student, teacher.detach(), temperature)

    return kernel


def distillation_args(temperature: float = 1.0, scale: float = 1.0) -> Args:
    return randn(0, 8, 64), randn(1, 8, 64, scale=scale, grad=False), temperature


def binary_loss(logits: Tensor, target: Tensor, pos_weight: Tensor | None = None) -> Tensor:
    return F.binary_cross_entropy_with_logits(
        logits, target, pos_weight=pos_weight, reduction="none"
    )


def make_binary_loss(bug: str) -> Kernel:
    def softplus(x: Tensor) -> Tensor:
        if bug == "clamped":
            return -(-x).sigmoid().clamp_min(1e-7).log()
        return x.clamp_min(0) + (-x.abs()).exp().log1p()

    class BinaryLoss(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
            x, t = wide(logits), wide(target)
            ctx.save_for_backward(x, t, weight)
            return ((1 - t) * softplus(x) + weight * t * softplus(-x)).to(logits.dtype)

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Grads:
            x, t, weight = ctx.saved_tensors
            dx = (1 - t) * x.sigmoid() - weight * t * (-x).sigmoid()
            if bug == "weighted_residual":
                dx = (1 + (weight - 1) * t) * (x.sigmoid() - t)
            return grads[0] * dx, grads[0] * (weight * softplus(-x) - softplus(x)), None

    def kernel(logits: Tensor, target: Tensor, pos_weight: Tensor | None = None) -> Any:
        weight = logits.new_ones(()) if pos_weight is None else pos_weight
        require(not weight.requires_grad, "pos_weight is a constant")
        return launch(BinaryLoss, logits, target, weight)

    return kernel


def binary_args(weight: float = 1.0, scale: float = 1.0) -> Args:
    target = randn(1, 16, 32, grad=False).sigmoid()
    return randn(0, 16, 32, scale=scale), target, torch.full((32,), weight)


def token_statistics(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    logp = logits.float().log_softmax(-1)
    return {
        "logprob": logp.gather(-1, labels.unsqueeze(-1)).squeeze(-1),
        "entropy": -(logp.exp() * logp).sum(-1),
    }


def make_token_statistics(bug: str) -> Kernel:
    class Statistics(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
            h = wide(logits)
            logp = log_softmax(h)
            if bug == "vocabulary_tail":
                logp = h - h[..., : whole_tiles(h.shape[-1], 1024)].logsumexp(-1, keepdim=True)
            entropy = -row_sum(logp.exp() * logp)
            ctx.save_for_backward(logits, labels, entropy)
            return logp.gather(-1, labels[..., None])[..., 0].clone(), entropy[..., 0].clone()

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Grads:
            logits, labels, entropy = ctx.saved_tensors
            h = wide(logits)
            logp = log_softmax(h)
            if bug == "narrow_lse":
                logp = h - h.logsumexp(-1, keepdim=True).to(logits.dtype)
            d_logprob, d_entropy = (g[..., None] for g in grads)
            d = -logp.exp() * (d_logprob + d_entropy * (logp + entropy))
            return d.scatter_add(-1, labels[..., None], d_logprob).to(logits.dtype), None

    def kernel(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        require(labels.shape == logits.shape[:-1], "one label for each row")
        logprob, entropy = launch(Statistics, logits, labels)
        return {"logprob": logprob, "entropy": entropy}

    return kernel


def token_args(vocabulary: int = 256, **logits: Any) -> Args:
    return (
        randn(0, 2, 8, vocabulary, dtype=torch.bfloat16, **logits),
        randint(1, 0, vocabulary, 2, 8),
    )


def huber(prediction: Tensor, target: Tensor, delta: float = 1.0) -> Tensor:
    return F.huber_loss(prediction, target, delta=delta)


def make_huber(bug: str) -> Kernel:
    class Huber(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, error: Tensor, delta: float) -> Tensor:
            inner = error.abs().clamp_max(delta)
            loss = (inner * (error.abs() - inner / 2)).flatten()
            ctx.save_for_backward(error)
            ctx.limit = 1.0 if bug == "unit_clip" else delta
            if bug == "mean_of_means":
                counts = tiles(torch.ones_like(loss), 256).sum(-1)
                return (tiles(loss, 256).sum(-1) / counts).mean()
            return row_sum(loss, 256).sum() / len(loss)

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Grads:
            (error,) = ctx.saved_tensors
            return error.clamp(-ctx.limit, ctx.limit) * (grads[0] / error.numel()), None

    def kernel(prediction: Tensor, target: Tensor, delta: float = 1.0) -> Any:
        return launch(Huber, wide(prediction) - wide(target), delta).to(prediction.dtype)

    return kernel


def huber_args(length: int = 32, delta: float = 1.0) -> Args:
    return randn(0, length, 16), randn(1, length, 16, grad=False), delta


CE = Case("losses.cross_entropy", cross_entropy, make_cross_entropy, cross_entropy_args)
CE_BF16 = CE.using("bf16", dtype=torch.bfloat16, ignored=3)
KL = Case("losses.distillation", distillation, make_distillation, distillation_args)
BCE = Case("losses.binary", binary_loss, make_binary_loss, binary_args)
TOKEN = Case("losses.token", token_statistics, make_token_statistics, token_args)
HUBER = Case("losses.huber", huber, make_huber, huber_args)

ENTRIES: list[Entry] = [
    CE.right("online"),
    CE.wrong("no_max", "Exponentiates without subtracting the maximum.", scale=60.0),
    CE.wrong("counts_ignored", "The mean counts ignored rows.", ignored=5),
    CE.wrong_backward("ignored_rows", "Ignored rows receive a gradient.", ignored=5),
    CE.wrong_backward("unit_upstream", "Assumes an upstream gradient of one."),
    CE.wrong_backward("unsmoothed_gradient", "The gradient omits label smoothing.", smooth=0.2),
    CE_BF16.right("online"),
    CE_BF16.wrong("zero_lanes", "Masked lanes load 0 and join the softmax.", classes=50),
    KL.right("fused"),
    KL.wrong("log_of_zero", "An underflowed probability gives 0 * log 0.", scale=50.0),
    KL.wrong_backward("chain_rule", "The gradient lacks 1 / temperature.", temperature=2.0),
    BCE.right("fused"),
    BCE.wrong("clamped", "Clamps probabilities at 1e-7, which caps the loss.", scale=20.0),
    BCE.wrong_backward(
        "weighted_residual", "The pos_weight gradient holds only for hard targets.", weight=3.0
    ),
    TOKEN.right("fused"),
    TOKEN.wrong("vocabulary_tail", "Skips the last partial tile of 1024.", vocabulary=1500),
    TOKEN.wrong_backward("narrow_lse", "Keeps the log-sum-exp in bfloat16.", shift=600.0),
    HUBER.right("fused"),
    HUBER.wrong("mean_of_means", "Gives a partial tile the weight of a full one.", length=17),
    HUBER.wrong_backward("unit_clip", "Clips the gradient at 1 whatever delta is.", delta=0.25),
]
