"""Sizes that must be judged sharply, however large: those of `at`, the example or a saved case."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator

from ..engine.search import FollowUp, Search
from ..errors import OutsideDomain, UsageError
from ..generate.arguments import Sizes
from ..generate.case import Case
from ..generate.domain import show_sizes
from ..generate.ordinary import ordinary_case
from ..model import AtSizes, Executor, Step, Verdict
from ..model.events import HeldAt, Note, Progress, Unjudged
from ..oracle.agreement import Expected
from ..oracle.sharpness import relative_tolerance, sharpness_of
from .autotune import other_tunings
from .thinning import FEW_RESULTS, LONG_SUM, USELESS, thinnings

THINNED = "long sums were also judged with most of their terms set to 0, for a sharp tolerance"


def require_memory(search: Search) -> None:
    """Raises UsageError for an `at` that cannot fit, before any case has taken its time."""
    for sizes in search.executor.problem.sizes_at:
        require_memory_for(search, sizes, search.executor.problem.example, "the case")


def require_memory_for(search: Search, sizes: Sizes, like: Case | None, what: str) -> None:
    if shortage := search.executor.oracle.shortage(sizes, like, search.executor.contract):
        raise UsageError(f"{what} at {show_sizes(sizes)} does not fit: {shortage}")
    search.executor.required.append(sizes)


def at_sizes(search: Search) -> None:
    for sizes in search.executor.problem.sizes_at:
        before = search.triage.count, len(search.coverage.unjudged_sizes)
        is_foreseen = search.triage.buckets.foresees_by_sizes(sizes)
        if not is_foreseen:
            _run_at(search, sizes)
        if not is_foreseen and before == (search.triage.count, len(search.coverage.unjudged_sizes)):
            for entry in search.executor.problem.at:
                if entry.items() <= sizes.items():
                    search.emit(HeldAt(entry))


def _run_at(search: Search, sizes: Sizes) -> None:
    executor, failures = search.executor, search.triage.count
    make = functools.partial(_ordinary, executor, search.settings.seed)
    # Others may have taken memory since the check began.
    if shortage := executor.oracle.shortage(sizes, executor.problem.example, executor.contract):
        return search.emit(Unjudged(sizes, f"it no longer fits: {shortage}"))
    search.emit(Progress(f"a case at {show_sizes(sizes)}"))
    if (case := make(sizes)) is None:
        return search.emit(Unjudged(sizes, f"{executor.operator.name} allows no such case"))
    step = Step("at", lambda: case, repeats=executor.least_repeats, at_sizes=make)
    for tuning in other_tunings(search.run(step)):
        if search.triage.count == failures:
            search.run(step, dataclasses.replace(case, tuning=tuning))


def _ordinary(executor: Executor, seed: int, sizes: Sizes) -> Case | None:
    example, dtype = executor.problem.example, executor.contract.dtype
    case = ordinary_case(executor.domain, dtype, sizes, seed, example)
    try:
        return case and executor.operator.completed(case)
    except OutsideDomain:
        return None


class SharpEnough(FollowUp):
    """Thins the long sums of such a case, and says so if it still tells too little."""

    follows_any = True

    def after(self, search: Search, step: Step, verdict: Verdict) -> None:
        if step.source not in ("example", "saved", "at") or verdict.fault or verdict.is_as_kept:
            return
        sharpest, failures = list(verdict.expectation.outputs), search.triage.count
        for thin in _thinned(search, step, verdict):
            outputs = thin.expectation.outputs
            for place, expected in enumerate(outputs):
                if 0 < relative_tolerance(expected) < relative_tolerance(sharpest[place]):
                    sharpest[place] = expected
        sizes = verdict.case.sizes
        is_owed = step.source == "at" or search.executor.domain.is_large(sizes)
        if not is_owed or search.triage.count > failures:
            return
        if verdict.refusal is not None:
            refused = f"the kernel refused it ({verdict.refusal})"
            search.emit(Unjudged(sizes, verdict.refusal if verdict.invalid else refused))
        elif doubt := _doubt(search.executor, step, verdict, sharpest):
            search.emit(Unjudged(sizes, doubt))


def _thinned(search: Search, step: Step, dense: Verdict) -> Iterator[Verdict]:
    """The passes on copies of its case that have few terms left in each long sum."""
    executor, case, domain = search.executor, dense.case, search.executor.domain
    if not dense.passed or case.elements < LONG_SUM:
        return
    # Learning where the sums are takes a dozen small cases, so it needs a reason.
    if not any(
        domain.cost(case.sizes) > domain.budget
        or case.elements >= 8 * LONG_SUM * math.prod(e.shape)
        or relative_tolerance(e) > USELESS / 2
        for e in dense.expectation.outputs
    ):
        return
    separability = executor.oracle.separability(case.sizes, case, executor.contract)
    for thinning in thinnings(domain, separability, case, dense.expectation):
        thin = functools.partial(thinning.applied, domain)
        if executor.operator.accepts(thinned := thin(case)):
            search.emit(Note(THINNED))
            at_sizes = step.at_sizes and _followed_by(step.at_sizes, thin)
            own = Step("magnified", functools.partial(thin, case), None, step.repeats, "", at_sizes)
            if (verdict := search.run(own, thinned)) and verdict.passed:
                yield verdict


def _followed_by(make: AtSizes, change: Callable[[Case], Case]) -> AtSizes:
    return lambda sizes: (case := make(sizes)) and change(case)


def _doubt(executor: Executor, step: Step, passed: Verdict, outputs: list[Expected]) -> str | None:
    """Why this pass says too little, if it does."""
    idle = passed.expectation.arithmetic.left_open | executor.operator.vanishing
    for place, expected in enumerate(outputs):
        if expected.name in idle or not expected.value.size:
            continue
        if not sharpness_of(expected).telling:
            return "the spec is NaN there, or its tolerance would pass anything"
        is_owed = step.source == "at" or math.prod(expected.shape) < FEW_RESULTS
        if is_owed and (share := relative_tolerance(expected)) > USELESS:
            case = passed.case
            small = executor.oracle.separability(case.sizes, case, executor.contract).expectation
            if not small or share > USELESS + 4 * relative_tolerance(small.outputs[place]):
                return (
                    f"rounding alone may change {expected.name} by {min(share, 1):.0%} there, "
                    "so a mistake of that size would pass. Check a smaller size"
                )
    return None
