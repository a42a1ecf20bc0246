"""Runs the cases that each of the kernel's properties asks for."""

import math
import time
from collections.abc import Iterable

from ..engine.search import FollowUp, Search
from ..generate.case import Case
from ..model import Step, Verdict
from ..model.events import Progress
from ..model.property import Property


class PropertiesOfAPass(FollowUp):
    follows_any = True

    def after(self, search: Search, step: Step, verdict: Verdict) -> None:
        if verdict.passed and not search.settings.sanitize:
            for each in _open(search):
                _run(search, each, each.following(search.executor, verdict))


def closing_cases(search: Search) -> None:
    settings = search.settings
    end = min(settings.deadline or math.inf, time.monotonic() + (settings.seconds or math.inf) / 2)
    for each in _open(search):
        search.emit(Progress(f"testing {each.names[0]}"))
        _run(search, each, each.closing(search.executor.using(domain=search.domain)), end)


def _open(search: Search) -> list[Property]:
    """One fault of each is enough. Beside a wrong result, a further one would only confuse."""
    triage = search.triage
    if triage.faults:
        return []
    return [each for each in search.executor.properties if not triage.has_broken(each)]


def _run(search: Search, own: Property, cases: Iterable[Case], end: float = math.inf) -> None:
    for case in cases:
        search.run(Step.of(own.names[0], case))
        if own not in _open(search) or (time.monotonic() > end and not own.doubt()):
            return
