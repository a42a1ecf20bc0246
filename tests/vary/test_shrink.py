"""Shrinking ends at the least variation that still fails in the same way."""

import math

import pytest

from diffcheck.faults import Fault, Kind
from diffcheck.vary.draws import HIGHEST, Support
from diffcheck.vary.shrink import Finding, Shrinker
from diffcheck.vary.variation import Ending, Trial, Variation
from tests.vary.fakes import FakeRun, parameters_of


def shrunk(parameters, outcome, changes, draws=(), deadline=math.inf, parts=None):
    run = FakeRun(parameters, outcome, draws)
    start = parameters.changed(Variation(**parts or {}), changes)
    finding = Finding(start, run(start))
    assert finding.trial.fault
    Shrinker(parameters, run, finding, deadline).shrink()
    return parameters.values(finding.variation), finding, run


@pytest.mark.parametrize("limit", [1, 7, 40, 128, 1000])
def test_a_threshold_is_found_exactly_and_in_few_runs(limit):
    parameters = parameters_of({"n": 4, "d": 1})
    values, finding, run = shrunk(parameters, lambda d, **_: d > limit, {"n": 300, "d": 70_001})
    assert values == {"n": 1, "d": limit + 1}
    assert (finding.minimal, finding.passes_at, finding.needs) == (True, {"d": limit}, ["d"])
    assert len(run.values) < 80


def test_no_case_breaks_a_rule():
    parameters = parameters_of({"heads": 4, "kv": 2}, {"heads": lambda kv: range(kv, 200, kv)})
    values, _, run = shrunk(
        parameters, lambda heads, kv, **_: heads > kv > 2, {"heads": 96, "kv": 8}
    )
    assert values == {"heads": 6, "kv": 3}
    assert all(each["heads"] % each["kv"] == 0 for each in run.values)


@pytest.mark.parametrize("ending", [Ending.INVALID, Ending.REFUSED])
def test_sizes_that_are_declined_are_stepped_over(ending):
    def outcome(d, **_):
        return ending if d % 16 else d > 130

    assert shrunk(parameters_of({"d": 16}), outcome, {"d": 4096})[0] == {"d": 144}


def test_it_does_not_slip_to_another_fault():
    def outcome(d, **_):
        return Kind.CRASH if d < 3 else d > 40

    assert shrunk(parameters_of({"d": 8}), outcome, {"d": 500})[0] == {"d": 41}


def test_it_stops_before_a_case_that_fails_by_a_hair():
    def outcome(d, **_):
        return d > 10 and Trial(Ending.FAILED, fault=Fault(Kind.VALUE, "", ratio=d / 10))

    assert shrunk(parameters_of({"d": 8}), outcome, {"d": 500})[0] == {"d": 20}


def test_only_what_the_fault_needs_is_kept():
    def outcome(variation, causal, **_):
        return not causal and 1 in variation.draws and "y" in variation.layouts

    choices = {"causal": [True, False], "eps": [0.1, 0.2]}
    parameters = parameters_of({"causal": True, "eps": 0.1}, choices=choices)
    parts = {"draws": {0: "zeros", 1: "lowest"}, "layouts": {"x": "offset", "y": "stepped"}}
    parts |= {"seed": 9, "dirty": True}
    _, finding, _ = shrunk(parameters, outcome, {"causal": False, "eps": 0.2}, parts=parts)
    assert finding.variation == Variation(
        "", {"causal": False}, {1: "lowest"}, 0, {}, {"y": "stepped"}
    )


def test_segments_are_dropped_and_their_total_follows():
    parameters = parameters_of({"lens": [3, 4], "total": 7})
    values, _, run = shrunk(parameters, lambda lens, **_: max(lens) > 32, {"lens": [5, 90, 2, 7]})
    assert values == {"lens": [33], "total": 33}
    assert all(each["total"] == sum(each["lens"]) for each in run.values)


def test_a_drawn_length_is_pushed_to_its_bound_so_that_the_bound_can_fall():
    def outcome(longest, variation):
        return (longest if variation.draws.get(0) == HIGHEST else longest // 3) > 40

    values, *_ = shrunk(
        parameters_of({"longest": 8}), outcome, {"longest": 900}, (Support.INTEGERS,)
    )
    assert values == {"longest": 41}


def test_a_failure_that_does_not_repeat_is_flaky():
    outcomes = iter([True])
    values, finding, _ = shrunk(
        parameters_of({"d": 8}), lambda **_: next(outcomes, False), {"d": 99}
    )
    assert (values, finding.flaky, finding.minimal) == ({"d": 99}, True, False)


def test_without_time_the_failure_stays_as_found():
    values, finding, _ = shrunk(parameters_of({"d": 8}), lambda **_: True, {"d": 99}, (), -math.inf)
    assert (values, finding.flaky, finding.minimal) == ({"d": 99}, False, False)


@pytest.mark.parametrize(("step", "least"), [(3, 21), (7, 21), (24, 24)])
def test_a_multiple_that_nobody_has_stated_is_stepped_along(step, least):
    def outcome(d, **_):
        return Ending.INVALID if d % step else d > 20

    assert shrunk(parameters_of({"d": step}), outcome, {"d": step * 160})[0] == {"d": least}
