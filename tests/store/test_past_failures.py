"""Past failures are kept in a Hypothesis example database, and tried first."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.database import DirectoryBasedExampleDatabase

import diffcheck
from diffcheck.declare.implementation import Implementation
from diffcheck.store import case_file
from diffcheck.store.past_failures import PastFailures
from tests.kernels import check, softmax


def saved(n):
    x = np.random.default_rng(n).standard_normal((1, n), np.float32)
    return case_file.Saved(diffcheck.Case("softmax", "float32", {"batch": 1, "n": n}, {"x": x}))


def widths(past):
    return [case_file.decode(each, "it").case.sizes["n"] for each in past.contents()]


def test_one_key_holds_many_faults_of_one_kind_and_each_once(tmp_path):
    past = PastFailures(Implementation("softmax", softmax, {}), "float32", tmp_path)
    for n in (90, 10, 50, 10):
        past.add(saved(n))
    assert widths(past) == [10, 50, 90]
    database = DirectoryBasedExampleDatabase(tmp_path / "failures")
    (key,) = database.fetch(b".hypothesis-keys")
    assert len(list(database.fetch(key))) == 3


def test_those_of_the_last_check_and_the_smallest_of_the_rest_are_kept(tmp_path):
    for one_check in (range(20, 480, 20), (600, 620, 640)):
        past = PastFailures(Implementation("softmax", softmax, {}), "float32", tmp_path)
        for n in one_check:
            past.add(saved(n))
    assert widths(past) == [*range(20, 440, 20), 600, 620, 640]


def test_a_damaged_one_gets_a_note_and_the_check_goes_on(tmp_path):
    options = {"state_dir": tmp_path, "name": "k", "in_process": True}
    assert check("softmax", lambda x: -softmax(x), **options).failures
    for file in (tmp_path / "failures").glob("*/*"):
        file.write_bytes(file.read_bytes()[:100])
    (result,) = check("softmax", lambda x: softmax(x), state_dir=tmp_path, name="k").results
    assert result.status == "passed" and "was not replayed" in result.notes[0]


def test_a_value_that_hypothesis_drew_from_a_large_strategy_is_tried_again(tmp_path):
    scaled = diffcheck.operator(x="n", factor=st.just(1.0))(lambda x, factor: x * factor)
    options = {"params": {"factor": st.floats(1, 2)}, "state_dir": tmp_path, "in_process": True}
    seen = []

    def kernel(x, factor):
        seen.append(factor)
        return x * factor + (1.7 < factor < 1.72)

    (failure,) = check(scaled, kernel, examples=400, stop_at_first=True, **options).failures
    seen.clear()
    assert check(scaled, kernel, examples=5, seed=1, stop_at_first=True, **options).failures
    assert seen[0] == failure.case.arguments["factor"]
