"""Sums so long that counting every rounding in full would leave no tolerance."""

from pathlib import Path

import numpy as np
import pytest

import diffcheck
from diffcheck import assert_matches

torch = pytest.importorskip("torch")
F = torch.nn.functional

QUICK = {"examples": 5, "state_dir": None, "shrink_seconds": 0.001, "in_process": True}
QUICK |= {"stop_at_first": True}
SIZES = {"m": 1025, "n": 1024}


def check(reference, kernel, **options):
    return diffcheck.check(reference, kernel, **QUICK | options).results[0]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def total(x):
    return x.sum()


TERMS = {
    "squares": lambda n: normal(n) ** 2,
    "equal": lambda n: np.full(n, 0.1, np.float32),
    "offset": lambda n: normal(n) + 200,
    "three levels": lambda n: np.random.default_rng(0).integers(1, 4, n) * np.float32(0.7),
    "ramp": lambda n: np.linspace(1, 5, n),
    "sorted": lambda n: np.sort(np.abs(normal(n))),
    "spike": lambda n: np.concatenate([[3e7], np.abs(normal(n - 1))]),
}


@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize("oracle", ["bound", "replay"])
def test_adding_one_by_one_stays_right(oracle, terms):
    x = TERMS[terms](2**21).astype(np.float32)
    if oracle == "bound":
        assert_matches(diffcheck.operator(x="n")(total), [x], np.cumsum(x)[-1])
    else:
        assert_matches(total, (torch.from_numpy(x),), torch.tensor(np.cumsum(x)[-1]))


@pytest.mark.slow
def test_the_roundings_of_unrelated_terms_cancel():
    logits, labels = torch.from_numpy(normal(2**19, 4)), torch.arange(2**19) % 4
    loss = F.cross_entropy(logits, labels)
    assert_matches(F.cross_entropy, (logits, labels), loss)
    with pytest.raises(AssertionError):
        assert_matches(F.cross_entropy, (logits, labels), loss * 0.97)


def squared_error(x, y):
    return ((x - y) ** 2).mean()


def losing(terms=0, divisor=1.0):
    def kernel(x, y):
        squares = ((x - y) ** 2).reshape(-1)
        if len(squares) < 1025 * 1024:
            return squares.mean()
        return squares[: len(squares) - terms].sum() / (len(squares) * divisor)

    return kernel


def pair(*shape):
    return torch.from_numpy(normal(*shape)), torch.from_numpy(normal(*shape, seed=1))


@pytest.mark.slow
@pytest.mark.parametrize("way", ["at", "example", "spec"])
def test_a_loss_is_judged_on_few_terms_too(way):
    reference, options = squared_error, {"inputs": {"x": "m n", "y": "m n"}}
    if way == "spec":
        reference = diffcheck.operator(**options["inputs"])(squared_error)
        options = {"at": SIZES, "dtypes": "float32", "max_abs": 9}
    elif way == "at":
        options |= {"example": pair(4, 8), "at": SIZES}
    else:
        options |= {"example": pair(1025, 1024)}
    assert check(reference, losing(), **options).status == "passed"
    assert check(reference, losing(terms=31), **options).status == "failed"


@pytest.mark.slow
def test_a_thinned_failure_says_so_and_is_reproduced(tmp_path):
    options = {"example": pair(4, 8), "at": {"x_0": 2049, "x_1": 1024}, "state_dir": tmp_path}
    result = check(squared_error, losing(divisor=1.02), **options)
    (failure,) = result.failures
    assert any("set to 0" in note for note in result.notes)
    script = {"__file__": failure.reproducer, "__name__": "reproducer"}
    exec(Path(failure.reproducer).read_text(), script)
    assert script["reproduce"](losing(divisor=1.02))
    assert script["reproduce"](losing()) is None


@pytest.mark.slow
def test_a_gradient_that_loses_its_last_rows_fails():
    def scaled(x, weight):
        return x * weight

    def kernel(x, weight):
        kept = len(x) - 3 * (len(x) == 300_003)
        return torch.cat([x[:kept] * weight, x[kept:] * weight.detach()])

    options = {"example": (pair(4, 4)[0], torch.from_numpy(normal(4))), "grad": True}
    options |= {"inputs": {"x": "m 4", "weight": "4"}, "at": {"m": 300_003}}
    assert check(scaled, scaled, **options).status == "passed"
    (failure,) = check(scaled, kernel, **options).failures
    assert failure.message.startswith("grad_weight")


@pytest.mark.slow
@pytest.mark.parametrize(
    "reference",
    [lambda x, y: (x * y).sum(), lambda x, y: (x - y).var(correction=0)],
    ids=["dot", "variance"],
)
def test_sums_that_cancel_or_are_centred_keep_a_tolerance(reference):
    at = {"x_0": 2048, "x_1": 2048}
    assert check(reference, reference, example=pair(4, 8), at=at).status == "passed"


def test_a_listed_size_without_a_useful_tolerance_is_no_pass():
    def nearly_equal(x):
        return (x.sigmoid() / 64 + 1).mean()

    options = {"example": pair(4, 8)[:1], "at": {"x_0": 1024, "x_1": 1024}}
    result = check(nearly_equal, nearly_equal, **options)
    assert result.status == "inconclusive"
    assert "x_0=1024, x_1=1024: rounding alone may change out by" in result.reason
