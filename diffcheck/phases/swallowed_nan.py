"""Notes a kernel that gives a number where the spec gives NaN, which by default is no failure."""

import dataclasses

import numpy as np

from ..engine.search import FollowUp, Search
from ..model import Executor, Step, Verdict
from ..model.events import Note
from ..oracle.contract import Contract

_SWALLOWS = 'it gives a number where the spec gives NaN, which nonfinite="strict" forbids'


class SwallowedNan(FollowUp):
    _looks = 3  # each evaluates the spec again

    def after(self, search: Search, step: Step, verdict: Verdict) -> None:
        pairs = zip(verdict.expectation.outputs, verdict.outputs, strict=True)
        if not self._looks or verdict.contract.strict:
            return
        if any(
            (nan := np.isnan(e.value)).any() and not np.isnan(got[nan]).all() for e, got in pairs
        ):
            self._looks -= 1
            strict = dataclasses.replace(verdict.contract, strict=True)
            if fails_under(search.executor, strict, verdict):
                self._looks = 0
                search.emit(Note(_SWALLOWS))


def fails_under(executor: Executor, contract: Contract, verdict: Verdict) -> bool:
    expectation = executor.oracle.expect(verdict.case, contract)
    return executor.oracle.judge(expectation, verdict.outputs).fault is not None
