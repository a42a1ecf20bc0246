"""Ordinary cases for a property, from a domain or from a builder."""

import dataclasses
from collections.abc import Mapping

from ..errors import OutsideDomain
from ..generate.arguments import Sizes
from ..generate.case import Case
from ..generate.ordinary import ordinary_case
from ..generate.variations import redrawn
from ..model import Executor

_USUAL = 24  # of a size, where there is no example


def with_ordinary_values(executor: Executor, case: Case, seed: int) -> Case | None:
    """At the same shapes, layouts and options. Scalars that follow from the values may differ."""
    if executor.operator.built_with is None:
        other = valid(executor, redrawn(executor.domain, case, seed, "normal"))
    else:
        other = executor.operator.redrawn(seed)
    if other is None or other.shapes != case.shapes:
        return None
    return dataclasses.replace(case, arguments=other.arguments)


def usual_sizes(executor: Executor) -> Sizes:
    example = executor.problem.example
    if example and executor.domain.space_of(example.sizes):
        return example.sizes
    return dict.fromkeys(executor.domain.spaces[0].axes, _USUAL)


def sizes_near(executor: Executor, wishes: Mapping[str, int]) -> Sizes | None:
    space = executor.domain.space_of(wishes)
    return space.nearest(wishes) if space else None


def ordinary_at(executor: Executor, sizes: Sizes | None, seed: int) -> Case | None:
    if sizes is None:
        return None
    dtype, example = executor.contract.dtype, executor.problem.example
    return valid(executor, ordinary_case(executor.domain, dtype, sizes, seed, example))


def valid(executor: Executor, case: Case | None) -> Case | None:
    """Completed, unless the operator has no such case."""
    try:
        is_valid = case is not None and executor.operator.accepts(case)
        return executor.operator.completed(case) if case and is_valid else None
    except OutsideDomain:
        return None
