"""No case that is made from a failing one leaves the domain that the report states."""

import numpy as np
from hypothesis import strategies as st

import diffcheck
from diffcheck.generate.choices import SeededChooser, can_draw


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


def test_a_large_strategy_gives_other_values_for_each_seed():
    strategy = st.integers(0, 10_000)
    drawn = [SeededChooser(seed).draw(strategy) for seed in range(400)]
    assert len(set(drawn)) > 200
    assert drawn[:20] == [SeededChooser(seed).draw(strategy) for seed in range(20)]
    assert can_draw(strategy, drawn[-1])
    assert not can_draw(st.sampled_from([1, 2]), 3)
