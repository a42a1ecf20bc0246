"""A case of any size with ordinary values, which are alike all over each array."""

import dataclasses
import math
from typing import Any

import numpy as np

from .arguments import Array, Indices, Sizes
from .case import Case
from .choices import SeededChooser, derive_seed, pool
from .domain import Domain, simplest
from .expansion import build_case, floats, stored
from .inferred import Frozen, Shown, sampled_values, typical_magnitude
from .layouts import HUGE
from .patterns import Values
from .recipe import CallSignature, draw_recipe, with_pattern
from .repeated import PERIOD, Repeated
from .structures import expand_structure

_TRIES = 4


def ordinary_case(
    domain: Domain, dtype: str, sizes: Sizes, seed: int, example: Case | None
) -> Case | None:
    """With the example's scalars, or else the simplest. None if the operator accepts none."""
    operator = domain.operator
    config = simplest(domain.config)
    signature = CallSignature(dict(sizes), ordinary_scalars(domain, sizes, example), config)
    arguments = dict(signature.scalars)
    for name, form in operator.arrays.items():
        like = example.arguments[name] if example else None
        made = _contents(domain, form, dtype, sizes, derive_seed(seed, name), like)
        arguments[name] = made.array() if isinstance(made, Repeated) else made
    ordered = {name: arguments[name] for name in operator.parameters}
    usual = next((layout for layout in domain.layouts if layout != HUGE), "contiguous")
    laid_out = operator.arrays.keys() - operator.always_contiguous if usual != "contiguous" else ()
    layouts = dict.fromkeys(sorted(laid_out), usual)
    case = Case(operator.name, dtype, signature.sizes, ordered, layouts, config)
    if not operator.requirements or operator.accepts(case):  # a reference will speak for itself
        return case
    for turn in range(_TRIES):  # the operator's own hooks know what it requires
        recipe = draw_recipe(SeededChooser(derive_seed(seed, turn)), domain, signature, sweep=True)
        plain = dataclasses.replace(with_pattern(domain, recipe, "normal"), layouts=layouts)
        if operator.accepts(case := build_case(domain, dtype, plain)):
            return case
    return None


def ordinary_scalars(domain: Domain, sizes: Sizes, example: Case | None) -> dict[str, Any]:
    scalars = {name: _scalar(domain, name, example) for name in domain.scalars}
    return scalars | domain.computed(sizes)


def _scalar(domain: Domain, name: str, example: Case | None) -> Any:
    values = pool(domain.scalars[name])
    if example and (name not in domain.declared_params or example.arguments[name] in values):
        return example.arguments[name]
    return values[0]


def _contents(
    domain: Domain, form: Array, dtype: str, sizes: Sizes, seed: int, like: np.ndarray | None
) -> np.ndarray | Repeated:
    rng, shape = np.random.default_rng(seed), form.shape(sizes)
    size = math.prod(shape)
    structured = isinstance(form, Frozen) or (isinstance(form, Shown) and form.trait is not None)
    if not form.is_float:
        if size > PERIOD and type(form) in (Array, Shown) and not structured:
            vector = Array(str(PERIOD), dtype=form.dtype, low=form.low, high=form.high)
            return Repeated(shape, expand_structure(vector, "random", rng, {}, domain.max_abs))
        return _integers(form, rng, sizes, domain.max_abs)
    if structured or form.role == "probabilities":
        recipe = Values.plain("normal", seed % 2**16)
        values = form.adapted(floats(form, recipe, sizes, dtype, domain.max_abs), seed, sizes)
        return stored(form, values, dtype, domain.max_abs)
    scale = 1.0 if like is None else typical_magnitude(like)
    values = _noise(form, rng, min(size, PERIOD), min(scale, form.bound(domain.max_abs) / 2))
    block = stored(form, values, dtype, domain.max_abs)
    return Repeated(shape, block) if size > PERIOD else block.reshape(shape)


def _integers(form: Array, rng: np.random.Generator, sizes: Sizes, max_abs: float) -> np.ndarray:
    if not isinstance(form, Indices):
        return expand_structure(form, "random", rng, sizes, max_abs)
    # A draw may be all padding, which would leave the kernel nothing to do.
    draws = [expand_structure(form, "shuffled", rng, sizes, max_abs) for _ in range(_TRIES)]
    return min(draws, key=lambda indices: np.count_nonzero(indices == form.pad))


def sample_of(case: Case) -> Case:
    """As much of it as `ordinary_case` takes from an example."""
    samples = {name: sampled_values(array).copy() for name, array in case.arrays.items()}
    return dataclasses.replace(case, arguments={**case.arguments, **samples})


def _noise(form: Array, rng: np.random.Generator, count: int, scale: float) -> np.ndarray:
    low, high = form.interval
    low = max(low, 0 if form.role == "positive" else -1e300)
    if low < 0 < high:
        return rng.standard_normal(count, np.float32) * min(scale, high / 2, -low / 2)
    # Clear of the bound itself, where a logarithm or a quotient has no ordinary value.
    distance = rng.uniform(0.1, 0.9, count) * min(high - low, 2 * scale)
    return low + distance if low >= 0 else high - distance
