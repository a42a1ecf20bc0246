"""A declared `Known` excuses the failures of its region and kinds, and no other."""

import pytest

from diffcheck import Known
from diffcheck.faults import Kind
from diffcheck.model.events import Failed, PassedOver
from tests.fakes import (
    LARGE,
    RAISES,
    WRONG,
    case_at,
    cases_in,
    fake_search,
    of_type,
    run_cases,
)


@pytest.fixture(autouse=True)
def stopped_clock(monkeypatch):
    """A known failure gets only a few seconds of shrinking, whatever the settings say."""
    monkeypatch.setattr("time.monotonic", lambda: 0.0)


def after(decide, known, *sizes):
    search, events = fake_search(decide, known=known)
    run_cases(search, *(case_at(1, n) for n in sizes))
    return search.triage, events


def test_a_known_failure_is_shrunk_inside_its_region_and_is_no_failure():
    known = Known("wide rows", lambda n: n >= 60)
    triage, events = after(lambda n: n > 40 and WRONG, known, 90)
    assert triage.known.reproduced[known].shrunk.case.sizes["n"] == 60
    assert (triage.count, triage.faults, of_type(events, Failed)) == (0, [], [])


def test_a_region_is_passed_over_once_its_failure_has_shown():
    _, events = after(lambda n: n > 70 and WRONG, Known("wide", lambda n: n > 40), 50, 90, 60, 9)
    assert [case.sizes["n"] for case in cases_in(events)] == [50, 90, 9]
    assert [event.case.sizes["n"] for event in of_type(events, PassedOver)] == [60]


def test_a_region_with_kinds_is_still_searched_for_other_kinds():
    known = Known("it raises", kinds=["exception"])
    triage, _ = after(lambda n: WRONG if n > 80 else n > 40 and RAISES, known, 50, 60, 90)
    assert list(triage.known.reproduced) == [known]
    assert (triage.count, [finding.kind for finding in triage.faults]) == (1, [Kind.VALUE])


def test_a_failure_outside_a_region_does_not_shrink_into_it():
    triage, _ = after(lambda: WRONG, Known("narrow rows", lambda n: n < 20), 50)
    assert [finding.shrunk.case.sizes["n"] for finding in triage.faults] == [20]


def test_a_known_failure_does_not_shrink_into_a_further_region():
    wide, middle = Known("wide", lambda n: n > 10), Known("middle", lambda n: n < 30)
    triage, _ = after(lambda: WRONG, [wide, middle], 50)
    assert list(triage.known.reproduced) == [wide]
    assert triage.known.reproduced[wide].shrunk.case.sizes["n"] == 30


@pytest.mark.parametrize(("is_stateful", "faults"), [(True, []), (False, [Kind.VALUE])])
def test_a_wrong_number_is_known_as_stateful_only_if_it_turns_out_so(is_stateful, faults):
    def decide(n, before):
        return n > 40 and (before or not is_stateful) and WRONG

    triage, _ = after(decide, Known("a stale cache", kinds=["stateful"]), 1, 50)
    assert [finding.kind for finding in triage.faults] == faults
    assert bool(triage.known.reproduced) == is_stateful


def test_a_large_known_failure_is_bisected_inside_its_region():
    known = Known("long rows", lambda n: n >= LARGE)
    triage, _ = after(lambda n: n > 40 and RAISES, known, 3 * LARGE)
    assert (triage.known.reproduced[known].shrunk.case.sizes["n"], triage.count) == (LARGE, 0)


@pytest.mark.parametrize(
    ("sizes", "is_stale"),
    [([50] * 10, True), ([50] * 9 + [5] * 5, False), ([50] * 10 + [90], False)],
)
def test_a_region_is_stale_after_ten_passes_inside_it_and_no_failure(sizes, is_stale):
    triage, _ = after(lambda n: n > 80 and RAISES, Known("wide rows", lambda n: n > 40), *sizes)
    note = "a known failure no longer reproduces: wide rows (all 10 cases in its region passed)"
    assert triage.known.stale() == [note] * is_stale
