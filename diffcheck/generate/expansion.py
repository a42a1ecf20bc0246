"""Expands a recipe into a Case."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..dtypes import format_of, limits, narrow, widen
from ..errors import SpecError, describe
from .arguments import Array, Sizes
from .by_name import call_by_name
from .case import Case
from .choices import SeededChooser, derive_seed
from .domain import Domain
from .patterns import LOGIT_LIMIT, VALUE_LIMIT, Values, draw_row_pattern, expand, normal
from .recipe import Recipe
from .structures import expand_structure
from .watchdog import running_spec


class Draw:
    """What an operator's `related` hooks draw from. All of it follows from the case's seed."""

    def __init__(self, seed: int, dtype: str, max_abs: float, mild: bool) -> None:
        self.rng = np.random.default_rng(seed)
        self.dtype = dtype
        self.mild = mild  # the case is about its shape: keep values where the tolerance is sharp
        self.limit = min(limits(dtype).largest, max_abs, VALUE_LIMIT)  # on a factor's magnitude
        self.finite = max_abs < math.inf  # the domain has no infinity or NaN
        self._chooser = SeededChooser(seed)

    def normal(self, shape: tuple[int, ...]) -> np.ndarray:
        """Much as `rng.standard_normal`, and far faster for a large array."""
        return normal(self.rng, shape)

    def array(self, shape: tuple[int, ...], role: str = "values", **options: Any) -> np.ndarray:
        """Adversarial float64 values along the last axis, not bound to the case's dtype."""
        row = draw_row_pattern(self._chooser, role, self.mild)
        recipe = Values(row, bool(self.rng.random() < 0.5), int(self.rng.integers(2**32)))
        form = Array(" ".join(map(str, shape)), role=role, **options)
        return floats(form, recipe, {}, "float32", math.inf, axis=-1)


def floats(
    form: Array,
    recipe: Values,
    sizes: Sizes,
    dtype: str,
    max_abs: float,
    axis: int | None = None,
    usual_limit: float = math.inf,
) -> np.ndarray:
    shape = form.shape(sizes)
    if form.along is not None:
        axis = form.axes(sizes).index(form.along)
    elif axis is None:
        across = len(shape) > 1 and form.role == "values" and recipe.seed % 5 == 4
        axis = recipe.seed % (len(shape) - 1) if across else -1
    moved = list(shape) or [1]
    length = moved.pop(axis)
    role = "logits" if form.role == "probabilities" else form.role
    largest = min(limits(form.dtype or dtype).largest, limits("float32").largest)
    limit = min(LOGIT_LIMIT if role == "logits" else VALUE_LIMIT, largest, max_abs)
    if max_abs == math.inf:
        limit = min(limit, usual_limit)
    if form.high is not None and (form.low is not None or form.role == "positive"):
        limit = min(limit, max(-(form.low or 0), form.high))
    bounded = max_abs < math.inf or form.low is not None or form.high is not None
    finite = form.finite or bounded or form.role in ("positive", "probabilities")
    finite |= not format_of(form.dtype or dtype).has_infinity
    rows = (math.prod(moved), length)
    values = expand(recipe, rows, role, limit=limit, lowest=-largest, finite=finite)
    low, high = form.interval
    # Clipping would leave little but the bounds, so values are folded back between them.
    if high - low < math.inf and values.size and not low <= values.min() <= values.max() <= high:
        span = high - low
        folded = high - np.abs((values - low) % (2 * span or 1) - span)
        values = np.where((values < low) | (values > high), folded, values)
    elif high - low == math.inf and (low >= 0 or high <= 0):
        values = low + np.abs(values) if low >= 0 else high - np.abs(values)
    if form.role == "probabilities" and values.size:
        values = np.exp(values - values.max(axis=1, keepdims=True))
        values /= values.sum(axis=1, keepdims=True)
    if axis in (-1, len(moved)):
        return values.reshape(shape)
    return np.moveaxis(values.reshape(*moved, length), -1, axis)


def stored(form: Array, values: np.ndarray, dtype: str, max_abs: float = math.inf) -> np.ndarray:
    """`values` in the argument's type and within its bounds."""
    name = form.dtype or dtype
    values = np.asarray(values)
    if form.role == "positive" and form.is_float:
        values = np.maximum(np.abs(widen(values)), limits(name).smallest_normal)
    if form.low is not None or form.high is not None:
        values = np.clip(widen(values), form.low, form.high)
    result = narrow(values, name, form.bound(max_abs))
    sides = (form.low, np.less, "largest"), (form.high, np.greater, "lowest")
    for bound, outside, inward in sides:
        # Rounding may have crossed it.
        if bound is not None and form.is_float and (crossed := outside(widen(result), bound)).any():
            step = np.nextafter(result, np.array(getattr(format_of(name), inward), result.dtype))
            result = np.where(crossed, step, result)
    return np.asarray(result, order="C")


def with_values(domain: Domain, case: Case, values: Mapping[str, np.ndarray]) -> Case:
    """`case` with other contents in some arrays, each made valid."""
    arguments = dict(case.arguments)
    for name, contents in values.items():
        form = domain.operator.arrays[name]
        if form.is_float:
            contents = _no_larger(domain, form, contents, arguments[name])
        array = stored(form, contents, case.dtype, domain.max_abs)
        arguments[name] = form.repair_like(array, arguments[name], case.sizes)
    return dataclasses.replace(case, arguments=arguments)


def _no_larger(domain: Domain, form: Array, values: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Within the magnitudes that are drawn, or else those that the array had, as a mask may."""
    if domain.max_abs < math.inf:
        return values
    usual = min(domain.operator.largest, LOGIT_LIMIT if form.role == "logits" else VALUE_LIMIT)
    held = np.abs(widen(before))
    limit = held.max(where=np.isfinite(held), initial=usual)
    values = widen(np.asarray(values))
    return np.where(np.isinf(values), values, np.clip(values, -limit, limit))


def build_case(domain: Domain, dtype: str, recipe: Recipe) -> Case:
    operator, sizes = domain.operator, recipe.signature.sizes
    max_abs, config = domain.max_abs, recipe.signature.config
    largest = operator.largest if max_abs == math.inf else max_abs
    arguments: dict[str, Any] = dict(recipe.signature.scalars)
    with np.errstate(all="ignore"):
        for name, form in operator.arrays.items():
            values = recipe.values[name]
            if form.is_float:
                drawn = floats(form, values, sizes, dtype, max_abs, usual_limit=operator.largest)
                arguments[name] = form.adapted(drawn, values.seed, sizes, largest)
            else:
                rng = np.random.default_rng(values.seed)
                arguments[name] = expand_structure(form, values.row.pattern, rng, sizes, max_abs)
        if operator.relations or any(form.unused for form in operator.arrays.values()):
            with running_spec(f"an input hook of {operator.name}", sizes):
                _relate(domain, dtype, recipe, arguments)
        for name, form in operator.arrays.items():
            arguments[name] = stored(form, arguments[name], dtype, max_abs)

    def case_of(arguments: Mapping[str, Any]) -> Case:
        ordered = {name: arguments[name] for name in operator.parameters}
        options = recipe.layouts, config, recipe.in_place, recipe.poison
        return Case(operator.name, dtype, sizes, ordered, *options)

    for name, layout in recipe.layouts.items():
        if layout == "broadcast" and operator.arrays[name].is_float:
            constant = _constant_along_an_axis(arguments[name], recipe.seed)
            repeated = arguments | {name: operator.arrays[name].repair(constant, sizes)}
            if operator.arrays[name].unused is None and operator.accepts(case_of(repeated)):
                arguments = repeated
    return case_of(arguments)


def _relate(domain: Domain, dtype: str, recipe: Recipe, arguments: dict[str, Any]) -> None:
    operator, sizes = domain.operator, recipe.signature.sizes
    seed = derive_seed(recipe.seed, *(values.seed for values in recipe.values.values()))
    draw = Draw(seed, dtype, domain.max_abs, recipe.mild)
    named = operator.named_sizes(sizes) | {"draw": draw}
    try:
        for hook in operator.relations:
            for name, values in (call_by_name(hook, named | arguments) or {}).items():
                arguments[name] = np.broadcast_to(values, operator.arrays[name].shape(sizes))
        for name, form in operator.arrays.items():
            if form.unused is not None:
                garbage = draw.rng.choice([np.nan, np.nan, np.inf, -np.inf, draw.limit])
                unused = call_by_name(form.unused, named | arguments)
                arguments[name] = np.where(unused, garbage, arguments[name])
    except Exception as error:
        raise SpecError(f"an input hook of {operator.name} raised {describe(error)}") from error


def _constant_along_an_axis(array: np.ndarray, seed: int) -> np.ndarray:
    axes = [axis for axis, size in enumerate(array.shape) if size > 1]
    if not axes or not array.size:
        return array
    axis = axes[0 if seed % 3 else seed // 3 % len(axes)]
    return np.broadcast_to(np.take(array, [0], axis), array.shape).copy()
