"""Draws a recipe: the few choices that describe a case. Every source of cases shares these."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from .arguments import Array, Lengths
from .choices import Chooser, chance, one_of
from .domain import Domain, simplest
from .layouts import HUGE
from .patterns import Values, draw_row_pattern
from .sizes import LARGEST, SMALLEST, granted, halved
from .space import SizeSpace
from .structures import patterns_for


@dataclass(frozen=True)
class CallSignature:
    """What a compiling backend specialises on, so several recipes may share one."""

    sizes: Mapping[str, int]
    scalars: Mapping[str, Any]
    config: Mapping[str, Any]


@dataclass(frozen=True)
class Recipe:
    signature: CallSignature
    values: Mapping[str, Values]
    layouts: Mapping[str, str]
    mild: bool
    in_place: bool
    poison: str
    seed: int


def signature_for(
    chooser: Chooser, domain: Domain, space: SizeSpace, wishes: dict[str, int], grown: list[str]
) -> CallSignature:
    sizes = _within_budget(domain, space, wishes, grown)
    scalars = {name: chooser.draw(strategy) for name, strategy in domain.scalars.items()}
    config = {name: chooser.draw(strategy) for name, strategy in domain.config.items()}
    for moved, chosen in _toward_example(domain, space, sizes, scalars, grown):
        chosen = chosen | domain.computed(moved)
        if domain.operator.admits(moved, chosen):
            return CallSignature(moved, chosen, config)
    return CallSignature(sizes, scalars | domain.computed(sizes), config)


def _toward_example(
    domain: Domain,
    space: SizeSpace,
    sizes: dict[str, int],
    scalars: dict[str, Any],
    grown: list[str],
) -> Iterator[tuple[dict[str, int], dict[str, Any]]]:
    """A reference may refuse a combination, such as a window that is wider than its image."""
    yield sizes, scalars
    operator = domain.operator
    if operator.example is None:
        return
    usual = {n: v for n, v in operator.example.scalars.items() if n not in domain.declared_params}
    small = {axis: operator.small_sizes.get(axis, size) for axis, size in sizes.items()}
    raised = {axis: max(size, small[axis]) for axis, size in sizes.items()}
    for wishes in (raised, small | {axis: raised[axis] for axis in grown[:1]}, small):
        moved = _within_budget(domain, space, dict(wishes), grown)
        yield from ((moved, scalars), (moved, scalars | usual))


def _within_budget(
    domain: Domain, space: SizeSpace, wishes: dict[str, int], grown: list[str]
) -> dict[str, int]:
    # The edge of a declared domain is worth one large case.
    budget = domain.budget * (8 if LARGEST in wishes.values() else 1)
    for _ in range(64):
        sizes = space.solve(lambda axis, allowed: granted(wishes[axis], allowed))
        if sizes is None:
            break
        if domain.cost(sizes) <= budget:
            return sizes
        reducible = [axis for axis in space.axes if wishes[axis] not in (0, SMALLEST)]
        if not reducible:
            break
        axis = max(reducible, key=lambda axis: (axis not in grown, sizes[axis]))
        wishes[axis] = halved(wishes[axis], min(sizes[axis], max(wishes[axis], 0)))
    return domain.smallest(space)


def draw_recipe(
    chooser: Chooser,
    domain: Domain,
    signature: CallSignature,
    *,
    sweep: bool = False,
    near_zero: bool = False,
) -> Recipe:
    """Contents for `signature`. In the sweep, each array has at least one row of mild values."""
    arrays = domain.operator.arrays
    mild = sweep or chance(chooser, 12)
    # With several arrays, harsh values in all of them at once mostly leave nothing to judge.
    floats = domain.operator.float_arrays
    harsh = one_of(chooser, floats) if floats and not mild else None
    values = {
        name: _draw_values(chooser, form, name != harsh and (mild or chance(chooser, 55)), sweep)
        for name, form in arrays.items()
    }
    if near_zero or (not mild and chance(chooser, 3)):
        values |= _near_zero_values(chooser, floats)
    return Recipe(
        signature,
        values,
        draw_layouts(chooser, domain, signature),
        mild,
        in_place=domain.in_place and chance(chooser, 40),
        poison="huge" if chance(chooser, 30) else "nan",
        seed=chooser.below(2**16),
    )


def with_first_scalars(domain: Domain, signature: CallSignature) -> CallSignature:
    """With each scalar and config at its simplest, which is the example's if it has one."""
    scalars = simplest(domain.scalars) | domain.computed(signature.sizes)
    config = simplest(domain.config)
    admitted = domain.operator.admits(signature.sizes, scalars)
    return CallSignature(signature.sizes, scalars if admitted else signature.scalars, config)


def with_layout(domain: Domain, recipe: Recipe, layout: str) -> Recipe:
    names = (name for name in domain.operator.arrays if _may_have(domain, name, layout))
    return replace(recipe, layouts=dict.fromkeys(names, layout))


def _may_have(domain: Domain, name: str, layout: str) -> bool:
    refused = name in domain.operator.always_contiguous or (name, layout) in domain.refused_layouts
    return layout != "contiguous" and not refused


def with_pattern(domain: Domain, recipe: Recipe, pattern: str) -> Recipe:
    """`recipe` with one plain pattern in every float array."""
    floats = domain.operator.float_arrays
    plain = {name: Values.plain(pattern, recipe.values[name].seed) for name in floats}
    return replace(recipe, values={**recipe.values, **plain})


def _draw_values(chooser: Chooser, form: Array, mild: bool, sweep: bool) -> Values:
    if not form.is_float:
        # Short lengths would hide the very size that such a case is about.
        is_full = isinstance(form, Lengths) and mild and chance(chooser, 60)
        pattern = "longest" if is_full else patterns_for(form).pick(chooser)
        return Values.plain(pattern, chooser.below(2**16))
    row = draw_row_pattern(chooser, form.role, mild)
    varied = (sweep or not mild) and chance(chooser, 65 if form.role == "logits" else 35)
    return Values(row, varied, chooser.below(2**16))


def _near_zero_values(chooser: Chooser, names: list[str]) -> dict[str, Values]:
    """All tiny or 0 together, as at a first step, where an epsilon decides the result."""
    scale = one_of(chooser, (1e-4, 1e-6, 1e-6, 1e-8, 1e-12))
    patterns = ("zeros", "normal", "normal")
    return {n: Values.plain(one_of(chooser, patterns), chooser.below(2**16), scale) for n in names}


def draw_layouts(
    chooser: Chooser, domain: Domain, signature: CallSignature, percent: int = 40
) -> dict[str, str]:
    forms = domain.operator.arrays
    names = list(forms)
    usual = [layout for layout in domain.layouts if layout != HUGE] or ["contiguous"]
    layouts = dict.fromkeys(names, usual[0])
    if len(usual) > 1 and names and chance(chooser, percent):
        images = [name for name in names if len(forms[name].axes(signature.sizes)) > 3]
        others = [layout for layout in usual[1:] if layout != "channels_last"] or usual[:1]
        for name in names if chance(chooser, 50) else [one_of(chooser, names)]:
            layouts[name] = one_of(chooser, usual[1:] if name in images else others)
        if images and "channels_last" in usual and chance(chooser, 15):
            layouts = dict.fromkeys(names, usual[0]) | dict.fromkeys(images, "channels_last")
    if "transposed" in usual:
        for name, form in forms.items():
            # Only its strides tell a transposed square from a plain one.
            last = form.shape(signature.sizes)[-2:]
            if len(last) == 2 and last[0] == last[1] > 4 and chance(chooser, 25):
                layouts[name] = "transposed"
    return {name: layout for name, layout in layouts.items() if _may_have(domain, name, layout)}
