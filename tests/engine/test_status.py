"""The status that follows from what was found, what was judged, and what ended the check."""

import pytest

from diffcheck.engine.status import decide, is_earned
from diffcheck.errors import DiffcheckError
from diffcheck.model.events import LearnedLimits, OutOfTime, Unjudged
from diffcheck.results import Result, Status
from diffcheck.run.runner import Unavailable
from tests.fakes import INVALID, REFUSES, case_at, fake_search, run_cases


def result_with(**fields):
    return Result("double", "kernel", "numpy", "cpu", "float32", **fields)


def coverage_of(sizes, outcome=lambda: None, value=None, **options):
    search, _ = fake_search(outcome, **options)
    run_cases(search, *(case_at(1, n, value=value) for n in sizes))
    return search.coverage


def doubt_of(coverage, **fields):
    result = decide(result_with(**fields), [coverage])
    assert (result.status == Status.INCONCLUSIVE) == (result.reason is not None)
    return result.reason


@pytest.mark.parametrize(
    ("sizes", "stopped_by", "status", "reason"),
    [
        ([1], None, Status.PASSED, None),
        ([], None, Status.INCONCLUSIVE, "no case was run"),
        ([1], KeyboardInterrupt(), Status.INCONCLUSIVE, "interrupted"),
        ([], Unavailable("no device"), Status.SKIPPED, "no device"),
        ([1], Unavailable("no device"), Status.ERROR, "no device"),
        ([1], DiffcheckError("a broken spec"), Status.ERROR, "a broken spec"),
    ],
)
def test_what_ended_a_check_that_found_nothing_decides_it(sizes, stopped_by, status, reason):
    result = decide(result_with(), [coverage_of(sizes)], stopped_by)
    assert (result.status, result.reason) == (status, reason)


def test_a_failure_outlasts_an_error_and_an_interruption():
    erred = decide(result_with(failures=[object()]), [], DiffcheckError("a broken spec"))
    assert (erred.status, erred.notes) == (Status.FAILED, ["the check ended early: a broken spec"])
    stopped = decide(result_with(failures=[object()]), [], KeyboardInterrupt())
    assert (stopped.status, stopped.interrupted, stopped.notes) == (Status.FAILED, True, [])


@pytest.mark.parametrize(
    ("outcome", "words"), [(REFUSES, "refused 3 of 5 cases"), (INVALID, "3 of 5 cases broke")]
)
def test_half_of_the_cases_may_go_unjudged_but_no_more(outcome, words):
    assert doubt_of(coverage_of(range(1, 5), lambda n: n > 2 and outcome)) is None
    coverage = coverage_of(range(1, 6), lambda n: n > 2 and outcome)
    assert words in doubt_of(coverage)
    assert not is_earned(coverage)


def test_refusals_that_taught_the_kernels_limits_are_not_held_against_it():
    coverage = coverage_of(range(1, 9), lambda n: n > 2 and REFUSES)
    coverage.add(LearnedLimits(["it refuses n above 2"]))
    assert doubt_of(coverage) is None


@pytest.mark.parametrize(
    ("count", "doubt"), [(19, "time ran out at 19 judged cases; a pass needs 20"), (20, None)]
)
def test_a_search_that_time_ends_needs_twenty_judged_cases(count, doubt):
    coverage = coverage_of([1] * count)
    coverage.add(OutOfTime(1.0))
    assert doubt_of(coverage) == doubt


def test_results_that_are_all_zero_earn_no_pass_but_in_a_replay():
    coverage = coverage_of([1, 2], value=0.0)
    assert "all zeros would have passed" in doubt_of(coverage)
    assert decide(result_with(), [coverage], searched=False).status == Status.PASSED


def test_a_listed_size_that_was_not_judged_is_named_with_its_own_reason():
    coverage = coverage_of([1, 1, 2], lambda n: n == 2 and REFUSES, dims={"n": [1, 2, 3]})
    assert doubt_of(coverage).startswith("nothing was judged at n=2: the kernel refused it")


def test_only_the_first_few_of_many_missing_sizes_are_named():
    coverage = coverage_of([1], dims={"n": [1, 2, 3, 4, 5, 6, 7]})
    assert "at n=2, n=3, n=4, n=5 and 2 more: " in doubt_of(coverage)


def test_a_known_failure_excuses_an_empty_search_but_no_required_size():
    coverage = coverage_of([])
    assert decide(result_with(known=[object()]), [coverage]).status == Status.KNOWN
    coverage.add(Unjudged({"n": 9}, "it no longer fits"))
    assert doubt_of(coverage, known=[object()]) == "nothing was judged at n=9: it no longer fits"


def test_the_turn_of_each_sanitizer_has_to_earn_the_pass():
    result = decide(result_with(), [coverage_of([1]), coverage_of([1], lambda: REFUSES)])
    assert result.status == Status.INCONCLUSIVE
