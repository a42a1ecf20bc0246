"""Autotuned Triton kernels, compiled for a GPU."""

import pytest

import diffcheck
from diffcheck.executor.kept_results import KeptResults

triton = pytest.importorskip("triton", reason="needs triton")
tl = triton.language


def _double(X, Y, n, BLOCK: tl.constexpr, FACTOR: tl.constexpr):
    tl.static_assert(BLOCK > 16)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, tl.load(X + at, at < n) * FACTOR, at < n)


def _tuned(*pairs):
    configs = [triton.Config({"BLOCK": block, "FACTOR": factor}) for block, factor in pairs]
    return triton.autotune(configs, key=["n"])(triton.jit(_double))


_right, _wrong = _tuned((16, 2), (64, 2), (256, 2)), _tuned((64, 2), (256, 3))
_both_right = _tuned((64, 2), (256, 2))


def _launch(kernel, x, y):
    kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, y, x.numel())
    return y


def double(x):
    return x * 2


def right(x):
    return _launch(_right, x, x.new_empty(x.shape))


def in_place(x):
    y = x.clone()
    return _launch(_right, y, y)


def wrong_backward(x):
    import torch

    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: right(x))
        backward = staticmethod(lambda ctx, g: _launch(_wrong, g, g.new_empty(g.shape)))

    return Double.apply(x)


def check(kernel, x):
    options = {"examples": 10, "shrink_seconds": 1, "layouts": ["contiguous"], "state_dir": None}
    return diffcheck.check(double, kernel, example=(x,), **options)


def test_every_config_that_compiles_is_checked(torch):
    report = check(right, torch.randn(300, device="cuda"))
    assert report.passed, str(report)
    counts = {"configs": 3, "checked": 2, "discarded": 1, "pruned": 0}
    assert report.results[0].coverage["autotune"] == {"_double": counts}


def test_a_config_is_forced_in_autograds_thread(torch):
    (failure,) = check(wrong_backward, torch.randn(300, device="cuda").requires_grad_()).failures
    assert "grad_x was written by launch 2 of 2, _double (BLOCK=256, FACTOR=3" in failure.where


def test_the_real_tuner_spoils_a_tensor_that_is_not_restored(torch):
    (failure,) = check(in_place, torch.randn(300, device="cuda")).failures
    assert "restore_value=['X', 'Y']" in failure.hints[1]


@pytest.mark.slow
def test_configs_behind_torch_compile_are_no_pass(torch):
    x = torch.randn(300, device="cuda")
    options = {"examples": 5, "dims": {"x_0": [300]}, "layouts": ["contiguous"], "state_dir": None}
    report = diffcheck.check(double, compiled, example=(x,), **options)
    assert "torch.compile picks one of the 2 autotune configs" in report.results[0].reason


def _two_configs(x):
    y = x.new_empty(x.shape)
    _both_right[(5,)](x, y, x.numel())
    return y


def compiled(x):
    import torch

    return torch.compile(_two_configs)(x)


def both_right(x):
    return _launch(_both_right, x, x.new_empty(x.shape))


def wrong_when_large(x):
    return _launch(_wrong if len(x) == 2**23 else _both_right, x, x.new_empty(x.shape))


@pytest.mark.parametrize("kernel", [both_right, wrong_when_large])
def test_the_configs_of_a_large_case_are_compared_on_the_device(torch, kernel, monkeypatch):
    spared, real = [], KeptResults.verdict_on
    monkeypatch.setattr(KeptResults, "verdict_on", lambda *a: spared.append(1) or real(*a))
    options = {"examples": 5, "shrink_seconds": 0.01, "layouts": ["contiguous"], "state_dir": None}
    options |= {"example": (torch.randn(300, device="cuda"),), "at": {"x_0": 2**23}}
    report = diffcheck.check(double, kernel, stop_at_first=True, **options)
    assert (report.passed and len(spared) == 1) if kernel is both_right else report.failures, report
