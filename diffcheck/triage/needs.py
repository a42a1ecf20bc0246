"""What a case may have that an ordinary one has not, other than its sizes, and how to undo it."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..dtypes import widen
from ..faults import Trigger
from ..generate.case import Case
from ..generate.domain import Domain
from ..generate.expansion import with_values
from ..generate.recipe import CallSignature, with_first_scalars
from ..generate.variations import redrawn

_HUGE, _TINY = 16, 2.0**-9


class Need(NamedTuple):
    trigger: Trigger
    undone: Callable[[Domain, Case], Case | None]  # None if the case does not have it


def peak_of(array: np.ndarray) -> float:
    return float(np.abs(array).max(where=np.isfinite(array), initial=0))


def drawn_names(domain: Domain) -> list[str]:
    """Of float arrays. Unused slots and initial states hold infinities in ordinary cases too."""
    return [n for n, form in domain.operator.arrays.items() if form.is_float and not form.unused]


def drawn_floats(domain: Domain, case: Case) -> dict[str, np.ndarray]:
    return {name: widen(case.arguments[name]) for name in drawn_names(domain)}


def _contiguous(domain: Domain, case: Case) -> Case | None:
    layouts = {} if "contiguous" in domain.layouts else case.layouts
    changes = layouts != case.layouts or case.in_place
    return dataclasses.replace(case, layouts=layouts, in_place=False) if changes else None


def _first_scalars(domain: Domain, case: Case) -> Case | None:
    first = with_first_scalars(domain, CallSignature(case.sizes, case.scalars, case.config))
    arguments = {**case.arguments, **first.scalars}
    plain = dataclasses.replace(case, arguments=arguments, config=first.config)
    is_same = repr((plain.scalars, plain.config)) == repr((case.scalars, case.config))
    return None if is_same else plain


def _finite(domain: Domain, case: Case) -> Case | None:
    arrays = {n: a for n, a in drawn_floats(domain, case).items() if not np.isfinite(a).all()}
    finite = {n: np.nan_to_num(a, nan=0.0, posinf=1.0, neginf=-1.0) for n, a in arrays.items()}
    return with_values(domain, case, finite) if finite else None


def _rescaling(is_extreme: Callable[[float], bool]) -> Callable[[Domain, Case], Case | None]:
    def undone(domain: Domain, case: Case) -> Case | None:
        arrays = drawn_floats(domain, case)
        scaled = {n: a / peak for n, a in arrays.items() if is_extreme(peak := peak_of(a))}
        return with_values(domain, case, scaled) if scaled else None

    return undone


LAYOUT = Need(Trigger.LAYOUT, _contiguous)
SCALAR = Need(Trigger.SCALAR, _first_scalars)
INFINITY = Need(Trigger.EXTREME, _finite)
HUGE = Need(Trigger.EXTREME, _rescaling(lambda peak: peak > _HUGE))
TINY = Need(Trigger.EXTREME, _rescaling(lambda peak: 0 < peak < _TINY))
PATTERN = Need(Trigger.VALUES, lambda domain, case: redrawn(domain, case, 0, "normal"))
OF_VALUES = (INFINITY, HUGE, TINY, PATTERN)
