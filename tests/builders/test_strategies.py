"""A strategy as a builder, and a builder's cases in the user's own `@given`."""

import numpy as np
import pytest
import torch
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import diffcheck
from tests.builders.calls import failure, first_tile, matrix, passed, row_sums


@st.composite
def tensors(draw):
    return (torch.randn(draw(st.integers(1, 5)), draw(st.integers(1, 60))),)


SHAPES = st.tuples(st.integers(1, 3), st.integers(1, 40))
ARRAYS = arrays.arrays(np.float32, SHAPES, elements=st.floats(1, 8, width=32))


@pytest.mark.slow
@pytest.mark.parametrize("build", [tensors(), ARRAYS], ids=["torch", "numpy"])
def test_a_strategy_is_drawn_from_anew_and_shrunk(build):
    shapes = set()

    def kernel(x):
        shapes.add(tuple(x.shape))
        return x.sum(-1)

    passed(row_sums, kernel, build, examples=15)
    assert len(shapes) > 5
    found = failure(row_sums, first_tile, build)
    assert (found.shapes, found.parameters) == ({"x": [1, 21]}, {})


def run_given(cases, test, examples=15):
    seed(0)(settings(max_examples=examples, database=None, deadline=None)(given(cases)(test)))()


@pytest.mark.slow
@pytest.mark.parametrize("build", [matrix, tensors()], ids=["function", "strategy"])
def test_hypothesis_shrinks_a_builders_cases(build):
    def judging(kernel):
        return lambda case: diffcheck.assert_matches(row_sums, case, kernel(*case.args))

    cases = diffcheck.strategies.cases(row_sums, build=build)
    run_given(cases, judging(row_sums))
    with pytest.raises(AssertionError, match=r"x: float32\[1, 21\]"):
        run_given(cases, judging(first_tile), 100)


def test_cases_keep_dims_and_carry_config():
    seen = set()
    options = {"dims": {"d": [16, 32], "n": range(1, 9)}, "config": {"block": [4, 8]}}
    cases = diffcheck.strategies.cases(row_sums, build=matrix, **options)
    run_given(cases, lambda case: seen.add((case.args[0].shape[1], case.config["block"])), 200)
    assert seen == {(16, 4), (16, 8), (32, 4), (32, 8)}


@pytest.mark.parametrize(
    ("reference", "options", "message"),
    [
        (row_sums, {"build": lambda n=3: 1 / 0}, "raised ZeroDivisionError.* on its defaults"),
        (lambda x: x @ x, {"build": matrix}, "on the defaults of the builder matrix"),
        (row_sums, {"build": matrix, "ranks": {"batch": 1}}, "ranks= does not go with build="),
        (row_sums, {"build": matrix, "example": matrix}, "says itself what the inputs are"),
        ("softmax", {"build": matrix}, "build= needs a reference"),
    ],
)
def test_cases_that_cannot_be_built_get_one_error(reference, options, message):
    with pytest.raises(diffcheck.DiffcheckError, match=message):
        run_given(diffcheck.strategies.cases(reference, **options), lambda case: None)
