"""Fills Triton's disk cache from idle cores, ahead of the cases that will need it."""

import contextlib
import dataclasses
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from ..errors import DiffcheckError
from ..generate.case import Case, Tuning
from ..generate.turns import in_turns
from ..model import Executor
from ..run.cores import own_cores
from ..run.guarded_call import Call
from ..run.replicas import Replica
from .calls import describe_call
from .loaded import LoadedKernel

MOST_COMPILING = 12  # workers
_FEWEST_CALLS = 4
_PATIENCE = 30.0  # seconds in which no call has been begun, after which a kernel may have hung


def compile_ahead(
    executor: Executor, loaded: LoadedKernel, batches: Sequence[tuple[Case, list[Tuning]]]
) -> None:
    """It only saves time. Whatever goes wrong here will happen again when the case has its turn."""
    count = min(own_cores() - 1, MOST_COMPILING)
    is_alone = not executor.isolated or loaded.sanitizer or count < 2
    if is_alone or executor.kernel.device == "cpu":
        return
    # Each worker would hold a copy of a large case.
    rows = (
        _calls(executor, *each) for each in batches if not executor.domain.is_large(each[0].sizes)
    )
    # In turns, as calls on one case would all compile its other kernels at once.
    calls = deque(in_turns(*rows))
    if len(calls) < _FEWEST_CALLS or not (replicas := loaded.runner.replicas(count)):
        return

    def work(replica: Replica) -> bool:
        with contextlib.suppress(IndexError):  # there is none left
            while replica.compile_for(calls.popleft()):
                pass
            return False
        return True

    with ThreadPoolExecutor(len(replicas)) as pool:
        futures, left, is_sound = [pool.submit(work, replica) for replica in replicas], -1, False
        try:
            while left != len(calls):
                left = len(calls)
                if not wait(futures, _PATIENCE).not_done:
                    is_sound = all(not f.exception() and f.result() for f in futures)
                    break
        finally:
            calls.clear()
            if not is_sound:
                loaded.runner.stop_replicas()


def _calls(executor: Executor, case: Case, tunings: list[Tuning]) -> list[Call]:
    try:
        case = executor.operator.completed(case)
        is_shaped = executor.kernel.takes_out
        expectation = executor.oracle.expect(case, executor.contract) if is_shaped else None
    except DiffcheckError:
        return []
    return [
        describe_call(executor, dataclasses.replace(case, tuning=t), expectation) for t in tunings
    ]
