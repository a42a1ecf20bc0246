"""Keeps the expectation that is likely to be asked for next."""

import time
from collections.abc import Callable

from ..generate.case import Case
from ..oracle.contract import Contract
from ..oracle.expectation import Expectation
from ..oracle.oracle import Oracle


class Expectations:
    def __init__(self) -> None:
        self._kept: Expectation | None = None
        self.upcoming: Callable[[], Case] | None = None  # for the oracle to start on
        self.seconds = 0.0  # that the last one took

    def keep(self, expectation: Expectation) -> None:
        """The same arguments may come again, to be confirmed or in another config."""
        is_whole = expectation.outputs and expectation.screened is None
        self._kept = expectation if is_whole else None

    def get(self, oracle: Oracle, case: Case, contract: Contract) -> Expectation:
        kept, self._kept = self._kept, None
        if kept and kept.case.arguments is case.arguments and kept.contract == contract:
            return kept
        del kept  # it would add to the peak
        upcoming, self.upcoming = self.upcoming and self.upcoming(), None
        started = time.monotonic()
        expectation = oracle.expect(case, contract)
        self.seconds = time.monotonic() - started
        if upcoming:
            oracle.prepare(upcoming, contract)
        return expectation
