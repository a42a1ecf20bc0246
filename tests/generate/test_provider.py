"""The Hypothesis backend that the search draws through."""

import itertools
import math
import subprocess
import sys

import pytest
from hypothesis import strategies as st

import diffcheck
from diffcheck.generate.domain import Domain
from diffcheck.generate.random_cases import recipes, sampled


def some(strategy, count=200, seed=0):
    return list(itertools.islice(sampled(strategy, seed, 50), count))


def test_draws_follow_from_the_seed():
    numbers = st.integers(0, 10**6)
    assert some(numbers) == some(numbers) != some(numbers, seed=1)


def test_few_shapes_repeat():
    drawn = some(recipes(Domain(diffcheck.get_operator("attention"))))
    assert len({tuple(recipe.signature.sizes.values()) for recipe in drawn}) > 170


@pytest.mark.parametrize(
    ("low", "high"), [(0, 1), (1e-12, 1e-3), (-3, -2), (-1e300, 1e300), (0, 5e-324)]
)
def test_floats_keep_their_bounds_and_reach_them(low, high):
    values = some(st.floats(low, high))
    assert min(values) == low and max(values) == high


def test_floats_cover_their_exponents_and_their_range():
    values = some(st.floats(1e-12, 1e-3))
    assert len({math.floor(math.log10(value)) for value in values}) >= 9
    assert sum(2e-4 < value < 1e-3 for value in values) > 50


@pytest.mark.parametrize(
    ("strategy", "holds"),
    [
        (st.floats(allow_nan=False, allow_infinity=False, width=16), math.isfinite),
        (st.floats(max_value=-1, exclude_max=True), lambda x: x < -1),
        (st.integers(min_value=7), lambda n: n >= 7),
        (st.integers(max_value=-7), lambda n: n <= -7),
        (st.text("ab", min_size=1, max_size=9), lambda text: text and set(text) <= set("ab")),
        (st.binary(min_size=2, max_size=3), lambda data: len(data) in (2, 3)),
        (st.lists(st.integers(), min_size=1, unique=True), lambda x: len(set(x)) == len(x) > 0),
    ],
)
def test_anyones_strategy_gives_valid_and_varied_values(strategy, holds):
    values = some(strategy)
    assert all(map(holds, values)) and len(set(map(repr, values))) > 20


def test_the_backend_is_there_without_an_import_of_diffcheck():
    script = "import hypothesis, sys; hypothesis.settings(backend='diffcheck'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "diffcheck.hypothesis_plugin" in modules and "diffcheck.generate" not in modules
