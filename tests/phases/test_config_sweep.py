"""Each autotune config gets its turn, and so does the real tuner."""

import pytest

from diffcheck.engine.search import Phase
from diffcheck.model.step import Step
from diffcheck.phases import PHASES, autotune, given
from diffcheck.store.case_file import Saved
from tests.fakes import WRONG, Outcome, case_at, cases_in, fake_search, launch_in

CONFIGS = A, B, C = "BLOCK=16", "BLOCK=32", "BLOCK=64"


def tuned(case):
    return Outcome(launches=(launch_in(case, CONFIGS),))


def after_the_example(decide=tuned, **options):
    search, events = fake_search(decide, example=case_at(2, 50), **options)
    search.run_phases([Phase(given.example), Phase(autotune.new_configs)])
    return search, events


def tunings_in(events, source=None):
    return [case.tuning["tuned"] for case in cases_in(events, source) if case.tuning]


def test_each_config_runs_on_the_example_and_then_the_tuner_in_both_orders():
    search, events = after_the_example()
    assert tunings_in(events) == [(A,), (B,), (C,), (A, B, C), (C, B, A)]
    assert {case.sizes["n"] for case in cases_in(events)} == {50}
    assert not list(search.coverage.configs.gaps())


def test_a_config_that_has_had_its_turn_gets_no_other():
    search, events = after_the_example()
    events.clear()
    autotune.last_configs(search)
    assert not events


def test_a_kernel_with_one_config_needs_no_further_case():
    _, events = after_the_example(lambda case: Outcome(launches=(launch_in(case, (A,)),)))
    assert len(cases_in(events)) == 1


def test_a_pruned_config_gets_its_turn_on_the_first_case_that_allows_it():
    def pruned(case, n):
        return Outcome(launches=(launch_in(case, CONFIGS, allowed=CONFIGS[: 2 + (n >= 64)]),))

    search, events = after_the_example(pruned)
    assert (C,) not in tunings_in(events)
    events.clear()
    search.run(Step.of("drawn", case_at(1, 70)))
    autotune.new_configs(search)
    (case,) = cases_in(events, "configs")
    assert (case.sizes["n"], case.tuning) == (70, {"tuned": (C,)})


def test_each_config_runs_at_the_edges_of_its_own_tiles():
    search, events = after_the_example()
    autotune.ConfigSweep(search, search.run).run_new(with_edges=True)
    for config, tile in zip(CONFIGS, (16, 32, 64), strict=True):
        own = [case for case in cases_in(events, "configs") if case.tuning == {"tuned": (config,)}]
        assert {2 * tile + 1, tile + tile // 2} <= {case.sizes["n"] for case in own}


def test_a_way_of_calling_the_kernel_is_tuned_anew_only_twice():
    search, events = fake_search(tuned)
    sweep = autotune.ConfigSweep(search, search.run)
    for case in [case_at(2, 2)] * 4 + [case_at(2, 2, layouts={"x": "transposed"})]:
        sweep.retune(search.run(Step.of("drawn", case)))
    assert tunings_in(events, "autotuner") == [(A, A)] * 3
    assert [bool(case.layouts) for case in cases_in(events, "autotuner")] == [False, False, True]


def test_a_fault_of_one_config_keeps_it_while_it_shrinks_and_names_one_that_passes():
    def decide(case):
        return tuned(case)._replace(error=WRONG.error * (launch_in(case, CONFIGS).config == B))

    search, _ = after_the_example(decide)
    (finding,) = search.triage.faults
    assert (finding.shrunk.case.elements, finding.shrunk.case.tuning) == (1, {"tuned": (B,)})
    assert f"passes if tuned has the config {A}" in finding.depends


def test_a_fault_that_needs_the_real_tuner_is_put_down_to_it():
    def decide(case):
        return tuned(case)._replace(error=WRONG.error * (len(case.tuning.get("tuned", ())) > 1))

    search, _ = after_the_example(decide)
    (finding,) = search.triage.faults
    assert finding.shrunk.case.tuning == {"tuned": (A, A)}
    assert finding.hints[0].startswith("the first call at each autotune key is wrong")


@pytest.mark.parametrize(("tuning", "judged"), [({}, {A, B, C}), ({"tuned": (B,)}, {B})])
def test_a_replay_runs_every_config_unless_its_case_names_one(tuning, judged):
    search, _ = fake_search(tuned, given=[Saved(case_at(2, 5, tuning=tuning))])
    search.run_phases(PHASES)
    assert search.coverage.configs.kernels["tuned"].judged == judged
