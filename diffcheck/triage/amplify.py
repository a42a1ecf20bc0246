"""Makes a counterexample's error large, so that nobody can take it for rounding."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from ..faults import Kind
from ..generate.case import Case
from ..generate.domain import Domain
from ..generate.expansion import with_values
from ..generate.variations import floats_of, mutated, redrawn
from ..limits import CHEAP_COST, CONVINCING
from ..model import Verdict
from .inquiry import Inquiry
from .rounding import is_explained
from .shrink import reduce

_VISIBLE = 0.01  # of the right value: an error that the usual test would not pass either
_AMPLE = 1000  # times the tolerance, however small a share of the value that is
_PATTERNS = ("integers", "counts", "ones", "normal")
_STEPS, _STEPS_WHEN_SLOW = 96, 8
_MOST_ARRAYS = 4  # that are changed one by one
_WORTH_IT = 2  # times the error, for which simple values are given up

Move = Callable[[Case], Case]


def strength(verdict: Verdict) -> float:
    """Only a wrong value can be marginal."""
    fault = verdict.fault
    return (fault.ratio or math.inf) if fault and fault.kind == Kind.VALUE else math.inf


def _is_plain_to_see(verdict: Verdict) -> bool:
    fault, ratio = verdict.fault, strength(verdict)
    if fault is None or fault.index is None or not CONVINCING <= ratio < _AMPLE:
        return ratio >= CONVINCING
    expected = next(each for each in verdict.expectation.outputs if each.name == fault.output)
    error = ratio * expected.tolerance[fault.index]
    return bool(error >= _VISIBLE * abs(expected.value[fault.index]))


def amplify(inquiry: Inquiry) -> None:
    """Raises a small error, at the price of simple values and only then of a small size."""
    finding, domain, before = inquiry.finding, inquiry.domain, inquiry.finding.shrunk
    cause = finding.loosening

    def is_enough(verdict: Verdict) -> bool:
        """Rounding stays small by its nature."""
        return strength(verdict) >= CONVINCING if cause else _is_plain_to_see(verdict)

    def has_its_cause(verdict: Verdict) -> bool:
        return cause is None or is_explained(inquiry.executor, verdict, cause)

    def failing(case: Case, is_wanted: Callable[[Verdict], bool]) -> Verdict | None:
        verdict = inquiry.within(case) and inquiry.if_alike(inquiry.run(case, provisional=True))
        return verdict if verdict and is_wanted(verdict) and has_its_cause(verdict) else None

    def climbed(start: Verdict) -> Verdict:
        best, cost = start, domain.cost(start.case.sizes)
        steps = _STEPS if cost <= CHEAP_COST else _STEPS_WHEN_SLOW if cost <= domain.budget else 0
        move = next(moves := _moves(domain, start.case))

        def is_stronger(verdict: Verdict) -> bool:
            return strength(verdict) > strength(best)

        for _ in range(steps):
            if is_enough(best):
                break
            better = failing(move(best.case), is_stronger)
            if not better or strength(better) < _WORTH_IT * strength(best):  # or else once more
                move = next(moves)
            best = better or best
        return best

    if is_enough(before):
        return
    best = climbed(before)
    is_stuck = strength(best) < CONVINCING and finding.original is not before
    if is_stuck and has_its_cause(finding.original):
        best = climbed(finding.original)
    is_a_gain = strength(before) < CONVINCING or strength(best) >= _WORTH_IT * strength(before)
    if strength(best) < CONVINCING or not is_a_gain:
        return
    least = math.inf if is_enough(best) else max(CONVINCING, strength(best) / _WORTH_IT)
    finding.shrunk = best
    reduce(inquiry, lambda case: failing(case, lambda v: is_enough(v) or strength(v) >= least))
    confirmed = inquiry.if_alike(inquiry.run_fresh(finding.shrunk.case))
    finding.shrunk = confirmed if confirmed and strength(confirmed) > strength(before) else before


def _moves(domain: Domain, start: Case) -> Iterator[Move]:
    """Changes to the values of a case, without end: first those that keep them simple."""

    def changing(change: Callable[[np.ndarray], np.ndarray], *names: str) -> Move:
        def move(case: Case) -> Case:
            arrays = floats_of(domain, case)
            return with_values(domain, case, {name: change(arrays[name]) for name in names})

        return move

    def scaling(factor: float) -> Callable[[np.ndarray], np.ndarray]:
        return lambda array: array * factor

    def redrawing(seed: int, pattern: str | None = None) -> Move:
        return lambda _: redrawn(domain, start, seed, pattern)

    names, rng = list(floats_of(domain, start)), np.random.default_rng(0)
    largest = sorted(names, key=lambda name: -start.arguments[name].size)[:_MOST_ARRAYS]
    yield from (changing(scaling(factor), *names) for factor in (10.0, 0.1, 1000.0, 0.001))
    yield from (redrawing(seed, pattern) for seed, pattern in enumerate(_PATTERNS))
    while True:
        for name in largest:
            yield from (changing(change, name) for change in (_off_centre, _closer_together))
            yield changing(scaling(2 ** rng.uniform(-1, 1)), name)  # for other low bits
        yield from [lambda case: mutated(domain, case, rng)] * 4
        yield from (redrawing(int(rng.integers(2**32))) for _ in range(2))


def _centre(array: np.ndarray) -> float:
    finite = array[np.isfinite(array)]
    return float(finite.mean()) if finite.size else 0.0


def _off_centre(array: np.ndarray) -> np.ndarray:
    """What cancels in an unstable formula grows with the mean, and the answer does not."""
    return array + 3 * _centre(array)


def _closer_together(array: np.ndarray) -> np.ndarray:
    return (array + 3 * _centre(array)) / 4
