"""Tells whether a failing case shows a fault that is known, or one that needs other input.

Otherwise a fault that needs a layout or extreme values would hide behind one that needs a size.
"""

from collections.abc import Callable, Sequence

from .draws import FRESH, LARGE
from .shrink import Finding
from .variation import Ending, Trial, Variation

Run = Callable[[Variation], Trial]

# An overflow needs large values, and an `eps` or a tie others, so those are two.
_OF_VALUES = frozenset({"large", "values", FRESH})


def may_explain(finding: Finding, variation: Variation, run: Run) -> bool:
    if not finding.minimal:
        return True
    needed = _oddities(finding.variation)
    if needed - _oddities(variation):
        return False
    # A fault that needs nothing may show in a coarser type only on some values.
    kept = {FRESH, *needed, *finding.also_with} | (set() if needed or finding.needs else _OF_VALUES)
    plainer = _with_only(kept, variation)
    return plainer == variation or run(plainer).fault is not None


def without_its_cause(finding: Finding, variation: Variation) -> Variation:
    """If that fails too, the case has a second fault."""
    return _with_only(_oddities(variation) - _oddities(finding.variation), variation)


def apart_from(known: Sequence[Finding], run: Run) -> Run:
    """Or a second fault would be shrunk into the first."""

    def other(variation: Variation) -> Trial:
        trial = run(variation)
        is_known = trial.fault and any(may_explain(each, variation, run) for each in known)
        return Trial(Ending.INVALID, "a known fault shows there") if is_known else trial

    return other


def absorbs(known: Finding, new: Finding) -> bool:
    """Whether the values of `new` only make `known` show sooner. `known` then remembers that."""
    needed, own = _oddities(known.variation), _oddities(new.variation)
    needs_as_much = bool(known.needs) and set(known.needs) <= set(new.needs)
    is_same = needed < own <= needed | _OF_VALUES and (needs_as_much or new.flaky)
    if is_same:
        known.also_with |= own
        known.wrong |= new.wrong
    return is_same


def _oddities(variation: Variation) -> set[str]:
    parts = {"layout": variation.layouts, "padding": variation.dirty}
    found = {name for name, part in parts.items() if part}
    return found | set(map(_oddity, variation.draws.values()))


def _oddity(pattern: str) -> str:
    return FRESH if pattern == FRESH else "large" if pattern in LARGE else "values"


def _with_only(kept: set[str], variation: Variation) -> Variation:
    return variation.but(
        layouts=variation.layouts if "layout" in kept else {},
        dirty=variation.dirty and "padding" in kept,
        draws={n: name for n, name in variation.draws.items() if _oddity(name) in kept},
    )
