"""Recognises the NaN of a fused `x * c - m * c`, and finds the `max_abs` that avoids it.

The product with the maximum is rounded and the other is not. Their difference at the maximum is
then that rounding, which for a huge logit is more than exp can take.
"""

import dataclasses
import itertools
import math

import numpy as np

from ..generate.case import Case
from ..generate.expansion import build_case, with_values
from ..generate.sources import Plan
from ..generate.variations import floats_of, rescaled
from ..model import Executor
from .inquiry import Inquiry

_SAFE_LOGIT = 2.0**24  # one rounding of it is at most 1
_COPIES = 24
_SIGNATURES = 60


def fused_shift(inquiry: Inquiry) -> None:
    shrunk, domain, passes = inquiry.finding.shrunk, inquiry.domain, inquiry.passes
    arrays = floats_of(domain, shrunk.case)
    finite = all(np.isfinite(got).all() for got in shrunk.outputs)
    if finite or shrunk.expectation.arithmetic.largest_logit < _SAFE_LOGIT:
        return
    # It depends on low bits: a sentinel or an overflow would fail on every larger input too.
    exact = {n: np.sign(a) * 2 ** np.ceil(np.log2(np.abs(a))) for n, a in arrays.items()}
    larger = itertools.islice(rescaled(domain, shrunk.case, 1, 2), _COPIES)
    if not any(map(passes, itertools.chain([with_values(domain, shrunk.case, exact)], larger))):
        return
    limit = _safe_max_abs(inquiry.executor, shrunk.case)
    clipped = {name: array.clip(-limit, limit) for name, array in arrays.items()}
    if not passes(with_values(domain, shrunk.case, clipped)):
        return
    inquiry.finding.hints += [
        "consistent with a fused x * c - m * c, which rounds only one of the products: at a huge "
        "maximum, exp then overflows. Flash attention keeps this on purpose, for speed",
        f"if that is intended, declare max_abs={limit:g}, which leaves out infinities too; "
        "(x - m) * c is safe at any size",
    ]


def _safe_max_abs(executor: Executor, failing: Case) -> float:
    """A round magnitude at which no size or scalar of the domain makes a logit too large."""
    domain = executor.domain
    recipes = Plan(domain, failing.dtype, 0).sweep_only(_SIGNATURES)
    cases = [failing, *(build_case(domain, failing.dtype, recipe) for _, recipe in recipes)]
    cases = [case for case in cases if case.elements and 0 not in case.sizes.values()]

    def largest_logit(case: Case, level: float, scalars: Case | None = None) -> float:
        filled = {name: np.full(a.shape, level) for name, a in floats_of(domain, case).items()}
        case = with_values(domain, case, filled)
        others = scalars.scalars | domain.computed(case.sizes) if scalars else {}
        case = dataclasses.replace(case, arguments={**case.arguments, **others})
        return executor.oracle.expect(case, executor.contract).arithmetic.largest_logit

    worst = max(cases, key=lambda case: largest_logit(case, 1, failing))
    scalars = max(cases, key=lambda case: largest_logit(failing, 1, case))
    at_one, at_two = (largest_logit(worst, level, scalars) for level in (1, 2))
    degree = max(math.log2(at_two / at_one), 1) if at_one and at_two else 1
    limit = (_SAFE_LOGIT / (at_one or 1)) ** (1 / degree)
    step = 10.0 ** math.floor(math.log10(limit))
    return float(limit // step * step)
