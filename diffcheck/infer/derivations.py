"""The ways in which one integer array of an example may follow from others."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..generate import segments
from .segmentation import COUNTS
from .survey import Survey

Arguments = Mapping[str, Any]
Totals = Mapping[str, int]  # for each array that cuts an axis, the length of that axis


class Derivation(NamedTuple):
    words: str  # they follow "TARGET is"
    source: str
    make: Callable[[Arguments, Totals, int], np.ndarray]  # the last is the size of the target
    # What the target's size is: as many as the source's "segments", "tokens", "elements" or "bins"
    counts: str

    @property
    def is_habit(self) -> bool:
        """Whether it is only so in the plainest call, as in a prefill with no context."""
        plainest = ("the lengths", "the bounds of", "equal", "each token's p")
        return self.words.startswith(plainest) and self.counts != "bins" and "," not in self.words


def _positions(lengths: np.ndarray) -> np.ndarray:
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def _bins(ids: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(ids[ids >= 0], minlength=count)


def _order(ids: np.ndarray) -> np.ndarray:
    return np.argsort(ids.reshape(-1), kind="stable")


_OF_LENGTHS: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {
    "the lengths in {}": ("segments", lambda n: n),
    "the bounds of {}": ("segments", lambda n: segments.encoded(n, "bounds")),
    "the starts of {}": ("segments", lambda n: segments.encoded(n, "starts")),
    "the ends of {}": ("segments", np.cumsum),
    "the last place in each segment of {}": ("segments", lambda n: np.cumsum(n) - 1),
    "each token's segment in {}": ("tokens", lambda n: np.repeat(np.arange(len(n)), n)),
    "each token's place in its segment of {}": ("tokens", _positions),
}
_AFTER_A_CONTEXT: dict[str, tuple[str, Callable[[np.ndarray, np.ndarray], np.ndarray]]] = {
    "each token's place in its segment of {0}, which ends at {1}": (
        "tokens",
        lambda n, ends: _positions(n) + np.repeat(ends - n, n),
    ),
    "each token's place in its segment of {0}, which starts at {1}": (
        "tokens",
        lambda n, starts: _positions(n) + np.repeat(starts, n),
    ),
    "{1} plus the lengths in {0}": ("segments", lambda n, context: n + context),
}
_OF_IDS: dict[str, tuple[str, Callable[[np.ndarray, int], np.ndarray]]] = {
    "the count of each value in {}": ("bins", _bins),
    "the bounds of each value in sorted {}": (
        "bins",
        lambda ids, size: segments.encoded(_bins(ids, size - 1), "bounds"),
    ),
    "the end of each value in sorted {}": ("bins", lambda ids, size: np.cumsum(_bins(ids, size))),
    "the order that sorts {}": ("elements", lambda ids, _: _order(ids)),
    "the rows in the order that sorts {}": (
        "elements",
        lambda ids, _: _order(ids) // (ids.size // len(ids)),
    ),
    "each element's place in sorted {}": ("elements", lambda ids, _: _order(_order(ids))),
    "equal to {}": ("elements", lambda ids, _: ids.reshape(-1)),
}


def lengths_reader(survey: Survey, name: str) -> Callable[[Arguments, Totals], np.ndarray]:
    given_as = survey.probe.blanks.given_as.get(name, "lengths")
    return lambda arguments, totals: np.diff(
        segments.bounds_of(arguments[name], given_as, totals.get(name, 0))
    )


def derivations(survey: Survey) -> dict[str, Derivation]:
    """By target. An array that is a source is no target."""
    probe, given = survey.probe, survey.given
    totals = {name: own.total for name, own in probe.offsets.items()}

    def rank(name: str) -> tuple[bool, bool]:
        own = probe.offsets.get(name)
        return given[name].ndim < 2, own is None or own.given_as != "bounds"

    found: dict[str, Derivation] = {}
    names = sorted((name for name in probe.integers if given[name].ndim), key=rank)
    for source, target in itertools.permutations(names, 2):
        sources = {each.source for each in found.values()}
        if source in found or target in found or target in sources or given[target].size < 2:
            continue
        wanted = given[target].reshape(-1)
        for option in _options(survey, source, target, [n for n in names if n not in found]):
            if np.array_equal(option.make(given, totals, wanted.size), wanted):
                found[target] = option
                break
    return found


def _options(survey: Survey, source: str, target: str, others: list[str]) -> Iterator[Derivation]:
    array, is_cut = survey.given[source], source in survey.probe.offsets
    if is_cut or (array.ndim == 1 and COUNTS.search(source) and array.min() >= 0):
        read = lengths_reader(survey, source)
        for words, (counts, make) in _OF_LENGTHS.items():
            if is_cut or counts == "segments":
                yield Derivation(words.format(source), source, _from_lengths(read, make), counts)
        if is_cut:
            count = len(survey.probe.offsets[source].lengths(array))
            for other in others:
                if other not in (source, target) and survey.given[other].shape == (count,):
                    for words, (counts, after) in _AFTER_A_CONTEXT.items():
                        made = _from_lengths(read, after, other)
                        yield Derivation(words.format(source, other), source, made, counts)
    elif array.size > 2 and array.max() < 2**20 and array.itemsize > 1:
        for words, (counts, of_ids) in _OF_IDS.items():
            yield Derivation(words.format(source), source, _from_ids(source, of_ids), counts)


def _from_lengths(read: Callable[..., Any], make: Callable[..., Any], *others: str) -> Any:
    return lambda given, totals, size: make(read(given, totals), *(given[name] for name in others))


def _from_ids(source: str, make: Callable[..., np.ndarray]) -> Any:
    return lambda arguments, totals, size: make(arguments[source], size)
