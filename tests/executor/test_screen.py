"""The screen passes the very bits of the reference's own result, and nothing else."""

import numpy as np
import pytest

import diffcheck
from diffcheck.executor.screen import Screen
from tests.fakes import case_at, fake_executor


@pytest.fixture
def taught():
    executor, screen = fake_executor(), Screen()
    screen.learn(executor.run(case_at()).expectation)
    return screen, executor.contract


def floats(*values):
    return [np.array([values], np.float32)]


@pytest.mark.parametrize(
    "got",
    [
        floats(0, np.nextafter(np.float32(2), 3)),
        floats(-0.0, 2),
        [floats(0, 2)[0].T],
        [floats(0, 2)[0].view(np.int32)],
        floats(0, 2) * 2,
    ],
)
def test_any_other_result_is_left_to_the_oracle(taught, got):
    screen, contract = taught
    expectation = screen.expectation(case_at(1, 2), contract, floats(0, 2))
    assert screen.passes(expectation, floats(0, 2)) and not screen.passes(expectation, got)


@pytest.mark.parametrize("own", [floats(1, np.nan), floats(1, np.inf), floats()])
def test_a_result_that_may_say_nothing_is_left_to_the_oracle(taught, own):
    assert taught[0].expectation(case_at(1, 2), taught[1], own) is None


@pytest.mark.parametrize(("got", "least", "most"), [(2, 300, 350), (3, 1, 8)])
def test_it_is_tried_for_as_long_as_it_passes_and_never_on_all(taught, got, least, most):
    (screen, contract), tries = taught, 0
    for _ in range(400):
        if screen.is_worth_trying(contract):
            screen.passes(screen.expectation(case_at(), contract, floats(2)), floats(got))
            tries += 1
    assert least <= tries <= most


def cube(x):
    return x * x * x


def wrong_on_long_rows(x):
    return cube(x) * np.float32(1.001 if x.shape[-1] > 300 else 1)


@pytest.mark.parametrize(("kernel", "status"), [(cube, "passed"), (wrong_on_long_rows, "failed")])
def test_a_check_has_the_same_verdict_with_it(kernel, status):
    example = (np.random.default_rng(0).normal(size=(3, 8)).astype(np.float32),)
    options = {"examples": 150, "shrink_seconds": 0.2, "stop_at_first": True, "state_dir": None}
    (result,) = diffcheck.check(cube, kernel, example=example, **options).results
    assert result.status == status
    assert status == "failed" or 50 < result.coverage["identical"] < result.examples - 24
