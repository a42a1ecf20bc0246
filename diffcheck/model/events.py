"""What happens in a search. Coverage, progress and the result are all made from these."""

from collections.abc import Callable
from typing import NamedTuple

from ..generate.arguments import Sizes
from ..generate.case import Case
from ..options import Options
from .step import Step
from .verdict import Verdict


class Ran(NamedTuple):
    step: Step
    verdict: Verdict


class Probed(NamedTuple):
    """A case after a pass, which says nothing of the declared domain."""

    verdict: Verdict


class PassedOver(NamedTuple):
    """A case that could only have shown a fault that is on record."""

    case: Case


class Failed(NamedTuple):
    """A failure that no `known` excuses, before it is looked into."""

    verdict: Verdict


class Shrunk(NamedTuple):
    """A new fault at its smallest, before it is explained."""

    verdict: Verdict


class OutOfTime(NamedTuple):
    seconds: float
    of_total: bool = False  # it was the check's share of a run's budget, not its own limit


class LearnedLimits(NamedTuple):
    """They explain the kernel's refusals so far."""

    notes: list[str]


class Unjudged(NamedTuple):
    """Sizes that a pass needs."""

    sizes: Sizes
    reason: str


class HeldAt(NamedTuple):
    entry: Sizes  # of `at`


class HeldUnder(NamedTuple):
    options: Options


class Beyond(NamedTuple):
    """What was tried after a pass, and whether any of it could be judged."""

    text: str
    held: bool


class Note(NamedTuple):
    text: str


class Progress(NamedTuple):
    text: str


OfACase = Ran | Probed | PassedOver | Failed | Shrunk
OfAPhase = OutOfTime | LearnedLimits | Unjudged | HeldAt | HeldUnder | Beyond
Event = OfACase | OfAPhase | Note | Progress
Listener = Callable[[Event], None]
