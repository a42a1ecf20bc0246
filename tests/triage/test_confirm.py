"""Tells a repeatable failure from one that needs earlier calls, or luck."""

import itertools

import pytest

from diffcheck.faults import Kind
from diffcheck.triage.passes import Stage, investigate
from tests.fakes import (
    CRASHES,
    HANGS,
    RAISES,
    WRONG,
    Outcome,
    case_at,
    fake_executor,
    fake_search,
    inquiry_into,
    run_cases,
)


def finding_of(decide, *cases, isolated=True):
    search, _ = fake_search(decide)
    search.executor.isolated = isolated
    is_over = not run_cases(search, *cases)
    (finding,) = search.triage.faults
    assert is_over or not (finding.flaky or finding.primers)  # nothing can be seen past those
    return finding


def in_turn(*outcomes, then=(None,)):
    every = itertools.chain(outcomes, itertools.cycle(then))
    return lambda: next(every)


def test_a_failure_of_the_first_call_alone_is_repeatable():
    finding = finding_of(lambda before: not before and WRONG, case_at(2, 5))
    assert (finding.kind, finding.flaky, finding.primers) == (Kind.VALUE, False, [])


def test_the_failure_in_a_fresh_worker_replaces_one_of_another_kind():
    finding = finding_of(in_turn(CRASHES, then=[RAISES]), case_at(2, 5))
    assert (finding.kind, finding.original.fault.kind) == (Kind.EXCEPTION, Kind.EXCEPTION)


def test_a_timeout_is_not_waited_for_again():
    executor = fake_executor(lambda: HANGS)
    inquiry = inquiry_into(executor, case_at(), within=lambda case: False)
    assert not investigate(inquiry, Stage.SHRINK).flaky
    assert len(executor.calls) == 1


def test_a_failure_of_any_second_call_is_stateful_and_both_calls_are_shrunk():
    finding = finding_of(lambda before: before and WRONG, case_at(3, 9), case_at(2, 5))
    assert finding.kind == Kind.STATEFUL
    assert [case.elements for case in (*finding.primers, finding.shrunk.case)] == [1, 1]


def test_the_one_earlier_call_that_matters_is_found_among_many():
    def decide(n, before):
        return n < 10 and any(case.sizes["m"] >= 4 for case in before) and WRONG

    earlier = [case_at(6 if n == 14 else 1, n) for n in range(10, 20)]
    finding = finding_of(decide, *earlier, case_at(1, 5))
    assert finding.kind == Kind.STATEFUL
    assert [case.sizes for case in finding.primers] == [{"m": 4, "n": 1}]


def test_an_earlier_call_that_has_to_have_the_same_sizes_is_shrunk_along():
    def decide(case, before):
        is_primed = any(c.sizes == case.sizes and 777 in c.arguments["x"] for c in before)
        return is_primed and 777 not in case.arguments["x"] and WRONG

    primer, case = case_at(4, 9), case_at(4, 9)
    primer.arguments["x"][...] = 777
    finding = finding_of(decide, primer, case)
    assert [case.elements for case in (*finding.primers, finding.shrunk.case)] == [1, 1]


def test_no_primers_are_looked_for_where_a_restart_clears_no_state():
    finding = finding_of(lambda before: before and WRONG, case_at(), case_at(2, 5), isolated=False)
    assert (finding.flaky, finding.primers) == (True, [])


@pytest.mark.parametrize(
    ("outcome", "kind"),
    [(WRONG, Kind.NONDETERMINISTIC), (RAISES, Kind.EXCEPTION), (CRASHES, Kind.CRASH)],
)
def test_a_rare_failure_is_flaky_and_is_not_shrunk(outcome, kind):
    finding = finding_of(in_turn(outcome), case_at(2, 5))
    assert (finding.kind, finding.flaky, finding.shrunk.case.elements) == (kind, True, 10)
    assert finding.hints == ["flaky: this input failed on 0 of 24 further calls"]


def test_a_flaky_failure_that_shows_often_is_shrunk():
    finding = finding_of(in_turn(then=[WRONG, None]), case_at(2, 5), isolated=False)
    assert finding.hints == ["flaky: the original input failed on 12 of 24 further calls"]
    assert (finding.kind, finding.shrunk.case.elements) == (Kind.NONDETERMINISTIC, 1)


def test_a_result_that_is_wrong_in_another_way_each_time_is_nondeterministic():
    errors = itertools.count(100.0)
    assert finding_of(lambda: Outcome(next(errors)), case_at()).kind == Kind.NONDETERMINISTIC


def test_a_shrunk_case_does_not_lean_on_what_earlier_candidates_left_behind():
    def decide(n, before):
        return (n > 40 or any(case.sizes["n"] > 40 for case in before)) and RAISES

    executor = fake_executor(decide)
    finding = investigate(inquiry_into(executor, case_at(1, 90)), Stage.SHRINK)
    assert finding.shrunk.case.sizes["n"] == 41


def test_a_timeout_under_the_short_limit_alone_is_no_failure():
    def decide(m, n, provisional):
        return RAISES if n > 40 else m == 7 and provisional and HANGS

    search, _ = fake_search(decide)
    run_cases(search, case_at(1, 50), case_at(7, 2))
    assert (search.triage.count, search.coverage.shapes) == (1, [{"m": 7, "n": 2}])
