"""The sources of drawn cases. Each gives batches of recipes, and sees how the last batch went."""

import contextlib
import functools
from collections.abc import Generator, Iterable, Iterator

from ..engine.search import Search
from ..generate.recipe import Recipe
from ..generate.sources import Plan
from ..steer.proposals import Proposals

Batch = Iterable[tuple[str, Recipe]]  # each recipe with the name under which it is counted

_SANITIZED_CASES = 24
_MOST_BINARIES = 0.5  # for each case; a kernel with more is compiled for nearly every shape
_CASES_A_SHAPE = 4
_PAST_A_FAULT = 3  # times less feedback: the verdict is in, and its user is waiting


class Drawing:
    """What the sources share in one run through them. `examples` is the count that they fill."""

    def __init__(self, search: Search, plan: Plan, examples: int) -> None:
        self.search, self.plan, self.examples = search, plan, examples

    @functools.cached_property
    def constants(self) -> list[int]:
        """The kernel's integers, also from the files that its calls have run through so far."""
        read, paths = self.search.executor.constants, self.search.coverage.paths
        for file in sorted({file for file, _ in paths.lines}):
            read.read_file(file)
        return sorted(read.integers | paths.constants())


def opening(drawing: Drawing) -> Generator[Batch]:
    yield drawing.plan.opening(drawing.examples)


def near_constants(drawing: Drawing) -> Generator[Batch]:
    yield drawing.plan.at_constants(drawing.constants, drawing.examples)


def feedback(drawing: Drawing) -> Generator[Batch]:
    search, plan = drawing.search, drawing.plan
    executor, paths = search.executor, search.coverage.paths
    proposals = Proposals(plan, paths, drawing.constants, executor.constants.globals)
    left = plan.share("feedback", drawing.examples) * plan.per_signature if executor.traces else 0
    while left > 0 and (recipes := proposals.next_round()[:left]):
        is_past_a_fault = search.is_recheck or search.triage.faults
        left -= len(recipes) * (_PAST_A_FAULT if is_past_a_fault else 1)
        yield recipes


def closing(drawing: Drawing) -> Generator[Batch]:
    yield drawing.plan.closing(drawing.examples)


def random_cases(drawing: Drawing) -> Generator[Batch]:
    """The other sources have spent compilations on what is new. These cases share theirs."""
    plan, coverage = drawing.plan, drawing.search.coverage
    if plan.per_signature == 1 and len(coverage.binaries) > _MOST_BINARIES * coverage.examples:
        plan = plan.sharing_shapes(_CASES_A_SHAPE)
    with _untraced_if_all_was_reached(drawing.search):
        yield plan.wide()


@contextlib.contextmanager
def _untraced_if_all_was_reached(search: Search) -> Iterator[None]:
    """No case is steered from the last ones, so a trace could only show more to be reached."""
    executor = search.executor
    gaps = search.coverage.paths.gaps(executor.constants.gpu_kernels)
    is_needed = executor.traces and (search.triage.count > 0 or any(gaps.values()))
    search.executor = untraced = executor.using(traces=is_needed)
    try:
        yield
    finally:
        search.executor = executor if search.executor is untraced else search.executor


def short_sweep(drawing: Drawing) -> Generator[Batch]:
    yield drawing.plan.sweep_only(min(drawing.examples, _SANITIZED_CASES))
