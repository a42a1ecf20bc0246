"""What an example shows only by habit. The search keeps to it at first, and then goes beyond."""

import copy
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..dtypes import widen
from ..generate.arguments import Array, Indices, Offsets
from ..generate.assumptions import Guess
from ..generate.inferred import Shown, Trait
from . import values
from .declaration import source_of_form
from .integers import honours, refuses_the_end
from .origins import Origin
from .survey import Survey

_FEW = 8  # elements, which may all have one sign by chance
_BY_CHANCE = 1e-3
_MOST_CHOICES = 16
_FAR = 4096
_SEQUENCES = re.compile("seq|len|query|(^|_)cu_|qo_|kv_", re.IGNORECASE)
_TOP_K = re.compile("top_?k", re.IGNORECASE)
_ROUTING = re.compile("expert|rout|select|chosen|choice", re.IGNORECASE)


class Habit(NamedTuple):
    beyond: str
    wide: Mapping[str, Any] | Array  # what the form has there, or another form
    narrow: Mapping[str, Any] = {}  # what it has within the habit


def with_habits(survey: Survey, name: str, form: Array) -> tuple[Array, list[Guess]]:
    """The form within the example's habits, and a guess for each of them."""
    form = _with_choices_distinct(survey, name, form)
    habits = [habit for rule in _RULES for habit in rule(survey, name, form)]
    for habit in habits:
        form = _changed(form, habit.narrow)

    def declared(form: Array) -> str:
        return f'inputs={{"{name}": {source_of_form(form, spelt_out=True)}}}'

    wider = (h.wide if isinstance(h.wide, Array) else _changed(form, h.wide) for h in habits)
    return form, [
        Guess(habit.beyond, declared(form), declared(wide), forms={name: wide})
        for habit, wide in zip(habits, wider, strict=True)
    ]


def _changed(form: Array, changes: Mapping[str, Any]) -> Array:
    changed = copy.copy(form)
    vars(changed).update(changes)
    return changed


def _is_plain(survey: Survey, name: str, form: Array) -> bool:
    is_free = isinstance(form, Shown) and name not in survey.example.convention.state
    return is_free and form.role != "probabilities" and getattr(form, "trait", None) is None


def _drawn_range(survey: Survey, name: str, form: Array) -> Iterator[Habit]:
    """As from rand, or of too few values to tell."""
    if not form.is_float or not _is_plain(survey, name, form):
        return
    drawn = widen(values.leading_rows(survey.given[name])).reshape(-1)
    if (drawn == 1).all():
        if form.role == "values":
            yield Habit(f"{name} below 0", {"low": None}, {"low": 0})
        return
    is_constant = drawn.size > 1 and drawn.min() == drawn.max()
    if is_constant or Origin.BOUNDED in survey.example.origins.get(name, ()):
        return
    if form.high == 0 and drawn.size < _FEW and survey.takes((name,), 1):
        yield Habit(f"{name} above 0", {"high": None})
    elif drawn.min() >= 0 and drawn.any() and (drawn.size < _FEW or _may_be_uniform(drawn)):
        signed = {"role": "values", "low": None} if survey.takes((name,), -1) else {}
        if form.high is not None:
            beyond = f"outside 0 to {form.high:g}" if signed else f"above {form.high:g}"
            yield Habit(f"{name} {beyond}", {"high": None, **signed})
        elif signed:
            yield Habit(f"{name} below 0", signed)


def _may_be_uniform(drawn: np.ndarray) -> bool:
    """From 0 to some bound, by Kolmogorov's test, and no likelier from a sigmoid."""
    sample = np.sort(drawn[:: drawn.size // 1024 | 1])
    count, shares = len(sample), sample / sample[-1]
    distance = np.abs(shares - (np.arange(count) + 0.5) / count).max()
    if 2 * math.exp(-2 * count * distance**2) < _BY_CHANCE**2:
        return False
    if (1 - shares[0]) ** (count - 1) < _BY_CHANCE**2:  # it keeps clear of 0
        return False
    if sample[0] <= 0 or sample[-1] >= 1:
        return True
    logits = np.log(sample / (1 - sample))
    likelihood = -(logits**2) / 2 - np.log(sample * (1 - sample) * math.sqrt(2 * math.pi))
    return bool(likelihood.sum() < 4)


def _integer_range(survey: Survey, name: str, form: Array) -> Iterator[Habit]:
    array, trait = survey.given[name], getattr(form, "trait", None)
    if array.dtype.kind not in "iu" or name not in survey.probe.ranks or form.storage:
        return
    is_counted = trait is Trait.SORTED and values.counts_up(array)
    is_unbounded = name in survey.unbounded and isinstance(form, Indices) and form.pad is None
    if not (_is_plain(survey, name, form) or is_counted or is_unbounded):
        return
    least, most, info = int(array.min()), int(array.max()), np.iinfo(array.dtype)
    peak = max(most, -least)
    if values.is_mask(name, array) or least == most == 1:
        ranges = [(0, 1)]
    elif peak == 1:
        return  # flags or signs
    else:
        reaches = (max(16 * peak, _FAR), 2 * peak + 1)
        ranges = [(max(-far, info.min) if least < 0 else 0, min(far, info.max)) for far in reaches]
    usual = survey.probe.describe_call(survey.trial)
    for low, high in ranges:
        highest = {**survey.trial, name: np.full(survey.trial[name].shape, high, array.dtype)}
        if (low, high) != (least, most) and survey.probe.describe_call(highest) == usual:
            wide = Array(" ".join(form.tokens), dtype=form.dtype, low=low, high=high)
            yield Habit(f"{name} beyond the example's values", wide)
            return


def _counting_up(survey: Survey, name: str, form: Array) -> Iterator[Habit]:
    if isinstance(form, Indices) and form.ascending and values.counts_up(survey.given[name]):
        yield Habit(f"{name} out of order", {"ascending": False})


def _may_be_distinct(survey: Survey, name: str, form: Array) -> bool:
    array = survey.given[name]
    if not isinstance(form, Indices) or form.unique or not array.ndim or array.shape[-1] < 2:
        return False
    return values.distinct_rows(array, form.pad)


def _with_choices_distinct(survey: Survey, name: str, form: Array) -> Array:
    """However few the rows, a top-k names no place twice."""
    is_chosen = _TOP_K.search(name) or Origin.CHOSEN in survey.example.origins.get(name, ())
    if is_chosen and _may_be_distinct(survey, name, form) and survey.given[name].ndim > 1:
        return _changed(form, {"unique": True})
    return form


def _no_repeats(survey: Survey, name: str, form: Array) -> Iterator[Habit]:
    """Distinct by luck, for all that they show, yet of a kind that often has to be."""
    if not _may_be_distinct(survey, name, form):
        return
    array = survey.given[name]
    has_weights = any(name in pair for pair in survey.probe.twins())
    is_routing = array.ndim > 1 and array.shape[-1] <= _MOST_CHOICES
    is_routing = is_routing and bool(has_weights or _ROUTING.search(name))
    if is_routing or Origin.SHUFFLED in survey.example.origins.get(name, ()):
        yield Habit(f"{name} with repeats", {"unique": False}, {"unique": True})


def _no_sentinel(survey: Survey, name: str, form: Array) -> Iterator[Habit]:
    """One that the reference knows, where it refuses other values out of range."""
    if not isinstance(form, Indices) or form.pad is not None or form.ascending:
        return
    if survey.given[name].dtype.kind == "u" or name not in survey.probe.ranks:
        return
    if not refuses_the_end(survey, name, form.into):
        return
    for pad in (-1, -100):
        if honours(survey, name, form.into, pad):
            yield Habit(f"{name} holding {pad}", {"pad": pad})
            return


def _no_empty_sequence(survey: Survey, name: str, form: Array) -> Iterator[Habit]:
    """An expert or a row may well be empty, but a scheduler sends no empty sequence."""
    is_of_sequences = isinstance(form, Offsets) and _SEQUENCES.search(name)
    if is_of_sequences and survey.probe.offsets[name].lengths(survey.given[name]).all():
        yield Habit(f"{name} with an empty segment", {"empty": True}, {"empty": False})


def _no_padding(survey: Survey, name: str, form: Array) -> Iterator[Habit]:
    """Only where the reference has an answer for the rows that are left."""
    if not isinstance(form, Offsets) or form.padded or form.given_as == "starts":
        return
    probe = survey.probe
    lengths = probe.offsets[name].lengths(survey.given[name])
    lengths[lengths.argmax()] -= 1
    shorter = probe.describe_call({**survey.given, name: form.of_lengths(lengths)})
    if shorter is None or shorter != probe.describe_call(survey.given):
        return
    is_per_token = any(probe.offsets[name].total in shape for shape, _ in shorter.values())
    if not (is_per_token and any("empty" in step for step, _ in survey.study.held)):
        yield Habit(f"{name} ending before the last of {form.total}", {"padded": True})


_RULES = (
    _drawn_range,
    _integer_range,
    _counting_up,
    _no_repeats,
    _no_sentinel,
    _no_empty_sequence,
    _no_padding,
)
