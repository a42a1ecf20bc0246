"""Which failures are one fault, what triggers each, and which cases are then passed over."""

import math

import pytest

from diffcheck.engine.search import Search
from diffcheck.faults import Fault, Kind, Trigger
from diffcheck.model.events import Failed, PassedOver
from diffcheck.triage.findings import Triage
from tests.fakes import (
    CRASHES,
    LARGE,
    RAISES,
    WRONG,
    Outcome,
    case_at,
    cases_in,
    fake_search,
    of_type,
    run_cases,
    trace_of,
)

REVERSED = {"x": "reversed"}


def after(decide, *cases, **options):
    search, events = fake_search(decide, **options)
    run_cases(search, *cases)
    return search, events


def triggers(search):
    return [finding.trigger for finding in search.triage.faults]


@pytest.mark.parametrize(
    ("fails", "case", "trigger"),
    [
        (lambda case: True, case_at(2, 5), []),
        (lambda case: case.sizes["n"] > 40, case_at(2, 50), [Trigger.SHAPE]),
        (lambda case: case.layouts, case_at(2, 5, layouts=REVERSED), [Trigger.LAYOUT]),
        (lambda case: (case.arguments["x"] > 500).any(), case_at(value=900), [Trigger.EXTREME]),
        (lambda case: (case.arguments["x"] == 1).all(), case_at(value=1), [Trigger.VALUES]),
        (
            lambda case: case.layouts and case.sizes["n"] > 40,
            case_at(2, 50, layouts=REVERSED),
            [Trigger.SHAPE, Trigger.LAYOUT],
        ),
    ],
)
def test_a_trigger_is_what_has_to_differ_from_ordinary_input(fails, case, trigger):
    search, _ = after(lambda case: fails(case) and RAISES, case, max_abs=None)
    assert triggers(search) == [trigger]


def test_a_config_other_than_the_first_is_a_scalar_trigger():
    def decide(case):
        return case.config["block"] == 64 and RAISES

    search, _ = after(decide, case_at(config={"block": 64}), config={"block": [32, 64]})
    assert triggers(search) == [[Trigger.SCALAR]]


def test_a_fault_that_is_met_again_is_counted_but_not_looked_into():
    search, events = after(lambda n: n > 40 and WRONG, case_at(1, 50))
    calls = len(search.executor.calls)
    run_cases(search, case_at(3, 70))
    assert len(search.executor.calls) == calls + 1
    assert (search.triage.count, len(of_type(events, Failed)), len(triggers(search))) == (2, 2, 1)


def test_failures_of_two_kinds_among_the_same_sizes_are_two_faults():
    def decide(m, n):
        return n > 40 and (RAISES if m > 2 else WRONG)

    search, _ = after(decide, case_at(1, 50), case_at(3, 50))
    assert [finding.kind for finding in search.triage.faults] == [Kind.VALUE, Kind.EXCEPTION]


def test_nan_and_a_wrong_number_among_the_same_sizes_are_one_fault():
    def decide(m, n):
        return n > 40 and (Outcome(error=math.nan) if m > 2 else WRONG)

    search, _ = after(decide, case_at(1, 50), case_at(3, 50))
    assert (search.triage.count, len(search.triage.faults)) == (2, 1)


def test_a_failure_that_outlasts_the_trigger_on_record_is_a_new_fault():
    def decide(case, n):
        return (case.layouts or n > 40) and WRONG

    search, _ = after(decide, *(case_at(2, n, layouts=REVERSED) for n in (5, 6, 50)))
    assert triggers(search) == [[Trigger.LAYOUT], [Trigger.SHAPE]]


@pytest.mark.parametrize(("traced", "count"), [(True, 2), (False, 1)])
def test_only_their_lines_tell_two_faults_among_the_same_sizes_apart(traced, count):
    def decide(m, n):
        line = 4 if n <= 40 else 2 if m == 7 else 3
        outcome = WRONG if n > 40 else Outcome()
        return outcome._replace(trace=trace_of(1, line) if traced else None)

    search, _ = after(decide, case_at(1, 50), case_at(7, 50))
    assert len(search.triage.faults) == count


def test_cases_that_would_crash_again_are_passed_over_at_once():
    search, events = after(lambda n: n > 40 and CRASHES, *(case_at(1, n) for n in (50, 60, 30)))
    assert [event.case.sizes["n"] for event in of_type(events, PassedOver)] == [60]
    assert [case.sizes["n"] for case in cases_in(events)] == [50, 30]
    assert search.triage.count == 1


def test_cases_like_a_cheap_fault_are_passed_over_once_it_has_been_seen_often():
    search, events = after(lambda n: n > 40 and RAISES, *(case_at(1, 50 + n) for n in range(20)))
    assert (search.triage.count, len(of_type(events, PassedOver))) == (17, 3)


def test_a_second_search_passes_over_no_case_that_would_crash():
    search, _ = after(lambda n: n > 40 and CRASHES, case_at(1, 50))
    second = search.recheck(search.domain, search.settings)
    run_cases(second, case_at(1, 60))
    assert second.has_failed


def test_at_most_eight_faults_are_looked_into():
    def decide(case):
        block = case.config["block"]
        return block and Outcome(fault=Fault(Kind.EXCEPTION, "raised", f"Error{block}"))

    cases = [case_at(config={"block": block}) for block in range(1, 11)]
    search, _ = after(decide, *cases, config={"block": list(range(11))})
    assert (search.triage.count, len(search.triage.faults)) == (10, 8)


def test_large_failures_of_one_kind_are_one_fault_of_shape():
    def decide(m, n):
        return max(m, n) >= LARGE and RAISES

    search, _ = after(decide, case_at(1, LARGE), case_at(LARGE, 1))
    assert (search.triage.count, triggers(search)) == (2, [[Trigger.SHAPE]])


def test_a_large_failure_at_the_size_of_the_example_has_no_trigger():
    example = case_at(1, LARGE + 9)
    search, _ = after(lambda n: n >= LARGE and RAISES, example, example=example)
    assert triggers(search) == [[]]
    assert search.triage.is_final


def test_a_failure_that_is_no_news_is_dropped():
    first, events = fake_search(lambda n: RAISES if n == 1 else CRASHES)
    triage = Triage(first.executor, math.inf, False, lambda fault: fault.kind == Kind.CRASH)
    run_cases(Search(first.executor, first.settings, triage), case_at(1, 1), case_at(1, 2))
    assert [finding.kind for finding in triage.faults] == [Kind.CRASH]
    assert len(of_type(events, Failed)) == triage.count == 1


def test_only_a_fault_of_unknown_values_that_was_often_met_absorbs_a_case():
    def absorbs(fails, count):
        cases = [case_at(2, 3 + n, value=1) for n in range(count)]
        search, _ = after(lambda x: fails(x) and WRONG, *cases)
        return search.triage.buckets.would_absorb(case_at(3, 9))

    def on_ones(x):
        return (x == 1).all()

    assert absorbs(on_ones, 6)
    assert not absorbs(on_ones, 2)
    assert not absorbs(lambda x: x.shape[1] > 3, 6)
