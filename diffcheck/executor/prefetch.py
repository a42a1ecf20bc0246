"""Gets coming cases ready: their arrays and expectations, and the binaries that they need.

The kernel's own worker still gets every call, in order, and the search judges every result.
"""

import contextlib
import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from ..generate import watchdog
from ..generate.arguments import Sizes
from ..generate.case import Case
from ..generate.domain import Domain
from ..generate.expansion import build_case
from ..generate.recipe import Recipe
from ..limits import CASES_AHEAD
from ..model import Executor, Prefetch, Step
from ..oracle.contract import Contract
from ..oracle.expectation import Expectation
from ..run.cores import own_cores
from ..run.helpers import Helper
from .caller import Caller
from .expectations import Expectations
from .loaded import LoadedKernel

_MOST_HELPERS = 3
_ALONE = 20  # cases before any is started: many a fault has shown by then
_QUESTIONS = 24  # that each helper has in hand
_PATIENCE = 3  # seconds, after which the helpers are given up
_COMPILED_AHEAD = 128  # cases, as only some of them need a new binary
_MOST_ELEMENTS = 2**25  # of all the cases that have been built

_Answer = tuple[Case, Expectation | None]


@dataclass
class _Coming:
    step: Step
    helper: Helper | None = None
    case: Case | None = None
    expectation: Expectation | None = None
    is_prepared: bool = False
    is_scouted: bool = False


class Lookahead(Prefetch):
    def __init__(
        self,
        executor: Executor,
        loaded: LoadedKernel,
        expectations: Expectations,
        caller: Caller,
        domain: Domain,
    ) -> None:
        self._executor, self._compiling, self._domain = executor, loaded.compiling, domain
        self._expectations, self._caller = expectations, caller
        self._is_remote = executor.oracle.is_remote
        # With a remote oracle both workers need a core, and a helper only builds cases.
        idle = min(own_cores() - 3, 2) if self._is_remote else own_cores() - 1
        self._idle = 0 if loaded.sanitizer or not executor.isolated else max(idle, 0)
        self._begins_early = _gains_by_beginning_early(executor)
        self._helpers: list[Helper] = []
        self._most_prepared = CASES_AHEAD
        self._count = self._turns = 0  # of the cases that have been drawn, and run

    def over(
        self, steps: Iterable[Step], is_sure_to_run: Callable[[Case], bool]
    ) -> Iterator[tuple[Step, Case]]:
        window, left = deque[_Coming](), iter(steps)
        try:
            while self._fill(window, left, 1):
                coming = window.popleft()
                case, self._turns = self._case(coming), self._turns + 1
                self._caller.following = lambda: self._following(window, left, is_sure_to_run)
                if expectation := coming.expectation:
                    self._expectations.keep(expectation)
                    self._look_ahead(window, left, expectation.contract)
                else:
                    self._expectations.meanwhile = functools.partial(
                        self._look_ahead, window, left, now=coming
                    )
                yield coming.step, case
        finally:
            self._expectations.meanwhile = lambda contract: None
            self._caller.following = lambda: None

    def _following(
        self, window: deque[_Coming], left: Iterator[Step], is_sure_to_run: Callable[[Case], bool]
    ) -> tuple[Case, int] | None:
        if not (self._begins_early and self._turns > _ALONE and self._fill(window, left, 1)):
            return None
        step = window[0].step
        if self._domain.is_large(_sizes(step)) or not is_sure_to_run(case := self._case(window[0])):
            return None
        return case, step.repeats

    def close(self) -> None:
        self._stop_helpers()
        self._most_prepared, self._begins_early = 2, False

    def _stop_helpers(self) -> None:
        for helper in self._helpers:
            helper.stop()
        self._helpers, self._idle = [], 0

    def _look_ahead(
        self,
        window: deque[_Coming],
        left: Iterator[Step],
        contract: Contract,
        now: _Coming | None = None,
    ) -> None:
        # At first only a few, as many a fault shows at once.
        prepared = min(1 + self._turns // 4, self._most_prepared) if self._is_remote else 0
        scouted = _COMPILED_AHEAD if self._compiling.is_needed else 0
        if self._is_remote and now:
            self._prepare(now, contract)
        self._fill(window, left, max(prepared, scouted, _QUESTIONS * len(self._helpers)))
        elements = 0
        for place, coming in enumerate(itertools.islice(window, max(prepared, scouted))):
            if coming.case is None and self._domain.is_large(_sizes(coming.step)):
                break  # it needs the memory, and the oracle's worker, to itself
            if place < prepared:
                self._prepare(coming, contract)
            if scouted and not coming.is_scouted:
                coming.is_scouted = True
                self._compiling.ahead_of(self._executor, self._case(coming))
            if (elements := elements + self._case(coming).elements) > _MOST_ELEMENTS:
                break

    def _prepare(self, coming: _Coming, contract: Contract) -> None:
        if not coming.is_prepared:
            coming.is_prepared = True
            self._expectations.prepare(self._executor.oracle, self._case(coming), contract)

    def _fill(self, window: deque[_Coming], left: Iterator[Step], length: int) -> bool:
        """Returns whether any case is left."""
        if self._idle and not self._helpers and self._count >= _ALONE:
            with contextlib.suppress(OSError):  # no memory or no process to spare
                for _ in range(min(self._idle, _MOST_HELPERS)):
                    self._helpers.append(Helper(self._work))
        for step in itertools.islice(left, max(length - len(window), 0)):
            self._count += 1
            helper = min(self._helpers, key=lambda helper: helper.busy, default=None)
            window.append(_Coming(step, helper if helper and helper.ask(step.recipe) else None))
        return bool(window)

    def _case(self, coming: _Coming) -> Case:
        """For each in the order of the window, as a helper answers in that order."""
        if coming.case is None:
            coming.case, coming.expectation = self._answer(coming) or (coming.step.build(), None)
        return coming.case

    def _answer(self, coming: _Coming) -> _Answer | None:
        if coming.helper is not None and coming.helper in self._helpers:
            with contextlib.suppress(EOFError, TimeoutError):
                return coming.helper.answer(_PATIENCE)
            self._stop_helpers()
        return None

    def _work(self, recipe: Recipe) -> _Answer | None:
        """In a helper. It must not ask the oracle's worker whether a broadcast case is valid."""
        executor = self._executor
        watchdog.announce = lambda what, seconds: None
        may_ask = self._is_remote and "broadcast" in recipe.layouts.values()
        if may_ask or executor.domain.is_large(recipe.signature.sizes):
            return None
        case = build_case(self._domain, executor.contract.dtype, recipe)
        if self._is_remote or not executor.operator.accepts(case):
            return case, None
        expectation = executor.oracle.expect(case, executor.contract)
        return expectation.case, expectation


def _gains_by_beginning_early(executor: Executor) -> bool:
    """On a CPU the kernel would only take a core from the oracle."""
    return executor.kernel.device != "cpu"


def _sizes(step: Step) -> Sizes:
    assert step.recipe is not None
    return step.recipe.signature.sizes
