"""Where an executor gets each case's expectation: from what was kept, the screen or the oracle."""

import time
from collections.abc import Callable

from ..generate.case import Case
from ..oracle.contract import Contract
from ..oracle.expectation import Expectation
from ..oracle.oracle import Oracle
from .screen import Screen


class Expectations:
    def __init__(self, device: str) -> None:
        self._kept: Expectation | None = None
        self.screen = Screen(device != "cpu")
        # Gets later cases ready, while the kernel and the oracle's worker are busy with this one.
        self.meanwhile: Callable[[Contract], None] = lambda contract: None
        self.seconds = 0.0  # that the last one took

    def keep(self, expectation: Expectation) -> None:
        """The same arguments may come again, to be confirmed or in another config."""
        self.screen.learn(expectation)
        is_whole = expectation.outputs and expectation.screened is None
        self._kept = expectation if is_whole and not expectation.is_plain else None

    def prepare(self, oracle: Oracle, case: Case, contract: Contract) -> None:
        oracle.prepare(case, contract, oracle.screens and self.screen.is_worth_trying(contract))

    def get(self, oracle: Oracle, case: Case, contract: Contract) -> Expectation:
        kept, self._kept = self._kept, None
        if kept and kept.case.arguments is case.arguments and kept.contract == contract:
            return kept
        del kept  # it would add to the peak
        meanwhile, self.meanwhile = self.meanwhile, lambda contract: None
        meanwhile(contract)
        own = oracle.prepared_plain(case)
        if own is not None and (plain := self.screen.expectation(case, contract, own)):
            return plain
        started = time.monotonic()
        expectation = oracle.expect(case, contract)
        self.seconds = time.monotonic() - started
        return expectation
