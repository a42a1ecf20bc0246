"""What a case that passed leads on to."""

import dataclasses

import numpy as np
import pytest

from diffcheck.faults import Kind
from diffcheck.model.events import Note
from diffcheck.model.step import Step
from diffcheck.phases import FOLLOW_UPS
from diffcheck.phases.allowances import LongSums, SwallowedNan
from diffcheck.phases.drawn import drawn
from tests.fakes import (
    WRONG,
    Outcome,
    case_at,
    cases_in,
    fake_search,
    of_type,
    operator_of,
    run_cases,
    sources_in,
)


def test_a_plain_pass_leads_to_no_further_call():
    search, events = fake_search(follow_ups=FOLLOW_UPS)
    drawn(search)
    assert len(search.executor.calls) == 20
    assert not of_type(events, Note)


def test_a_number_in_place_of_nan_is_noted_once():
    search, events = fake_search(max_abs=None)
    step = Step.of("given", case_at(1, 2, value=np.nan))
    follow_up, kept = SwallowedNan(search.executor, search.settings), search.run(step)
    follow_up.after(search, step, kept)
    assert not of_type(events, Note)
    swallowed = dataclasses.replace(kept, outputs=[np.zeros((1, 2), np.float32)])
    for _ in range(2):
        follow_up.after(search, step, swallowed)
    (note,) = of_type(events, Note)
    assert 'nonfinite="strict"' in note.text


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({"accumulate": "float16"}, [33, 65]),
        ({"accumulate": "float16", "given": []}, []),
        ({}, []),
    ],
)
def test_a_16_bit_accumulator_gets_few_terms_once_for_each_doubling(options, sizes):
    search, events = fake_search(follow_ups=[LongSums], **options)
    run_cases(search, *(case_at(1, n) for n in (32, 33, 64, 65)))
    sparse = cases_in(events, "magnified")
    assert [case.sizes["n"] for case in sparse] == sizes
    assert all(np.mean(case.arguments["x"] == 0) > 0.5 for case in sparse)


def in_an_allowance(decide, **options):
    """One case of a sum of 16 terms, which may be off by more under `allow`."""
    operator = operator_of(lambda x: x @ np.ones(x.shape[-1]), name="total")
    options |= {"operator": operator, "allow": ["tf32"], "stop_at_first": True}
    search, events = fake_search(decide, follow_ups=FOLLOW_UPS, **options)
    run_cases(search, case_at(1, 16))
    return search, events


def near_or_wrong(x):
    return Outcome(error=1e-3) if ((x >= 1) & (x <= 2)).all() else WRONG


def test_a_pass_that_needs_an_allowance_is_varied_until_a_mistake_shows():
    search, events = in_an_allowance(near_or_wrong)
    assert sources_in(events) == ["given", "magnified"]
    assert [finding.kind for finding in search.triage.faults] == [Kind.VALUE]


def test_a_pass_is_not_varied_if_it_needs_no_allowance_or_is_a_replay():
    assert len(in_an_allowance(lambda: None)[0].executor.calls) == 1
    assert len(in_an_allowance(near_or_wrong, given=[])[0].executor.calls) == 1


def test_an_operator_that_rounds_to_codes_gets_edge_cases_after_one_drawn_case_in_three():
    operator = operator_of(lambda x: np.round(x), name="whole")
    search, events = fake_search(operator=operator, follow_ups=FOLLOW_UPS, examples=12)
    run_cases(search, case_at(2, 4))
    assert sources_in(events) == ["given"]
    drawn(search)
    assert sources_in(events).count("code edges") == 4
