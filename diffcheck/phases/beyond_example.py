"""Tries what lies beyond an example's habits. A mismatch that needs it is inconclusive."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from ..dtypes import widen
from ..engine.search import Search
from ..errors import OutsideDomain
from ..faults import WRONG_NUMBERS, Kind
from ..generate.arguments import Sizes
from ..generate.assumptions import Guess
from ..generate.case import Case
from ..generate.domain import Domain
from ..generate.expansion import with_values
from ..generate.space import at_least
from ..model import Executor, Verdict
from ..model.events import Beyond, Failed, Progress
from ..oracle.sharpness import sharpness_of
from .after_a_pass import Probes

_MOST_UNSETTLED = 3  # each is shrunk
# By turn. Normal values leave some in the example's range, which may be enough for a kernel.
_FAR_OUT = {1: lambda x: -1 - np.abs(x), 3: lambda x: 1 + 4 * np.abs(x)}


def beyond_habits(search: Search) -> None:
    probes, triage = Probes(search), search.triage
    for guess in probes.domain.operator.guesses:
        if len(triage.apart) == _MOST_UNSETTLED or triage.failed_apart:
            return
        if guess.of_set_aside:
            if not (set_aside := _set_aside(search.executor)):
                continue
            guess = dataclasses.replace(guess, beyond=set_aside[0][1])
        search.emit(Progress(f"trying {guess.beyond}"))
        executor, held = search.executor.using(domain=probes.domain.beyond(guess)), False
        for verdict in _verdicts(probes, executor, guess):
            if verdict.fault and not _is_declined(guess, verdict):
                _set_apart(search, executor, guess, verdict)
                break
            outputs = verdict.expectation.outputs
            held |= verdict.passed and any(sharpness_of(each).telling for each in outputs)
        else:
            search.emit(Beyond(guess.beyond, held))


def _verdicts(probes: Probes, executor: Executor, guess: Guess) -> Iterator[Verdict]:
    domain, wider = probes.domain, executor.domain
    held = probes.shapes(domain.low_budget.budget) * 4
    shapes = [moved for n, sizes in enumerate(held) if (moved := _moved(wider, guess, sizes, n))]
    cases: Iterable[Case] = probes.cases(wider, shapes, guess.beyond)
    if guess.of_set_aside:
        cases = [case for case, _ in _set_aside(probes.search.executor)]
    for turn, case in enumerate(cases):
        scalars = {name: values[turn % len(values)] for name, values in guess.params.items()}
        case = dataclasses.replace(case, arguments={**case.arguments, **scalars})
        if turn % 4 in _FAR_OUT:
            floats = {name: form for name, form in guess.forms.items() if form.is_float}
            moved = {name: _FAR_OUT[turn % 4](widen(case.arguments[name])) for name in floats}
            case = with_values(wider, case, moved)
        verdict = probes.run(executor, case)
        if verdict and (verdict.fault or not _is_within(domain, verdict.case)):
            yield verdict


def _set_aside(executor: Executor) -> list[tuple[Case, str]]:
    """The smallest first."""
    every, dtype = executor.operator.set_aside or (), executor.contract.dtype
    return sorted((each for each in every if each[0].dtype == dtype), key=lambda e: e[0].elements)


def _moved(wider: Domain, guess: Guess, sizes: Sizes, turn: int) -> Sizes | None:
    """With other sizes for the dimensions that the guess frees."""
    space = wider.space_of(sizes)
    if not guess.dims or space is None:
        return sizes
    wishes = dict(sizes)
    for name in guess.dims:
        size = sizes[name]
        wishes[name] = (2 * size, size + 2, size // 2 if size > 1 else 5)[turn % 3]
    return space.solve(lambda axis, allowed: at_least(allowed, wishes[axis]))


def _is_declined(guess: Guess, verdict: Verdict) -> bool:
    """Whether the kernel makes plain that it is not meant for such input, or need not be."""
    assert verdict.fault is not None
    kind, outputs = verdict.fault.kind, verdict.expectation.outputs
    if kind not in WRONG_NUMBERS and any(np.isnan(each.value).any() for each in outputs):
        return True  # the reference has no answer either
    if kind == Kind.EXCEPTION:
        return guess.shown_by_shape or not verdict.fault.mistake
    return guess.shown_by_shape and kind == Kind.SHAPE


def _set_apart(search: Search, executor: Executor, guess: Guess, verdict: Verdict) -> None:
    finding, own = search.triage.set_apart(executor, verdict, lambda case: True), search.executor
    case = finding.shrunk.case
    is_certain = _is_within(own.domain, case) and not own.operator.sets_aside(case)
    if is_certain or (guess.shown_by_shape and finding.kind in WRONG_NUMBERS):
        search.emit(Failed(verdict))
    else:
        finding.guess = guess
    search.triage.apart.append((executor.domain, finding))


def _is_within(domain: Domain, case: Case) -> bool:
    """Whether it keeps to all habits of the example."""
    operator = domain.operator
    if domain.excludes(case) or case.config.keys() != domain.config.keys():
        return False
    assert operator.example is not None
    for guess in operator.guesses:
        if any(case.arguments[n] != operator.example.arguments[n] for n in guess.params):
            return False
        for name in guess.forms:
            array, form = case.arguments[name], operator.arrays[name]
            if not (form.is_float or np.array_equal(form.repair(array.copy(), case.sizes), array)):
                return False
    try:
        kept = operator.completed(case).arguments
    except OutsideDomain:
        return False
    return all(np.array_equal(kept[name], case.arguments[name]) for name in operator.derived)
