"""The parameters of a builder or a test: which of them are sizes, and what each may be."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ..generate.arguments import UNBOUNDED
from ..generate.sizes import granted
from ..generate.space import Allowed, SizeRule, at_least
from .scalars import MOST_AXES, completed, unlisted
from .variation import Variation

Row = Mapping[str, Any]

_NO_SIZE = re.compile(
    r"seed|(^|_)(index|idx|axis|axes|id|mode|version|rank|device|gpus?|warps|stages|bits|type|kind)$"
    r"|^(expect|ignore|world|perm|order)|tol$",
    re.IGNORECASE,
)
_NO_INPUT = re.compile("tol$|tolerance|^expect|^ratio$|thresh|err", re.IGNORECASE)
_LENGTHS = re.compile("lens$|lengths$|counts$", re.IGNORECASE)
_LITERALS = (int, float, bool, str, type(None))


class Form(NamedTuple):
    """How a value holds sizes."""

    sizes: Callable[[Any], list[int]]
    value: Callable[[list[int], Any], Any]  # from the sizes, and a value of the same type
    is_ragged: bool = False  # it has any number of them, and they add up


_SIZE = Form(lambda value: [value], lambda sizes, like: sizes[0])
_SHAPE = Form(list, lambda sizes, like: (list if type(like) is list else tuple)(sizes))
_RAGGED = _SHAPE._replace(is_ragged=True)
_OFFSETS = Form(
    lambda value: [end - start for start, end in itertools.pairwise(value)],
    lambda sizes, like: _SHAPE.value([0, *itertools.accumulate(sizes)], like),
    is_ragged=True,
)
_FIELDS = Form(
    lambda value: [value[key] for key in _size_keys(value)],
    lambda sizes, like: like | dict(zip(_size_keys(like), sizes, strict=True)),
)
# What another parameter may say of ragged sizes.
_SUMMARIES: dict[Callable[[list[int]], int], re.Pattern[str]] = {
    sum: re.compile("total|tok|len|nnz|^[tnm]$", re.IGNORECASE),
    max: re.compile("max|longest|len|^[tsl]$", re.IGNORECASE),
    len: re.compile("batch|seq|seg|req|group|expert|^(b|bs|bsz|n)$", re.IGNORECASE),
}


class Axis(NamedTuple):
    name: str
    position: int


def form_of(name: str, value: Any) -> Form | None:
    if _NO_SIZE.search(name):
        return None
    if type(value) is dict:  # only one of literals can be written in a command
        is_plain = all(type(x) in _LITERALS for x in value.values())
        return _FIELDS if is_plain and _size_keys(value) else None
    is_list = isinstance(value, (list, tuple)) and not hasattr(value, "_fields")
    numbers = list(value) if is_list else [value]
    if not numbers or any(type(number) is not int for number in numbers):
        return None
    if is_list and len(numbers) > 1 and numbers[0] == 0 and numbers == sorted(set(numbers)):
        return _OFFSETS if numbers[-1] >= MOST_AXES else None
    if min(numbers) < 1 or (name in ("dim", "dims") and max(numbers) < MOST_AXES):
        return None
    return _SIZE if not is_list else _RAGGED if _LENGTHS.search(name) else _SHAPE


def _size_keys(fields: dict[Any, Any]) -> list[Any]:
    return [key for key in fields if type(key) is str and form_of(key, fields[key]) is _SIZE]


class Parameters:
    """`rules` restrict sizes. `choices` has the other values that are to be tried, by name."""

    def __init__(
        self,
        rows: Mapping[str, Row],
        rules: Mapping[str, SizeRule] | None = None,
        choices: Mapping[str, Sequence[Any]] | None = None,
        computed: Mapping[str, Callable[[Row], Any]] | None = None,
    ) -> None:
        self.rows, self.choices = dict(rows), dict(choices or {})
        self._rules, self._computed = dict(rules or {}), dict(computed or {})
        self.crossings: dict[str, Sequence[Any]] = {}
        self.unlisted: dict[str, Sequence[Any]] = {}  # more values, for some of the crossings
        self._listed_sizes: dict[str, list[int]] = {}
        names = dict.fromkeys(name for row in self.rows.values() for name in row)
        # A number that is 0, negative or a float in some row is an index, a switch or a scalar.
        self._sizes = [
            name
            for name in names
            if name not in self.choices and name not in self._computed
            if name in self._rules or not any(_is_no_size(v) for v in self.listed(name))
        ]
        for name, source in itertools.permutations(list(self._sizes), 2):
            if name in self._sizes and (summary := self._summary(name, source)):
                self._sizes.remove(name)
                self._computed[name] = functools.partial(_summed_up, summary, source)

    def cross(self) -> None:
        """Lets a row take a switch or a scalar from another row, or a number near those."""
        sizes = {axis.name for row in self.rows for axis in self.sizes(Variation(row))}
        for name in dict.fromkeys(name for row in self.rows.values() for name in row):
            values = self.listed(name)
            is_plain = all(type(value) in _LITERALS for value in values)
            is_plain = is_plain and all(math.isfinite(v) for v in values if type(v) is float)
            is_free = name not in (*sizes, *self._computed) and not _NO_INPUT.search(name)
            if is_plain and is_free and len(set(values)) > 1:
                self.crossings[name] = completed(name, values)
                self.unlisted[name] = unlisted(name, values)

    def traits(self, variation: Variation) -> list[tuple[str, str]]:
        """Its values but for the sizes, each with its name."""
        values = self.values(variation).items()
        others = ((n, v) for n, v in values if not (self.form(variation, n) or _NO_INPUT.search(n)))
        return [(n, repr(v) if type(v) in _LITERALS else str(id(v))) for n, v in others]

    def listed(self, name: str) -> list[Any]:
        return [row[name] for row in self.rows.values() if name in row]

    def _summary(self, name: str, source: str) -> Callable[[list[int]], int] | None:
        rows = self.rows.values()
        if not all((form := form_of(source, row.get(source))) and form.is_ragged for row in rows):
            return None
        if not all(type(row.get(name)) is int for row in rows):
            return None
        # One value that fits may be chance, as with 3 lengths and 3 heads.
        has_proof = len(set(self.listed(name))) > 1
        named = (s for s, words in _SUMMARIES.items() if has_proof or words.search(name))
        fitting = (s for s in named if all(r[name] == _summed_up(s, source, r) for r in rows))
        return next(fitting, None)

    def values(self, variation: Variation) -> dict[str, Any]:
        return {**self.rows[variation.row], **variation.changes}

    def form(self, variation: Variation, name: str) -> Form | None:
        own = self.rows[variation.row].get(name)
        if name in self._rules and type(own) is int:
            return _SIZE
        return form_of(name, own) if name in self._sizes else None

    def sizes(self, variation: Variation) -> dict[Axis, int]:
        values = self.values(variation)
        forms = {name: form for name in values if (form := self.form(variation, name))}
        return {
            Axis(name, position): size
            for name, form in forms.items()
            for position, size in enumerate(form.sizes(values[name]))
        }

    def listed_sizes(self, name: str) -> list[int]:
        if name not in self._listed_sizes:
            every = (self.sizes(Variation(row)).items() for row in self.rows)
            found = {size for sizes in every for axis, size in sizes if axis.name == name}
            self._listed_sizes[name] = sorted(found)
        return self._listed_sizes[name]

    def weight(self, variation: Variation) -> int:
        """The elements of a tensor that had all of the sizes."""
        by_name: dict[str, list[int]] = {}
        for axis, size in self.sizes(variation).items():
            by_name.setdefault(axis.name, []).append(max(size, 1))
        return math.prod(
            sum(sizes) if self.is_ragged(variation, name) else math.prod(sizes)
            for name, sizes in by_name.items()
        )

    def is_ragged(self, variation: Variation, name: str) -> bool:
        return bool((form := self.form(variation, name)) and form.is_ragged)

    def has_offsets(self, variation: Variation, name: str) -> bool:
        return self.form(variation, name) is _OFFSETS

    def resized(self, variation: Variation, axis: Axis, size: int) -> Variation | None:
        """With that size, or one like it that is allowed."""
        sizes = [n for own, n in self.sizes(variation).items() if own.name == axis.name]
        if axis.position >= len(sizes):
            return None
        sizes[axis.position] = size
        return self.with_sizes(variation, axis.name, sizes)

    def with_sizes(self, variation: Variation, name: str, sizes: list[int]) -> Variation | None:
        form = self.form(variation, name)
        like = self.rows[variation.row][name]
        return form and self.changed(variation, {name: form.value(sizes, like)})

    def changed(self, variation: Variation, changes: Row) -> Variation | None:
        """With the rules applied, and what follows from the sizes. None if nothing is allowed."""
        values, row = self.values(variation) | dict(changes), self.rows[variation.row]
        for name, rule in sorted(self._rules.items(), key=lambda pair: len(pair[1].needs)):
            if (form := self.form(variation, name)) is None:
                continue
            allowed = rule.given({n: v for n, v in values.items() if type(v) is int})
            if not allowed:
                return None
            is_own = _is_same(values[name], row[name])
            sizes = [_fitted(size, allowed, is_own) for size in form.sizes(values[name])]
            values[name] = form.value(sizes, row[name])
        values |= {name: compute(values) for name, compute in self._computed.items()}
        differing = {n: v for n, v in values.items() if n not in row or not _is_same(v, row[n])}
        return variation.but(changes=differing)


def _summed_up(summary: Callable[[list[int]], int], source: str, values: Row) -> int:
    value = values[source]
    form = _OFFSETS if value[0] == 0 else _RAGGED
    return summary(form.sizes(value))


def _is_no_size(value: Any) -> bool:
    return type(value) is float or (type(value) is int and value < 1)


def _is_same(value: Any, own: Any) -> bool:
    """A parameter may be a tensor, which does not compare."""
    return value is own or (type(value) in (int, float, str, tuple, list, dict) and value == own)


def _fitted(size: int, allowed: Allowed, is_own: bool) -> int:
    """Other sizes that are not allowed are spread out, or most would be the same case."""
    if size in allowed or is_own or size == 1:
        return at_least(allowed, size)
    return granted(min(size, UNBOUNDED - 1), allowed)
