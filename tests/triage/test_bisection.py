"""A large failure is shrunk by its sizes alone."""

import time

import numpy as np
import pytest

from diffcheck.triage.bisection import bisect
from tests.fakes import (
    BUDGET,
    CRASHES,
    LARGE,
    RAISES,
    REFUSES,
    case_at,
    fake_executor,
    inquiry_into,
)

START = case_at(6, 4 * LARGE)


def bisected(decide, case=START, dims=None, **options):
    executor = fake_executor(decide, dims=dims)
    inquiry = inquiry_into(executor, case, **options)
    bisect(inquiry)
    return inquiry.finding, executor.calls[1:]


def test_an_ordinary_failure_is_left_to_the_reducer():
    assert bisected(lambda: RAISES, case_at(2, 100))[1] == []


def test_the_least_failing_size_is_found_in_few_calls_and_its_neighbour_is_named():
    finding, calls = bisected(lambda n: n >= LARGE and RAISES)
    assert (finding.shrunk.case.sizes, finding.minimal) == ({"m": 1, "n": LARGE}, True)
    assert (finding.original.case, finding.depends) == (START, [f"passes at n={LARGE - 1}"])
    assert len({tuple(case.sizes.values()) for case in calls}) == len(calls) < 20


def test_each_axis_that_matters_keeps_its_least_size():
    finding, _ = bisected(lambda m, n: m >= 3 and n >= LARGE and RAISES)
    assert finding.shrunk.case.sizes == {"m": 3, "n": LARGE}
    assert sorted(finding.depends) == ["passes at m=2", f"passes at n={LARGE - 1}"]


def test_it_stops_at_an_ordinary_size_and_lets_go_of_the_large_case():
    finding, _ = bisected(lambda n: n > 40 and RAISES)
    assert BUDGET // 2 <= finding.shrunk.case.elements <= BUDGET
    assert finding.original is finding.shrunk
    assert (finding.minimal, finding.depends) == (False, [])


@pytest.mark.parametrize("below", [REFUSES, CRASHES])
def test_a_size_that_is_refused_or_fails_otherwise_is_not_said_to_pass(below):
    finding, _ = bisected(lambda n: RAISES if n >= LARGE else below)
    assert (finding.shrunk.case.sizes["n"], finding.depends) == (LARGE, [])


def test_only_sizes_of_the_domain_and_of_the_region_are_tried():
    options = {"dims": {"n": range(100, 10**5, 100)}, "within": lambda case: case.sizes["m"] > 1}
    finding, calls = bisected(lambda n: n > LARGE and RAISES, **options)
    assert finding.shrunk.case.sizes == {"m": 2, "n": LARGE + 100}
    assert all(case.sizes["n"] % 100 == 0 and case.sizes["m"] > 1 for case in calls)


def test_a_case_keeps_its_own_values_unless_its_step_can_make_its_like():
    def decide(n):
        return n >= LARGE and RAISES

    cut = bisected(decide)[0].shrunk.case
    assert np.array_equal(cut.arguments["x"], START.arguments["x"][:1, :LARGE])
    made = bisected(decide, at_sizes=lambda sizes: case_at(**sizes, value=7))[0].shrunk.case
    assert (made.sizes, set(made.arguments["x"].flat)) == (cut.sizes, {7})


def test_when_time_runs_out_the_best_so_far_is_not_called_minimal(monkeypatch):
    calls = []
    monkeypatch.setattr(time, "monotonic", lambda: len(calls))
    finding, tried = bisected(lambda n: calls.append(n) or (n >= LARGE and RAISES), seconds=2.5)
    assert (len(tried), finding.minimal) == (3, False)
    assert finding.shrunk.case.sizes == {"m": 1, "n": 2 * LARGE}
