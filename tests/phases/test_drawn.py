"""The drawn cases: how many run, in which order, and for how long."""

import time

import pytest

from diffcheck.engine.search import Phase
from diffcheck.generate.choices import SeededChooser
from diffcheck.generate.recipe import CallSignature, draw_recipe
from diffcheck.model.events import OutOfTime, Ran
from diffcheck.phases import drawn
from tests.fakes import REFUSES, Outcome, cases_in, fake_search, of_type, sources_in, trace_of


def run_drawn(decide=lambda: None, **options):
    search, events = fake_search(decide, **options)
    search.run_phases([Phase(drawn.drawn)])
    return search, events


def source_of(name, sizes):
    def source(drawing):
        domain = drawing.plan.domain
        signatures = (CallSignature({"m": 1, "n": n}, {}, {}) for n in sizes)
        yield [(name, draw_recipe(SeededChooser(0), domain, s, sweep=True)) for s in signatures]

    return source


def on_a_clock(monkeypatch, first_call=1):
    """Each call takes a second, and nothing else takes any time."""
    now = [0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])

    def decide(before):
        now[0] += 1 if before else first_call

    return decide


@pytest.mark.parametrize(("examples", "count"), [(1, 5), (7, 7), (60, 60)])
def test_as_many_cases_run_as_were_asked_for_but_at_least_five(examples, count):
    search, _ = run_drawn(examples=examples)
    assert search.coverage.examples == count


def test_the_first_case_is_the_smallest():
    assert cases_in(run_drawn(examples=5)[1])[0].sizes == {"m": 1, "n": 1}


def test_the_cases_follow_from_the_seed():
    def contents(seed):
        cases = cases_in(run_drawn(seed=seed)[1])
        return [(case.sizes, case.layouts, case.arguments["x"].tobytes()) for case in cases]

    assert contents(1) == contents(1) != contents(2)


def test_a_new_row_of_the_sources_runs_in_its_place_and_within_the_count(monkeypatch):
    monkeypatch.setattr(drawn, "SOURCES", (source_of("own", [11, 12]), *drawn.SOURCES))
    search, events = run_drawn()
    assert [case.sizes["n"] for case in cases_in(events)[:2]] == [11, 12]
    assert (search.coverage.summary()["sources"]["own"], search.coverage.examples) == (2, 20)


def test_feedback_runs_beyond_the_count_and_a_full_count_ends_the_sources(monkeypatch):
    names = ["first", "feedback", "second", "third"]
    monkeypatch.setattr(drawn, "SOURCES", [source_of(name, [1, 2, 3]) for name in names])
    _, events = run_drawn(examples=6)
    assert sources_in(events) == ["first"] * 3 + ["feedback"] * 3 + ["second"] * 3


def test_a_source_sees_how_its_last_batch_went(monkeypatch):
    def counting(drawing):
        for _ in range(3):
            yield from source_of("own", [10 + drawing.search.coverage.examples])(drawing)

    monkeypatch.setattr(drawn, "SOURCES", [counting])
    assert [case.sizes["n"] for case in cases_in(run_drawn()[1])] == [10, 11, 12]


def test_listed_sizes_that_no_source_met_run_last(monkeypatch):
    monkeypatch.setattr(drawn, "SOURCES", [source_of("own", [3])])
    _, events = run_drawn(dims={"n": [3, 5, 7]})
    assert sources_in(events) == ["own", "listed", "listed"]
    assert [case.sizes["n"] for case in cases_in(events)] == [3, 5, 7]


def test_a_listed_size_that_is_refused_gets_four_tries(monkeypatch):
    monkeypatch.setattr(drawn, "SOURCES", [])
    _, events = run_drawn(lambda n: n == 5 and REFUSES, dims={"n": [3, 5]})
    assert [case.sizes["n"] for case in cases_in(events)] == [3, 5, 5, 5, 5]


def test_under_a_time_limit_listed_sizes_run_first(monkeypatch):
    _, events = run_drawn(on_a_clock(monkeypatch), seconds=5, dims={"n": [3, 5]})
    assert sources_in(events)[:2] == ["listed", "listed"]


def test_the_time_limit_leaves_out_the_first_call_which_may_compile(monkeypatch):
    search, events = run_drawn(on_a_clock(monkeypatch, first_call=100), seconds=6.5, examples=None)
    assert search.coverage.examples == 1 + 7
    assert of_type(events, OutOfTime) == [OutOfTime(6.5)]


def test_a_count_that_is_reached_in_time_is_no_running_out(monkeypatch):
    search, events = run_drawn(on_a_clock(monkeypatch), seconds=100)
    assert (search.coverage.examples, of_type(events, OutOfTime)) == (20, [])


def test_with_only_a_time_limit_the_sources_start_again_with_new_seeds(monkeypatch):
    seeds = []

    def own(drawing):
        seeds.append(drawing.plan.chooser().below(2**30))
        return source_of("own", [1, 2])(drawing)

    monkeypatch.setattr(drawn, "SOURCES", [own])
    search, _ = run_drawn(on_a_clock(monkeypatch), seconds=5.5, examples=None)
    assert search.coverage.examples == 7
    assert len(set(seeds)) == len(seeds) == 4


def test_a_sanitizer_gets_only_a_short_sweep():
    _, events = run_drawn(sanitize=("memcheck",), examples=400)
    assert set(sources_in(events)) == {"sweep"}
    assert 5 < len(cases_in(events)) < 30


def test_a_deterministic_kernel_repeats_every_case_and_another_one_in_eight():
    def repeats(**options):
        return [ran.step.repeats for ran in of_type(run_drawn(examples=16, **options)[1], Ran)]

    assert set(repeats(deterministic=True)) == {3}
    assert sorted(repeats()) == [1] * 14 + [2] * 2


@pytest.mark.parametrize(("rare", "traced"), [(False, 19), (True, 25)])
def test_tracing_ends_early_unless_some_line_has_run_rarely(monkeypatch, rare, traced):
    monkeypatch.setattr(drawn, "SOURCES", [source_of("own", range(1, 26))])
    _, events = run_drawn(lambda n: Outcome(trace=trace_of(1, 1 + (rare and n == 4))), examples=25)
    assert sum(ran.verdict.trace is not None for ran in of_type(events, Ran)) == traced


@pytest.mark.parametrize(("never_launched", "is_traced"), [(set(), False), ({"other"}, True)])
def test_the_last_cases_are_traced_only_while_some_code_is_unreached(never_launched, is_traced):
    trace = trace_of(1)
    trace.launched.add("main")
    search, events = fake_search(lambda: Outcome(trace=trace), examples=60)
    search.executor.constants.gpu_kernels = {"main", *never_launched}
    search.run_phases([Phase(drawn.drawn)])
    verdicts = [event.verdict for event in of_type(events, Ran)]
    assert verdicts[20].trace and bool(verdicts[-1].trace) == is_traced
    assert search.executor.traces
