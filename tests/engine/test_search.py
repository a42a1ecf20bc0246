"""The engine: which phases run, what becomes of each verdict, and when a search ends."""

import dataclasses

import pytest

from diffcheck import phases
from diffcheck.engine.search import FollowUp, Phase, When
from diffcheck.errors import SpecError
from diffcheck.faults import Kind
from diffcheck.generate.sources import Plan
from diffcheck.model import problem
from diffcheck.model.events import Failed, HeldUnder, Note, Progress, Ran, Shrunk
from diffcheck.model.step import Step
from diffcheck.oracle.spec_oracle import SpecOracle
from tests.fakes import (
    INVALID,
    LARGE,
    RAISES,
    REFUSES,
    WRONG,
    case_at,
    cases_in,
    fake_search,
    of_type,
    operator_of,
    run_cases,
    sources_in,
)


def phases_that_run(search):
    ran = []
    search.run_phases([Phase(lambda _, when=when: ran.append(when), when) for when in When])
    return ran


def test_a_clean_search_runs_every_phase_in_order():
    assert phases_that_run(fake_search()[0]) == list(When)


def test_a_replay_runs_only_the_phases_that_always_run():
    assert phases_that_run(fake_search(given=[])[0]) == [When.ALWAYS]


def test_nothing_is_tried_after_a_pass_under_a_sanitizer():
    search, _ = fake_search(sanitize=("memcheck",))
    assert phases_that_run(search) == [When.ALWAYS, When.SEARCHING]


def test_nothing_is_tried_after_a_pass_once_a_case_has_failed():
    search, _ = fake_search(lambda n: n > 40 and RAISES)
    run_cases(search, case_at(1, 50))
    assert phases_that_run(search) == [When.ALWAYS, When.SEARCHING]


def test_a_whole_search_runs_the_example_first_and_the_required_sizes_last():
    search, events = fake_search(example=case_at(2, 3), at=[{"m": 3, "n": 77}])
    assert search.run_phases(phases.PHASES)
    first, *drawn, last = sources_in(events)
    assert (first, len(drawn), last) == ("example", 20, "at")
    assert of_type(events, HeldUnder) == [HeldUnder("")]


def test_a_new_row_of_the_phases_runs_in_its_place_and_its_failure_counts():
    own = Phase(lambda search: search.run(Step.of("own", case_at(1, 7, value=0.3125))))
    search, events = fake_search(lambda x: x.size and (x == 0.3125).all() and RAISES)
    search.run_phases([own, *phases.PHASES])
    assert sources_in(events)[0] == "own"
    assert search.triage.faults[0].kind == Kind.EXCEPTION


def test_a_new_row_of_the_oracles_judges_the_operators_that_it_suits(monkeypatch):
    class Trusting(SpecOracle):
        @staticmethod
        def suits(operator):
            return operator.name == "trusted"

        def judge(self, expectation, outputs, provisional=False):
            return super().judge(expectation, outputs, provisional)._replace(fault=None)

    monkeypatch.setattr(problem, "ORACLES", (Trusting, *problem.ORACLES))
    for name, passes in [("trusted", True), ("other", False)]:
        search, _ = fake_search(lambda: WRONG, operator=operator_of(name=name))
        assert search.executor.run(case_at()).passed == passes


def test_a_failure_is_reported_as_run_before_it_is_looked_into():
    search, events = fake_search(lambda n: n > 40 and RAISES)
    run_cases(search, case_at(1, 2), case_at(1, 50), case_at(1, 3))
    told = [type(event) for event in events if not isinstance(event, Progress)]
    assert told == [Ran, Ran, Failed, Shrunk, Ran]


def test_the_calls_that_look_into_a_failure_are_not_counted_as_cases():
    search, events = fake_search(lambda n: n > 40 and RAISES)
    run_cases(search, case_at(1, 50))
    assert len(search.executor.calls) > search.coverage.examples == 1
    assert events[-1] == Progress("1 of 20 cases")


@pytest.mark.parametrize(
    ("least", "stop_at_first", "goes_on"), [(41, False, True), (41, True, False), (1, False, False)]
)
def test_a_search_goes_on_only_past_a_fault_that_has_a_trigger(least, stop_at_first, goes_on):
    search, events = fake_search(lambda n: n >= least and RAISES, stop_at_first=stop_at_first)
    assert run_cases(search, case_at(1, 50), case_at(1, 2)) == goes_on
    assert len(cases_in(events)) == 1 + goes_on


def test_a_final_fault_ends_the_phases_that_would_always_run_too():
    search, events = fake_search(lambda: RAISES)
    failing = Phase(lambda search: search.run(Step.of("given", case_at())))
    later = Phase(lambda search: search.emit(Note("later")), When.ALWAYS)
    assert not search.run_phases([failing, later])
    assert not of_type(events, Note)


def test_a_case_that_breaks_a_requirement_never_reaches_the_kernel():
    operator = operator_of()
    operator.requires(lambda x: x.size > 1)
    search, _ = fake_search(operator=operator)
    assert search.run(Step.of("given", case_at())).invalid
    assert (search.executor.calls, search.coverage.invalid, search.coverage.examples) == ([], 1, 0)


def test_only_valid_cases_that_are_not_large_are_remembered_as_earlier_calls():
    search, _ = fake_search(lambda n: {2: INVALID, 3: REFUSES}.get(n))
    run_cases(search, *(case_at(1, n) for n in (1, 2, 3, LARGE, 4)))
    assert [build().sizes["n"] for build in search.executor.earlier] == [1, 3, 4]


def test_a_spec_that_raises_is_excused_only_on_an_empty_case_that_was_drawn():
    def raises():
        raise SpecError("the spec raised") from ValueError()

    search, events = fake_search(raises)
    _, recipe = next(Plan(search.domain, "float32", 0).sweep_only(1))
    assert search.run(Step("drawn", lambda: case_at(0, 3), recipe)) is None
    assert not events
    for step in (Step.of("saved", case_at(0, 3)), Step("drawn", case_at, recipe)):
        with pytest.raises(SpecError):
            search.run(step)


def test_a_second_search_counts_apart_and_ends_at_a_fault_that_is_on_record():
    search, _ = fake_search(lambda n: n > 40 and RAISES)
    run_cases(search, case_at(1, 50))
    second = search.recheck(search.domain, dataclasses.replace(search.settings, seed=1))
    assert not second.has_failed
    assert not run_cases(second, case_at(1, 2), case_at(1, 60), case_at(1, 3))
    assert (search.coverage.examples, second.coverage.examples) == (1, 2)
    assert second.has_failed and len(search.triage.faults) == 1


@pytest.mark.parametrize(("any_verdict", "sizes"), [(False, [1]), (True, [1, 2, 3, LARGE, 4])])
def test_a_follow_up_sees_only_ordinary_passes_unless_it_asks_for_all(any_verdict, sizes):
    seen = []

    class Watching(FollowUp):
        follows_any = any_verdict

        def after(self, search, step, verdict):
            seen.append(verdict.case.sizes["n"])

    outcomes = {2: REFUSES, 3: INVALID, 4: RAISES}
    search, _ = fake_search(lambda n: outcomes.get(n), follow_ups=[Watching])
    run_cases(search, *(case_at(1, n) for n in (1, 2, 3, LARGE, 4)))
    assert seen == sizes


def test_a_new_row_of_the_follow_ups_runs_cases_that_count_and_may_end_the_search():
    class Wider(FollowUp):
        def after(self, search, step, verdict):
            search.run(Step.of("wider", case_at(1, 10 * verdict.case.sizes["n"])))

    search, events = fake_search(
        lambda n: n > 40 and RAISES, follow_ups=[*phases.FOLLOW_UPS, Wider], stop_at_first=True
    )
    assert not run_cases(search, case_at(1, 1), case_at(1, 2))
    assert [case.sizes["n"] for case in cases_in(events)] == [1, 10, 100]
    assert search.coverage.summary()["sources"] == {"wider": 2, "given": 1}
