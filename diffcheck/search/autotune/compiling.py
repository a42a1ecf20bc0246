"""Fills Triton's disk cache from idle cores, ahead of the cases that will need it."""

import contextlib
import dataclasses
import itertools
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from ...errors import DiffcheckError
from ...execution.cores import own_cores
from ...execution.guarded_call import Call
from ...execution.twins import Twin
from ...faults import Kind
from ...inputs.case import Case, Tuning
from ...oracle.expectation import expect
from ...settings import Settings
from ..trial import Trial

_MOST_WORKERS = 12
_FEWEST_CALLS = 4
_PATIENCE = 30.0  # seconds in which no call has been begun, after which a kernel may have hung
_LARGEST = 2**24  # input elements, which each worker would hold


def compile_ahead(
    trial: Trial, settings: Settings, batches: Sequence[tuple[Case, list[Tuning]]]
) -> None:
    """It only saves time. Whatever goes wrong here will happen again when the case has its turn."""
    count = min(own_cores() - 1, _MOST_WORKERS)
    is_alone = settings.in_process or settings.sanitize or count < 2
    if is_alone or trial.implementation.device == "cpu":
        return
    rows = (_calls(trial, case, tunings) for case, tunings in batches if case.elements <= _LARGEST)
    # In turns, as calls on one case would all compile its other kernels at once.
    calls = deque(filter(None, itertools.chain.from_iterable(itertools.zip_longest(*rows))))
    if len(calls) < _FEWEST_CALLS or not (twins := trial.runner.twins(count)):
        return

    def work(twin: Twin) -> bool:
        with contextlib.suppress(IndexError):  # there is none left
            while True:
                fault = twin.run(calls.popleft()).fault
                if fault and fault.kind == Kind.CRASH:
                    return False
        return True

    with ThreadPoolExecutor(len(twins)) as pool:
        futures, left, is_sound = [pool.submit(work, twin) for twin in twins], -1, False
        try:
            while left != len(calls):
                left = len(calls)
                if not wait(futures, _PATIENCE).not_done:
                    is_sound = all(not f.exception() and f.result() for f in futures)
                    break
        finally:
            calls.clear()
            if not is_sound:
                trial.runner.stop_twins()


def _calls(trial: Trial, case: Case, tunings: list[Tuning]) -> list[Call]:
    try:
        case = trial.operator.completed(case)
        is_shaped = trial.implementation.takes_out
        expectation = expect(trial.operator, case, trial.contract) if is_shaped else None
    except DiffcheckError:
        return []
    return [trial.describe_call(dataclasses.replace(case, tuning=t), expectation) for t in tunings]
