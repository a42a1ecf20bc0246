"""Whether a failure is a listed fault, by what stays the same from one seed to the next."""

import re

from ..faults import WRONG_NUMBERS, Kind, Trigger
from ..results import Failure
from .baseline_file import Entry

# Which of these a mistake shows as depends on the values that met it first.
_WRONG = (*WRONG_NUMBERS, Kind.UNWRITTEN)
_STRAY_READ = "it reads memory outside"  # how its hint starts
# What a wrong number may turn out to be, given the time to look into it.
_DIAGNOSES = (Kind.PRECISION, Kind.NONDETERMINISTIC, Kind.STATEFUL)
_RAISED = re.compile(r"raised ([\w.]+)")
_NEAR = 4  # the factor between the smallest inputs of what is taken for one fault


def entry_for(failure: Failure, test: str, check: str | None) -> Entry:
    kind = _sort_of(failure)
    if failure.compared:
        return Entry(test, _broad(kind), compared=tuple(sorted(set(failure.compared))))
    raised = _RAISED.match(failure.message) if kind == Kind.EXCEPTION else None
    entry = Entry(test, kind, check, raised[1] if raised else None)
    if not failure.minimal or kind in _DIAGNOSES:  # then its trigger is a matter of chance
        return entry
    by_shape = failure.trigger == [Trigger.SHAPE]
    elements = max(failure.elements, 1) if by_shape else None
    return entry._replace(trigger=tuple(map(str, failure.trigger)), elements=elements)


def covers(listed: Entry, failure: Failure) -> bool:
    """`listed` is of the failure's test and check."""
    found = entry_for(failure, listed.test, listed.check)
    if found.compared or listed.compared:
        overlap = set(found.compared or ()) & set(listed.compared or ())
        return bool(overlap) and _broad(listed.kind) == found.kind
    is_unexplained = found.kind == Kind.VALUE and not (failure.minimal or failure.trigger)
    if listed.kind != found.kind and not (is_unexplained and listed.kind in _DIAGNOSES):
        return False
    if listed.exception is not None and listed.exception != found.exception:
        return False
    if listed.trigger is None or found.trigger is None:
        return True
    if listed.elements and found.elements:
        few, many = sorted((listed.elements, found.elements))
        return many <= _NEAR * few
    return _needs(listed.trigger) == _needs(found.trigger)


def _needs(trigger: tuple[str, ...]) -> set[str]:
    """A fault that large values show is also met through infinite ones, or through a scale."""
    if {Trigger.VALUES, Trigger.EXTREME}.isdisjoint(trigger):
        return set(trigger)
    return set(trigger) - {Trigger.EXTREME, Trigger.SCALAR} | {Trigger.VALUES}


def _sort_of(failure: Failure) -> str:
    is_a_stray_read = any(hint.startswith(_STRAY_READ) for hint in failure.hints)
    return str(Kind.VALUE if failure.kind in _WRONG or is_a_stray_read else failure.kind)


def _broad(kind: str) -> str:
    return str(Kind.VALUE) if kind in (*_WRONG, Kind.PRECISION) else kind
