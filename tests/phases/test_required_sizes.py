"""The sizes of `at`: each is judged, or the search says why it was not."""

import numpy as np
import pytest

from diffcheck.engine.search import Phase
from diffcheck.errors import UsageError
from diffcheck.model.events import Note
from diffcheck.oracle.screened import memory_budget
from diffcheck.phases import FOLLOW_UPS, PHASES, required_sizes
from tests.fakes import (
    LARGE,
    RAISES,
    REFUSES,
    Outcome,
    case_at,
    cases_in,
    fake_search,
    launch_in,
    of_type,
    operator_of,
    run_cases,
    sources_in,
)

CONFIGS = ("BLOCK=16", "BLOCK=32", "BLOCK=64")


def run_at(at, decide=lambda: None, first=(), **options):
    search, events = fake_search(decide, follow_ups=FOLLOW_UPS, at=at, **options)
    run_cases(search, *first)
    search.run_phases([Phase(required_sizes.at_sizes)])
    return search, events


def test_each_distinct_size_runs_once_with_the_examples_other_axes():
    at = [{"n": LARGE}, {"m": 3, "n": LARGE}, {"m": 7}]
    search, events = run_at(at, example=case_at(3, 5))
    assert [c.sizes for c in cases_in(events, "at")] == [{"m": 3, "n": LARGE}, {"m": 7, "n": 5}]
    assert (search.coverage.held_at, search.coverage.unjudged_sizes) == (at, [])


@pytest.mark.parametrize("n", [50, LARGE])
def test_a_size_that_the_kernel_refuses_is_unjudged_and_has_not_held(n):
    search, _ = run_at([{"m": 1, "n": n}], lambda: REFUSES)
    reason = f"nothing was judged at m=1, n={n}: the kernel refused it (not supported)"
    assert (search.coverage.held_at, search.coverage.unjudged_sizes) == ([], [reason])


def test_a_size_at_which_the_operator_allows_no_case_is_unjudged():
    operator = operator_of()
    operator.requires(lambda x: x.size < 10)
    search, _ = run_at([{"m": 1, "n": 50}], operator=operator)
    (reason,) = search.coverage.unjudged_sizes
    assert reason.endswith("double allows no such case")
    assert not search.executor.calls


def test_a_size_at_which_anything_would_pass_is_unjudged():
    search, _ = run_at([{"m": 1, "n": 50}], tolerance=(0.0, 1e6))
    (reason,) = search.coverage.unjudged_sizes
    assert reason.endswith("its tolerance would pass anything")
    assert not search.coverage.held_at


def test_a_failure_at_one_size_leaves_the_others_to_be_judged():
    at = [{"m": 1, "n": 300}, {"m": 1, "n": 20}]
    search, _ = run_at(at, lambda n: n > 40 and RAISES)
    assert [finding.shrunk.case.sizes["n"] for finding in search.triage.faults] == [41]
    assert (search.coverage.held_at, search.coverage.unjudged_sizes) == (at[1:], [])


def test_a_size_that_a_fault_on_record_foresees_neither_runs_nor_holds():
    search, events = run_at([{"n": LARGE}], lambda n: n > 40 and RAISES, first=[case_at(1, 50)])
    assert (sources_in(events), search.coverage.held_at) == (["given"], [])


@pytest.mark.parametrize(("bad", "count"), [(None, 3), (CONFIGS[1], 2)])
def test_a_size_runs_in_each_autotune_config_until_one_fails(bad, count):
    def decide(case, n):
        launch = launch_in(case, CONFIGS)
        outcome = RAISES if launch.config == bad and n > 40 else Outcome()
        return outcome._replace(launches=(launch,))

    search, events = run_at([{"m": 1, "n": 50}], decide)
    launched = [launch_in(case, CONFIGS).config for case in cases_in(events, "at")]
    assert launched == list(CONFIGS[:count])
    assert bool(search.coverage.held_at) == (bad is None)


def test_a_size_that_cannot_fit_is_refused_before_any_case_runs(monkeypatch):
    monkeypatch.setattr(memory_budget, "free_host_memory", lambda: 1000)
    search, _ = fake_search(at=[{"m": 1, "n": LARGE}], example=case_at())
    with pytest.raises(UsageError, match=f"the case at m=1, n={LARGE} does not fit"):
        search.run_phases(PHASES)
    assert not search.executor.calls


def test_a_size_that_no_longer_fits_at_its_turn_is_only_unjudged(monkeypatch):
    monkeypatch.setattr(memory_budget, "free_host_memory", lambda: 1000)
    search, _ = run_at([{"m": 1, "n": LARGE}, {"m": 1, "n": 9}])
    (reason,) = search.coverage.unjudged_sizes
    assert "it no longer fits" in reason
    assert search.coverage.held_at == [{"m": 1, "n": 9}]


def test_a_long_sum_is_also_judged_with_most_of_its_terms_at_zero():
    operator = operator_of(lambda x: x.sum(axis=-1), name="total")
    search, events = run_at([{"m": 1, "n": 2**17}], operator=operator)
    thinned = cases_in(events, "magnified")
    assert thinned and all(np.mean(case.arguments["x"] == 0) > 0.9 for case in thinned)
    assert Note(required_sizes.THINNED) in of_type(events, Note)
    assert search.coverage.held_at == [{"m": 1, "n": 2**17}]
