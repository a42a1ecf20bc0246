"""The cases that come from the user: the example, past failures, pins and replays."""

import dataclasses

from ..engine.search import Search
from ..faults import Kind
from ..generate.case import Case
from ..generate.choices import pool
from ..generate.expansion import build_case
from ..generate.sources import Plan
from ..model import Step, Verdict
from ..model.events import Note
from ..model.property import plain
from ..store.capture import converted
from ..store.past_cases import past_cases
from .required_sizes import require_memory_for


def example(search: Search) -> None:
    executor = search.executor
    if (case := executor.problem.example) is not None:
        config = {name: pool(strategy)[0] for name, strategy in executor.domain.config.items()}
        case = converted(executor.operator, case, executor.contract.dtype)
        _run(search, "example", dataclasses.replace(case, config=config))


def saved(search: Search) -> None:
    executor, entries, notes = search.executor, search.given, list[str]()
    dtype = executor.contract.dtype
    if entries is None:
        entries = past_cases(executor.kernel, dtype, search.settings, notes)
    for note in notes:
        search.emit(Note(note))
    for entry in entries:
        if entry.kind == Kind.TIMEOUT:  # so that a warm call hangs, under the short limit
            _, smallest = next(Plan(search.domain, dtype, search.settings.seed)(1))
            executor.run(build_case(search.domain, dtype, smallest))
        if entry.primers:
            executor.restart()
        for case in (*entry.primers, plain(entry.case)):
            verdict = _run(search, "saved", case, entry.pin)
        if entry.case.property_name and verdict and verdict.passed:
            _run_property(search, entry.case, entry.pin)


def _run_property(search: Search, case: Case, pin: str) -> None:
    """A pin may have been found with a kernel that promises more than this one."""
    own = [each for each in search.executor.properties if case.property_name in each.names]
    if own and not search.triage.has_broken(own[0]):
        verdict = search.run(Step.of("saved", case))
        if pin and verdict and verdict.refusal is not None:
            search.coverage.refused_pins[pin] = verdict.refusal


def _run(search: Search, source: str, case: Case, pin: str = "") -> Verdict | None:
    require_memory_for(search, case.sizes, case, "the example or case")
    return search.run(Step(source, lambda: case, pin=pin))
