"""The passes that a failure goes through, whatever its size."""

import pytest

from diffcheck.faults import Kind
from diffcheck.triage import passes
from diffcheck.triage.passes import Pass, Stage, investigate
from tests.fakes import (
    CRASHES,
    HANGS,
    LARGE,
    RAISES,
    WRONG,
    Outcome,
    case_at,
    fake_executor,
    fake_search,
    inquiry_into,
    operator_of,
    run_cases,
)


def noting(ran, name, stage=Stage.EXPLAIN, **fields):
    return Pass(stage, lambda inquiry: ran.append(name), **fields)


def hinting(hint):
    return Pass(Stage.EXPLAIN, lambda inquiry: inquiry.finding.hints.append(hint), is_a_cause=True)


def investigated(monkeypatch, table, *stages, n=1):
    monkeypatch.setattr(passes, "PASSES", table)
    inquiry = inquiry_into(fake_executor(lambda: RAISES), case_at(1, n))
    return investigate(inquiry, *stages or Stage)


def finding_of(decide, case, **options):
    search, _ = fake_search(decide, stop_at_first=True, **options)
    run_cases(search, case)
    (finding,) = search.triage.to_report(False)
    return finding


def test_only_the_passes_of_the_stages_asked_for_run(monkeypatch):
    ran = []
    table = [noting(ran, stage, stage) for stage in Stage]
    investigated(monkeypatch, table, Stage.NARROW, Stage.EXPLAIN)
    assert ran == [Stage.NARROW, Stage.EXPLAIN]


def test_a_pass_runs_only_for_the_kind_that_the_finding_has_by_then(monkeypatch):
    ran = []
    both = [noting(ran, kind, kinds=[kind]) for kind in (Kind.EXCEPTION, Kind.CRASH)]
    renaming = Pass(Stage.EXPLAIN, lambda inquiry: setattr(inquiry.finding, "kind", Kind.CRASH))
    investigated(monkeypatch, [*both, renaming, *both])
    assert ran == [Kind.EXCEPTION, Kind.CRASH]


def test_the_first_cause_that_fits_rules_out_later_causes_but_no_other_pass(monkeypatch):
    ran = []
    finding = investigated(monkeypatch, [hinting("first"), hinting("second"), noting(ran, "other")])
    assert (finding.hints, ran) == (["first"], ["other"])


def test_a_failure_that_is_explained_is_still_shrunk_but_gets_no_further_cause(monkeypatch):
    ran = []
    explaining = Pass(Stage.SHRINK, lambda inquiry: setattr(inquiry, "is_explained", True))
    investigated(monkeypatch, [explaining, noting(ran, "shrink", Stage.SHRINK), noting(ran, "why")])
    assert ran == ["shrink"]


def test_a_large_failure_gets_only_the_passes_that_it_can_afford(monkeypatch):
    ran = []
    table = [noting(ran, "dear"), noting(ran, "cheap", large_too=True)]
    investigated(monkeypatch, table, n=LARGE)
    assert ran == ["cheap"]


def test_a_new_row_of_the_passes_adds_to_what_a_search_reports(monkeypatch):
    monkeypatch.setattr(passes, "PASSES", (*passes.PASSES, hinting("a new cause")))
    assert finding_of(lambda n: n > 40 and WRONG, case_at(3, 50)).hints == ["a new cause"]


def test_a_failure_is_shrunk_and_says_which_size_passes():
    finding = finding_of(lambda n: n > 40 and WRONG, case_at(3, 90))
    assert finding.original.case.sizes == {"m": 3, "n": 90}
    assert (finding.shrunk.case.sizes, finding.minimal) == ({"m": 1, "n": 41}, True)
    assert (finding.kind, finding.depends) == (Kind.VALUE, ["passes at n=40"])


def test_shrinking_does_not_slip_to_a_failure_of_another_kind():
    finding = finding_of(lambda n: RAISES if n > 40 else CRASHES, case_at(3, 90))
    assert (finding.kind, finding.shrunk.case.sizes["n"]) == (Kind.EXCEPTION, 41)


def test_a_result_that_a_lookalike_gives_is_named_by_its_docstring():
    operator = operator_of()

    @operator.lookalike
    def shifted(x):
        """it adds a bias"""
        return 2 * x + WRONG.error

    assert finding_of(lambda: WRONG, case_at(2, 3), operator=operator).hints == ["it adds a bias"]


def test_an_error_that_is_barely_past_the_tolerance_is_magnified():
    def decide(x):
        return Outcome(error=1.0 if abs(x).max() > 5 else 0.2)

    finding = finding_of(decide, case_at(), tolerance=(0.0, 0.05))
    assert finding.original.fault.ratio < 10 <= finding.fault.ratio


def stray_read(case, before):
    return Outcome(error=500.0 if case.poison == "zero" else 1000.0)


@pytest.mark.parametrize(
    ("fails", "kind"),
    [
        (lambda case, before: WRONG, Kind.VALUE),
        (lambda case, before: Outcome(error=float("nan")), Kind.NON_FINITE),
        (lambda case, before: RAISES, Kind.EXCEPTION),
        (lambda case, before: HANGS, Kind.TIMEOUT),
        (stray_read, Kind.OUT_OF_BOUNDS),
        (lambda case, before: before and WRONG, Kind.STATEFUL),
    ],
    ids=lambda value: value if isinstance(value, Kind) else "",
)
@pytest.mark.parametrize("least", [41, LARGE])
def test_a_large_failure_gets_the_kind_that_a_small_one_gets(fails, kind, least):
    search, _ = fake_search(lambda case, n, before: n >= least and fails(case, before))
    run_cases(search, case_at(), case_at(1, least + 3))
    (finding,) = search.triage.faults
    assert (finding.kind, finding.shrunk.case.sizes["n"]) == (kind, least)


@pytest.mark.parametrize("n", [41, LARGE])
def test_a_failure_that_never_comes_back_is_flaky_at_any_size(n):
    outcomes = iter([WRONG])
    finding = finding_of(lambda: next(outcomes, None), case_at(1, n))
    assert (finding.kind, finding.flaky, finding.depends) == (Kind.NONDETERMINISTIC, True, [])


@pytest.mark.parametrize("n", [300, 8 * LARGE])
def test_an_interruption_keeps_the_smallest_failure_so_far(n):
    failed = []

    def decide(n):
        if failed and failed[-1] < failed[0]:
            raise KeyboardInterrupt
        failed.extend([n] * (n > 40))
        return n > 40 and RAISES

    search, _ = fake_search(decide)
    with pytest.raises(KeyboardInterrupt):
        run_cases(search, case_at(1, n))
    (finding,) = search.triage.to_report(False)
    assert (finding.shrunk.case.sizes["n"], finding.minimal) == (failed[-1], False)
