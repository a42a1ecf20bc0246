"""What real hardware does is admitted, or named with the option that admits it."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

import diffcheck
from diffcheck.cuda import Kernel
from tests.kernels import check, rejects
from tests.oracle.bound.test_functions import sweep

pytestmark = pytest.mark.usefixtures("gpu")

APPLY = Kernel(Path(__file__).with_name("intrinsics.cu"), "apply")
ON_GPU = {"backend": "torch", "device": "cuda"}
FAST = {
    "exponential": lambda x: np.exp(x),
    "logarithm": lambda x: np.log(x),
    "sine": lambda x: np.sin(x),
    "cosine": lambda x: np.cos(x),
    "inverse_root": lambda x: 1 / np.sqrt(x),
    "inverse": lambda x: 100 / x,
    "power": lambda x: np.abs(x) ** 1.5,
}
BY_TANH = {"tangent": lambda x: np.tanh(x), "silu": lambda x: x / (1 + np.exp(-x))}


def fast(name, x):
    x = x.contiguous()
    out = x.new_empty(x.shape)
    APPLY[name](x, out, x.numel(), grid=-(-x.numel() // 256), block=256)
    return out


@pytest.mark.parametrize("name", FAST)
def test_a_fast_intrinsic_is_within_the_default_bound(torch, name):
    operator = diffcheck.operator(x="n", name=name)(FAST[name])
    x = torch.from_numpy(sweep()).cuda()
    diffcheck.assert_matches(operator, [x], fast(name, x))
    assert rejects(operator, [x], fast(name, x) * 1.0001)


@pytest.mark.parametrize("name", BY_TANH)
def test_the_hardware_tanh_is_named(name):
    operator, kernel = diffcheck.operator(x="n", name=name)(BY_TANH[name]), partial(fast, name)
    (found,) = check(operator, kernel, **ON_GPU).failures
    assert found.kind == "precision" and found.hints[1].endswith('allow=["fast_math"]')
    assert check(operator, kernel, allow=["fast_math"], examples=400, **ON_GPU).passed


def three_passes(a, b):
    import torch

    torch.backends.cuda.matmul.allow_tf32 = True
    big_a, big_b = ((x.contiguous().view(torch.int32) & -8192).view(x.dtype) for x in (a, b))
    return (a - big_a) @ big_b + big_a @ (b - big_b) + big_a @ big_b


def test_three_passes_of_tf32_are_named():
    options = {"dims": {"m": 64, "n": 64, "k": [8, 16, 64]}, "max_abs": 1e6, **ON_GPU}
    report = check("matmul", three_passes, examples=400, **options)
    assert report.passed or report.failures[0].hints[1].endswith('allow=["tf32x3"]'), str(report)
    assert check("matmul", three_passes, allow=["tf32x3"], examples=400, **options).passed
