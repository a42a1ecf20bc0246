"""Runs a failure again in a fresh worker, to tell a repeatable one from a stateful or flaky one."""

import dataclasses
import time
from collections.abc import Callable

import numpy as np

from ..faults import WRONG_NUMBERS, Kind
from ..generate.case import Case
from ..generate.choices import SeededChooser
from ..generate.expansion import build_case
from ..generate.ordinary import ordinary_case
from ..generate.recipe import CallSignature, draw_recipe
from ..model import Executor, Verdict
from ..shrinking.slicing import resized
from .inquiry import Inquiry, Priming

_CONFIRMATIONS = 3
_FLAKY_TRIES, _FLAKY_TRIES_WHEN_LARGE = 24, 3


def confirm(inquiry: Inquiry) -> None:
    finding, case = inquiry.finding, inquiry.finding.shrunk.case
    inquiry.progress(f"confirming a failure of {case.elements:,} elements")
    if inquiry.fault.kind == Kind.TIMEOUT or _is_repeatable(inquiry, case):
        return
    inquiry.is_explained, inquiry.priming = True, _find_priming(inquiry, case)
    finding.minimal, finding.depends = False, []  # whatever a bisection made of it
    if inquiry.priming is not None:
        finding.kind, finding.primers = Kind.STATEFUL, inquiry.priming(case)
        return
    finding.flaky, is_random = True, bool(inquiry.executor.operator.randomness)
    if not is_random and finding.kind not in (Kind.CRASH, Kind.EXCEPTION, Kind.OUT_OF_BOUNDS):
        finding.kind = Kind.NONDETERMINISTIC
    tries = _FLAKY_TRIES_WHEN_LARGE if inquiry.is_large else _FLAKY_TRIES
    failed = sum(inquiry.run(case).fault is not None for _ in range(tries))
    # Any rarer, and a smaller failing case could not be told from a passing one.
    inquiry.fails_often = 3 * failed >= tries and not inquiry.is_large
    which = "the original input" if inquiry.fails_often else "this input"
    why = "it depends on the draws" if is_random else "flaky"
    finding.hints.append(f"{why}: {which} failed on {failed} of {tries} further calls")


def in_full(executor: Executor, verdict: Verdict) -> Verdict:
    """A provisional failure, judged again. Its outputs are kept, as the kernel may be flaky."""
    if verdict.fault is None or not verdict.provisional:
        return verdict
    if verdict.fault.kind == Kind.TIMEOUT:
        return executor.run(verdict.case, verdict.contract)
    if verdict.fault.kind not in WRONG_NUMBERS:
        return verdict
    judgement = executor.oracle.judge(verdict.expectation, verdict.outputs)
    return dataclasses.replace(verdict, **judgement._asdict(), provisional=False)


def _is_repeatable(inquiry: Inquiry, case: Case) -> bool:
    first = inquiry.run_fresh(case)
    if first.fault is None:
        return False
    if not first.fails_as(inquiry.fault):
        inquiry.fault = first.fault
        inquiry.finding.go_on_from(first)
    if first.fault.kind not in WRONG_NUMBERS or inquiry.executor.operator.randomness:
        return True
    turns = range(1 if inquiry.is_large else _CONFIRMATIONS)
    again = [inquiry.run(case) for _ in turns]
    if all(a.fault is not None and not differs_widely(first, a) for a in again):
        return True
    # Wrong on a first call only, or differently on later ones, is still repeatable.
    afresh = (inquiry.run_fresh(case) for _ in turns)
    return all(a.fault is not None and not differs_widely(first, a) for a in afresh)


def _find_priming(inquiry: Inquiry, case: Case) -> Priming | None:
    if not inquiry.executor.isolated:
        return None

    def primes(primers: list[Case]) -> bool:
        return inquiry.run_fresh(case, primers).fault is not None

    earlier = inquiry.earlier
    options: list[Priming] = [lambda c: [c], lambda c: _sibling(inquiry, c)]
    nearest = [build() for build in (*earlier[-1:], *earlier[:1])]
    options += [_cut_along(inquiry, primer) for primer in nearest if primer.sizes == case.sizes]
    options += [fixed([primer]) for primer in nearest]
    priming = next((option for option in options if primes(option(case))), None)
    if priming is None and primes(history := [build() for build in earlier]):
        priming = fixed(_fewest(history, primes, time.monotonic() + inquiry.seconds))
    steady = priming is not None and all(
        primes(priming(case)) and not primes([]) for _ in range(_CONFIRMATIONS + 1)
    )
    return priming if steady else None


def _sibling(inquiry: Inquiry, case: Case) -> list[Case]:
    """Other values in the same shapes and layouts."""
    domain = inquiry.domain
    if domain.is_large(case.sizes):
        return list(filter(None, [ordinary_case(domain, case.dtype, case.sizes, 1, case)]))
    signature = CallSignature(case.sizes, case.scalars, case.config)
    recipe = draw_recipe(SeededChooser(1), domain, signature, sweep=True)
    return [build_case(domain, case.dtype, dataclasses.replace(recipe, layouts=case.layouts))]


def _cut_along(inquiry: Inquiry, primer: Case) -> Priming:
    """State that is kept by shape shows only while the two calls have the same sizes."""

    def priming(case: Case) -> list[Case]:
        sizes = {axis: size for axis, size in case.sizes.items() if axis in primer.sizes}
        return list(filter(None, [resized(inquiry.domain, primer, sizes, "head", {})]))

    return priming


def fixed(primers: list[Case]) -> Priming:
    return lambda case: primers


def _fewest(
    primers: list[Case], primes: Callable[[list[Case]], bool], deadline: float
) -> list[Case]:
    step = len(primers) // 2
    while step and time.monotonic() < deadline:
        shorter = (primers[:at] + primers[at + step :] for at in range(0, len(primers), step))
        found = next((own for own in shorter if time.monotonic() < deadline and primes(own)), None)
        primers, step = (found, min(step, len(found) // 2)) if found else (primers, step // 2)
    return primers


def differs_widely(first: Verdict, second: Verdict) -> bool:
    """Whether two wrong answers differ by more than atomics in another order would make them."""
    if [x.dtype for x in first.outputs] != [x.dtype for x in second.outputs]:
        return True
    outputs = first.expectation.outputs, second.expectation.outputs
    for expected, other, a, b in zip(*outputs, first.outputs, second.outputs, strict=False):
        tolerance = expected.tolerance
        if expected.excerpt and other.excerpt:  # each keeps the elements that were wrong in it
            positions = expected.excerpt.positions, other.excerpt.positions
            _, ours, theirs = np.intersect1d(*positions, return_indices=True)
            a, b, tolerance = a[ours], b[theirs], tolerance[ours]
        if a.shape != b.shape:
            return True
        a, b = a.astype(float), b.astype(float)
        is_near = (abs(a - b) <= 2 * tolerance) | (a == b) | (np.isnan(a) & np.isnan(b))
        if not (is_near | (tolerance == np.inf)).all():
            return True
    return False
