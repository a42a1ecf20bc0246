"""The example, and the cases that were saved or pinned."""

import numpy as np
import pytest

from diffcheck.errors import UsageError
from diffcheck.faults import Kind
from diffcheck.model.events import Note
from diffcheck.oracle.screened import memory_budget
from diffcheck.phases import PHASES, given
from diffcheck.store import case_file
from diffcheck.store.case_file import Saved
from tests.fakes import LARGE, RAISES, REFUSES, case_at, cases_in, fake_search, of_type, sources_in


def test_the_example_runs_in_the_dtype_of_the_search_and_its_first_config():
    example = [np.array([[1.0, 2.5]])]
    search, events = fake_search(example=example, config={"block": [32, 64]})
    given.example(search)
    (case,) = cases_in(events, "example")
    assert (case.arguments["x"].dtype, case.config) == (np.float32, {"block": 32})
    assert case.arguments["x"].tolist() == [[1.0, 2.5]]


def test_a_replay_runs_its_cases_in_order_and_nothing_else():
    cases = [case_at(1, 4), case_at(1, 2)]
    options = {"example": case_at(), "at": [{"n": 8}], "dims": {"n": [1, 2, 4, 8]}}
    search, _ = fake_search(given=list(map(Saved, cases)), **options)
    assert search.run_phases(PHASES)
    assert [case.sizes for case in search.executor.calls] == [case.sizes for case in cases]
    assert not search.coverage.unmet


def test_a_replay_ends_at_its_first_fault():
    saved = [Saved(case_at(1, n)) for n in (2, 50, 3)]
    search, events = fake_search(lambda n: n > 40 and RAISES, given=saved)
    assert not search.run_phases(PHASES)
    assert [case.sizes["n"] for case in cases_in(events)] == [2, 50]


def test_a_case_with_primers_runs_after_them_alone_in_a_fresh_worker():
    saved = [Saved(case_at(1, 1)), Saved(case_at(1, 4), [case_at(1, 2), case_at(1, 3)])]
    search, _ = fake_search(given=saved)
    given.saved(search)
    assert [case.sizes["n"] for case in search.executor.since_restart] == [2, 3, 4]


def test_a_saved_timeout_follows_a_small_call_that_is_not_counted():
    search, events = fake_search(given=[Saved(case_at(1, 9), kind=Kind.TIMEOUT)])
    given.saved(search)
    assert [case.sizes["n"] for case in search.executor.calls] == [1, 9]
    assert sources_in(events) == ["saved"]


def test_a_pin_that_is_refused_or_outside_the_domain_is_named(tmp_path):
    (tmp_path / "double").mkdir()
    for name, n in [("fine", 2), ("refused", 3), ("outside", 9)]:
        content = case_file.encode(Saved(case_at(1, n)), {})
        (tmp_path / "double" / f"{name}.npz").write_bytes(content)
    options = {"cases": str(tmp_path), "dims": {"n": range(1, 5)}}
    search, events = fake_search(lambda n: n == 3 and REFUSES, **options)
    given.saved(search)
    assert [case.sizes["n"] for case in cases_in(events)] == [2, 3]
    assert search.coverage.refused_pins == {"refused.npz": REFUSES.refusal}
    (note,) = of_type(events, Note)
    assert note.text.startswith("the pinned case outside.npz was not replayed")


def test_an_example_that_does_not_fit_in_memory_is_refused_before_it_runs(monkeypatch):
    monkeypatch.setattr(memory_budget, "free_host_memory", lambda: 1000)
    search, _ = fake_search(example=case_at(1, LARGE))
    with pytest.raises(UsageError, match=f"the example or case at m=1, n={LARGE} does not fit"):
        given.example(search)
    assert not search.executor.calls
