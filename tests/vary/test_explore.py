"""What a search reaches within its count of cases."""

import contextlib
import itertools

import pytest

from diffcheck.faults import Kind
from diffcheck.run.tuned_call import Launch
from diffcheck.settings import Settings
from diffcheck.vary.bases import MOST_WEIGHT, add_base
from diffcheck.vary.configs import unchecked_configs
from diffcheck.vary.draws import Support
from diffcheck.vary.explore import explore
from diffcheck.vary.parameters import Parameters
from diffcheck.vary.variation import Ending, Trial, Variation
from diffcheck.vary.walk import Over, Walk
from diffcheck.vary.wide import wide
from tests.vary.fakes import FakeRun, parameters_of

SIZES = {"b": 2, "n": 16, "d": 64}


def started(parameters, outcome, draws=(), **settings):
    run = FakeRun(parameters, outcome, draws)
    walk = Walk(parameters, run, Settings(**{"examples": 100, "shrink_seconds": 600} | settings))
    add_base(walk, Variation(next(iter(parameters.rows))))
    return walk, run


def explored(*given, **settings):
    walk, run = started(*given, **settings)
    explore(walk)
    return walk, run


def widened(parameters, outcome, turns):
    walk, run = started(parameters, outcome)
    with contextlib.suppress(Over):
        list(itertools.islice(wide(walk), turns))
    return walk, run


def never(**_):
    return False


def test_a_seed_gives_the_same_cases_up_to_the_count():
    first, again, other = (
        list(explored(parameters_of(SIZES), never, seed=seed)[0].trials) for seed in (1, 1, 2)
    )
    assert first == again != other
    assert 100 <= len(first) < 110


@pytest.mark.parametrize("first", ["layout", "size"])
def test_a_fault_that_needs_a_layout_and_one_that_needs_a_size_are_two(first):
    walk, _ = started(parameters_of(SIZES), lambda n, variation, **_: n > 99 or variation.layouts)
    cases = [Variation(layouts={"x": "transposed"}), Variation(changes={"n": 200})]
    cases.sort(key=lambda case: bool(case.layouts), reverse=first == "layout")
    for case in [*cases, Variation(changes={"n": 300}, layouts={"x": "stepped"})]:
        walk.run(case)
    found = {(bool(f.variation.layouts), f.variation.changes["n"]) for f in walk.findings}
    assert found == {(True, 1), (False, 100)} and len(walk.findings) == 2


def found_in_turn(outcome, *cases):
    walk, _ = started(parameters_of(SIZES), outcome, (Support.NORMAL,))
    with contextlib.suppress(Over):
        for case in cases:
            walk.run(case)
    return [(*f.variation.draws.values(), f.variation.changes.get("d")) for f in walk.findings]


def test_an_overflow_does_not_hide_behind_an_eps():
    def outcome(d, variation, **_):
        pattern = variation.draws.get(0)
        return d == 1 or pattern == "times 0.001" or (pattern == "times 100" and d > 20)

    patterns = (Variation(draws={0: name}) for name in ("times 0.001", "times 100"))
    found = found_in_turn(outcome, Variation(changes={"d": 1}), *patterns)
    assert found == [(1,), ("times 0.001", 2), ("times 100", 21)]


@pytest.mark.parametrize("order", [1, -1])
def test_values_that_only_make_a_fault_show_sooner_are_no_second_fault(order):
    def outcome(d, variation, **_):
        return d > (99 if "minus 100" in variation.draws.values() else 999)

    shifted = Variation(changes={"d": 200}, draws={0: "minus 100"})
    cases = [Variation(changes={"d": 2000}), shifted][::order]
    assert found_in_turn(outcome, *cases) == [(1000,)]


def test_a_fault_that_needs_other_weights_hides_none_that_needs_a_size():
    def outcome(d, variation, **_):
        return d > 99 or bool(variation.draws)

    cases = (Variation(changes={"d": d}, draws={0: "redrawn"}) for d in (50, 200))
    assert found_in_turn(outcome, *cases) == [("redrawn", 1), (100,)]


def test_all_sizes_are_equal_in_some_case():
    _, run = explored(parameters_of(SIZES), never, examples=30)
    assert dict.fromkeys(SIZES, 4) in run.values


def test_a_fault_that_needs_two_large_sizes_is_found():
    parameters = parameters_of({"b": 2, "t": 64, "h": 4, "d": 32, "window": 16})
    (finding,) = explored(parameters, lambda t, window, **_: t > 256 and window > 129)[0].findings
    assert finding.variation.changes == {"b": 1, "t": 257, "h": 1, "d": 1, "window": 130}


def test_each_size_gets_small_and_large_and_no_case_is_too_heavy():
    walk, run = explored(parameters_of(SIZES), never)
    for name in SIZES:
        sizes = [each[name] for each in run.values]
        assert min(sizes) == 1 and max(sizes) > 1024
    assert max(walk.parameters.weight(each) for each, _ in walk.trials.values()) <= MOST_WEIGHT


def test_every_case_keeps_the_rules():
    dims = {"d": range(8, 257, 8), "n": lambda b: range(b, 5000, b)}
    _, run = explored(parameters_of(SIZES, dims), never)
    assert all(x["d"] in dims["d"] and x["n"] % x["b"] == 0 for x in run.values)
    assert len({x["d"] for x in run.values}) > 5


def test_a_fault_that_needs_a_switch_and_a_size_is_found_and_shrunk():
    parameters = parameters_of(SIZES | {"causal": True}, choices={"causal": [True, False]})
    walk, _ = explored(parameters, lambda n, causal, **_: n > 256 and not causal)
    (finding,) = walk.findings
    assert parameters.values(finding.variation) == {"b": 1, "n": 257, "d": 1, "causal": False}


@pytest.mark.parametrize("seed", range(3))
def test_a_kernel_for_wide_rows_meets_each_switch_and_large_values(seed):
    def outcome(b, n, d, kind, variation):
        if d > 512 and kind == "c" and "times 300" in variation.draws.values():
            return True
        kernels = frozenset(["wide" if d > 512 else "narrow"])
        return Trial(
            Ending.PASSED, draws=(Support.NORMAL,), kernels=kernels, work=b * n * d / 50_000
        )

    rows = {kind: SIZES | {"kind": kind} for kind in "abcd"}
    (finding,) = explored(Parameters(rows), outcome, seed=seed)[0].findings
    assert (finding.variation.row, finding.variation.changes["d"]) == ("c", 513)


def test_each_draw_gets_patterns_of_its_own_support():
    walk, _ = explored(parameters_of(SIZES), never, (Support.NORMAL, Support.INTEGERS))
    tried = {pair for variation, _ in walk.trials.values() for pair in variation.draws.items()}
    assert {(0, "times 100"), (1, "highest"), (1, "lowest")} <= tried
    assert (1, "times 100") not in tried


def test_two_kinds_of_fault_are_both_kept_unless_the_first_is_enough():
    def outcome(b, d, **_):
        return Kind.EXCEPTION if b == 1 else d == 65

    kinds = {finding.trial.sort for finding in explored(parameters_of(SIZES), outcome)[0].findings}
    assert kinds == {Kind.EXCEPTION, Kind.VALUE}
    assert len(explored(parameters_of(SIZES), outcome, stop_at_first=True)[0].findings) == 1


def test_a_search_with_nothing_to_vary_ends():
    walk, _ = explored(parameters_of({"name": "x"}), never, examples=10)
    assert not any(variation.changes for variation, _ in walk.trials.values())


@pytest.mark.parametrize("name", SIZES)
def test_a_few_wide_cases_pass_each_threshold_with_the_other_sizes_uneven(name):
    _, run = widened(parameters_of(SIZES), never, 24)
    assert any(x[name] > 1024 and all(n > 1 and n % 16 for n in x.values()) for x in run.values)


@pytest.mark.parametrize(
    "is_valid",
    [lambda b, n, d: n % b == 0, lambda b, n, d: d % 16 == 0],
    ids=["divides", "aligned"],
)
def test_wide_cases_learn_a_rule_that_nobody_stated(is_valid):
    def outcome(variation, **sizes):
        return Ending.PASSED if is_valid(**sizes) else Ending.INVALID

    _, run = widened(parameters_of(SIZES), outcome, 60)
    assert sum(is_valid(**each) for each in run.values) > len(run.values) / 2
    assert any(is_valid(**each) and each["n"] > 1024 for each in run.values)


def test_wide_cases_meet_switches_that_no_row_has_together():
    rows = {
        "a": {"n": 8, "bias": True, "causal": False},
        "b": {"n": 8, "bias": False, "causal": True},
    }
    (parameters := Parameters(rows)).cross()
    _, run = widened(parameters, never, 30)
    assert len({(each["bias"], each["causal"]) for each in run.values}) == 4


def test_each_pair_of_switches_that_no_row_has_is_tried():
    rows = {"a": {"n": 8, "gate": 1.0, "down": 1.0}, "b": {"n": 8, "gate": 0.7, "down": 1.3}}
    parameters = Parameters(rows)
    parameters.cross()
    _, run = explored(parameters, lambda **_: False, examples=20)
    tried = {(each["gate"], each["down"]) for each in run.values}
    assert tried >= set(itertools.product([1.0, 0.7], [1.0, 1.3]))


def test_a_second_row_starts_as_small_as_the_first_had_to_be():
    rows = {"a": {"n": 4096, "causal": True}, "b": {"n": 4096, "causal": False}}
    walk, run = started(Parameters(rows), lambda n, **_: Trial(Ending.PASSED, work=n / 30))
    add_base(walk, Variation("b"))
    assert [each["n"] for each in run.values if not each["causal"]] == [64]


@pytest.mark.parametrize(("pruned_from", "size"), [(10**6, 1537), (100, 64)])
def test_a_configs_one_case_is_past_its_tile_where_pruning_allows(pruned_from, size):
    small, large = "BLOCK=16, num_warps=4", "BLOCK=1024, num_warps=8"

    def outcome(d, variation, **_):
        allowed = (small, large) if d < pruned_from else (small,)
        config = large if variation.tuning and large in allowed else small
        return Trial(Ending.PASSED, launches=(Launch("kernel", config, (small, large), allowed),))

    walk, run = started(parameters_of(SIZES), outcome)
    list(unchecked_configs(walk))
    assert walk.checked["kernel"] == {small, large} and run.values[-1]["d"] == size
