"""The search over a builder's variations, and its result."""

import contextlib
import sys
import time
from collections.abc import Callable

from ..builders.subject import KNOWN, Evidence, Subject
from ..executor.kernel_executor import KernelExecutor
from ..faults import WRONG_NUMBERS, Kind
from ..model import Verdict
from ..model.events import OutOfTime
from ..oracle.diagnosis import loosenings
from ..report.wording import contract_text
from ..results import Failure, Result
from ..run.deadline import require_time
from ..settings import Settings
from ..triage.inquiry import Finding as Explained
from ..triage.rounding import is_explained
from ..vary import summary
from ..vary.bases import add_base
from ..vary.explore import explore
from ..vary.shrink import Finding
from ..vary.variation import Ending, Trial, Variation
from ..vary.walk import Over, Walk
from .write_up import headline, write_up

_FEWEST_VALID = 5  # cases, beside a majority on which the builder or the reference raises
_STRATEGY_BASES = 4


def search_built(
    subject: Subject, result: Result, settings: Settings, progress: Callable[[str], None]
) -> None:
    """The subject has its executor and its coverage."""
    parameters = subject.builder.parameters

    def run(variation: Variation) -> Trial:
        require_time(settings.cutoff)
        progress(f"{len(walk.trials)} cases")
        return subject.run(variation)

    def show(finding: Finding) -> None:
        trial = finding.trial
        if trial.fault and (verdict := trial.evidence and trial.evidence.verdict):
            progress(headline(result, trial.fault, verdict.case.shapes))

    walk = Walk(parameters, run, settings)
    walk.show = show
    walk.layouts, walk.has_padding = subject.layouts, subject.may_have_padding
    walk.arrays = lambda trial, _: trial.evidence.arrays if trial.evidence else []
    try:
        with contextlib.suppress(Over):
            walk.run(subject.start)
            add_base(walk, subject.start)
            if subject.builder.is_strategy:
                _add_drawn_bases(walk)
            for row in list(parameters.rows)[1:]:
                trial = walk.run(Variation(row))
                if trial is None or trial.fault or trial.reason == KNOWN:
                    continue
                if trial.ending is not Ending.PASSED:
                    why = trial.reason or "its tolerance would pass anything"
                    subject.coverage.unjudged_sizes.append(f"nothing was judged {row}: {why}")
            if walk.bases:
                explore(walk)
    finally:
        _conclude(subject, walk, result, settings)


def _add_drawn_bases(walk: Walk) -> None:
    """A strategy's simplest value is mostly one element, on which no layout takes effect."""
    for seed in range(1, _STRATEGY_BASES + 1):
        add_base(walk, Variation(seed=seed))
    walk.bases.sort(key=lambda base: not base.seed)


def _conclude(subject: Subject, walk: Walk, result: Result, settings: Settings) -> None:
    executor, coverage = subject.executor, subject.coverage
    if walk.out_of_time:
        coverage.add(OutOfTime(settings.seconds or 0))
    invalid = len(walk.with_ending(Ending.INVALID))
    result.examples = summary.cases_run(walk)
    if invalid > result.examples and result.examples < _FEWEST_VALID:
        reason = summary.usual_reason(walk, Ending.INVALID)
        coverage.unjudged_sizes.append(f"only {result.examples} cases could be built: {reason}")
    own = summary.coverage_of(walk)
    coverage.conclude(executor.properties)
    result.coverage = coverage.summary() | {key: own[key] for key in ("sizes", "values", "invalid")}
    left_out = _left_out(subject, walk)
    result.coverage |= {"left_out": left_out, "gaps": left_out, "bounds": []}
    result.coverage["assumed"].append("arguments as the builder makes them")
    result.contract = contract_text(executor.contract)
    result.oracle = coverage.oracle if executor.contract.tolerance is None else ""
    result.notes += [*executor.loaded.runner.notes, *executor.operator.remarks()]
    if coverage.refusals:
        count, reason = coverage.refusals.total(), coverage.refusals.most_common(1)[0][0]
        result.notes.append(f"it raised on {count} cases, which were not judged ({reason})")
    try:
        result.failures = [_failure(subject, walk, each, settings) for each in walk.findings]
    except KeyboardInterrupt:  # it is worth the moment that it takes to save
        result.failures = [_failure(subject, walk, each, settings) for each in walk.findings]
        raise
    for known, (variation, trial) in subject.known.items():
        result.known.append(_failure(subject, walk, Finding(variation, trial), settings))
        result.known[-1].known = known.reason


def _left_out(subject: Subject, walk: Walk) -> list[str]:
    parameters = walk.parameters
    varied = {n for v, _ in walk.with_ending(Ending.PASSED) for n in v.changes}
    fixed = [name for name in subject.builder.names if name not in varied]
    refused = {x for v, _ in walk.with_ending(Ending.REFUSED) for x in v.layouts.values()}
    refused -= {x for v, _ in walk.with_ending(Ending.PASSED) for x in v.layouts.values()}
    values = parameters.values(subject.start)
    left_out = []
    if fixed:
        left_out.append(f"other values than {summary.assignments({n: values[n] for n in fixed})}")
    left_out += [f"{name} from {size:,} on (too slow)" for name, size in subject.too_slow.items()]
    return left_out + [f"the layout {x} (refused)" for x in sorted(refused)]


def _failure(subject: Subject, walk: Walk, finding: Finding, settings: Settings) -> Failure:
    variation, trial = finding.variation, finding.trial
    was_stopped = sys.exception() is not None  # by Ctrl-C, the time budget or an error
    if subject.builder.is_strategy and finding.minimal and not was_stopped:
        deadline = min(time.monotonic() + settings.shrink_seconds, settings.cutoff)
        trial = subject.shrunk_by_hypothesis(variation, trial, lambda: time.monotonic() < deadline)
    evidence: Evidence = trial.evidence
    executor, verdict = evidence.executor, evidence.verdict
    assert executor is not None and verdict is not None and verdict.fault is not None
    explained = Explained(finding.original[1].evidence.verdict, verdict, verdict.fault.kind)
    explained.minimal, explained.flaky = finding.minimal, finding.flaky
    explained.depends = summary.depends(walk, finding)
    explained.trigger = summary.triggers(walk, finding)
    explained.hints = _hints(executor, verdict, variation)
    failure = write_up(
        executor, explained, settings.reproducers, None, not was_stopped, is_built=True
    )
    values = walk.parameters.values(variation)
    own = {name: values[name] for name in subject.builder.names}
    failure.parameters = {name: summary.shown(value) for name, value in own.items()}
    failure.inputs[:0] = [f"built with {summary.assignments(own)}"] if own else []
    return failure


def _hints(executor: KernelExecutor, verdict: Verdict, variation: Variation) -> list[str]:
    assert verdict.fault is not None
    if verdict.hints:
        return list(verdict.hints)
    if variation.dirty:
        return [
            "NaN in memory that the reference ignores reaches the result, as it does through "
            "0 * NaN. If your callers always clear it, declare clean_padding=True"
        ]
    if variation.layouts:
        return ['if it takes only contiguous arrays, declare layouts=["contiguous"]']
    if verdict.fault.kind == Kind.INPUT_MUTATED:
        return [f'if that is intended, declare inplace="{verdict.fault.output}"']
    if verdict.fault.kind in WRONG_NUMBERS and verdict.fault.ratio:
        for each in loosenings(verdict.expectation.arithmetic):
            if not each.narrower_than_input and is_explained(executor, verdict, each):
                return [f"it may be {each.cause}. If that is intended, declare {each.option}"]
    return []
