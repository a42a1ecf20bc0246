"""The one place that gives a result its status, from what was declared and what was judged."""

import itertools
from collections.abc import Iterator, Sequence

from ..declare.implementation import Implementation
from ..generate.listed import Listed, Standing
from ..results import Failure, Result, Status
from ..run.deadline import OutOfBudget
from ..run.runner import Unavailable
from .coverage import Coverage

_MOST_VACUOUS = 0.9  # of an output's cases, those in which zeros may pass
_ENOUGH_TO_TELL = 10
_FEWEST_IN_A_HURRY = 20  # judged cases, where time and not a count ended the search
_MOST_NAMED = 4
_BUDGET = ". Its share of the time budget was too small: raise --diffcheck-total-seconds"


def decide(
    result: Result,
    coverages: Sequence[Coverage] = (),
    stopped_by: BaseException | None = None,
    *,
    searched: bool = True,
) -> Result:
    """`stopped_by` is what ended the check early. A replay of given cases has not `searched`."""
    result.interrupted = isinstance(stopped_by, KeyboardInterrupt)
    result.cut_short = stopped_by is not None or any(each.out_of_time for each in coverages)
    # A known failure may have left nothing else to judge, but it excuses nothing that was owed.
    rules = [_unfinished, _vacuous] if result.known else [_empty, _unfinished, _vacuous]
    if searched and not result.known:
        rules += [_idle, _configs, _inferred]
    doubts = (doubt for rule in (*rules, _missing) for each in coverages for doubt in rule(each))
    doubt = next(itertools.chain(map(_unsettled, result.unsettled), doubts), None)
    if result.failures:
        result.status, result.reason = Status.FAILED, None
        if stopped_by is not None and not result.interrupted:
            result.notes.append(f"the check ended early: {stopped_by}")
    elif result.interrupted:
        result.status, result.reason = Status.INCONCLUSIVE, "interrupted"
    elif isinstance(stopped_by, OutOfBudget):
        judged = sum(each.judged for each in coverages)
        result.status = Status.INCONCLUSIVE
        result.reason = f"time ran out at {judged} judged cases, before the check ended{_BUDGET}"
    elif isinstance(stopped_by, Unavailable) and not any(each.examples for each in coverages):
        result.status, result.reason = Status.SKIPPED, str(stopped_by)
    elif stopped_by is not None:  # a device that goes missing halfway is no skip
        result.status, result.reason = Status.ERROR, str(stopped_by)
    elif doubt or not coverages:
        result.status, result.reason = Status.INCONCLUSIVE, doubt or "no case was run"
        if any(each.out_of_budget for each in coverages):
            result.reason += _BUDGET
    else:
        result.status, result.reason = Status.KNOWN if result.known else Status.PASSED, None
    return result


def unstarted(declared: Implementation, dtype: str, seed: int = 0) -> Result:
    names = declared.operator.name, declared.name, declared.backend
    return decide(Result(*names, declared.device, dtype, seed=seed))


def is_earned(coverage: Coverage) -> bool:
    """Whether a search that found nothing has judged enough for a pass."""
    return not any(any(rule(coverage)) for rule in (_empty, _unfinished, _vacuous, _idle))


def has_enough_cases(coverage: Coverage) -> bool:
    """Whether time may end the search here."""
    return coverage.judged + coverage.in_known_region >= _FEWEST_IN_A_HURRY


def _unsettled(mismatch: Failure) -> str:
    assert mismatch.guess is not None
    return (
        "it differs from the reference only with {needs}, which the example does not show. "
        "To leave that out add {exclude}, and to make it a failure add {include}"
    ).format_map(mismatch.guess)


def _empty(coverage: Coverage) -> Iterator[str]:
    examples = coverage.examples
    if coverage.invalid > examples:
        total = coverage.invalid + examples
        yield coverage.domain.operator.too_many_invalid(f"{coverage.invalid} of {total} cases")
    if not examples:
        yield "no case was run"


def _unfinished(coverage: Coverage) -> Iterator[str]:
    explained, settled = coverage.explained_refusals, coverage.in_known_region
    refused = coverage.refusals.total() - explained
    if 2 * (refused + coverage.unjudged) > coverage.examples - explained + settled:
        yield _mostly_refused(coverage) if refused >= coverage.unjudged else _blind(coverage)
    for pin, reason in coverage.refused_pins.items():
        yield f"the kernel refused the pinned case {pin} ({reason}). Fix it, or delete the pin"
    if coverage.out_of_time and not has_enough_cases(coverage):
        yield f"time ran out at {coverage.judged} judged cases; a pass needs {_FEWEST_IN_A_HURRY}"


def _vacuous(coverage: Coverage) -> Iterator[str]:
    for name, counts in coverage.outputs.items():
        cases, vacuous = counts["cases"], counts["cases"] - counts["zeros_caught"]
        if cases >= _ENOUGH_TO_TELL and vacuous > _MOST_VACUOUS * cases:
            share = f"{vacuous} of {cases} cases"
            yield f"0 would have passed for a typical element of {name} in {share}"


def _idle(coverage: Coverage) -> Iterator[str]:
    if coverage.domain.operator.randomness:
        return  # its distribution has doubts of its own
    if not any(counts["zeros_caught"] for counts in coverage.outputs.values()):
        yield (
            f"a result of all zeros would have passed on all {coverage.examples} cases: the right "
            "ones are empty, 0 or too small to tell. Widen dims or max_abs"
        )


def _configs(coverage: Coverage) -> Iterator[str]:
    return coverage.configs.gaps()


def _inferred(coverage: Coverage) -> Iterator[str]:
    if doubt := coverage.domain.operator.doubt:
        yield doubt


def _missing(coverage: Coverage) -> Iterator[str]:
    yield from coverage.unjudged_sizes
    yield from coverage.doubts
    if missing := [item for item in coverage.unmet if _is_owed(item, coverage)]:
        why = _why_missing(missing[0], coverage)
        alike = [str(item) for item in missing if _why_missing(item, coverage) == why]
        more = f" and {len(alike) - _MOST_NAMED} more" if len(alike) > _MOST_NAMED else ""
        yield f"nothing was judged at {', '.join(alike[:_MOST_NAMED])}{more}: {why}"


def _mostly_refused(coverage: Coverage) -> str:
    reason = coverage.refusals.most_common(1)[0][0]
    return (
        f"the kernel refused {coverage.refusals.total()} of {coverage.examples} cases ({reason}). "
        "Declare its domain with dims, layouts or params"
    )


def _blind(coverage: Coverage) -> str:
    if not coverage.outputs:
        return "the spec marks every output as unjudged"
    name = max(coverage.outputs, key=lambda name: coverage.outputs[name]["unjudged"])
    start = f"{name} could not be judged in {coverage.unjudged} of {coverage.examples} cases, as"
    if 2 * coverage.ties > coverage.unjudged:
        return f"{start} rounding leaves an argsort, an argmax or a branch of the spec in doubt"
    return (
        f"{start} the spec is NaN there, may overflow, or has lost its precision. "
        "Narrow the values with max_abs or an Array's role"
    )


def _is_owed(item: Listed, coverage: Coverage) -> bool:
    declined = item in coverage.refused and item not in coverage.tried
    if item in coverage.moot and item not in coverage.refused and item not in coverage.tried:
        return False
    if item.standing is Standing.OFFERED:
        return not declined
    return item.standing is Standing.DECLARED


def _why_missing(item: Listed, coverage: Coverage) -> str:
    if coverage.out_of_time:
        return "time ran out first"
    if item in coverage.tried:
        return "the spec is NaN there, or its tolerance would pass anything"
    if item in coverage.refused:
        return f"the kernel refused it ({coverage.refused[item]}). Declare only what it takes"
    return f"{coverage.domain.operator.name} and the other options allow no such case"
