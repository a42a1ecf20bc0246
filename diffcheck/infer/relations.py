"""The relations among an example's integers that chance would not give."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..errors import OutsideDomain
from ..generate.arguments import UNBOUNDED, Array, Indices, Lengths, Offsets, Sizes, dimensions
from ..generate.assumptions import Relation
from ..generate.space import SizeRule
from .derivations import Arguments, Derivation, lengths_reader
from .extents import Extent, extent_of
from .integers import honours, writes_at
from .segmentation import Summary
from .survey import Survey

Forms = Mapping[str, Array]
Derived = Mapping[str, Derivation]

_VALID_COUNT = re.compile("^(n|num)_|valid|actual|real|count", re.IGNORECASE)


def relations(survey: Survey, forms: Forms, derived: Derived) -> list[Relation]:
    """In the order in which they are made to hold: a later one reads what an earlier one wrote."""
    found = [relation for rule in _CONSTRAINTS for relation in rule(survey, forms, derived)]
    found += [_derived(forms, target, derivation) for target, derivation in derived.items()]
    summaries = (_summary(forms, *item) for item in survey.probe.blanks.summaries.items())
    return [*found, *_padded_tables(survey, forms), *summaries]


def _totals(forms: Forms, sizes: Sizes) -> dict[str, int]:
    return {name: sizes[form.total] for name, form in forms.items() if isinstance(form, Offsets)}


def _cut(survey: Survey, forms: Forms, derived: Derived) -> dict[str, np.ndarray]:
    """The example's lengths, in each array that cuts an axis of tokens."""
    probe = survey.probe
    return {
        name: own.lengths(survey.given[name])
        for name, own in probe.offsets.items()
        if name not in derived and isinstance(forms[name], Offsets)
        if probe.totals[name].argument not in probe.integers or len(probe.offsets) == 1
    }


def _at_most(lengths: np.ndarray, most: int | np.ndarray) -> np.ndarray:
    """With what each has too much given to those that have room."""
    kept = np.minimum(lengths, most)
    room = most - kept
    if (excess := lengths.sum() - kept.sum()) > room.sum():
        raise OutsideDomain("the segments do not fit")
    return kept + np.clip(excess - (np.cumsum(room) - room), 0, room)


def _room_for(form: Array, extent: Extent | None) -> tuple[SizeRule, ...]:
    """That the limit of some lengths leaves room for all tokens of `form`."""
    if not isinstance(form, Offsets) or extent is None or not extent.factors:
        return ()
    first, *rest = extent.factors
    if {form.count, form.total} & extent.factors.keys():
        return ()

    def allowed(count: int, total: int, *others: int) -> range:
        each = extent.at({first: 1, **dict(zip(rest, others, strict=True))})
        return range(-(-total // max(count * each, 1)), UNBOUNDED)

    return (SizeRule(first, (form.count, form.total, *rest), allowed),)


def _no_shorter(survey: Survey, forms: Forms, derived: Derived) -> Iterator[Relation]:
    """Keys that are as many as their queries, or more."""
    cut = _cut(survey, forms, derived)
    for (source, lengths), (target, form) in itertools.product(cut.items(), forms.items()):
        extent = survey.extents.get(target)
        if target == source or not isinstance(form, (Lengths, Offsets)) or form.tokens == ():
            continue
        if "last" in target or (isinstance(form, Offsets) and target not in cut):
            continue
        own = survey.given[target]
        own = form.lengths(own, survey.found.sizes) if isinstance(form, Offsets) else own
        is_counted_apart = extent is not None and extent.beside is not None
        if own.shape == lengths.shape and (own >= lengths).all() and not is_counted_apart:
            yield _at_least(forms, source, target, extent)


def _at_least(forms: Forms, source: str, target: str, extent: Extent | None) -> Relation:
    short, long = forms[source], forms[target]
    assert isinstance(short, Offsets)

    def enforce(arguments: Arguments, sizes: Sizes) -> dict[str, np.ndarray]:
        lengths = short.lengths(arguments[source], sizes)
        if isinstance(long, Lengths):
            lengths = _at_most(lengths, long.longest(sizes))
            longer = np.maximum(arguments[target], lengths).astype(long.dtype)
            return {source: short.of_lengths(lengths), target: longer}
        assert isinstance(long, Offsets)
        own = long.lengths(arguments[target], sizes)
        if own.shape != lengths.shape or (spare := own.sum() - lengths.sum()) < 0:
            raise OutsideDomain(f"{target} is too short")
        if (own >= lengths).all():
            return {}
        shares = np.diff(np.append(0, np.cumsum(own)) * spare // own.sum())
        return {target: long.of_lengths(lengths + shares)}

    rules = _room_for(short, extent)
    if isinstance(long, Offsets) and long.total != short.total:
        rules = (SizeRule(long.total, (short.total,), lambda total: range(total, UNBOUNDED)),)
    return Relation(f"no length in {target} is below that in {source}", target, enforce, rules)


def _within_capacity(survey: Survey, forms: Forms, derived: Derived) -> Iterator[Relation]:
    """A context, and the new tokens after it, share one table."""
    for name, extent in survey.extents.items():
        form = forms[name]
        if extent.beside and isinstance(form, Lengths):
            yield _sharing(survey, forms, name, extent)
        elif isinstance(form, Offsets):
            yield _each_within(name, form, extent)


def _each_within(name: str, form: Offsets, extent: Extent) -> Relation:
    def enforce(arguments: Arguments, sizes: Sizes) -> dict[str, np.ndarray]:
        lengths = _at_most(form.lengths(arguments[name], sizes), extent.at(dimensions(sizes)))
        return {name: form.of_lengths(lengths)}

    words = f"no length in {name} is above {' * '.join(extent.factors) or extent.product}"
    return Relation(words, name, enforce, _room_for(form, extent))


def _within_their_pages(survey: Survey, forms: Forms, derived: Derived) -> Iterator[Relation]:
    """New tokens are among those of their sequence, whose pages are listed in segments."""
    probe, tokens = survey.probe, _cut(survey, forms, derived)
    listed = [name for name in probe.offsets if name not in (*tokens, *derived)]
    for source, pages, last in itertools.product(tokens, listed, survey.extents):
        form, counts = forms[last], probe.offsets[pages].lengths(survey.given[pages])
        if isinstance(form, Lengths) and counts.shape == survey.given[last].shape:
            held = (counts - 1) * form.longest(survey.found.sizes) + survey.given[last]
            if held.shape == tokens[source].shape and (held >= tokens[source]).all():
                yield _paged(survey, forms, source, pages, last)


def _paged(survey: Survey, forms: Forms, source: str, pages: str, last: str) -> Relation:
    new, listed, filled = forms[source], forms[pages], forms[last]
    assert isinstance(new, Offsets) and isinstance(listed, Offsets) and isinstance(filled, Lengths)

    def enforce(arguments: Arguments, sizes: Sizes) -> dict[str, np.ndarray]:
        counts, page = listed.lengths(arguments[pages], sizes), filled.longest(sizes)
        lengths = _at_most(new.lengths(arguments[source], sizes), counts * page)
        longer = np.maximum(arguments[last], lengths - (counts - 1) * page)
        return {source: new.of_lengths(lengths), last: longer.astype(filled.dtype)}

    extent = survey.extents[last]

    def allowed(total: int, *factors: int) -> range:
        page = extent.at(dict(zip(extent.factors, factors, strict=True)))
        return range(-(-total // page), UNBOUNDED)

    rule = SizeRule(listed.total, (new.total, *extent.factors), allowed)
    words = f"the lengths in {source} fit the pages of {pages} and {last}"
    return Relation(words, last, enforce, (rule,) if listed.total not in rule.needs else ())


def _sharing(survey: Survey, forms: Forms, name: str, extent: Extent) -> Relation:
    other = str(extent.beside)
    form, read = forms[other], lengths_reader(survey, other)

    def enforce(arguments: Arguments, sizes: Sizes) -> dict[str, np.ndarray]:
        capacity, lengths = extent.at(dimensions(sizes)), read(arguments, _totals(forms, sizes))
        if isinstance(form, Offsets):
            lengths = _at_most(lengths, capacity)
            fitted = form.of_lengths(lengths)
        else:
            fitted = lengths = np.minimum(lengths, capacity).astype(form.dtype)
        own = np.minimum(arguments[name], capacity - lengths)
        return {other: fitted, name: own.astype(arguments[name].dtype)}

    words = f"{name} leaves room for the lengths in {other}"
    return Relation(words, name, enforce, _room_for(form, extent))


def _disjoint(survey: Survey, forms: Forms, derived: Derived) -> Iterator[Relation]:
    """Places that are read, and others that are written in the same call."""
    indices = {n: f for n, f in forms.items() if isinstance(f, Indices) and n not in derived}
    for (first, a), (second, b) in itertools.combinations(indices.items(), 2):
        own, other = survey.given[first], survey.given[second]
        is_apart = a.into == b.into and not np.isin(other[other >= 0], own).any()
        if is_apart and any(writes_at(survey, name, a.into) for name in (first, second)):
            yield _apart(first, a, second, b)


def _apart(first: str, a: Indices, second: str, b: Indices) -> Relation:
    def enforce(arguments: Arguments, sizes: Sizes) -> dict[str, np.ndarray]:
        own, other = arguments[first], arguments[second]
        return {second: _replaced(other, np.isin(other, own) & (other >= 0), own, sizes[a.into])}

    names = tuple(dict.fromkeys(t.lstrip("*") for t in (*a.tokens, *b.tokens) if not t.isdigit()))

    def allowed(*given: int) -> range:
        sizes = dict(zip(names, given, strict=True))
        return range(sum(math.prod(form.shape(sizes)) for form in (a, b)), UNBOUNDED)

    rules = () if a.into in names else (SizeRule(a.into, names, allowed),)
    return Relation(f"{second} shares no index with {first}", second, enforce, rules)


def _replaced(array: np.ndarray, where: np.ndarray, taken: np.ndarray, size: int) -> np.ndarray:
    """With unused indices at those places."""
    used = np.union1d(array[~where], taken)
    spare = np.setdiff1d(np.arange(min(size, array.size + taken.size)), used)
    if len(spare) < where.sum():
        raise OutsideDomain("too few indices are left")
    changed = array.copy()
    changed[where] = spare[: where.sum()]
    return changed


def _pointing_back(survey: Survey, forms: Forms, derived: Derived) -> Iterator[Relation]:
    """The parents in a tree, which come before their children."""
    for name, form in forms.items():
        if not isinstance(form, Indices) or form.ascending or name in derived:
            continue
        parents, places = survey.given[name], np.arange(survey.found.sizes[form.into])
        is_own_axis = parents.shape[-1:] == places.shape and len(places) > 3
        if is_own_axis and (parents < np.maximum(places, 1)).all() and parents.max() > 0:
            yield _backward(name, form, int(parents[..., 0].max()))


def _backward(name: str, form: Indices, root: int) -> Relation:
    def enforce(arguments: Arguments, sizes: Sizes) -> dict[str, np.ndarray]:
        parents = arguments[name]
        earlier = parents % np.maximum(np.arange(parents.shape[-1]), 1)
        earlier = np.where(parents < 0, parents, earlier).astype(parents.dtype)
        earlier[..., 0] = root
        return {name: earlier}

    nodes = form.tokens[-1]
    is_apart = nodes.isidentifier() and nodes != form.into
    rules = (SizeRule(nodes, (form.into,), lambda size: size),) if is_apart else ()
    return Relation(f"each of {name} points to an earlier place", name, enforce, rules)


def _valid_counts(survey: Survey, forms: Forms, derived: Derived) -> Iterator[Relation]:
    """A number of rows that count, past which the reference's slice stops unseen."""
    if not survey.varies:
        return
    for name in filter(_VALID_COUNT.search, survey.free_scalars()):
        extent = extent_of(survey, name)
        if extent and not extent.is_refused and (limit := extent.dimension(0)):
            yield Relation(f"{name} is at most {limit}", name, _capped(name, limit))


def _capped(name: str, limit: str) -> Callable[[Arguments, Sizes], dict[str, Any]]:
    return lambda arguments, sizes: {name: min(arguments[name], sizes[limit])}


_CONSTRAINTS = (
    _no_shorter,
    _within_capacity,
    _within_their_pages,
    _disjoint,
    _pointing_back,
    _valid_counts,
)


def _derived(forms: Forms, target: str, derivation: Derivation) -> Relation:
    form, source = forms[target], forms[derivation.source]

    def enforce(arguments: Arguments, sizes: Sizes) -> dict[str, np.ndarray]:
        old = arguments[target]
        made = derivation.make(arguments, _totals(forms, sizes), old.size)
        if made.size != old.size:
            raise OutsideDomain(f"{target} has another size than {derivation.source} gives it")
        made = made.reshape(old.shape).astype(old.dtype)
        if isinstance(form, Indices) and made.max(initial=0) >= sizes[form.into]:
            raise OutsideDomain(f"{target} is out of range")
        if isinstance(form, Lengths) and made.max(initial=0) > form.longest(sizes):
            raise OutsideDomain(f"{target} is out of range")
        return {target: made}

    rules: tuple[SizeRule, ...] = ()
    is_place = "place in its" in derivation.words
    if is_place and isinstance(form, Indices) and isinstance(source, Offsets):
        needs = (source.count, source.total)
        rules = (SizeRule(form.into, needs, lambda n, total: range(-(-total // n), UNBOUNDED)),)
        rules = () if form.into in needs else rules
    return Relation(f"{target} is {derivation.words}", target, enforce, rules)


def _padded_tables(survey: Survey, forms: Forms) -> Iterator[Relation]:
    """A sentinel that the reference never reads must stay where it is not read."""
    for name, form in forms.items():
        if not isinstance(form, Indices) or form.pad is None or name not in survey.probe.ranks:
            continue
        table = survey.given[name]
        if (table == form.pad).any() and not honours(survey, name, form.into, form.pad):
            readers = (n for n in survey.extents if _has_pages_for(survey, forms, name, n))
            yield _padded(survey, forms, name, next(readers, None))


def _pages(survey: Survey, forms: Forms, name: str) -> Callable[..., np.ndarray]:
    """How many entries of a table of some width each of the lengths in `name` takes."""
    extent, form = survey.extents[name], forms[name]
    read = lengths_reader(survey, name)

    def pages(arguments: Arguments, sizes: Sizes, width: int) -> np.ndarray:
        capacity, totals = extent.at(dimensions(sizes)), _totals(forms, sizes)
        if isinstance(form, Lengths):
            tokens = arguments[name] + (capacity - form.longest(sizes))
        else:
            tokens = read(arguments, totals)
        if extent.beside:
            tokens = tokens + lengths_reader(survey, extent.beside)(arguments, totals)
        return -(-tokens // max(capacity // width, 1))

    return pages


def _has_pages_for(survey: Survey, forms: Forms, table: str, name: str) -> bool:
    entries, form = survey.given[table], forms[table]
    if not isinstance(forms[name], (Lengths, Offsets)) or not entries.ndim:
        return False
    assert isinstance(form, Indices)
    pages = _pages(survey, forms, name)(survey.given, survey.found.sizes, entries.shape[-1])
    return pages.shape == entries.shape[:-1] and np.array_equal(
        entries != form.pad, np.arange(entries.shape[-1]) < pages[..., None]
    )


def _padded(survey: Survey, forms: Forms, name: str, reader: str | None) -> Relation:
    form = forms[name]
    assert isinstance(form, Indices) and form.pad is not None
    pad = form.pad

    def enforce(arguments: Arguments, sizes: Sizes) -> dict[str, np.ndarray]:
        table = arguments[name]
        is_read = np.ones(table.shape, bool)
        if reader is not None:
            pages = _pages(survey, forms, reader)(arguments, sizes, table.shape[-1])
            is_read = np.arange(table.shape[-1]) < pages[..., None]
        table = np.where(is_read, table, pad).astype(table.dtype)
        missing = is_read & (table == pad)
        if form.unique:
            return {name: _replaced(table, missing, table[:0], sizes[form.into])}
        others = np.arange(table.size).reshape(table.shape) % sizes[form.into]
        return {name: np.where(missing, others, table).astype(table.dtype)}

    place = f"past the pages of {reader}" if reader else "where it is not read"
    return Relation(f"{name} is padded only {place}", name, enforce)


def _summary(forms: Forms, name: str, summary: Summary) -> Relation:
    def enforce(arguments: Arguments, sizes: Sizes) -> dict[str, int]:
        total = _totals(forms, sizes).get(summary.source, 0)
        return {name: summary.of(arguments[summary.source], total, arguments[name])}

    of = "of the lengths" if summary.kind == "the sum" else "length"
    return Relation(f"{name} is {summary.kind} {of} in {summary.source}", name, enforce)
