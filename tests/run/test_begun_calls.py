"""A call that is begun early keeps its own outcome, whatever comes between."""

import os

import numpy as np
import pytest

from diffcheck.backends import get_backend
from diffcheck.backends.adapter import Adapter
from diffcheck.faults import Kind
from diffcheck.run.guarded_call import Call
from diffcheck.run.starting import started

SEEN = []


def counting(x):
    """Its input, and how many calls its process has had."""
    SEEN.append(x[0])
    if x[0] == -1:
        os.abort()
    if x[0] == -2:
        x[0] = 0
    return np.array([x[0], len(SEEN)])


def call(number):
    return Call({"x": np.array([number], float)}, {}, {}, "nan", None, False, {}, ())


def limit():
    return 60


def result(outcome):
    return outcome.outputs[0].tolist()


@pytest.fixture
def runner():
    runner = started(counting, None, Adapter(get_backend("numpy")), "cpu", [], {})
    yield runner
    runner.stop()


def test_another_call_waits_for_it_and_neither_is_made_twice(runner):
    wait = runner.begin(call(7), limit)
    assert result(runner.run(call(8), limit)) == [8, 2]
    assert result(wait(lambda: None)) == [7, 1]


@pytest.mark.parametrize(("number", "kind"), [(-1, Kind.CRASH), (-2, Kind.INPUT_MUTATED)])
def test_after_its_fault_another_call_gets_a_fresh_worker(runner, number, kind):
    wait = runner.begin(call(number), limit)
    assert result(runner.run(call(8), limit)) == [8, 1]
    assert wait(lambda: None).fault.kind == kind


def test_a_restart_leaves_it_to_be_made_again(runner):
    wait = runner.begin(call(7), limit)
    runner.stop()
    assert result(runner.run(call(8), limit)) == [8, 1]
    assert wait(lambda: None) is None
