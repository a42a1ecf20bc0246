"""The shortcuts taken for large arrays give what the plain ways do."""

import math

import numpy as np
import pytest

import diffcheck
from diffcheck.dtypes import narrow, widen
from diffcheck.generate.patterns import PATTERNS, RowPattern, Values, expand, normal
from diffcheck.oracle.bound import evaluation  # noqa: F401  (it fills the dispatch tables)
from diffcheck.oracle.bound.interval import measure
from diffcheck.oracle.bound.tracked import Tracked
from diffcheck.oracle.contract import Arithmetic, default_contract

EVERY_FLOAT16 = np.arange(2**16, dtype=np.uint16).view(np.float16)


def test_erf_is_within_a_few_ulps() -> None:
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(-7, 7, 50_000), 10 ** rng.uniform(-8, 0, 50_000), [1e-300]])
    want = np.array([math.erf(number) for number in x])
    assert (np.abs(diffcheck.erf(x) - want) <= 4 * np.abs(np.spacing(want))).all()


def test_erf_of_special_values() -> None:
    got = diffcheck.erf(np.array([np.inf, -np.inf, 1e308, np.nan, -0.0]))
    np.testing.assert_array_equal(got, [1, -1, 1, np.nan, 0])
    assert np.signbit(got[-1])
    assert diffcheck.erf(0.5) == math.erf(0.5)


def test_every_float16_widens_as_numpy_has_it() -> None:
    across = EVERY_FLOAT16.reshape(256, 256).T
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(widen(across), across.astype(np.float64))
    assert widen(across).flags.c_contiguous


def test_float16_subnormals_and_their_ties_round_as_numpy_has_it() -> None:
    x = np.arange(-5000, 5000) * 2.0**-26
    assert narrow(x, "float16").tobytes() == x.astype(np.float16).tobytes()


def test_large_normal_draws_are_distinct_and_follow_from_the_seed() -> None:
    first, again, other = (normal(np.random.default_rng(seed), (300, 1000)) for seed in (1, 1, 2))
    assert len(np.unique(first)) == first.size
    assert (first == again).all()
    assert not (first == other).any()
    assert abs(first.mean()) < 0.02
    assert 0.9 < first.std() < 1.1


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("limit", [3.0, 1e3, 2e4, 2e5])
def test_no_pattern_exceeds_the_limit(pattern: str, limit: float) -> None:
    recipe = Values(RowPattern(pattern, 1.0, 0.0, "none"), False, 0)
    lanes = expand(recipe, (1, 150_000), "values", limit=limit, lowest=-limit, finite=True)
    assert np.abs(lanes).max() <= limit


@pytest.mark.parametrize("reduce", [np.sum, np.max, np.min, np.nanmax])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_many_short_rows_reduce_as_each_does_alone(reduce: np.ufunc) -> None:
    rng, arithmetic = np.random.default_rng(0), Arithmetic(default_contract("float32"))
    value, radius = rng.standard_normal((2000, 5)), rng.random((2000, 5))
    value[0, 1], value[1, 2], radius[1, 2], radius[2, 0] = np.nan, -np.inf, np.inf, np.inf
    x = Tracked.of(arithmetic, measure(value, radius, arithmetic.largest))
    together, apart = reduce(x, axis=-1), np.stack([reduce(row) for row in x[:20]])
    np.testing.assert_allclose(together.value[:20], apart.value, rtol=1e-12)
    np.testing.assert_allclose(together.radius[:20], apart.radius, rtol=1e-3)
