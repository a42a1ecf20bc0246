"""What a case that passed may still show: a swallowed NaN, an overflow, an allowance in use."""

import dataclasses

import numpy as np

from ..faults import Kind
from ..oracle.contract import OWN_TIES, Contract
from ..oracle.expectation import expect
from ..oracle.judge import judge
from .trial import Attempt, Trial

_NAN_LOOKS = 3


class SecondLooks:
    def __init__(self, trial: Trial, is_searching: bool) -> None:
        self._trial, self._nan_looks = trial, _NAN_LOOKS
        # Until it is seen to be needed: the contract without what it allows.
        contract = trial.contract
        strictest = dataclasses.replace(contract, allow=contract.allow & {OWN_TIES}, scoped=())
        allows = is_searching and contract != strictest and not contract.tolerance
        self._unallowed = strictest if allows else None

    def is_plain(self, attempt: Attempt) -> bool:
        """Whether a pass leads to nothing further, so that its arrays are not needed."""
        leads_on = attempt.expectation.arithmetic.rounds
        return not (leads_on or self._may_swallow_nan(attempt) or self._needs_allowance(attempt))

    def note_swallowed_nan(self, attempt: Attempt) -> None:
        if self._may_swallow_nan(attempt):
            self._nan_looks -= 1
            strict = dataclasses.replace(attempt.expectation.contract, strict=True)
            if self._fails_under(strict, attempt):
                self._nan_looks = 0
                self._trial.notes.append(
                    'it gives a number where the spec gives NaN, which nonfinite="strict" forbids'
                )

    def is_first_to_need_an_allowance(self, attempt: Attempt) -> bool:
        """Such a case may owe that to a mistake."""
        if is_needed := self._needs_allowance(attempt):
            self._unallowed = None
        return is_needed

    def overflow(self, attempt: Attempt) -> Attempt | None:
        """A narrow accumulator leaves an overflow unjudged, but its user should hear of one."""
        pairs = zip(attempt.expectation.outputs, attempt.outputs, strict=True)
        if not any((np.isfinite(e.value) & ~np.isfinite(got)).any() for e, got in pairs):
            return None
        strict = self._trial.attempt(attempt.case)
        return strict if strict.fault and strict.fault.kind == Kind.NON_FINITE else None

    def _may_swallow_nan(self, attempt: Attempt) -> bool:
        pairs = zip(attempt.expectation.outputs, attempt.outputs, strict=True)
        return bool(self._nan_looks and not attempt.expectation.contract.strict) and any(
            (nan := np.isnan(e.value)).any() and not np.isnan(got[nan]).all() for e, got in pairs
        )

    def _needs_allowance(self, attempt: Attempt) -> bool:
        return self._unallowed is not None and self._fails_under(self._unallowed, attempt)

    def _fails_under(self, contract: Contract, attempt: Attempt) -> bool:
        operator, case = self._trial.operator, attempt.case
        return judge(operator, case, expect(operator, case, contract), attempt.outputs) is not None
