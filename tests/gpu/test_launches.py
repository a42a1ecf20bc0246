"""What a report says of Triton kernels that no case launched."""

import pytest

import diffcheck

triton = pytest.importorskip("triton", reason="needs Triton: install the `triton` extra")
tl = triton.language


@triton.jit
def doubling(x, out, n):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(out + at, 2 * tl.load(x + at, at < n), at < n)


@triton.jit
def doubling_past_the_domain(x, out, n):
    tl.store(out + tl.program_id(0), tl.load(x))


def double(x):
    out, n = x.new_empty(x.shape), len(x)
    if n > 5000:
        doubling_past_the_domain[(1,)](x, out, n)
    else:
        doubling[(triton.cdiv(n, 128),)](x, out, n)
    return out


def test_a_kernel_that_no_case_launched_is_named():
    twice = diffcheck.operator(x="n", dims={"n": range(1, 300)})(lambda x: 2 * x)
    options = {"dtypes": "float32", "layouts": ["contiguous"], "examples": 20, "state_dir": None}
    options |= {"backend": "torch", "env": {"TRITON_INTERPRET": "1"}}
    report = diffcheck.check(twice, double, **options)
    assert report.passed
    assert report.results[0].coverage["never_launched"] == ["doubling_past_the_domain"]
    assert "doubling_past_the_domain" in str(report)
