"""Wraps an oracle so that it takes cases of any size."""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ...errors import OutsideDomain
from ...generate.arguments import Sizes
from ...generate.case import Case
from ...generate.domain import Domain
from ...generate.ordinary import ordinary_scalars
from ...generate.watchdog import patient
from ..contract import Contract
from ..expectation import Expectation, Judgement, Positions, Standalone
from ..judge import malformed
from ..oracle import Oracle
from .examination import Examination
from .memory_budget import MemoryBudget
from .separability import Separability

_COST_IN_TIME = 2**24  # that a spec gets `spec_seconds` for


class Screened(Oracle):
    """Of a large case it expects the plain result, and its judgement holds only excerpts."""

    def __init__(
        self, inner: Oracle, domain: Domain, device: str, free_on_device: Callable[[], float]
    ) -> None:
        super().__init__(inner.operator)
        self._inner, self._domain, self.is_remote = inner, domain, inner.is_remote
        self.screens = inner.screens
        self._memory = MemoryBudget(inner, domain, device, free_on_device)
        self._learned: dict[str, Separability] = {}
        self._examinations = weakref.WeakKeyDictionary[Expectation, Examination]()
        self._in_full = weakref.WeakKeyDictionary[Expectation, Callable[[], Standalone]]()
        self._found_wrong = weakref.WeakSet[Case]()

    def expect(
        self, case: Case, contract: Contract, positions: Positions | None = None
    ) -> Expectation:
        is_large = self._domain.is_large(case.sizes)
        separability = self.separability(case.sizes, case, contract) if is_large else None
        if separability is None or separability.expectation is None:
            return self._inner.expect(case, contract)
        examination = Examination(self._inner, self._domain, separability, self._memory, case)
        with self._working_on(case):
            expectation = examination.plain_expectation()
        self._examinations[expectation] = examination
        return expectation

    def judge(
        self, expectation: Expectation, outputs: Sequence[np.ndarray], provisional: bool = False
    ) -> Judgement:
        if expectation not in self._examinations:
            return self._inner.judge(expectation, outputs, provisional)
        if fault := malformed(expectation, outputs):
            return Judgement(fault, self.abridged(expectation), [])
        return self._examined(expectation, outputs)

    def abridged(self, expectation: Expectation) -> Expectation:
        """For a call that gave nothing to judge: small enough to keep, and with tolerances."""
        is_large = expectation in self._examinations
        return self._examined(expectation, None).expectation if is_large else expectation

    def standalone(self, expectation: Expectation, outputs: Sequence[np.ndarray]) -> Standalone:
        in_full = self._in_full.get(expectation)
        return in_full() if in_full else self._inner.standalone(expectation, outputs)

    def vouch(self, expectation: Expectation) -> None:
        if expectation.screened is None:  # the part in which a fault lies has been vouched for
            self._inner.vouch(expectation)

    def prepare(self, case: Case, contract: Contract, plain: bool) -> None:
        if not self._domain.is_large(case.sizes):
            self._inner.prepare(case, contract, plain)

    def prepared_plain(self, case: Case) -> list[np.ndarray] | None:
        return self._inner.prepared_plain(case)

    def separability(self, sizes: Sizes, like: Case | None, contract: Contract) -> Separability:
        """`like` gives the scalars."""
        key = repr((dict(sizes), ordinary_scalars(self._domain, sizes, like), contract))
        if key not in self._learned:
            self._learned[key] = Separability(self._inner, self._domain, contract, sizes, like)
        return self._learned[key]

    def shortage(self, sizes: Sizes, like: Case | None, contract: Contract) -> str | None:
        """Says what memory is lacking for such a case at this moment, if any is."""
        if not self._domain.is_large(sizes):
            return None
        return self._memory.shortage(self.separability(sizes, like, contract), sizes)

    def _examined(self, plain: Expectation, outputs: Sequence[np.ndarray] | None) -> Judgement:
        with self._working_on(plain.case):
            is_wary = plain.case not in self._found_wrong
            judgement, in_full = self._examinations[plain].judged(outputs, is_wary)
        self._in_full[judgement.expectation] = in_full
        if judgement.fault:
            self._found_wrong.add(plain.case)
        return judgement

    @contextlib.contextmanager
    def _working_on(self, case: Case) -> Iterator[None]:
        self._memory.measure()
        try:
            with patient(self._domain.cost(case.sizes) / _COST_IN_TIME):
                yield
        except MemoryError:
            raise OutsideDomain("memory ran out") from None
        self._memory.measure()  # which makes room for the kernel
