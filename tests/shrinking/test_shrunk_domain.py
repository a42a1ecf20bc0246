"""No case that is made from a failing one leaves the domain that the report states."""

import numpy as np

import diffcheck


def test_amplifying_a_marginal_error_keeps_to_the_largest_magnitude():
    peaks = []

    def kernel(x):
        peaks.append(np.abs(x).max())
        return np.where(np.abs(x) > 5000, x * np.float32(2.000003), x * 2)

    example = np.random.default_rng(0).standard_normal((4, 8), "f") * 2500
    options = {"examples": 20, "state_dir": None, "in_process": True, "stop_at_first": True}
    report = diffcheck.check(lambda x: x * 2, kernel, example=example, **options)
    assert report.failures
    assert max(peaks) <= 1e5
