"""Puts NaN into memory that the reference ignores: unused slots of a cache, and padding rows."""

import itertools
from collections.abc import Iterator

from ..faults import Trigger
from ..inputs.case import Case
from ..references.unused_memory import UnusedMemory
from ..storage.capture import converted
from .further import Further, Mismatch
from .trial import Attempt

_PATIENCE = 3  # cases with no unused memory, after which there is taken to be none
_MODEST = 2**20  # in cost


def dirty_padding(further: Further) -> Iterator[Mismatch]:
    trial, domain = further.trial, further.coverage.domain
    example = trial.operator.example
    if example is None or trial.implementation.clean_padding:
        return
    memory = UnusedMemory(trial.operator)
    shapes = [sizes for sizes in further.shapes(_MODEST) if memory.is_searchable(sizes)]
    cases = further.cases(domain, shapes, "padding")
    if example.sizes in shapes and not domain.config:
        cases = itertools.chain([converted(trial.operator, example, trial.contract.dtype)], cases)
    held: set[str] = set()
    for turn, clean in enumerate(itertools.islice(cases, further.count // 2 + 1)):
        if turn > _PATIENCE and not held:
            break
        further.progress("putting NaN in unused memory")
        names, case = memory.poisoned(clean)
        attempt = further.attempt(trial, case) if names else None
        if attempt and attempt.fault:
            yield _mismatch(further, memory, attempt)
            return
        held.update(names if attempt and attempt.passed else ())
    if held:
        further.coverage.also_held.append(f"NaN in the unused parts of {', '.join(sorted(held))}")


def _mismatch(further: Further, memory: UnusedMemory, attempt: Attempt) -> Mismatch:
    trial = further.trial
    finding = further.shrunk(trial, attempt, memory.ignores_nan)
    case: Case = finding.shrunk.case
    names = memory.with_nan(case)
    if names and trial.attempt(memory.filled(case, 0.0)).passed:
        finding.trigger = [Trigger.EXTREME]
        finding.hints += [
            f"NaN in a part of {', '.join(names)} that the reference ignores reaches the result, "
            "as it does through 0 * NaN. Unused memory may hold anything",
            "if your callers always clear it, declare clean_padding=True",
        ]
    return Mismatch(trial, finding)
