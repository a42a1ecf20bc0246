"""What becomes of a test whose time ends early. No clock decides when."""

import time
from unittest import mock

import pytest

from diffcheck.adopt.facts import Basis, Facts
from diffcheck.adopt.function import Function
from diffcheck.adopt.search import Search
from diffcheck.adopt.stop import Unsearchable
from diffcheck.faults import Fault, Kind
from diffcheck.run.deadline import OutOfBudget
from diffcheck.settings import Settings
from diffcheck.vary.variation import Ending, Trial
from tests.adopt.runs import project_with, search

FUNCTION = Function("test_it", "test_own.py", {"8": {"n": 8}, "9": {"n": 9}}, None)


def probed(first, then=OutOfBudget):
    """The worker answers once."""
    own = Search(mock.Mock(**{"ask.side_effect": [first, then]}), FUNCTION, Settings())
    own.probe()
    return own


def compared(ending, **parts):
    return Trial(ending, evidence=Facts({Basis.REFERENCE}, passed_as_written=True), **parts)


@pytest.mark.parametrize("then", [OutOfBudget, Unsearchable("starts processes")])
def test_a_fault_in_the_first_case_is_kept_if_it_cannot_be_shrunk(then):
    (finding,) = probed(
        compared(Ending.FAILED, fault=Fault(Kind.VALUE, "wrong")), then
    ).walk.findings
    assert (finding.trial.fault.message, finding.minimal) == ("wrong", False)


def test_a_first_case_that_passes_counts():
    walk = probed(compared(Ending.PASSED, work=100)).walk
    assert walk.out_of_time and len(walk.with_ending(Ending.PASSED)) == 1


def test_a_test_that_has_compared_nothing_so_far_runs_as_it_always_did():
    with pytest.raises(Unsearchable, match="shows no kernel"):
        probed(
            Trial(Ending.UNJUDGED, "it compared nothing", evidence=Facts(passed_as_written=True))
        )


@pytest.mark.parametrize(("total_ends", "cutoff"), [(100, 15), (7, 7)])
def test_a_case_may_overrun_its_tests_share_but_not_the_total(monkeypatch, total_ends, cutoff):
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)
    client = mock.Mock(**{"ask.side_effect": OutOfBudget})
    with pytest.raises(OutOfBudget):
        Search(client, FUNCTION, Settings(deadline=5, total_ends=total_ends)).probe()
    assert client.ask.call_args.args[2] == cutoff


@pytest.mark.slow
def test_a_test_with_no_time_at_all_does_not_let_a_merge_through(tmp_path):
    project = project_with(tmp_path, "sums")
    project.write("test_other.py", "import torch\ndef test_plain(): assert torch.ones(1).ndim\n")
    run = search(project, "--diffcheck-total-seconds=0.001")
    assert run.outcomes == {"test_sum": "FAILED", "test_plain": "PASSED"}
    assert run.results["test_sum"]["status"] == "inconclusive"
    assert "INCONCLUSIVE test_sums.py::test_sum: it got too little of" in run.printed
