"""The test that a suspect has to fail on fresh results."""

import numpy as np
import pytest
from scipy import stats

from diffcheck.oracle.frequencies import Cells, Event
from diffcheck.properties.confirming import (
    FALSE_ALARM,
    FEWEST,
    LOOKS,
    MOST_SUSPECTS,
    confirmed,
    false_alarm,
)

CELLS = 200
IS_ONE = Cells(0, np.arange(CELLS), np.ones(CELLS), np.ones(CELLS), np.zeros(CELLS))


def coins(chance, seed, width=CELLS):
    """With a width of 1, all cells of a call share one toss."""
    rng = np.random.default_rng(seed)
    return lambda calls: [np.broadcast_to(rng.random((calls, width)) < chance, (calls, CELLS))]


def test_all_looks_of_a_check_err_in_under_one_of_100_000():
    assert FALSE_ALARM * LOOKS * MOST_SUSPECTS < 1e-5


@pytest.mark.parametrize("count", [1, 2, 8, 40, FEWEST, 1000])
def test_the_bound_is_above_the_exact_chance_for_signs(count):
    for heads in range(count // 2 + 1, count + 1):
        signs = np.where(np.arange(count) < heads, 1.0, -1.0)
        assert false_alarm(signs) >= stats.binom.sf(heads - 1, count, 0.5)


@pytest.mark.parametrize("width", [CELLS, 1])
def test_equal_chances_are_never_told_apart(width):
    for seed in range(0, 400, 2):
        sides = coins(0.1, seed, width), coins(0.1, seed + 1, width)
        assert confirmed(Event(IS_ONE), 1, 0.0, *sides, FEWEST) is None


def test_a_bias_is_confirmed_only_in_its_direction_and_beyond_the_slack():
    def outcome(sign, slack):
        return confirmed(Event(IS_ONE), sign, slack, coins(0.11, 0), coins(0.1, 1), 512)

    assert outcome(1, 0.0).seen == pytest.approx(0.11, abs=0.005)
    assert outcome(-1, 0.0) is None
    assert outcome(1, 0.02) is None


def test_a_kernel_that_stops_answering_confirms_nothing():
    assert confirmed(Event(IS_ONE), 1, 0.0, lambda calls: None, coins(0.1, 1), FEWEST) is None


def test_pairs_of_calls_share_no_call():
    drawn = np.repeat([1, 1, 0, 1, 1, 0], CELLS).reshape(6, CELLS)
    assert Event(IS_ONE, IS_ONE, lag=1).frequencies([drawn]).tolist() == [1, 0, 0]
