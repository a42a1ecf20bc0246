"""compare, and the error that every pass records."""

import numpy as np
import pytest

import diffcheck
from tests.infer.calls import check, normal

QUICK = {"examples": 40, "state_dir": None, "in_process": True, "shrink_seconds": 0.5}
EXAMPLE = (normal(4, 256).numpy(),)


def energy(x):
    return (x * x).sum(-1), x.max(-1)


def wide(x):
    return np.square(x, dtype=np.float64).sum(-1).astype(x.dtype), x.max(-1)


def in_halves(x):
    squares = np.ascontiguousarray(x * x)
    return squares[:, ::2].sum(-1) + squares[:, 1::2].sum(-1), x.max(-1)


def in_one_chain(x):
    return (x * x).cumsum(-1)[:, -1].copy(), x.max(-1)


def compare(old, new, **options):
    return diffcheck.compare(
        old, new, **{"reference": energy, "example": EXAMPLE} | QUICK | options
    )


def figures(report):
    assert report.passed, str(report)
    return report.results[0].coverage["properties"]["compare"]["outputs"]


def test_each_output_has_its_own_bits_and_ratio():
    report = compare(wide, in_halves)
    sums, largest = figures(report).values()
    assert largest["same_bits"] == largest["cases"] == sums["cases"] > sums["same_bits"]
    assert 1 <= sums["ratio"] <= sums["worst_ratio"]
    assert list(sums["worst_at"]) == ["x"]
    assert "out1 has the same bits in all" in str(report)


def test_a_less_accurate_kernel_fails_though_it_is_within_the_tolerance():
    assert check(energy, in_one_chain, EXAMPLE).passed
    report = compare(wide, in_one_chain)
    (found,) = report.failures
    assert found.kind == "less-accurate"
    assert "the error of out0 against float64" in found.message
    assert "out1 has the same bits in all" in str(report)


def test_a_more_accurate_kernel_passes():
    assert figures(compare(in_one_chain, wide))["out0"]["ratio"] < 1


def test_a_wrong_kernel_fails_though_the_old_one_is_as_wrong():
    def short(x):
        return wide(x[:, :300])

    assert compare(short, short).failures[0].kind == "value"


def test_an_old_kernel_that_never_answers_is_no_pass():
    def broken(x):
        raise RuntimeError("no such device")

    (result,) = compare(broken, wide).results
    assert result.status == "inconclusive"
    assert "nothing was compared" in result.reason


def test_it_holds_for_a_builder():
    def build(rows=16, width=4096):
        return np.random.randn(rows, width).astype(np.float32)

    report = diffcheck.compare(wide, in_one_chain, reference=energy, build=build, **QUICK)
    assert [found.kind for found in report.failures] == ["less-accurate"]


def test_it_holds_for_a_spec():
    def exact(x):
        return x.cumsum(-1, np.float64).astype(x.dtype)

    options = {"reference": "cumsum", "dtypes": ["float32"], **QUICK}
    assert diffcheck.compare(exact, exact, **options).passed
    report = diffcheck.compare(exact, lambda x: x.cumsum(-1), **options)
    assert [found.kind for found in report.failures] == ["less-accurate"]


@pytest.mark.parametrize(
    ("old", "reference", "message"),
    [
        (wide, None, "compare needs reference="),
        ("wide", energy, "the old kernel must be callable"),
        (wide, lambda x: x + np.random.rand(*x.shape), "is random"),
    ],
)
def test_wrong_use_says_why(old, reference, message):
    with pytest.raises(diffcheck.DiffcheckError, match=message):
        compare(old, wide, reference=reference)


def test_every_pass_records_its_error():
    def typical(kernel):
        report = check(energy, kernel, EXAMPLE, dims={"x_1": [4096]}, examples=12)
        assert "error against float64" in report.text(verbose=True)
        errors = report.to_json()["results"][0]["coverage"]["error"]
        assert errors["out1"] == {"typical": 0, "of_tolerance": 0}
        assert 0 < errors["out0"]["of_tolerance"] < 1
        return errors["out0"]["typical"]

    assert 0 < 5 * typical(wide) < typical(in_one_chain) < 1e-4
