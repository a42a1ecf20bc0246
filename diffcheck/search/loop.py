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
from ..inputs.arguments import Sizes
from ..inputs.case import Case
from ..inputs.choices import derive_seed
from ..inputs.domain import Domain
from ..inputs.listed import listed_in
from ..inputs.recipe import Recipe
from ..inputs.watchdog import watched
from ..options import Options
from ..oracle.contract import Contract
from ..reporting.wording import contract_text
from ..results import Result, worst_first
from ..settings import BUDGETS, Settings
from ..storage.case_file import Saved
from .autotune.sweep import other_tunings
from .beyond_example import beyond_habits
from .coverage import Coverage
from .findings import Findings
from .further import Further, Mismatch
from .investigation import Finding
from .known_regions import KnownRegions
from .lookahead import Step
from .magnifying import LongSums, beyond
from .padding import dirty_padding
from .production import Production
from .quantising import CodeEdges
from .ranks import with_named_ranks
from .schedule import Schedule
from .second_looks import SecondLooks
from .several.fences import fence_around
from .sharing import Ready
from .stated_limits import StatedLimits
from .trial import Attempt, Trial
from .verdict import decide, is_earned
from .write_up import write_up

Progress = Callable[[str], None]

_TRACED = 19  # cases, after which code that has shown no choice is no longer traced
_REFUSALS, _REFUSED_SHARE = 4, 0.1  # from which a kernel's limits are worth learning
_AFTER_A_PASS = (dirty_padding, beyond_habits)
_FENCINGS = 8  # tries at options under which a kernel holds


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
            implementation = with_named_ranks(as_called(implementation).resolved(settings))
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
        self._held_at: list[Sizes] = []  # of the entries of `at`
        self._long_sums = LongSums(domain)
        self._code_edges = CodeEdges(domain, settings.seed)
        goes_on = not (settings.stop_at_first or sanitizer or only is not None)
        self._found = Findings(self._trial, self._known, settings.shrink_seconds, progress, goes_on)
        self._counted = self.coverage  # another, while options under which it holds are tried
        self._further_examples = 0
        self._holds: Options | None = None
        self._may_have_limits = implementation.operator.example is not None and only is None
        self._looks = SecondLooks(self._trial, is_searching=only is None and not sanitizer)
        self._further: list[Mismatch] = []
        self._ran_to_its_end = False
        self._before = (result.failures, result.examples)  # from the turns of other sanitizers

    def run(self) -> bool:
        """Returns whether a sanitizer has named the fault, so that no further one need run."""
        settings, result = self._settings, self._result
        schedule = Schedule(
            self._trial, settings, self.coverage, self._only, result.notes, self._looks.is_plain
        )
        try:
            self._production.require_room()
            for step in schedule:
                self._try(step)
                self._keep_within_limits(schedule)
                if self.coverage.examples == _TRACED and not self._trial.constants.gpu_kernels:
                    self._trial.traces = not self.coverage.paths.is_straight
                if self._found.count:  # from here on, what is run hangs on what has been found
                    schedule.close()
                    schedule.is_past_a_fault = bool(self._found.faults)
                if self._found.is_final:
                    break
                bound = f" of {settings.examples}" if settings.examples else ""
                self._progress(f"{self.coverage.examples}{bound} cases")
            schedule.close()
            self._try_listed_sizes()
            if self._only is None and not (self._found.count or self._sanitizer):
                self._look_further()
            if not self._found.is_final:
                self._holds = self._find_what_holds()
                self._trial.finish(faulted=bool(self._known.reproduced))
                self._ran_to_its_end = True
        finally:
            schedule.close()
            try:
                self._conclude()
            except KeyboardInterrupt:  # what was found is worth the moment that it takes to save
                self._conclude()
                raise
        return any(finding.fault.cause == self._sanitizer for finding in self._found.faults)

    def _look_further(self) -> None:
        further = Further(self._trial, self._settings, self.coverage, self._known, self._progress)
        for check in _AFTER_A_PASS:
            for mismatch in check(further):
                self._further.append(mismatch)
                if mismatch.guess is None:
                    self._note_first_failure()
                    return

    def _try_listed_sizes(self) -> None:
        found, entries = self._found, self._implementation.at
        for case in () if found.is_final else self._production.listed_cases():
            failures, doubts = found.count, len(self._production.unjudged)
            if found.register.foresees(case, by_sizes_alone=True):
                continue
            self._try_large("at", case)
            for tuning in other_tunings(self.coverage.configs, case):
                if found.count == failures:
                    with self._trial.forcing(tuning):
                        self._try_large("at", case)
            if found.is_final:
                return
            if (found.count, len(self._production.unjudged)) == (failures, doubts):
                self._held_at += [e for e in entries if e.items() <= case.sizes.items()]

    def _find_what_holds(self) -> Options | None:
        """Fences the faults off, and searches inside the fence, until that finds nothing."""
        found, domain = self._found, self._implementation.domain
        for turn in range(_FENCINGS):
            fenced = fence_around(found.register.entries, domain, self.coverage.shapes, turn)
            if fenced is None or found.is_final:
                return None
            if not found.register.entries or (held := self._holds_in(fenced[1], turn)):
                changes = fenced[0].options(domain)
                others = found.loosening.options if found.loosening else {}
                at = [dict(sizes) for sizes in self._held_at if fenced[0].admits_sizes(sizes)]
                if found.faults and len(at) < len(self._implementation.at):
                    others["at"] = at
                return Options.of(changes | others, domain.merged(changes) | others)
            if held is None:
                return None
        return None

    def _holds_in(self, domain: Domain, turn: int) -> bool | None:
        """None if too little could be judged there."""
        settings, failures = self._settings, self._found.count
        examples = (settings.examples or BUDGETS["default"]) // 2
        seed = derive_seed(settings.seed, "holds", turn)
        settings = dataclasses.replace(settings, seed=seed, examples=examples)
        self._counted = Coverage(domain, [])
        schedule = Schedule(self._trial, settings, self._counted, None, [], self._looks.is_plain)
        schedule.is_past_a_fault = True
        try:
            for step in schedule.drawn():
                self._try(step)
                if self._found.count > failures:
                    return False
                self._progress(f"{self._counted.examples} cases beside the faults")
            return is_earned(self._counted) or None
        finally:
            schedule.close()
            self._further_examples += self._counted.examples
            self._counted = self.coverage

    def _keep_within_limits(self, schedule: Schedule) -> None:
        coverage, refused = self.coverage, self.coverage.refusals.total()
        if not self._may_have_limits or refused < max(
            _REFUSALS, _REFUSED_SHARE * coverage.examples
        ):
            return
        self._may_have_limits = False

        def refusal(recipe: Recipe) -> str | None:
            return None if self._found.is_final else self._try(schedule.step("limits", recipe))

        limits = StatedLimits(self._implementation.domain, refusal)
        schedule.keep_within(limits.narrowed())
        if not self._found.is_final:
            self._trial.notes += limits.found
            coverage.explained_refusals = coverage.refusals.total() if limits.found else 0

    def _try(self, step: Step) -> str | None:
        """Returns the kernel's reason, if it refuses the case."""
        declared, coverage, found = self._implementation, self._counted, self._found
        is_fenced = coverage is not self.coverage
        is_current = not found.contract and (is_fenced or not found.count)
        ready = step.ready if is_current else Ready()
        if ready.passed is not None:
            self._count_pass(step, ready.passed)
            return None
        case = ready.case or step.build()
        if not declared.operator.accepts(case):
            coverage.invalid += 1
            return None
        if step.source in ("example", "saved") and self._production.is_large(case):
            return self._try_large(step.source, case)
        regions = self._known.around(case)
        if self._known.settles(regions) or (not is_fenced and found.register.passes_over(case)):
            coverage.pass_over(case)
            return None
        saved = step.recipe is None
        loosened, hurried = found.contract, bool(found.register.entries) and not regions
        try:
            attempt = self._trial.attempt(
                case,
                loosened,
                repeats=step.repeats,
                hurried=hurried,
                following=step.following,
                ready=ready.expectation,
            )
        except SpecError as error:
            if 0 in case.sizes.values() and not saved and error.__cause__ is not None:
                return None  # the spec has no answer for empty input, so nor need the kernel
            raise
        if hurried and not found.register.covers(attempt):
            attempt = self._trial.confirmed(attempt)
        if attempt.passed and ready.failed:
            attempt = dataclasses.replace(attempt, fault=ready.failed[0], outputs=ready.failed[1])
        if attempt.outside:
            coverage.invalid += 1
            return None
        coverage.add(step.source, step.recipe, attempt)
        if step.pin and attempt.refusal is not None:
            coverage.refused_pins[step.pin] = attempt.refusal
        if attempt.passed:
            self._known.note_pass(regions)
            found.register.note_pass(attempt)
            self._looks.note_swallowed_nan(attempt)
            if self._looks.is_first_to_need_an_allowance(attempt):
                self._look_beyond(attempt.expectation.contract, attempt.case)
            is_open = loosened and not regions and found.overflow is None
            if is_open and (overflow := self._looks.overflow(attempt)):
                self._pursue(overflow, as_overflow=True)
        elif attempt.fault is not None:
            if self._result.failures and attempt.fault.cause != self._sanitizer:
                return None  # an earlier tool's turn has reported what shows without a tool
            if not self._known.claims(attempt, regions):
                self._pursue(attempt, sharpen=is_fenced)
        self._trial.earlier.append(step.build)
        if attempt.passed and step.source in ("example", "saved"):
            for thinned in self._production.thinned(attempt):
                if not found.is_final:
                    self._try_derived(thinned)
        if attempt.passed and self._only is None:
            for sparse in self._long_sums.after(case, attempt.expectation.contract):
                if not found.is_final:
                    self._try_derived(sparse)
            for edge in self._code_edges.after(case, attempt.expectation) if not saved else ():
                if not found.is_final:
                    self._try_derived(edge, "code edges")
        return attempt.refusal

    def _count_pass(self, step: Step, attempt: Attempt) -> None:
        self._counted.add(step.source, step.recipe, attempt)
        self._found.register.note_pass(attempt)
        self._trial.earlier.append(step.build)

    def _try_large(self, source: str, case: Case) -> str | None:
        found, regions = self._found, self._known.around(case)
        if self._known.settles(regions):
            self.coverage.pass_over(case)
            return None
        attempt = self._production.attempt(case, found.contract)
        if not attempt.outside:
            self.coverage.add(source, None, attempt)
        if attempt.fault is None:
            return attempt.refusal
        # The failure as it stands, should Ctrl-C come while it is shrunk.
        found.large.append(Finding(attempt, attempt, attempt.fault.kind))
        smaller = self._production.narrowed(attempt, lambda c: self._known.around(c) == regions)
        found.large.pop()
        if isinstance(smaller, Attempt):
            if not self._known.claims(smaller, regions):
                self._pursue(smaller)
        elif known := next((known for known in regions if known.admits(smaller.kind)), None):
            self._known.reproduced.setdefault(known, smaller)
        else:
            self._note_first_failure()
            found.add_large(smaller, is_ordinary=source == "example")
        return None

    def _note_first_failure(self) -> None:
        if self._result.first_failure_seconds is None:
            self._result.first_failure_seconds = round(time.monotonic() - self._started, 3)

    def _try_derived(self, case: Case, source: str = "magnified") -> None:
        self._try(Step(source, None, functools.partial(dataclasses.replace, case)))

    def _pursue(self, attempt: Attempt, as_overflow: bool = False, sharpen: bool = False) -> None:
        self._note_first_failure()
        self._trial.traces = True
        finding = self._found.pursue(attempt, as_overflow, sharpen)
        if finding is not None and finding.loosening is not None:
            cases = finding.shrunk.case, finding.original.case
            self._look_beyond(finding.loosening.contract, *cases)

    def _look_beyond(self, contract: Contract, *cases: Case) -> None:
        suspect = beyond(contract, self._trial, cases, lambda case: not self._known.around(case))
        if suspect is not None:
            self._try_derived(suspect)

    def _conclude(self) -> None:
        result, trial = self._result, self._trial
        findings = self._found.to_report(self._ran_to_its_end)
        written = [write_up(trial, f, self._settings, result.notes) for f in findings]
        further = [mismatch.written_up(self._settings, result.notes) for mismatch in self._further]
        written += [failure for failure in further if not failure.guess]
        result.unsettled = [failure for failure in further if failure.guess]
        result.failures = worst_first(written) + self._before[0]
        result.holds = None if self._further else self._holds
        result.known = [
            write_up(trial, finding, self._settings, result.notes, known.reason)
            for known, finding in self._known.reproduced.items()
        ]
        result.examples = self._before[1] + self.coverage.examples + self._further_examples
        self.coverage.screened += trial.operator.left_out()
        result.examples += self.coverage.further_examples
        result.coverage = self.coverage.summary()
        if self._ran_to_its_end and self._only is None and not self._sanitizer:
            result.coverage |= self.coverage.paths.gaps(trial.constants.gpu_kernels)
        result.contract = contract_text(trial.contract)
        result.notes += [] if result.failures else self._known.stale()
        result.oracle = self.coverage.oracle if trial.contract.tolerance is None else ""
        result.notes += [*self._implementation.notes, *trial.notes, *trial.runner.notes]
        result.notes += [*trial.operator.remarks(), *self.coverage.unexplained_refusals()]
        if trial.contract.tolerance is not None:
            against = "the spec in float64"
            if trial.operator.example is not None:
                against = "the reference's own result and its float64 one"
            result.notes.append(
                f"judged by {result.contract}, not by the derived bound, against {against}"
            )
        result.notes = list(dict.fromkeys(result.notes))
