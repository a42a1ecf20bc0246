"""Passes a large case in a further autotune config, if that gives the bits that have passed.

The worker keeps those on its device and compares there, so no result is copied or judged again.
"""

import weakref
from dataclasses import replace
from typing import Any

from ..generate.case import Case
from ..model import Executor, Verdict
from ..oracle.contract import Contract
from ..run.guarded_call import Keeping, Outcome
from .calls import needs_expectation


class KeptResults:
    def __init__(self) -> None:
        self._passed: Verdict | None = None  # without its arrays, which may take gigabytes
        self._arrays: list[weakref.ref[Any]] = []

    def order_for(self, executor: Executor, case: Case, contract: Contract) -> Keeping:
        """For a case's first call."""
        kernel, passed, arrays = executor.kernel, self._passed, [each() for each in self._arrays]
        is_shaped = needs_expectation(executor)
        if is_shaped or kernel.deterministic or not executor.domain.is_large(case.sizes):
            self._passed = None
            return "drop"
        if passed is None or passed.case.sizes != case.sizes or any(x is None for x in arrays):
            self._passed = None
            return "replace"
        # Thinned copies of the case come between its configs.
        has_them = all(a is b for a, b in zip(arrays, case.arrays.values(), strict=True))
        is_same = has_them and passed.contract == contract and _rest(passed.case) == _rest(case)
        return "compare" if is_same else "leave"

    def note(self, verdict: Verdict) -> None:
        """Of the case whose results have replaced the kept ones."""
        if verdict.passed and verdict.launches and verdict.expectation.screened is not None:
            case = replace(verdict.case, arguments=verdict.case.scalars)
            expectation = replace(verdict.expectation, case=case)
            self._passed = replace(verdict, case=case, expectation=expectation)
            self._arrays = list(map(weakref.ref, verdict.case.arrays.values()))

    def verdict_on(self, case: Case, outcome: Outcome) -> Verdict:
        assert self._passed is not None
        expectation = replace(self._passed.expectation, case=case)
        seen: dict[str, Any] = {"launches": outcome.launches, "binaries": outcome.binaries}
        return Verdict(
            case, expectation, self._passed.outputs, trace=outcome.trace, is_as_kept=True, **seen
        )


def _rest(case: Case) -> str:
    return repr((case.scalars, case.layouts, case.config, case.poison))
