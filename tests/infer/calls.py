"""References, kernels and examples that these tests share."""

import torch

import diffcheck


def normal(*shape, dtype=torch.float32, grad=False):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(*shape, generator=generator).to(dtype).requires_grad_(grad)


def rms_norm(x, weight, eps):
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype) * weight


def rms_example(dtype=torch.float32):
    return normal(8, 64, dtype=dtype, grad=True), torch.ones(64, dtype=dtype).requires_grad_(), 1e-6


def fused_rms_norm(bug=None):
    workspace = {}

    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight, eps):
            scale = (x.float().square().sum(-1, keepdim=True) / x.shape[-1] + eps).rsqrt()
            workspace["scale"] = scale
            ctx.save_for_backward(x, weight, scale)
            return (x.float() * scale * weight.float()).to(x.dtype)

        @staticmethod
        def backward(ctx, upstream):
            x, weight, scale = ctx.saved_tensors
            scale = workspace["scale"] if bug == "shared workspace" else scale
            g = upstream.float()
            if bug == "assumes contiguous":
                g = g.as_strided(g.shape, (g.shape[1], 1))
            unit, pull = x.float() * scale, g * weight.float()
            dot = g if bug == "forgets the weight" else pull
            dx = (scale * (pull - unit * (dot * unit).mean(-1, keepdim=True))).to(x.dtype)
            rows = slice(32 if bug == "drops rows" else None)
            dw = (g * unit)[rows].sum(0).to(weight.dtype)
            if bug == "writes upstream" and upstream.is_contiguous():
                dx = upstream.copy_(dx)
            if bug == "leaves a row":
                whole, dx = dx, torch.empty_like(dx)
                dx[:32] = whole[:32]
            return dx, dw, None

    return Fused.apply


def check(reference, kernel, example, **options):
    """In this process and briefly: tests/outside has the workers."""
    usual = {"examples": 25, "state_dir": None, "in_process": True, "shrink_seconds": 0.5}
    return diffcheck.check(reference, kernel, example=example, **usual | options)


def passed(reference, kernel, example, **options):
    report = check(reference, kernel, example, **options)
    assert report.passed, str(report)
    return report.results[0]


def failure(reference, kernel, example, **options):
    report = check(reference, kernel, example, **{"examples": 120, "stop_at_first": True} | options)
    assert report.failures, str(report)
    return report.failures[0]


def declaration(reference, example, **options):
    return check(reference, reference, example, examples=5, **options).results[0].declaration
