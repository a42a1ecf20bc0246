"""The one search loop. `check`, the pytest plugin and the command line are fronts to it."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Sequence

import numpy as np
import threadpoolctl

from ..declare import ledger
from ..declare.binding import as_called
from ..declare.implementation import Implementation
from ..declare.pending import UNKNOWN_DTYPE
from ..errors import DiffcheckError, SpecError, unforeseen
from ..execution.runner import Unavailable
from ..execution.worker import keep_freed_memory
from ..faults import WRONG_NUMBERS, Kind
from ..inputs.case import Case
from ..inputs.listed import listed_in
from ..inputs.recipe import Recipe
from ..inputs.watchdog import watched
from ..oracle.contract import OWN_TIES, Contract
from ..oracle.expectation import expect, require_faithful
from ..oracle.judge import judge
from ..reporting.wording import contract_text
from ..results import Result
from ..settings import Settings
from ..storage.case_file import Saved
from .coverage import Coverage
from .explanation import explain
from .investigation import Finding, Investigation
from .known_regions import KnownRegions
from .magnifying import LongSums, beyond
from .production import Production
from .quantising import CodeEdges
from .rounding import advice
from .schedule import Schedule, Step
from .stated_limits import StatedLimits
from .trial import Attempt, Trial
from .verdict import decide
from .write_up import write_up

Progress = Callable[[str], None]

_REPEAT_EVERY = 8  # on a CPU; on a GPU, where races live and calls are cheap, every case repeats
_NAN_LOOKS = 3
_REFUSALS, _REFUSED_SHARE = 4, 0.1  # from which a kernel's limits are worth learning


def search(
    implementation: Implementation,
    dtype: str,
    settings: Settings,
    progress: Progress = lambda text: None,
    only: Sequence[Saved] | None = None,
) -> Result:
    """Checks one implementation at one dtype, on `only` those cases if any are given."""
    result = unstarted(implementation, dtype, settings.seed)
    started = time.monotonic()
    keep_freed_memory()
    coverages: list[Coverage] = []
    stopped_by: BaseException | None = None
    try:
        with (
            # The oracle's products are small, and idle BLAS threads would spin against the kernel.
            _thread_pools().limit(limits=1, user_api="blas"),
            np.errstate(all="ignore"),
            watched(math.inf if settings.in_process else settings.spec_seconds),
        ):
            ledger.tick(implementation)
            progress("loading")
            implementation = as_called(implementation).resolved(settings)
            result.backend, result.device = implementation.backend, implementation.device
            result.dtype = implementation.dtypes[0] if dtype == UNKNOWN_DTYPE else dtype
            result.declaration = implementation.operator.declaration
            for sanitizer in settings.sanitize or [None]:
                turn = _Search(implementation, settings, progress, result, sanitizer, only)
                coverages.append(turn.coverage)
                if turn.run():
                    break
    except (Unavailable, DiffcheckError, KeyboardInterrupt) as error:
        stopped_by = error
    except Exception as error:  # it must not pass for a wrong kernel, nor cost the other checks
        stopped_by = DiffcheckError(unforeseen(error))
    result.seconds = round(time.monotonic() - started, 3)
    return decide(result, coverages, stopped_by, searched=only is None)


def unstarted(implementation: Implementation, dtype: str, seed: int = 0) -> Result:
    names = implementation.operator.name, implementation.name, implementation.backend
    return decide(Result(*names, implementation.device, dtype, seed=seed))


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
        only: Sequence[Saved] | None,
    ) -> None:
        self._implementation, self._settings, self._only = implementation, settings, only
        self._progress, self._result = progress, result
        self._sanitizer, self._started = sanitizer, time.monotonic()
        self._trial = Trial(implementation, result.dtype, settings.in_process, sanitizer)
        domain, names_layouts = implementation.domain, implementation.declares_layouts
        self.coverage = Coverage(domain, listed_in(domain, names_layouts) if only is None else [])
        self._known = KnownRegions(self._trial, settings.shrink_seconds, progress)
        self._production = Production(self._trial, settings, progress, searching=only is None)
        self.coverage.unjudged_sizes = self._production.unjudged
        self.coverage.screened = self._production.remarks
        self._long_sums = LongSums(domain)
        self._code_edges = CodeEdges(domain, settings.seed)
        self._worst: Finding | None = None
        self._imprecision: Finding | None = None
        self._overflow: Finding | None = None  # an infinity that the imprecision leads to
        self._may_have_limits = implementation.operator.example is not None and only is None
        self._nan_looks, self._ran_to_its_end = _NAN_LOOKS, False
        # Until it is seen to be needed: the contract without what it allows.
        contract = self._trial.contract
        strictest = dataclasses.replace(contract, allow=contract.allow & {OWN_TIES}, scoped=())
        allows = only is None and not sanitizer and contract != strictest and not contract.tolerance
        self._unallowed = strictest if allows else None
        self._before = (result.failures, result.examples)  # from the turns of other sanitizers

    def run(self) -> bool:
        """Returns whether a sanitizer has named the fault, so that no further one need run."""
        settings, result = self._settings, self._result
        schedule = Schedule(self._trial, settings, self.coverage, self._only, result.notes)
        try:
            self._production.require_room()
            for step in schedule:
                self._try(step)
                self._keep_within_limits(schedule)
                if self._worst is not None:
                    break
                bound = f" of {settings.examples}" if settings.examples else ""
                self._progress(f"{self.coverage.examples}{bound} cases")
            for case in self._production.listed_cases() if self._worst is None else ():
                self._try_large("at", case)
                if self._worst is not None:
                    break
            if self._worst is None:
                self._trial.finish(faulted=bool(self._known.reproduced))
                self._ran_to_its_end = True
        finally:
            try:
                self._conclude()
            except KeyboardInterrupt:  # what was found is worth the moment that it takes to save
                self._conclude()
                raise
        return self._worst is not None and self._worst.fault.cause == self._sanitizer

    def _keep_within_limits(self, schedule: Schedule) -> None:
        coverage, refused = self.coverage, self.coverage.refusals.total()
        if not self._may_have_limits or refused < max(
            _REFUSALS, _REFUSED_SHARE * coverage.examples
        ):
            return
        self._may_have_limits = False

        def refusal(recipe: Recipe) -> str | None:
            return None if self._worst else self._try(schedule.step("limits", recipe))

        limits = StatedLimits(self._implementation.domain, refusal)
        schedule.keep_within(limits.narrowed())
        if self._worst is None:
            self._trial.notes += limits.found
            coverage.explained_refusals = coverage.refusals.total() if limits.found else 0

    def _try(self, step: Step) -> str | None:
        """Returns the kernel's reason, if it refuses the case."""
        case, declared, coverage = step.build(), self._implementation, self.coverage
        if not declared.operator.accepts(case):
            coverage.invalid += 1
            return None
        if step.source in ("example", "saved") and self._production.is_large(case):
            return self._try_large(step.source, case)
        regions = self._known.around(case)
        if self._known.settles(regions):
            coverage.pass_over(case)
            return None
        saved = step.recipe is None
        often = declared.deterministic or declared.device != "cpu" or saved
        repeats = 3 if often else 2 if coverage.examples % _REPEAT_EVERY == 1 else 1
        # Once an imprecision is on record, the search is for what it does not explain.
        loosening = self._imprecision.loosening if self._imprecision else None
        try:
            attempt = self._trial.attempt(
                case,
                loosening.contract if loosening else None,
                repeats=repeats,
                following=step.following,
            )
        except SpecError as error:
            if 0 in case.sizes.values() and not saved and error.__cause__ is not None:
                return None  # the spec has no answer for empty input, so nor need the kernel
            raise
        if attempt.outside:
            coverage.invalid += 1
            return None
        coverage.add(step.source, step.recipe, attempt)
        if step.pin and attempt.refusal is not None:
            coverage.refused_pins[step.pin] = attempt.refusal
        if attempt.passed:
            self._known.note_pass(regions)
            self._look_for_swallowed_nan(attempt)
            self._look_inside_allowances(attempt)
            if loosening and not regions and self._overflow is None:
                self._look_for_overflow(attempt)
        elif attempt.fault is not None:
            if self._result.failures and attempt.fault.cause != self._sanitizer:
                return None  # an earlier tool's turn has reported what shows without a tool
            if not self._known.claims(attempt, regions):
                self._pursue(attempt)
        self._trial.earlier.append(step.build)
        if attempt.passed and self._only is None:
            for sparse in self._long_sums.after(case, attempt.expectation.contract):
                if self._worst is None:
                    self._try_derived(sparse)
            for edge in self._code_edges.after(case, attempt.expectation) if not saved else ():
                if self._worst is None:
                    self._try_derived(edge, "code edges")
        return attempt.refusal

    def _try_large(self, source: str, case: Case) -> str | None:
        regions = self._known.around(case)
        if self._known.settles(regions):
            self.coverage.pass_over(case)
            return None
        loosening = self._imprecision.loosening if self._imprecision else None
        attempt = self._production.attempt(case, loosening.contract if loosening else None)
        if not attempt.outside:
            self.coverage.add(source, None, attempt)
        if attempt.fault is None:
            return attempt.refusal
        # The failure as it stands, should Ctrl-C come while it is shrunk.
        self._worst = Finding(attempt, attempt, attempt.fault.kind)
        found = self._production.narrowed(attempt, lambda c: self._known.around(c) == regions)
        self._worst = None
        if isinstance(found, Attempt):
            if not self._known.claims(found, regions):
                self._pursue(found)
        elif known := next((known for known in regions if known.admits(found.kind)), None):
            self._known.reproduced.setdefault(known, found)
        else:
            self._worst = found
            self._result.first_failure_seconds = round(time.monotonic() - self._started, 3)
        return None

    def _try_derived(self, case: Case, source: str = "magnified") -> None:
        self._try(Step(source, None, functools.partial(dataclasses.replace, case)))

    def _look_for_swallowed_nan(self, attempt: Attempt) -> None:
        contract = attempt.expectation.contract
        pairs = zip(attempt.expectation.outputs, attempt.outputs, strict=True)
        if not self._nan_looks or contract.strict:
            return
        if any(
            (nan := np.isnan(e.value)).any() and not np.isnan(got[nan]).all() for e, got in pairs
        ):
            self._nan_looks -= 1
            operator, case = self._trial.operator, attempt.case
            strict = expect(operator, case, dataclasses.replace(contract, strict=True))
            if judge(operator, case, strict, attempt.outputs) is not None:
                self._nan_looks = 0
                self._trial.notes.append(
                    'it gives a number where the spec gives NaN, which nonfinite="strict" forbids'
                )

    def _look_for_overflow(self, attempt: Attempt) -> None:
        """A narrow accumulator leaves an overflow unjudged, but its user should hear of one."""
        pairs = zip(attempt.expectation.outputs, attempt.outputs, strict=True)
        if any((np.isfinite(e.value) & ~np.isfinite(got)).any() for e, got in pairs):
            strict = self._trial.attempt(attempt.case)
            if strict.fault is not None and strict.fault.kind == Kind.NON_FINITE:
                self._pursue(strict, as_overflow=True)

    def _pursue(self, attempt: Attempt, as_overflow: bool = False) -> None:
        assert attempt.fault is not None
        trial, contract, kind = self._trial, attempt.expectation.contract, attempt.fault.kind
        if kind in (*WRONG_NUMBERS, Kind.SHAPE):
            require_faithful(trial.operator, attempt.case, attempt.expectation)
        if self._result.first_failure_seconds is None:
            self._result.first_failure_seconds = round(time.monotonic() - self._started, 3)

        def outside_known(case: Case) -> bool:
            return not any(known.admits(kind) for known in self._known.around(case))

        seconds = self._settings.shrink_seconds
        inquiry = Investigation(trial, attempt, contract, outside_known, seconds, self._progress)
        try:
            explain(trial, inquiry.run(list(trial.earlier)), outside_known)
        finally:
            finding = inquiry.finding
            if finding.kind == Kind.PRECISION:
                self._imprecision = finding
            elif as_overflow:
                self._overflow = finding
            else:
                self._worst = finding
        if finding.loosening is not None:
            self._look_beyond(
                finding.loosening.contract, finding.shrunk.case, finding.original.case
            )

    def _look_beyond(self, contract: Contract, *cases: Case) -> None:
        suspect = beyond(contract, self._trial, cases, lambda case: not self._known.around(case))
        if suspect is not None:
            self._try_derived(suspect)

    def _look_inside_allowances(self, attempt: Attempt) -> None:
        """The first case that only a declared allowance lets pass may owe that to a mistake."""
        if self._unallowed is not None:
            operator, case = self._trial.operator, attempt.case
            if judge(operator, case, expect(operator, case, self._unallowed), attempt.outputs):
                self._unallowed = None
                self._look_beyond(attempt.expectation.contract, case)

    def _conclude(self) -> None:
        result, trial = self._result, self._trial
        worst, imprecision = self._worst, self._imprecision
        findings = [finding for finding in (worst, imprecision, self._overflow) if finding]
        if worst and imprecision and _is_within(worst.shrunk.case, imprecision.shrunk.case):
            findings = [worst]  # where the worse fault is already at work, rounding need not be
        if imprecision and imprecision.loosening and self._ran_to_its_end:
            # Only now is it known that the option would hide nothing that this search found.
            imprecision.hints[1:] = advice(trial, imprecision.shrunk.case, imprecision.loosening)
        written = [write_up(trial, f, self._settings, result.notes) for f in findings]
        result.failures = written + self._before[0]
        result.known = [
            write_up(trial, finding, self._settings, result.notes, known.reason)
            for known, finding in self._known.reproduced.items()
        ]
        result.examples = self._before[1] + self.coverage.examples
        result.coverage = self.coverage.summary()
        result.contract = contract_text(trial.contract)
        result.notes += [] if result.failures else self._known.stale()
        result.oracle = self.coverage.oracle if trial.contract.tolerance is None else ""
        result.notes += [*self._implementation.notes, *trial.notes, *trial.runner.notes]
        result.notes += [*trial.operator.remarks(), *self.coverage.unexplained_refusals()]
        if trial.contract.tolerance is not None:
            result.notes.append(f"judged by {result.contract}, not by the derived bound")
        result.notes = list(dict.fromkeys(result.notes))


def _is_within(small: Case, large: Case) -> bool:
    return all(size <= large.sizes.get(axis, 1) for axis, size in small.sizes.items())
