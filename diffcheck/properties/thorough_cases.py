"""The ordinary cases on which a random kernel is called most often."""

import dataclasses
import itertools
from collections.abc import Iterator

from ..dtypes import widen
from ..generate.arguments import Sizes
from ..generate.case import Case
from ..generate.choices import pool
from ..generate.expansion import with_values
from ..model import Executor
from .cases import ordinary_at, sizes_near, usual_sizes, valid

_TALL, _WIDE, _VERY_TALL = 2**13, 2**14, 2**17  # elements


def thorough_cases(executor: Executor, seed: int) -> Iterator[Case | None]:
    """Many rows pool their draws, long ones reach further tiles, and peaked ones few tokens."""
    usual, domain = usual_sizes(executor), executor.domain
    small, axes = {axis: min(size, 64) for axis, size in usual.items()}, list(usual) or [""]

    def grown(sizes: Sizes, axis: str, elements: int) -> Case | None:
        sizes = sizes_near(executor, sizes) or sizes
        factor = max(elements // max(domain.elements(sizes), 1), 1)
        own = sizes_near(
            executor, {a: n * factor + 3 if a == axis else n for a, n in sizes.items()}
        )
        is_affordable = own is not None and domain.cost(own) <= 2 * domain.budget
        return ordinary_at(executor, own, seed) if is_affordable else None

    yield (
        tall := grown(small, axes[0], _TALL)
        or ordinary_at(executor, sizes_near(executor, small), seed)
    )
    yield grown({axis: min(size, 3) for axis, size in usual.items()}, axes[-1], _WIDE)
    if tall is not None:
        yield _peaked(executor, tall)
        yield grown(small, axes[0], _VERY_TALL)
        yield from _with_other_scalars(executor, tall)


def _peaked(executor: Executor, case: Case) -> Case | None:
    names = executor.operator.float_arrays
    if (largest := max(names, key=lambda name: case.arguments[name].size, default=None)) is None:
        return None
    values = widen(case.arguments[largest]).astype(float)
    peaked = (values / values.max()) ** 4 if (values >= 0).all() and values.any() else 4 * values
    return valid(executor, with_values(executor.domain, case, {largest: peaked}))


def _with_other_scalars(executor: Executor, case: Case) -> Iterator[Case | None]:
    """Each scalar in turn."""
    domain = executor.domain
    fixed = (*domain.computed_scalars, *executor.operator.randomness.seeds)
    changes = [
        list({repr(v): {name: v} for v in pool(strategy) if v != case.arguments[name]}.values())
        for name, strategy in domain.scalars.items()
        if name not in fixed
    ]
    for change in filter(None, itertools.chain(*itertools.zip_longest(*changes))):
        yield valid(executor, dataclasses.replace(case, arguments={**case.arguments, **change}))
