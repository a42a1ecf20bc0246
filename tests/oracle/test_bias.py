"""Errors that fit each element's 16-bit tolerance, but do not average out."""

from pathlib import Path

import numpy as np
import pytest

import diffcheck
from diffcheck import assert_matches

torch = pytest.importorskip("torch")
F = torch.nn.functional

QUICK = {"examples": 30, "state_dir": None, "in_process": True, "shrink_seconds": 2}
UNITS = {torch.bfloat16: 2.0**-8, torch.float16: 2.0**-11}
OPERATIONS = {
    "matmul": (torch.mm, [(32, 64), (64, 48)]),
    "softmax": (lambda x: x.softmax(-1), [(32, 64)]),
    "swiglu": (lambda x, y: F.silu(x) * y, [(32, 64), (32, 64)]),
}


def normal(*shapes, dtype=torch.bfloat16):
    generator = torch.Generator().manual_seed(0)
    return tuple(torch.randn(shape, generator=generator).to(dtype) for shape in shapes)


def truncated(x, dtype):
    nearest = x.to(dtype)
    return (nearest.view(torch.int16) - (nearest.abs() > x.abs()).short()).view(dtype)


@pytest.mark.parametrize("dtype", UNITS)
@pytest.mark.parametrize("name", OPERATIONS)
def test_a_few_roundings_all_one_way_fail(name, dtype):
    reference, shapes = OPERATIONS[name]
    args, step = normal(*shapes, dtype=dtype), 2.5 * UNITS[dtype]
    exact = reference(*(x.float() for x in args))
    assert_matches(reference, args, exact.to(dtype))
    for words, result in {
        "too large": (exact * (1 + step)).to(dtype),
        "too small": (exact * (1 - step)).to(dtype),
        "truncated": truncated(exact, dtype),
    }.items():
        with pytest.raises(AssertionError, match=words):
            assert_matches(reference, args, result)


def test_an_offset_fails():
    a, b = normal((32, 64), (64, 48))
    with pytest.raises(AssertionError, match="too high on average"):
        assert_matches(torch.mm, (a, b), (a.float() @ b.float() + 0.06).bfloat16())


def test_a_spec_whose_steps_may_all_round_is_tested_too():
    (x,) = normal((32, 64))
    exact = x.float().softmax(-1)
    assert_matches("softmax", [x], exact.bfloat16(), allow=["intermediates"])
    with pytest.raises(AssertionError, match="too large"):
        assert_matches("softmax", [x], (exact * 1.01).bfloat16(), allow=["intermediates"])


def half(value):
    return torch.tensor(value, dtype=torch.bfloat16)


# Each is right, and off by up to two roundings in every element.
ONE_SIDED = {
    "rounded constant": (lambda x: (x * 0.1255) ** 2, lambda x: (x * half(0.1255)) ** 2),
    "constant near 1": (lambda x: x * 1.0038, lambda x: x * half(1.0038)),
    "absorbed terms": (
        lambda x: x + x / 600 + x / 700 + x / 800 + x / 900,
        lambda x: x,
    ),
    "shared divisor": (
        lambda x: x / x.abs().sum() / x.abs().amax(),
        lambda x: x * (1 / x.abs().sum()) * (1 / x.abs().amax()),
    ),
}


@pytest.mark.parametrize("name", ONE_SIDED)
def test_roundings_that_do_not_average_out_pass(name):
    reference, kernel = ONE_SIDED[name]
    for x in normal(*[(1024,)] * 8):
        assert_matches(reference, (x,), kernel(x))


def test_tf32_may_truncate_a_float16_kernels_own_operand():
    def reference(x, weight):
        return F.silu(x) @ weight

    (x,), identity = normal((64, 32), dtype=torch.float16), torch.eye(32).half()
    assert_matches(reference, (x, identity), truncated(F.silu(x.float()), torch.float16))


@pytest.mark.slow
def test_a_biased_gradient_is_shrunk_and_reproduced(tmp_path):
    def scaling(factor):
        class Product(torch.autograd.Function):
            @staticmethod
            def forward(ctx, a, b):
                ctx.save_for_backward(a, b)
                return a @ b

            @staticmethod
            def backward(ctx, grad):
                a, b = ctx.saved_tensors
                return (grad.float() @ b.float().T * factor).to(a.dtype), a.T @ grad

        return lambda a, b: Product.apply(a, b)

    options = QUICK | {"example": normal((16, 32), (32, 24)), "grad": True, "state_dir": tmp_path}
    report = diffcheck.check(lambda a, b: a @ b, scaling(0.99), stop_at_first=True, **options)
    (failure,) = report.failures
    assert "too small in magnitude" in failure.message and failure.message.startswith("grad_a")
    assert failure.elements < failure.original_elements
    script = {"__file__": failure.reproducer, "__name__": "reproducer"}
    exec(Path(failure.reproducer).read_text(), script)
    assert "too small in magnitude" in script["reproduce"](scaling(0.99))
    assert script["reproduce"](scaling(1.0)) is None


@pytest.mark.slow
def test_a_bias_is_not_put_down_to_the_size_that_it_takes_to_see_it():
    example = normal((4, 8), dtype=torch.float32)
    (result,) = diffcheck.check(
        lambda x: x.bfloat16(), lambda x: truncated(x, torch.bfloat16), example=example, **QUICK
    ).results
    (failure,) = result.failures
    assert "truncated" in failure.message
    assert not failure.depends and "shape" not in failure.trigger and result.holds is None


def test_an_explicit_tolerance_admits_the_references_own_result_and_a_better_one():
    def reference(x):
        return x * np.float32(0.1) + 1

    x = np.random.default_rng(0).standard_normal(256, np.float32)
    assert_matches(reference, (x,), reference(x), tolerance=(0, 0))
    with pytest.raises(AssertionError):
        assert_matches(reference, (x,), np.nextafter(reference(x), 2), tolerance=(0, 0))

    def cancelling(x):
        return (x + 1000) - 1000

    for result in (cancelling(x), x):
        assert_matches(cancelling, (x,), result, tolerance=(1e-6, 1e-9))
