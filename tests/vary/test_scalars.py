"""Which numbers are tried beside those that a test lists."""

import pytest

from diffcheck.vary.scalars import completed, unlisted


@pytest.mark.parametrize(
    ("name", "listed", "tried"),
    [
        ("temperature", [1.0, 2.0], [0.5, 4.0, 1.5]),
        ("scale", [None, 1, 0.1], [0.05, 0.55]),
        ("smoothing", [0.0, 0.1], [0.05, 0.2]),
        ("beta", [0.5, 0.9], [0.25, 0.95, 0.7]),
        ("floor", [-5.0, -1.0], [-0.5, -10.0, -3.0]),
        ("ignore_index", [-100, 1], [0, -1]),
        ("dim", [-1, 1], [-2, 0, 2, -3]),
    ],
)
def test_they_stay_near_the_listed_ones(name, listed, tried):
    assert unlisted(name, listed) == tried


@pytest.mark.parametrize(
    ("name", "listed"),
    [
        ("eps", [1e-6, 1e-6]),
        ("softcap", [None, 30.0]),
        ("offset", [0.0, 1.0]),
        ("activation", [0, 1, 2]),
        ("causal", [True, False]),
        ("scale", ["auto", 0.5, 2.0]),
    ],
)
def test_one_value_a_switch_or_a_code_gets_no_others(name, listed):
    assert unlisted(name, listed) == []


def test_two_of_torchs_reductions_bring_the_third():
    assert completed("reduction", ["mean", "sum", "mean"]) == ["mean", "sum", "none"]
    assert completed("reduction", ["mean", "max"]) == ["mean", "max"]
    assert completed("pooling", ["mean", "sum"]) == ["mean", "sum"]
