"""Makes a result from a search's events, coverage and findings."""

import functools
import time
from collections.abc import Iterator

from ..engine.coverage import Coverage
from ..engine.search import Search
from ..executor.kernel_executor import KernelExecutor
from ..model import events
from ..options import Options
from ..report.wording import contract_text
from ..results import Headline, Result, worst_first
from ..settings import Settings
from ..store.past_failures import PastFailures
from .write_up import headline, write_up


class Summary:
    """It adds to what `result` has from the turns of other sanitizers."""

    def __init__(self, result: Result, settings: Settings) -> None:
        self._result, self._settings, self._started = result, settings, time.monotonic()
        self._before = result.failures
        self._has_shown_one = bool(result.failures)
        self._notes: dict[str, None] = {}
        self._holds: Options | None = None

    def add(self, event: events.Event) -> None:
        result = self._result
        match event:
            case events.Ran(_, verdict) | events.Probed(verdict) if not verdict.invalid:
                result.examples += 1
            case events.Failed() if result.first_failure_seconds is None:
                result.first_failure_seconds = round(time.monotonic() - self._started, 3)
            case events.Note(text):
                self._notes[text] = None
            case events.LearnedLimits(notes):
                self._notes |= dict.fromkeys(notes)
            case events.HeldUnder(options):
                self._holds = options

    def headline(self, event: events.Event) -> Headline | None:
        """The first fault, as soon as it is shrunk."""
        if not isinstance(event, events.Shrunk) or self._has_shown_one or not event.verdict.fault:
            return None
        self._has_shown_one = True
        return headline(self._result, event.verdict.fault, event.verdict.case.shapes)

    def conclude(
        self, search: Search, executor: KernelExecutor, ran_to_its_end: bool, was_stopped: bool
    ) -> None:
        result, settings = self._result, self._settings
        triage, coverage = search.triage, search.coverage
        folder, state_dir, dtype = settings.reproducers, settings.state_dir, executor.contract.dtype
        past = None if state_dir is None else PastFailures(executor.kernel, dtype, state_dir)
        write = functools.partial(write_up, folder=folder, may_call=not was_stopped)
        written = [write(executor, f, past=past) for f in triage.to_report(ran_to_its_end)]
        # As a past failure, one that was set apart would outlast the option that settles it.
        apart = [write(executor.using(domain=own), f, past=None) for own, f in triage.apart]
        written += [failure for failure in apart if not failure.guess]
        result.failures = worst_first(written) + self._before
        result.unsettled = [failure for failure in apart if failure.guess]
        result.known = [
            write(executor, finding, past=past, known=known.reason)
            for known, finding in triage.known.reproduced.items()
        ]
        coverage.conclude(executor.properties, search.given is None and not settings.sanitize)
        result.holds, result.coverage = self._holds, coverage.summary()
        if ran_to_its_end and search.given is None and not settings.sanitize:
            result.coverage |= coverage.paths.gaps(executor.constants.gpu_kernels)
        result.contract = contract_text(executor.contract)
        result.oracle = coverage.oracle if executor.contract.tolerance is None else ""
        notes = [*result.notes, *([] if result.failures else triage.known.stale())]
        notes += [*executor.kernel.notes, *self._notes, *executor.loaded.runner.notes]
        notes += [*executor.operator.remarks(), *_how_it_was_judged(executor, coverage)]
        result.notes = list(dict.fromkeys(notes))


def _how_it_was_judged(executor: KernelExecutor, coverage: Coverage) -> Iterator[str]:
    is_inferred = executor.operator.example is not None
    refusals, explained = coverage.refusals, coverage.explained_refusals
    # Away from an example, an exception counts as a refusal, so it must not go unseen.
    if is_inferred and (count := refusals.total() - explained):
        reason = list(refusals)[-1] if explained else refusals.most_common(1)[0][0]
        yield f"it raised on {count} cases away from the example, which were not judged ({reason})"
    if executor.contract.tolerance is not None:
        against = "the spec in float64"
        if is_inferred:
            against = "the reference's own result and its float64 one"
        contract = contract_text(executor.contract)
        yield f"judged by {contract}, not by the derived bound, against {against}"
