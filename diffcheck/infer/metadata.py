"""Fits the integer arrays of an example together: which follow from others, and which must stay."""

import math
from collections.abc import Iterable, Mapping

from ..generate.arguments import Array, Indices, Offsets
from ..generate.inferred import Frozen
from .derivations import Derivation
from .dimensions import Axis, rule_source
from .integers import dimensions_behind
from .segmentation import looks_like_offsets
from .survey import Survey


def size_derived_arrays(
    survey: Survey, forms: dict[str, Array], derived: Mapping[str, Derivation]
) -> None:
    """Adds the rules for their sizes, which a reference that ignores them cannot show."""
    for target, (_, source, _, counts) in derived.items():
        own, other = forms[target], forms[source]
        if len(own.tokens) > 1:
            if survey.given[target].shape == survey.given[source].shape:
                for token, leader in zip(own.tokens, other.tokens, strict=False):
                    _follow(survey, token, [leader])
        elif counts == "bins":
            _count_bins(survey, forms, target, source)
        elif counts == "tokens" and isinstance(other, Offsets):
            _follow(survey, own.tokens[0], [other.total])
        else:
            _follow(survey, own.tokens[0], other.tokens)
        if isinstance(own, Offsets) and isinstance(other, Offsets):
            _follow(survey, own.total, [other.total])
        elif isinstance(own, Offsets) and counts == "bins":
            _follow(survey, own.total, other.tokens)


def _count_bins(survey: Survey, forms: dict[str, Array], target: str, source: str) -> None:
    ids, bins = forms[source], forms[target].tokens[0]
    if not isinstance(ids, Indices):
        array, counts = survey.given[source], survey.given[target]
        has_ends = counts[0] == 0 and counts[-1] == (array >= 0).sum() < counts.sum()
        into = survey.dimension_for(Axis(source, None), len(counts) - has_ends)
        pad = int(array.min()) if array.min() < 0 else None
        ids = forms[source] = Indices(" ".join(ids.tokens), into=into, dtype=ids.dtype, pad=pad)
        if bins.isidentifier():
            del survey.found.rules[into]
            return _follow(survey, into, [bins])
    _follow(survey, bins, [ids.into])


def _follow(survey: Survey, token: str, factors: Iterable[str]) -> None:
    """Keeps a size at the example's distance from a product of others."""
    found, factors = survey.found, [factor.lstrip("*") for factor in factors]
    names = [factor for factor in dict.fromkeys(factors) if not factor.isdigit()]
    if token in factors:
        return
    if not token.isidentifier() or not names:
        for name in names if token.isdigit() else [token.lstrip("*")]:
            survey.fix(name, found.sizes[name])
        return
    product = math.prod(int(each) if each.isdigit() else found.sizes[each] for each in factors)
    found.rules[token] = rule_source(names, " * ".join(factors), found.sizes[token] - product)


def hold_unexplained(
    survey: Survey, forms: dict[str, Array], derived: Mapping[str, Derivation]
) -> bool:
    """Freezes all integers if some must follow from the others, and no rule says how.

    That is so for those that the reference ignores, and for offsets of no known axis.
    """
    probe = survey.probe
    explained = {*derived, *survey.settled}
    explained |= {
        d.source for d in derived.values() if d.counts == "bins" or d.source in probe.offsets
    }
    if len(probe.integers) == 1:
        explained.update(probe.offsets)
    unexplained = [name for name in probe.integers if name not in explained]
    is_tangled = not survey.varies and len(unexplained) > 1
    is_tangled |= any(
        name not in probe.offsets and looks_like_offsets(name, survey.given[name])
        for name in unexplained
    )
    if not (is_tangled or any(map(probe.is_unused, unexplained))):
        return False
    for name in set(probe.integers) - survey.settled:
        extent = survey.extents.get(name)
        for dimension in (*dimensions_behind(forms[name]), *(extent.factors if extent else ())):
            if dimension in survey.found.sizes:
                survey.fix(dimension, survey.found.sizes[dimension])
        forms[name] = Frozen(survey.given[name], forms[name].dtype)
    return True
