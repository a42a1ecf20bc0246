"""Cases near a failing one, from which to learn what kind of error it has."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..dtypes import widen
from .case import Case
from .choices import SeededChooser
from .domain import Domain
from .expansion import build_case, with_values
from .recipe import CallSignature, Recipe, draw_recipe, signature_for, with_pattern

_ABSENT_LOGIT = -200


def floats_of(domain: Domain, case: Case) -> dict[str, np.ndarray]:
    forms = domain.operator.arrays
    return {name: widen(array) for name, array in case.arrays.items() if forms[name].is_float}


def laid_out_like(case: Case, recipe: Recipe) -> Recipe:
    return replace(recipe, layouts=case.layouts, in_place=case.in_place, poison=case.poison)


def redrawn(domain: Domain, case: Case, seed: int, pattern: str | None = None) -> Case:
    """Other values at the same sizes, layouts and options: any, or of one plain pattern."""
    signature = CallSignature(case.sizes, case.scalars, case.config)
    recipe = draw_recipe(SeededChooser(seed), domain, signature, sweep=pattern is not None)
    recipe = with_pattern(domain, recipe, pattern) if pattern else recipe
    return replace(build_case(domain, case.dtype, laid_out_like(case, recipe)), tuning=case.tuning)


def needles(domain: Domain, case: Case, axis: str) -> Case:
    """`case` with few terms that count along `axis`, so that even a 16-bit sum has to be right."""
    plain, length = redrawn(domain, case, case.sizes[axis], "counts"), case.sizes[axis]
    forms = domain.operator.arrays
    floats = floats_of(domain, plain)
    along = (n for n in floats if axis in forms[n].axes(case.sizes) and forms[n].exact_shape)
    if (name := next(along, None)) is None:
        return plain
    absent = np.ones(length, bool)
    absent[[0, length - 1, *np.random.default_rng(length).integers(length, size=3)]] = False
    slices = np.moveaxis(floats[name], forms[name].axes(case.sizes).index(axis), 0)
    slices[absent] = _ABSENT_LOGIT if forms[name].role == "logits" else 0
    return with_values(domain, plain, {name: floats[name]})


def ordinary(domain: Domain, case: Case) -> Case:
    """A small case of ordinary values, with the options of `case`."""
    chooser, space = SeededChooser(0), domain.spaces[0]
    sizes = signature_for(chooser, domain, space, dict.fromkeys(space.axes, -4), []).sizes
    signature = CallSignature(sizes, case.scalars | domain.computed(sizes), case.config)
    recipe = with_pattern(domain, draw_recipe(chooser, domain, signature, sweep=True), "normal")
    return build_case(domain, case.dtype, recipe)


def rescaled(
    domain: Domain, case: Case, low: float, high: float, apart: bool = False
) -> Iterator[Case]:
    """Copies without end, each array times a factor: the same problem, in other low bits.

    A quantiser's own scale would undo that, so `apart` gives each element a factor.
    """
    rng, arrays = np.random.default_rng(0), floats_of(domain, case)
    while True:
        scaled = {
            name: array * rng.uniform(low, high, array.shape if apart else None)
            for name, array in arrays.items()
        }
        yield with_values(domain, case, scaled)


def mutated(domain: Domain, case: Case, rng: np.random.Generator) -> Case:
    """`case` with one array redrawn, scaled, or partly zeroed."""
    arrays = floats_of(domain, case)
    if not arrays:
        return case
    name = str(rng.choice(list(arrays)))
    array, move = arrays[name], rng.integers(4)
    axes = [axis for axis, size in enumerate(array.shape) if size > 1]
    if move == 0:
        array = redrawn(domain, case, int(rng.integers(2**32))).arguments[name]
    elif move == 1 or not axes:
        may_grow = np.max(np.abs(array), where=np.isfinite(array), initial=0) < 100
        array = array * 2.0 ** rng.integers(-8, 4 if may_grow else 0)
    else:
        slices = np.moveaxis(array, int(rng.choice(axes)), 0)
        cut = int(rng.choice([1, len(slices) - 1, int(rng.integers(1, len(slices)))]))
        slices[slice(cut) if move == 2 else slice(cut, None)] = 0
    return with_values(domain, case, {name: array})
