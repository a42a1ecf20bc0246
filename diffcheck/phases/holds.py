"""Finds the options under which a kernel holds, by a second search on a narrower domain."""

import dataclasses
import time

from ..engine.search import Phase, Search, When
from ..engine.status import is_earned
from ..generate.choices import derive_seed
from ..model.events import HeldUnder
from ..options import Options
from ..settings import BUDGETS
from .drawn import drawn
from .restrictions import restriction_for

_TURNS, _SECONDS = 8, 20


def find_what_holds(search: Search) -> None:
    triage, settings, domain = search.triage, search.settings, search.executor.domain
    examples = (settings.examples or BUDGETS["default"]) // 2
    end = time.monotonic() + min(settings.explain_seconds, _SECONDS)  # for starting another turn
    for turn in range(0 if triage.apart or triage.broken else _TURNS):
        found = restriction_for(triage.buckets.all, domain, search.coverage.shapes, turn)
        if found is None or triage.is_final or (turn and time.monotonic() > end):
            return
        restriction, narrower = found
        if triage.buckets.all:
            seed = derive_seed(settings.seed, "holds", turn)
            own = dataclasses.replace(settings, seed=seed, examples=examples)
            second = search.recheck(narrower, own)
            second.run_phases([Phase(drawn, When.ALWAYS)])
            if second.has_failed:
                continue
            if not is_earned(second.coverage):
                return
        changes = restriction.options(domain)
        others = dict(triage.loosening.options) if triage.loosening else {}
        at = [dict(sizes) for sizes in search.coverage.held_at if restriction.admits_sizes(sizes)]
        if triage.faults and len(at) < len(search.executor.problem.at):
            others["at"] = at
        return search.emit(HeldUnder(Options.of(changes | others, domain.merged(changes) | others)))
