"""Sizes at which a kernel's comparisons should come out as is wanted."""

import pytest

from diffcheck.generate.choices import SeededChooser
from diffcheck.generate.domain import Domain
from diffcheck.introspect.tracing import Comparison
from diffcheck.steer.forecast import Forecast
from diffcheck.steer.growth import Growth
from diffcheck.steer.steering import Demand, at_the_edge, steered
from diffcheck.steer.variety import nudged
from tests.fakes import operator_of

START = {"m": 3, "n": 5}
BUDGETS = 2**16, 2**20
SEEDS = range(8)


def demand(axes, relation, right, modulus=0, outcome=True):
    """On the product of `axes`."""
    left = {"m": 3, "n": 5, "mn": 15}[axes]
    growths = [Growth(dict.fromkeys(axes, 1), True), Growth({}, True)]
    seen = Comparison(left, modulus, relation, right)
    return Demand(Forecast(seen, START, None, growths), outcome)


def answers(*demands, start=START, kept=None, **options):
    domain = Domain(operator_of(), **options)
    return [steered(SeededChooser(seed), domain, start, demands, BUDGETS, kept) for seed in SEEDS]


def test_a_forecast_scales_each_side_and_names_the_axes_that_move_it():
    forecast = demand("n", ">", 100).forecast
    assert forecast({"m": 9, "n": 101}) == Comparison(101, 0, ">", 100)
    assert (forecast.axes, demand("mn", ">", 100).forecast.axes) == (["n"], ["m", "n"])


def test_sizes_that_already_meet_the_demands_stay():
    assert answers(demand("n", "<", 100)) == [START] * len(SEEDS)


@pytest.mark.parametrize(
    ("demands", "is_right"),
    [
        ([demand("n", ">", 3000)], lambda m, n: n > 3000 and m == 3),
        ([demand("n", "<=", 3000, outcome=False)], lambda m, n: n > 3000),
        ([demand("n", "==", 777)], lambda m, n: n == 777),
        ([demand("n", "in", (96, 160))], lambda m, n: n in (96, 160)),
        ([demand("n", "==", 7, modulus=48)], lambda m, n: n % 48 == 7),
        ([demand("mn", ">", 40_000)], lambda m, n: m * n > 40_000),
        ([demand("n", ">", 500), demand("m", "==", 17)], lambda m, n: n > 500 and m == 17),
        ([demand("n", ">", 500), demand("n", "<", 510)], lambda m, n: 500 < n < 510),
    ],
)
def test_steering_meets_every_demand(demands, is_right):
    found = list(filter(None, answers(*demands)))
    assert len(found) > len(SEEDS) // 2
    assert all(is_right(**sizes) for sizes in found)


def test_steering_keeps_to_the_sizes_of_the_domain():
    found = list(filter(None, answers(demand("n", ">", 1000), dims={"n": range(5, 10**5, 64)})))
    assert found and all(sizes["n"] > 1000 and sizes["n"] % 64 == 5 for sizes in found)


def test_demands_that_cannot_be_met_give_no_sizes():
    assert not any(answers(demand("n", ">", 100), demand("n", "<", 50)))
    assert not any(answers(demand("n", ">", 100), dims={"n": range(1, 65)}))
    assert not any(answers(demand("n", ">", 2 * BUDGETS[1])))


def test_another_axis_is_cut_to_fit_the_first_budget_unless_it_is_kept():
    wanted, start = demand("n", "==", 4000), {"m": 100, "n": 5}
    assert all(s["m"] * s["n"] <= BUDGETS[0] for s in answers(wanted, start=start))
    assert all(s == {"m": 100, "n": 4000} for s in answers(wanted, start=start, kept="m"))


@pytest.mark.parametrize(("relation", "size", "edge"), [(">", 900, 101), ("<", 5, 99)])
def test_the_edge_is_the_last_size_at_which_a_comparison_still_holds(relation, size, edge):
    wanted, domain = demand("n", relation, 100), Domain(operator_of())
    for chooser in map(SeededChooser, SEEDS):
        found = at_the_edge(chooser, domain, {"m": 3, "n": size}, wanted.forecast, [wanted], 10**4)
        assert found == {"m": 3, "n": edge}


def test_a_nudge_varies_the_sizes_but_breaks_no_demand():
    demands, domain, sizes = [demand("n", "==", 64)], Domain(operator_of()), {"m": 3, "n": 64}
    found = [nudged(SeededChooser(seed), domain, sizes, demands, 10**4) for seed in range(30)]
    assert {each["n"] for each in found} == {64}
    assert len({each["m"] for each in found}) > 1
