"""Gets coming cases ready: their expectations on other cores, and the binaries that they need.

The kernel's own worker still gets every call, in order, and the search judges every result.
"""

import contextlib
import functools
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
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
from .expectations import Expectations
from .loaded import LoadedKernel

_MOST_HELPERS = 3
_ALONE = 20  # cases before any is started: many a fault has shown by then
_QUESTIONS = 24  # that each helper has in hand
_PATIENCE = 3  # seconds, after which the helpers are given up
_COMPILED_AHEAD = 128  # cases, as only some of them need a new binary
_LONG = 4096
_MOST_ELEMENTS = 2**25  # of all the cases that have been built


@dataclass
class _Coming:
    step: Step
    helper: Helper | None = None
    is_built: bool = False
    is_prepared: bool = False
    is_scouted: bool = False

    @functools.cached_property
    def case(self) -> Case:
        self.is_built = True
        return self.step.build()


class Lookahead(Prefetch):
    def __init__(
        self, executor: Executor, loaded: LoadedKernel, expectations: Expectations, domain: Domain
    ) -> None:
        self._executor, self._compiling, self._domain = executor, loaded.compiling, domain
        self._expectations = expectations
        self._is_remote = executor.oracle.is_remote
        is_alone = self._is_remote or loaded.sanitizer or not executor.isolated
        self._idle = 0 if is_alone else own_cores() - 1
        self._helpers: list[Helper] = []
        self._most_prepared = CASES_AHEAD
        self._planned: Iterable[Step] = ()
        self._count = 0

    def over(self, steps: Iterable[Step]) -> Iterator[tuple[Step, Case]]:
        window, left = deque[_Coming](), iter(steps)
        try:
            while self._fill(window, left, 1):
                coming = window.popleft()
                if expectation := self._answer(coming):
                    self._expectations.keep(expectation)
                    self._look_ahead(window, left, expectation.contract)
                    yield coming.step, expectation.case
                else:
                    self._expectations.meanwhile = functools.partial(
                        self._look_ahead, window, left, now=coming
                    )
                    yield coming.step, coming.case
        finally:
            self._expectations.meanwhile = lambda contract: None

    def foresee(self, steps: Iterable[Step]) -> None:
        self._planned = steps

    def _compile_the_longest(self) -> None:
        """A block as long as a long row takes seconds to compile, so those cannot wait."""
        planned, self._planned = self._planned, ()
        lengths = ((max(_sizes(step).values(), default=0), step) for step in planned)
        long = sorted((pair for pair in lengths if pair[0] > _LONG), key=lambda pair: -pair[0])
        for _, step in long:
            if not self._domain.is_large(_sizes(step)):
                self._compiling.ahead_of(self._executor, step.build())

    def close(self) -> None:
        for helper in self._helpers:
            helper.stop()
        self._helpers, self._idle, self._most_prepared = [], 0, 2

    def _look_ahead(
        self,
        window: deque[_Coming],
        left: Iterator[Step],
        contract: Contract,
        now: _Coming | None = None,
    ) -> None:
        # At first only a few, as many a fault shows at once.
        prepared = min(1 + self._count // 4, self._most_prepared) if self._is_remote else 0
        scouted = _COMPILED_AHEAD if self._compiling.is_needed else 0
        if self._is_remote and now:
            self._prepare(now, contract)
        if scouted:
            self._compile_the_longest()
        self._fill(window, left, max(prepared, scouted, _QUESTIONS * len(self._helpers)))
        elements = 0
        for place, coming in enumerate(itertools.islice(window, max(prepared, scouted))):
            if not coming.is_built and self._domain.is_large(_sizes(coming.step)):
                break  # it needs the memory, and the oracle's worker, to itself
            if place < prepared:
                self._prepare(coming, contract)
            if scouted and not coming.is_scouted:
                coming.is_scouted = True
                self._compiling.ahead_of(self._executor, coming.case)
            if (elements := elements + coming.case.elements) > _MOST_ELEMENTS:
                break

    def _prepare(self, coming: _Coming, contract: Contract) -> None:
        if not coming.is_prepared:
            coming.is_prepared = True
            self._expectations.prepare(self._executor.oracle, coming.case, contract)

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

    def _answer(self, coming: _Coming) -> Expectation | None:
        if coming.helper is not None and coming.helper in self._helpers:
            with contextlib.suppress(EOFError, TimeoutError):
                return coming.helper.answer(_PATIENCE)
            self.close()
        return None

    def _work(self, recipe: Recipe) -> Expectation | None:
        """In a helper."""
        executor = self._executor
        watchdog.announce = lambda what, seconds: None
        if executor.domain.is_large(recipe.signature.sizes):
            return None
        case = build_case(self._domain, executor.contract.dtype, recipe)
        accepts = executor.operator.accepts(case)
        return executor.oracle.expect(case, executor.contract) if accepts else None


def _sizes(step: Step) -> Sizes:
    assert step.recipe is not None
    return step.recipe.signature.sizes
