"""Tries what lies beyond an example's habits. A mismatch that needs it is inconclusive."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from ..dtypes import widen
from ..errors import OutsideDomain
from ..faults import WRONG_NUMBERS, Kind
from ..inputs.arguments import Sizes
from ..inputs.assumptions import Guess
from ..inputs.case import Case
from ..inputs.domain import Domain
from ..inputs.expansion import with_values
from ..inputs.space import at_least
from ..oracle.sharpness import sharpness_of
from .further import Further, Mismatch, with_arguments
from .trial import Attempt, Trial

_MOST_UNSETTLED = 3  # each is shrunk
# By turn. Normal values leave some in the example's range, which may be enough for a kernel.
_FAR_OUT = {1: lambda x: -1 - np.abs(x), 3: lambda x: 1 + 4 * np.abs(x)}


def beyond_habits(further: Further) -> Iterator[Mismatch]:
    domain, coverage, found = further.coverage.domain, further.coverage, 0
    for guess in domain.operator.guesses:
        if found == _MOST_UNSETTLED:
            return
        if guess.of_set_aside:
            if not (set_aside := _set_aside(further)):
                continue
            guess = dataclasses.replace(guess, beyond=set_aside[0][1])
        further.progress(f"trying {guess.beyond}")
        wider = domain.beyond(guess)
        trial, held = further.on(wider), False
        for attempt in _attempts(further, trial, guess):
            if attempt.fault and not _is_declined(guess, attempt):
                found += 1
                yield _mismatch(further, trial, guess, attempt)
                break
            outputs = attempt.expectation.outputs
            held |= attempt.passed and any(sharpness_of(each).telling for each in outputs)
        else:
            (coverage.also_held if held else coverage.not_taken).append(guess.beyond)


def _attempts(further: Further, trial: Trial, guess: Guess) -> Iterator[Attempt]:
    domain, wider = further.coverage.domain, trial.implementation.domain
    shapes = further.shapes(domain.thrifty.budget)
    shapes = [
        moved for n, sizes in enumerate(shapes * 4) if (moved := _moved(wider, guess, sizes, n))
    ]
    cases: Iterable[Case] = further.cases(wider, shapes, guess.beyond)
    if guess.of_set_aside:
        cases = [case for case, _ in _set_aside(further)]
    for turn, case in enumerate(cases):
        case = with_arguments(case, {n: v[turn % len(v)] for n, v in guess.params.items()})
        if turn % 4 in _FAR_OUT:
            floats = {name: form for name, form in guess.forms.items() if form.is_float}
            moved = {name: _FAR_OUT[turn % 4](widen(case.arguments[name])) for name in floats}
            case = with_values(wider, case, moved)
        attempt = further.attempt(trial, case)
        if attempt and (attempt.fault or not _is_within(domain, attempt.case)):
            yield attempt


def _set_aside(further: Further) -> list[tuple[Case, str]]:
    """The smallest first."""
    trial = further.trial
    own = [each for each in trial.operator.set_aside or () if each[0].dtype == trial.contract.dtype]
    return sorted(own, key=lambda each: each[0].elements)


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


def _is_declined(guess: Guess, attempt: Attempt) -> bool:
    """Whether the kernel makes plain that it is not meant for such input, or need not be."""
    assert attempt.fault is not None
    kind, outputs = attempt.fault.kind, attempt.expectation.outputs
    if kind not in WRONG_NUMBERS and any(np.isnan(each.value).any() for each in outputs):
        return True  # the reference has no answer either
    if kind == Kind.EXCEPTION:
        return guess.shown_by_shape or not attempt.fault.mistake
    return guess.shown_by_shape and kind == Kind.SHAPE


def _mismatch(further: Further, trial: Trial, guess: Guess, attempt: Attempt) -> Mismatch:
    finding = further.shrunk(trial, attempt)
    is_certain = _is_within(further.coverage.domain, finding.shrunk.case)
    is_certain = is_certain and not further.trial.operator.sets_aside(finding.shrunk.case)
    is_certain |= guess.shown_by_shape and finding.kind in WRONG_NUMBERS
    return Mismatch(trial, finding, None if is_certain else guess)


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
            if not form.is_float and not np.array_equal(
                form.repair(array.copy(), case.sizes), array
            ):
                return False
    try:
        kept = operator.completed(case).arguments
    except OutsideDomain:
        return False
    return all(np.array_equal(kept[name], case.arguments[name]) for name in operator.derived)
