"""A block as long as its row, which is launched with more warps where that only saves time."""

import pytest

import diffcheck

triton = pytest.importorskip("triton", reason="needs triton")
tl = triton.language


@triton.jit
def _double(X, Y, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(Y + at, tl.load(X + at, at < n) * 2, at < n)


def double(x):
    return x * 2


def _launch(x, longest):
    if len(x) > 32768:
        raise ValueError("it is too long")
    y = x.new_empty(x.shape)
    _double[(1,)](x, y, len(x), min(triton.next_power_of_2(len(x)), longest))
    return y


def right(x):
    return _launch(x, 32768)


def capped(x):
    return _launch(x, 16384)


@pytest.mark.parametrize(("kernel", "status"), [(right, "passed"), (capped, "failed")])
def test_the_verdict_is_that_of_the_launch_as_written(torch, kernel, status):
    options = {"examples": 100, "shrink_seconds": 1, "layouts": ["contiguous"], "state_dir": None}
    example = (torch.randn(300, device="cuda"),)
    (result,) = diffcheck.check(double, kernel, example=example, **options).results
    assert result.status == status
    assert status == "failed" or any("with more warps" in note for note in result.notes)
