"""A case that waits for its compiler lets others run, and is not lost."""

import threading

from diffcheck.vary.explore import explore
from diffcheck.vary.variation import Ending, Trial
from tests.vary.fakes import parameters_of
from tests.vary.test_explore import SIZES, started


def explored_with_waits(outcome):
    walk, run = started(parameters_of(SIZES), outcome)
    asked = []

    def run_or_wait(variation):
        asked.append(str(variation))
        is_first = asked.count(asked[-1]) == 1
        return Trial(Ending.UNJUDGED, is_waiting=True) if is_first else run(variation)

    walk.run_or_wait, before = run_or_wait, set(threading.enumerate())
    explore(walk)
    for thread in set(threading.enumerate()) - before:
        thread.join()
    return walk, asked


def test_others_run_meanwhile_and_a_wait_is_no_case():
    walk, asked = explored_with_waits(lambda **_: False)
    assert asked[0] != asked[1] and asked[0] in walk.trials
    assert len(walk.with_ending(Ending.PASSED)) == len(walk.trials) >= 100


def test_a_fault_is_found_and_shrunk_as_without_waits():
    walk, _ = explored_with_waits(lambda d, **_: d > 100)
    assert walk.parameters.values(walk.findings[0].variation)["d"] == 101
