"""What a search is said to have reached, from its events."""

from diffcheck.model.events import Beyond, Probed
from tests.fakes import (
    INVALID,
    REFUSES,
    Outcome,
    case_at,
    fake_search,
    launch_in,
    run_cases,
)


def test_a_refused_case_counts_but_vouches_for_no_size_and_an_invalid_one_does_neither():
    search, _ = fake_search(lambda n: {50: REFUSES, 60: INVALID}.get(n))
    run_cases(search, case_at(1, 3), case_at(2, 9), case_at(4, 50), case_at(5, 60))
    coverage, summary = search.coverage, search.coverage.summary()
    assert (coverage.examples, coverage.judged, coverage.invalid) == (3, 2, 1)
    assert (summary["refused"], summary["sources"]) == (1, {"given": 3})
    assert summary["sizes"] == {
        "m": {"min": 1, "max": 2, "distinct": 2},
        "n": {"min": 3, "max": 9, "distinct": 2},
    }


def test_reasons_that_differ_for_each_case_do_not_pile_up():
    search, _ = fake_search(lambda n: Outcome(refusal=f"not {n}"))
    run_cases(search, *(case_at(1, n) for n in [*range(1, 31), 1]))
    refusals = search.coverage.refusals
    assert (refusals.total(), refusals["other reasons"], refusals["not 1"]) == (31, 10, 2)


def test_listed_sizes_that_were_not_judged_are_named_as_left_out():
    search, _ = fake_search(lambda n: n == 8 and REFUSES, dims={"n": [4, 8, 16]})
    run_cases(search, case_at(1, 4), case_at(1, 8))
    left_out = search.coverage.summary()["left_out"]
    assert [text for text in left_out if text.startswith("n=")] == ["n=8 (refused)", "n=16"]


def test_the_largest_listed_sizes_are_left_out_until_they_run_together():
    search, _ = fake_search(dims={"m": [1, 3], "n": [1, 8]})
    run_cases(search, case_at(3, 1), case_at(1, 8))
    assert "m=3, n=8 all at once" in search.coverage.summary()["left_out"]
    run_cases(search, case_at(3, 8))
    assert "m=3, n=8 all at once" not in search.coverage.summary()["left_out"]


def test_a_layout_is_counted_only_where_it_changes_the_strides():
    search, _ = fake_search()
    run_cases(search, *(case_at(n, n, layouts={"x": "transposed"}) for n in (1, 3)))
    assert search.coverage.summary()["layouts"] == {"transposed": 1}


def test_an_empty_result_vouches_only_for_the_size_that_empties_it():
    search, _ = fake_search()
    run_cases(search, case_at(0, 99))
    assert search.coverage.summary()["sizes"] == {"m": {"min": 0, "max": 0, "distinct": 1}}


def test_a_size_at_which_zeros_would_pass_is_not_one_that_held():
    search, _ = fake_search(tolerance=(0.0, 0.5))
    run_cases(search, case_at(1, 4), case_at(1, 100, value=0.01))
    summary = search.coverage.summary()
    assert summary["sizes"]["n"]["max"] == 4
    assert "n above 4, where 0 would have passed" in summary["left_out"]


def test_what_is_tried_after_a_pass_is_reported_apart_from_the_domain():
    search, _ = fake_search()
    search.emit(Probed(search.executor.run(case_at())))
    search.emit(Beyond("negative values", held=True))
    search.emit(Beyond("odd sizes", held=False))
    summary = search.coverage.summary()
    assert (search.coverage.examples, summary["also_held"]) == (0, ["negative values"])
    assert "odd sizes" in summary["left_out"]


def test_autotune_configs_are_counted_as_pruned_discarded_or_checked():
    def decide(case):
        fields = {"allowed": ("a", "b", "c"), "discarded": ("c",)}
        return Outcome(launches=(launch_in(case, ("a", "b", "c", "d"), **fields),))

    search, _ = fake_search(decide)
    run_cases(search, case_at())
    (gap,) = search.coverage.configs.gaps()
    assert "1 of the 3 autotune configs that tuned may use (b)" in gap
    run_cases(search, case_at(tuning={"tuned": ("b",)}))
    counts = {"configs": 4, "pruned": 1, "discarded": 1, "checked": 2}
    assert search.coverage.summary()["autotune"] == {"tuned": counts}
    assert not list(search.coverage.configs.gaps())
