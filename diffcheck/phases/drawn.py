"""Runs the drawn cases, within the count or the time that the settings give."""

import contextlib
import functools
import itertools
import math
import time

from ..engine.search import Search
from ..engine.status import has_enough_cases
from ..generate.case import Case
from ..generate.choices import derive_seed
from ..generate.expansion import build_case
from ..generate.recipe import Recipe
from ..generate.sources import LISTED_TURNS, Plan
from ..model import Prefetch, Step, Verdict
from ..model.events import LearnedLimits, OutOfTime
from ..settings import BUDGETS
from . import sources
from .after_a_pass import Probes
from .autotune import ConfigSweep
from .stated_limits import StatedLimits, refuses_often

SOURCES = (
    sources.opening,
    sources.near_constants,
    sources.feedback,
    sources.closing,
    sources.random_cases,  # it fills the count, so it stays last
)
_UNDER_A_SANITIZER = (sources.short_sweep,)

_REPEAT_EVERY = 8  # on a CPU; on a GPU, where races live and calls are cheap, every case repeats
_FEWEST_SHAPES = 12
_FEWEST_CASES = 5  # the first is the smallest of all, on which nearly anything is right
_TRACED = 19  # cases, after which code that has shown no choice is no longer traced
# Of a share of a time budget, what is left to the later phases. Large cases are costly.
_RESERVE, _RESERVE_FOR_SIZES, _MOST_RESERVE = 0.15, 0.4, 0.6


class _OutOfTime(Exception):
    pass


class _ShareIsSpent(Exception):
    pass


class _RefusesOften(Exception):
    pass


def drawn(search: Search) -> None:
    _Drawn(search).run()


class _Drawn:
    def __init__(self, search: Search) -> None:
        self._search, self._settings = search, search.settings
        self._kernel, self._dtype = search.executor.kernel, search.executor.contract.dtype
        self._examples = max(self._settings.examples or BUDGETS["default"], _FEWEST_CASES)
        self._configs = ConfigSweep(search, self._run)
        self._prefetch = Prefetch()
        self._count, self._deadline = 0, math.inf
        self._started, self._cases_before = time.monotonic(), search.coverage.examples
        self._is_closing = False
        self._may_learn_limits = not search.is_recheck

    def run(self) -> None:
        try:
            try:
                self._run_all()
            except _RefusesOften:
                self._learn_limits()
                self._run_all()
        except _OutOfTime:
            self._search.emit(OutOfTime(self._settings.seconds or 0))
        except _ShareIsSpent:
            self._search.emit(OutOfTime(time.monotonic() - self._started, of_total=True))
            self._is_closing, self._may_learn_limits = True, False
            with contextlib.suppress(_OutOfTime, _ShareIsSpent):
                self._run_listed()  # a pass needs them

    def _run_all(self) -> None:
        settings, search = self._settings, self._search
        # They come last, as the sources meet most of them anyway. A time limit may never get there.
        if settings.seconds:
            self._run_listed()
        self._prefetch = search.executor.prefetch(search.domain)
        with contextlib.closing(self._prefetch):
            self._run_sources(settings.seed)
            for turn in itertools.count(1):
                if settings.examples is not None or settings.sanitize:
                    break
                self._run_sources(derive_seed(settings.seed, turn))
        if not settings.seconds:
            self._run_listed()

    def _plan(self, seed: int) -> Plan:
        per_shape = min(self._kernel.adapter.cases_per_shape, self._examples // _FEWEST_SHAPES)
        return Plan(self._search.domain, self._dtype, seed, max(per_shape, 1))

    def _run_sources(self, seed: int) -> None:
        left = self._examples
        drawing = sources.Drawing(self._search, self._plan(seed), left)
        due = _UNDER_A_SANITIZER if self._settings.sanitize else SOURCES
        for source in due:
            with contextlib.closing(source(drawing)) as batches:
                for batch in batches:
                    left -= self._run_batch(itertools.islice(batch, left))
                    if not left:
                        return

    def _run_batch(self, batch: sources.Batch) -> int:
        """Returns how many count. How many cases feedback needs depends on the kernel's code."""
        count, steps = 0, itertools.starmap(self._step, batch)
        for step, case in self._prefetch.over(steps, self._is_sure_to_run):
            count += step.source != "feedback"
            self._configs.retune(self._run(step, case))
        # Between batches, when the helpers have no use for the workers that compile.
        self._configs.run_new(with_edges=True)
        return count

    def _is_sure_to_run(self, case: Case) -> bool:
        triage = self._search.triage
        return not (triage.known.around(case) or triage.passes_over(case, self._search.is_recheck))

    def _run_listed(self) -> None:
        """Cases for whatever the declaration lists and no case has been judged at."""
        coverage, plan = self._search.coverage, self._plan(self._settings.seed)
        for turn in range(LISTED_TURNS):
            for item in list(coverage.unmet):
                # After the first turn each goes alone, as another may be why it was not judged.
                wanted = [item, *(coverage.unmet if turn == 0 else ())]
                if item in coverage.unmet and (recipe := plan.having(wanted, turn)):
                    self._run(self._step("listed", recipe))

    def _step(self, source: str, recipe: Recipe) -> Step:
        self._count += 1
        is_often = self._kernel.deterministic or self._kernel.device != "cpu"
        repeats = 3 if is_often else 2 if self._count % _REPEAT_EVERY == 2 else 1
        build = functools.partial(build_case, self._search.domain, self._dtype, recipe)
        return Step(source, build, recipe, repeats)

    def _run(self, step: Step, case: Case | None = None) -> Verdict | None:
        search, coverage = self._search, self._search.coverage
        if time.monotonic() > self._deadline:
            raise _OutOfTime
        if self._has_spent_its_share():
            raise _ShareIsSpent
        verdict = search.run(step, case)
        # The clock starts after the first call, which may have compiled the kernel.
        self._deadline = min(
            self._deadline, time.monotonic() + (self._settings.seconds or math.inf)
        )
        if search.has_failed or search.triage.contract:  # what runs next depends on the finding
            self._prefetch.close()
        if self._may_learn_limits and refuses_often(coverage):
            raise _RefusesOften
        may_stop_tracing = not (search.is_recheck or search.executor.constants.gpu_kernels)
        if coverage.examples == _TRACED and may_stop_tracing:
            search.executor = search.executor.using(traces=not coverage.paths.is_straight)
        return verdict

    def _has_spent_its_share(self) -> bool:
        """It stops early for the later phases' sake, unless that would leave it with no verdict."""
        search, deadline = self._search, self._settings.deadline
        if deadline is None:
            return False
        now, problem = time.monotonic(), search.executor.problem
        if self._is_closing or not (search.is_recheck or has_enough_cases(search.coverage)):
            return now >= self._settings.cutoff
        share = deadline - self._started
        reserve = share * (_RESERVE_FOR_SIZES if problem.sizes_at else _RESERVE)
        if problem.example is not None and not search.triage.count:
            probes = Probes(search).count * (len(search.domain.operator.guesses) + 1)
            cases = max(search.coverage.examples - self._cases_before, 1)
            reserve += probes * (now - self._started) / cases
        return now >= deadline - min(reserve, _MOST_RESERVE * share)

    def _learn_limits(self) -> None:
        search, self._may_learn_limits = self._search, False

        def refusal(recipe: Recipe) -> str | None:
            verdict = search.run(self._step("limits", recipe))
            return verdict.refusal if verdict and not verdict.invalid else None

        limits = StatedLimits(search.domain, refusal)
        search.domain = limits.narrowed()
        if limits.found:
            search.emit(LearnedLimits(limits.found))
