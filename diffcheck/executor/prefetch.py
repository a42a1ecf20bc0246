"""Has idle cores work out coming expectations, and compile for coming cases.

The kernel's own worker still gets every call, in order, and the search judges every result.
"""

import contextlib
import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

from ..generate import watchdog
from ..generate.case import Case
from ..generate.domain import Domain
from ..generate.expansion import build_case
from ..generate.recipe import Recipe
from ..model import Executor, Prefetch, Step
from ..oracle.expectation import Expectation
from ..run.cores import own_cores
from ..run.helpers import Helper
from ..run.limits import COMPILE_SECONDS
from ..run.replicas import Replica
from .calls import describe_call
from .compiling import MOST_COMPILING
from .expectations import Expectations
from .loaded import LoadedKernel

_MOST_EXPECTING = 3  # helpers
_ALONE = 20  # cases before any is started: many a fault has shown by then
_QUESTIONS = 24  # that each helper has in hand
_PATIENCE, _COMPILING_PATIENCE = 3, 20  # seconds, after which the helpers are given up


class IdleCores(Prefetch):
    def __init__(
        self, executor: Executor, loaded: LoadedKernel, expectations: Expectations, domain: Domain
    ) -> None:
        self._executor, self._loaded, self._domain = executor, loaded, domain
        self._expectations = expectations
        self._idle = own_cores() - 1 if executor.isolated and not loaded.sanitizer else 0
        self._helpers: list[Helper] = []
        self._replicas: Sequence[Replica] = ()
        self._count = 0

    def over(self, steps: Iterable[Step]) -> Iterator[tuple[Step, Case]]:
        answers = self._answers(iter(steps))
        if self._executor.oracle.is_remote:
            yield from self._with_upcoming(step for step, _ in answers)
            return
        for step, expectation in answers:
            if expectation:
                self._expectations.keep(expectation)
            yield step, expectation.case if expectation else step.build()

    def close(self) -> None:
        if self._replicas and any(helper.busy for helper in self._helpers):
            self._loaded.runner.stop_replicas()  # they may be in the middle of a message
        for helper in self._helpers:
            helper.stop()
        self._helpers, self._replicas, self._idle = [], (), 0

    def _with_upcoming(self, steps: Iterator[Step]) -> Iterator[tuple[Step, Case]]:
        """Lets the oracle's worker start on each case while the one before is being judged."""
        pairs = ((step, functools.cache(step.build)) for step in steps)
        try:
            for now, after in itertools.pairwise(itertools.chain(pairs, [None])):
                assert now is not None
                self._expectations.upcoming = after[1] if after else None
                yield now[0], now[1]()
        finally:
            self._expectations.upcoming = None

    def _answers(self, steps: Iterator[Step]) -> Iterator[tuple[Step, Expectation | None]]:
        window: deque[tuple[Step, Helper | None]] = deque()
        while True:
            self._start()
            room = max(_QUESTIONS * len(self._helpers), 1) - len(window)
            for step in itertools.islice(steps, max(room, 0)):
                self._count += 1
                helper = min(self._helpers, key=lambda helper: helper.busy, default=None)
                window.append((step, helper if helper and helper.ask(step.recipe) else None))
            if not window:
                return
            step, helper = window.popleft()
            yield step, self._answer(helper) if helper in self._helpers else None

    def _answer(self, helper: Helper) -> Expectation | None:
        """A long compilation is waited for, as the kernel's own worker would have to repeat it."""
        patience = left = _COMPILING_PATIENCE if self._replicas else _PATIENCE
        with contextlib.suppress(EOFError):
            for _ in range(int(COMPILE_SECONDS)):
                with contextlib.suppress(TimeoutError):
                    return helper.answer(1)
                left = patience if any(r.runs_a_compiler() for r in self._replicas) else left - 1
                if not left:
                    break
        self.close()
        return None

    def _start(self) -> None:
        executor = self._executor
        # Triton builds a kernel for each pattern of sizes and strides, and keeps it on disk.
        is_triton = executor.constants.has_triton or self._loaded.launches_triton
        compiles = is_triton and executor.kernel.device != "cpu" and self._idle > 1
        if self._helpers or not self._idle or (self._count < _ALONE and not compiles):
            return
        if compiles:
            self._replicas = self._loaded.runner.replicas(min(self._idle, MOST_COMPILING))
        alone = 0 if executor.oracle.is_remote else min(self._idle, _MOST_EXPECTING)
        replicas: Sequence[Replica | None] = self._replicas
        with contextlib.suppress(OSError):  # no memory or no process to spare
            for replica in replicas or [None] * alone:
                work: Callable[[Recipe], object] = functools.partial(self._work, replica)
                self._helpers.append(Helper(work))

    def _work(self, replica: Replica | None, recipe: Recipe) -> Expectation | None:
        """In a helper."""
        executor, expectation = self._executor, None
        watchdog.announce = lambda what, seconds: None
        if executor.domain.is_large(recipe.signature.sizes):
            return None
        case = build_case(self._domain, executor.contract.dtype, recipe)
        if not executor.oracle.is_remote:
            if not executor.operator.accepts(case):
                return None
            expectation = executor.oracle.expect(case, executor.contract)
        if replica is not None:
            replica.compile_for(describe_call(executor, case, expectation))
        return expectation
