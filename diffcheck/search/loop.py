"""The one search loop. `check`, the pytest plugin and the command line are fronts to it."""

import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import threadpoolctl

from ..declare.implementation import Implementation
from ..declare.known import Known
from ..errors import DiffcheckError, SpecError
from ..execution.runner import Unavailable
from ..execution.worker import keep_freed_memory
from ..faults import WRONG_NUMBERS, Kind
from ..inputs.case import Case
from ..inputs.expansion import build_case
from ..inputs.recipe import Recipe
from ..inputs.sources import Plan
from ..oracle.expectation import require_faithful
from ..reporting.wording import contract_text
from ..results import Result, Status
from ..settings import BUDGETS, Settings
from ..storage.case_file import Saved
from ..storage.past_cases import past_cases
from .coverage import Coverage
from .explanation import explain
from .investigation import Finding, Investigation
from .trial import Attempt, Trial
from .write_up import write_up

Progress = Callable[[str], None]

_REPEAT_EVERY = 8  # on a CPU; on a GPU, where races live and calls are cheap, every case repeats
_FEWEST_SHAPES = 12
_SANITIZED_CASES = 24
_KNOWN_SHRINK_SECONDS = 3.0
_LEAST_EVIDENCE = 10  # passes in a known region before it is called stale


def search(
    implementation: Implementation,
    dtype: str,
    settings: Settings,
    progress: Progress = lambda text: None,
    only: Sequence[Saved] | None = None,
) -> Result:
    """Checks one implementation at one dtype, on `only` those cases if any are given."""
    names = implementation.operator.name, implementation.name, implementation.backend
    result = Result(*names, implementation.device, dtype, seed=settings.seed)
    started = time.monotonic()
    keep_freed_memory()
    try:
        # The oracle's products are small, and idle BLAS threads would spin against the kernel.
        with _thread_pools().limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
            for sanitizer in settings.sanitize or [None]:
                if _Search(implementation, settings, progress, result, sanitizer).run(only):
                    break
    except Unavailable as reason:
        result.status, result.reason = Status.SKIPPED, str(reason)
    except DiffcheckError as error:
        result.status, result.reason = Status.ERROR, str(error)
    except KeyboardInterrupt:
        result.interrupted = True
        if not result.failures:
            result.status, result.reason = Status.INCONCLUSIVE, "interrupted"
    result.seconds = round(time.monotonic() - started, 3)
    return result


@functools.cache
def _thread_pools() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController()


class _Search:
    def __init__(
        self,
        implementation: Implementation,
        settings: Settings,
        progress: Progress,
        result: Result,
        sanitizer: str | None,
    ) -> None:
        self._implementation, self._settings = implementation, settings
        self._progress, self._result = progress, result
        self._sanitizer, self._started = sanitizer, time.monotonic()
        progress("loading")
        self._trial = Trial(implementation, result.dtype, settings.in_process, sanitizer)
        self._coverage = Coverage(implementation.domain)
        self._worst: Finding | None = None
        self._imprecision: Finding | None = None
        self._overflow: Finding | None = None  # an infinity that the imprecision leads to
        self._reproduced: dict[Known, Finding] = {}
        self._passes_within = dict.fromkeys(implementation.known, 0)

    def run(self, only: Sequence[Saved] | None) -> bool:
        """Returns whether a sanitizer has named the fault, so that no further one need run."""
        settings = self._settings
        deadline = time.monotonic() + (settings.seconds or np.inf)
        try:
            for source, recipe, build in self._cases(only):
                if self._coverage.examples and time.monotonic() > deadline:
                    break
                self._try(source, recipe, build)
                if self._worst is not None:
                    break
                bound = f" of {settings.examples}" if settings.examples else ""
                self._progress(f"{self._coverage.examples}{bound} cases")
        finally:
            self._conclude()
        return self._worst is not None and self._worst.fault.cause == self._sanitizer

    def _cases(
        self, only: Sequence[Saved] | None
    ) -> Iterator[tuple[str, Recipe | None, Callable[[], Case]]]:
        declared, settings, dtype = self._implementation, self._settings, self._result.dtype
        per_shape = declared.adapter.cases_per_shape
        examples = settings.examples or BUDGETS["default"]
        per_shape = max(min(per_shape, examples // _FEWEST_SHAPES), 1)
        plan = Plan(declared.domain, dtype, settings.seed, per_shape)
        saved = past_cases(declared, dtype, settings, self._result.notes) if only is None else only
        for entry in saved:
            if (
                entry.kind == Kind.TIMEOUT
            ):  # let it be a warm call that hangs, under the short limit
                self._trial.attempt(build_case(declared.domain, dtype, next(plan(1))[1]))
            if entry.primers:
                self._trial.runner.stop()
            for case in (*entry.primers, entry.case):
                yield "saved", None, functools.partial(dataclasses.replace, case)
        if only is not None:
            return
        recipes = plan(examples, endless=settings.examples is None)
        if settings.sanitize:
            recipes = plan.sweep_only(min(examples, _SANITIZED_CASES))
        for source, recipe in itertools.islice(recipes, settings.examples):
            yield source, recipe, functools.partial(build_case, declared.domain, dtype, recipe)

    def _try(self, source: str, recipe: Recipe | None, build: Callable[[], Case]) -> None:
        case, declared = build(), self._implementation
        if not declared.operator.accepts(case):
            self._coverage.invalid += 1
            return
        regions = self._regions(case)
        if any(known in self._reproduced for known in regions):
            self._coverage.in_known_region += 1
            return
        often = declared.deterministic or declared.device != "cpu" or source == "saved"
        repeats = 3 if often else 2 if self._coverage.examples % _REPEAT_EVERY == 1 else 1
        # Once an imprecision is on record, the search is for what it does not explain.
        loosening = self._imprecision.loosening if self._imprecision else None
        try:
            attempt = self._trial.attempt(
                case, loosening.contract if loosening else None, repeats=repeats
            )
        except SpecError:
            if 0 in case.sizes.values() and source != "saved":
                return  # the spec has no answer for empty input, so nor need the kernel
            raise
        self._coverage.add(source, recipe, attempt)
        if attempt.fault is None:
            for known in regions:
                self._passes_within[known] += attempt.passed
            if loosening and attempt.passed and not regions and self._overflow is None:
                self._look_for_overflow(attempt)
        elif self._result.failures and attempt.fault.cause != self._sanitizer:
            return  # an earlier tool's turn has reported what shows without a tool
        elif regions:
            self._confirm_known(attempt, regions)
        else:
            self._pursue(attempt)
        self._trial.earlier.append(build)

    def _regions(self, case: Case) -> list[Known]:
        declared = self._implementation
        return [known for known in declared.known if known.covers(case, declared.operator.starred)]

    def _confirm_known(self, attempt: Attempt, regions: list[Known]) -> None:
        def stays(case: Case) -> bool:
            # In a further region, that one's fault could take this one's place.
            now = self._regions(case)
            return regions[0] in now and set(now) <= set(regions)

        trial, seconds = self._trial, min(_KNOWN_SHRINK_SECONDS, self._settings.shrink_seconds)
        inquiry = Investigation(trial, attempt, trial.contract, stays, seconds, self._progress)
        self._reproduced[regions[0]] = inquiry.run([])

    def _look_for_overflow(self, attempt: Attempt) -> None:
        """A looser contract leaves an overflow unjudged, but its user should hear of one."""
        pairs = zip(attempt.expectation.outputs, attempt.outputs, strict=True)
        if any((np.isfinite(e.value) & ~np.isfinite(got)).any() for e, got in pairs):
            strict = self._trial.attempt(attempt.case)
            if strict.fault is not None and strict.fault.kind == Kind.NON_FINITE:
                self._pursue(strict, as_overflow=True)

    def _pursue(self, attempt: Attempt, as_overflow: bool = False) -> None:
        trial, contract = self._trial, attempt.expectation.contract
        if attempt.fault is not None and attempt.fault.kind in (*WRONG_NUMBERS, Kind.SHAPE):
            require_faithful(trial.operator, attempt.case, attempt.expectation)
        if self._result.first_failure_seconds is None:
            self._result.first_failure_seconds = round(time.monotonic() - self._started, 3)

        def outside_known(case: Case) -> bool:
            return not self._regions(case)

        seconds = self._settings.shrink_seconds
        inquiry = Investigation(trial, attempt, contract, outside_known, seconds, self._progress)
        try:
            explain(trial, inquiry.run(list(trial.earlier)))
        finally:
            if inquiry.finding.kind == Kind.PRECISION:
                self._imprecision = inquiry.finding
            elif as_overflow:
                self._overflow = inquiry.finding
            else:
                self._worst = inquiry.finding

    def _conclude(self) -> None:
        result, coverage = self._result, self._coverage
        worst, imprecision = self._worst, self._imprecision
        findings = [finding for finding in (worst, imprecision, self._overflow) if finding]
        if worst and imprecision and _is_within(worst.shrunk.case, imprecision.shrunk.case):
            findings = [worst]  # where the worse fault is already at work, rounding need not be
        result.failures[:0] = [
            write_up(self._trial, finding, self._settings, result.notes) for finding in findings
        ]
        result.known = [
            write_up(self._trial, finding, self._settings, result.notes, known.reason)
            for known, finding in self._reproduced.items()
        ]
        for known, passes in self._passes_within.items():
            if known not in self._reproduced and passes >= _LEAST_EVIDENCE and not result.failures:
                result.notes.append(
                    f"a known failure no longer reproduces: {known.reason} "
                    f"(all {passes} cases in its region passed)"
                )
        result.examples += coverage.examples
        result.coverage = coverage.summary()
        result.contract = contract_text(self._trial.contract)
        result.notes += self._trial.notes
        if self._trial.contract.tolerance is not None:
            result.notes.append(f"judged by {result.contract}, not by the derived bound")
        result.notes = list(dict.fromkeys(result.notes))
        if result.failures or result.known:
            result.status = Status.FAILED if result.failures else Status.KNOWN
        elif reason := coverage.why_inconclusive():
            result.status, result.reason = Status.INCONCLUSIVE, reason


def _is_within(small: Case, large: Case) -> bool:
    return all(size <= large.sizes.get(axis, 1) for axis, size in small.sizes.items())
