"""Parts of a large case, on which a random kernel can be called often enough."""

from collections.abc import Iterator

from ..generate.case import Case
from ..model import Executor
from ..shrinking.slicing import resized
from .cases import valid

_BUDGETS = 4  # of a large part: more than a persistent kernel's grid covers in one step


def first_rows(executor: Executor, case: Case) -> Case | None:
    """For hundreds of calls. A case that is not large stays whole."""
    domain = executor.domain
    if not domain.is_large(case.sizes):
        return case
    return _cut(executor, case, list(case.sizes), domain.budget)


def large_parts(executor: Executor, case: Case) -> Iterator[Case]:
    """For a few calls: one with its whole last axis, and one with its whole first."""
    domain, axes = executor.domain, list(case.sizes)
    if domain.is_large(case.sizes):
        wide = _cut(executor, case, axes, _BUDGETS * domain.budget)
        parts = wide, _cut(executor, case, axes[::-1], domain.budget // 2)
        yield from {repr(part.sizes): part for part in parts if part}.values()


def _cut(executor: Executor, case: Case, axes: list[str], cost: int) -> Case | None:
    """Each of `axes` in turn, until it costs no more."""
    domain = executor.domain
    for axis in axes:
        if (own := domain.cost(case.sizes)) > cost:
            size = max(case.sizes[axis] * cost // own, 1)
            case = valid(executor, resized(domain, case, {axis: size}, "head", {})) or case
    return None if domain.is_large(case.sizes) else case
