"""What the runs of one test have shown of its comparisons."""

from collections.abc import Hashable

import pytest
import torch

from ..vary.variation import Variation
from .comparisons import Comparison, accepted, comparisons_of
from .facts import Basis
from .meetings import Equality, Fake
from .observe import Run
from .stack import Place

ASSERTIONS = (AssertionError, pytest.fail.Exception)


class Sites:
    def __init__(self) -> None:
        self.equalities: dict[Hashable, Equality] = {}
        self.passed: set[Place] = set()  # the test has gone on from there, given equal operands
        self._sides: dict[Hashable, int] = {}  # of those that have had a kernel on one side
        self._places: dict[Hashable, Place] = {}
        self._judged: set[Place] = set()  # by something other than the test's own assertion
        self._rejected: set[Hashable] = set()

    def fakes(self, variation: Variation) -> dict[Place, Fake | None]:
        """A constant that a test expects holds only on its own input."""
        places = set(self._places.values())
        kept = places - self._judged if variation.is_own else set()
        return {place: None if place in kept else torch.clone for place in places}

    def reject(self, place: Place) -> None:
        for key in [key for key, own in self._places.items() if own == place]:
            self._reject(key)

    def _reject(self, key: Hashable) -> None:
        self._rejected.add(key)
        self.equalities.pop(key, None)

    def learn(self, run: Run, variation: Variation) -> tuple[list[Comparison], bool]:
        """Returns the run's comparisons, and whether another run would now go otherwise."""
        meetings, memory = run.flow.meetings, run.flow.memory
        # Only by now is a wrapper known for one, if it compares before it launches.
        for meeting in (m for m in meetings.all if run.flow.stack.is_in_a_library(m.codes)):
            self._reject(meeting.key)
        found = accepted(meetings, memory, self._rejected)
        comparisons = comparisons_of(found, memory, self._sides)
        new = [each for each in comparisons if each.meeting.key not in self.equalities]
        for each in comparisons:
            key, place = each.meeting.key, each.meeting.place
            self.equalities.setdefault(key, Equality(each.side, each.basis is not Basis.NOTHING))
            self._places[key] = place
            if each.basis is not Basis.NOTHING:
                self._sides.setdefault(key, each.side)
                run.flow.stack.note_comparison(each.meeting.codes)
            self._judged.update([place] if each.basis is not Basis.ASSERTION else ())
        replaced = [meeting for meeting in meetings.all if meeting.was_replaced]
        stopped_at = run.last_place if run.error else None
        self.passed |= {meeting.place for meeting in replaced} - {stopped_at}
        if run.error is None:
            computed = {each.key for each in replaced} - {each.key for each in found}
            for key in computed:
                self._reject(key)
            return comparisons, bool(computed)
        is_refused = replaced and replaced[-1].place == stopped_at and stopped_at not in self.passed
        if is_refused and stopped_at and isinstance(run.error, ASSERTIONS) and not variation.draws:
            self.reject(stopped_at)  # the test wants them to differ
            return comparisons, True
        return comparisons, bool(new)
