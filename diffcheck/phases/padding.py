"""Puts NaN into memory that the reference ignores: unused slots of a cache, and padding rows."""

import itertools

from ..engine.search import Search
from ..faults import Trigger
from ..model.events import Beyond, Failed, Progress
from ..store.capture import converted
from .after_a_pass import Probes

_PATIENCE = 3  # cases with no unused memory, after which there is taken to be none
_BUDGET = 2**20  # in cost, as finding that memory takes many calls of the reference


def dirty_padding(search: Search) -> None:
    executor, probes, example = search.executor, Probes(search), search.executor.problem.example
    memory = None if executor.kernel.clean_padding else executor.operator.unused_memory()
    if memory is None or example is None:
        return
    shapes = [sizes for sizes in probes.shapes(_BUDGET) if memory.is_searchable(sizes)]
    cases = probes.cases(executor.domain, shapes, "padding")
    if example.sizes in shapes and not executor.domain.config:
        own = converted(executor.operator, example, executor.contract.dtype)
        cases = itertools.chain([own], cases)
    held: set[str] = set()
    for turn, clean in enumerate(itertools.islice(cases, probes.count // 2 + 1)):
        if turn > _PATIENCE and not held:
            break
        search.emit(Progress("putting NaN in unused memory"))
        names, case = memory.poisoned(clean)
        verdict = probes.run(executor, case) if names else None
        if verdict and verdict.fault:
            search.emit(Failed(verdict))
            finding = search.triage.set_apart(executor, verdict, memory.ignores_nan)
            names = memory.with_nan(shrunk := finding.shrunk.case)
            if names and executor.run(memory.filled(shrunk, 0.0)).passed:
                finding.trigger = [Trigger.EXTREME]
                finding.hints += [
                    f"NaN in a part of {', '.join(names)} that the reference ignores reaches the "
                    "result, as it does through 0 * NaN. Unused memory may hold anything",
                    "if your callers always clear it, declare clean_padding=True",
                ]
            return search.triage.apart.append((executor.domain, finding))
        held.update(names if verdict and verdict.passed else ())
    if held:
        search.emit(Beyond(f"NaN in the unused parts of {', '.join(sorted(held))}", held=True))
