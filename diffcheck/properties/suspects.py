"""Looks through a kernel's results and its reference's for events that one has more often.

It tries thousands, so it proves nothing: a suspect has to be confirmed on fresh results.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..oracle.frequencies import Event
from .views import View

FREQUENCY, DEPENDENCE, CALLS, BACKWARD = "frequency", "dependence", "calls", "backward"
MARGIN = 3.0  # in deviations, beyond the largest that chance gives among as many events
_BANDS = (0.1, 0.35, 0.65, 0.9)  # of an element's frequency
_MOST_TOKENS, _MOST_PAIRED = 2**18, 256


class Suspect(NamedTuple):
    score: float  # in standard deviations. It is positive if the kernel has the event more often.
    among: int  # so many events were tried with it
    cause: str
    words: str
    event: Event


Finder = Callable[[View], Iterator[Suspect]]


def suspects(views: Sequence[View]) -> list[Suspect]:
    """Those that stand out, the plainest to explain first."""
    # A gradient that has its forward's mask would only repeat what that shows.
    own = [view for n, view in enumerate(views) if not any(map(view.has_hits_of, views[:n]))]
    found = [each for finder in _FIRST for view in own for each in finder(view)]
    found += _between_outputs([view for view in views if view.leads and not view.is_discrete])
    later = [each for finder in _LATER for view in own for each in finder(view)]
    found += sorted(later, key=lambda suspect: -abs(suspect.score))
    return [suspect for suspect in found if _stands_out(suspect.score, suspect.among)]


def _stands_out(score: float, among: int) -> bool:
    return score**2 > 2 * math.log(among) + (MARGIN + 1) ** 2


def scores(kernel: np.ndarray, reference: np.ndarray, cells: np.ndarray | int) -> np.ndarray:
    """Both are frequencies by call and by event, each over so many `cells`."""
    return np.asarray((kernel.mean(0) - reference.mean(0)) / deviation(kernel, reference, cells))


def deviation(kernel: np.ndarray, reference: np.ndarray, cells: np.ndarray | int) -> np.ndarray:
    """Of the difference of their means. Few calls may all agree by chance, hence the floor."""
    pooled, cells = (kernel.mean(0) + reference.mean(0)) / 2, np.maximum(cells, 1)
    floor = np.minimum(pooled * (1 - pooled), 1 / len(kernel) + (cells == 1)) / cells
    variance = np.maximum((kernel.var(0) + reference.var(0)) / 2, floor)
    return np.asarray(np.sqrt(2 * variance / len(kernel)) + 1e-300)


def _shares(hits: np.ndarray) -> np.ndarray:
    """For each call."""
    return np.asarray(hits.sum(1, np.int32) / hits.shape[1])


def _of_event(view: View, event: Event, cause: str, words: str, among: int = 1) -> Suspect:
    """For one whose cells are the view's own values."""
    own = event._replace(
        first=event.first._replace(place=0, ranks=None),
        second=event.second and event.second._replace(place=0, ranks=None),
    )
    kernel, reference = (own.frequencies([drawn]) for drawn in view.drawn)
    score = float(scores(kernel, reference, len(event.first.positions))) if len(kernel) else 0.0
    return Suspect(score, among, cause, words, event)


def _unchanging(view: View) -> Iterator[Suspect]:
    """As from a seed that never changes, or a kernel that makes no draw at all."""
    kernel, reference = view.drawn
    if (
        view.leads
        and (kernel == kernel[0]).all()
        and (varies := (reference != reference[0]).any(0)).any()
    ):
        cells = view.cells(np.flatnonzero(varies))
        words = f"an element of {view.name} has the same value in two calls in a row"
        yield _of_event(view, Event(cells, cells, 1, True), CALLS, words)


def _overall(view: View) -> Iterator[Suspect]:
    if len(positions := view.positions):
        kernel, reference = (hits.sum(1) / len(positions) for hits in view.hits)
        score, words = (
            float(scores(kernel, reference, len(positions))),
            f"an element of {view.name}",
        )
        yield Suspect(score, 1, FREQUENCY, f"{words} {view.words}", Event(view.cells(positions)))


def _slices(view: View) -> Iterator[Suspect]:
    """Each row, each column and each element."""
    counts = np.zeros(math.prod(view.shape), bool)
    counts[view.positions] = True
    rank, flat = len(view.shape), np.arange(counts.size).reshape(view.shape)
    for axis in range(rank if rank > 1 else 0):
        others = tuple(n for n in range(rank) if n != axis)
        cells = counts.reshape(view.shape).sum(others)
        tables = (
            x.reshape(-1, *view.shape).sum(tuple(n + 1 for n in others), np.int32)
            for x in view.hits
        )
        kernel, reference = (table / np.maximum(cells, 1) for table in tables)
        found = scores(kernel, reference, cells)
        at = int(np.abs(found).argmax())
        positions = flat.take(at, axis).reshape(-1)
        key = ", ".join(str(at) if n == axis else ":" for n in range(rank))
        event, words = Event(view.cells(positions[counts[positions]])), f"{view.name}[{key}]"
        yield Suspect(
            found[at], found.size, FREQUENCY, f"an element of {words} {view.words}", event
        )
    found = _element_scores(*view.hits)
    at = int(np.abs(found).argmax())
    event = Event(view.cells(np.array([at])))
    yield Suspect(found[at], found.size, FREQUENCY, f"{view.element(at)} {view.words}", event)


def _element_scores(kernel: np.ndarray, reference: np.ndarray) -> np.ndarray:
    first, second = (hits.sum(0, np.int32) / np.float32(len(hits)) for hits in (kernel, reference))
    pooled = (first + second) / 2
    return np.asarray((first - second) / (np.sqrt(2 * pooled * (1 - pooled) / len(kernel)) + 1e-30))


def _bands(view: View) -> Iterator[Suspect]:
    """A bias may be one way for likely values and the other way for unlikely ones."""
    positions = view.positions
    bands = np.searchsorted(_BANDS, view.pooled[positions])
    for band in np.unique(bands):
        own = positions[bands == band]
        kernel, reference = (_shares(hits.take(own, 1)) for hits in view.hits)
        words = f"one of {len(own):,} elements, such as {view.element(own[0])}, {view.words}"
        score = float(scores(kernel, reference, len(own)))
        yield Suspect(score, len(_BANDS) + 1, FREQUENCY, words, Event(view.cells(own)))


def _scattered(view: View) -> Iterator[Suspect]:
    """The elements that lean one way in half of the calls, scored on the other half."""
    half = len(view.hits[0]) // 2
    leaning = _element_scores(*(hits[:half] for hits in view.hits))
    for own in (np.flatnonzero(leaning > 1), np.flatnonzero(leaning < -1)):
        if len(own):
            kernel, reference = (_shares(hits[half:].take(own, 1)) for hits in view.hits)
            first = int(own[np.abs(leaning[own]).argmax()])
            words = f"one of {len(own):,} elements, such as {view.element(first)}, {view.words}"
            score = float(scores(kernel, reference, len(own)))
            yield Suspect(score, 2, FREQUENCY, words, Event(view.cells(own)))


def _out_of_range(view: View) -> Iterator[Suspect]:
    """Tokens beyond all that the other side draws for that element."""
    if not view.is_discrete:
        return
    every, half = np.arange(view.drawn[0].shape[1]), len(view.drawn[0]) // 2
    later = dataclasses.replace(view, drawn=(view.drawn[0][half:], view.drawn[1][half:]))
    subject = f"an element of {view.name}"
    for side, drawn in zip(("the reference", "the kernel"), view.drawn[::-1], strict=True):
        least, most = drawn[:half].min(0), drawn[:half].max(0)
        beyond = (
            f"above all that {side} gave there before (such as {most[0]} for {view.element(0)})"
        )
        if view.ranked_by:
            beyond = (
                f"a token that is lower in {view.ranked_by} than any that {side} drew there before "
                f"(for {view.element(0)}, not among the highest {most[0] + 1:,})"
            )
        below = (
            f"below all that {side} gave there before (such as {least[0]} for {view.element(0)})"
        )
        ways = [
            (most + 1, np.inf, beyond),
            *([] if view.ranked_by else [(-np.inf, least - 1, below)]),
        ]
        for low, high, words in ways:
            event = Event(view.between(every, low, high))
            suspect = _of_event(later, event, FREQUENCY, f"{subject} is {words}", 4)
            if (suspect.score > 0) == (side == "the reference"):
                yield suspect


def _tokens(view: View) -> Iterator[Suspect]:
    """Each token, and all up to each, over all elements."""
    least, most = min(x.min() for x in view.drawn), max(x.max() for x in view.drawn)
    if not view.is_discrete or int(most) - int(least) > _MOST_TOKENS:
        return
    counts = [np.bincount((x - least).reshape(-1), minlength=most - least + 1) for x in view.drawn]
    every, total = np.arange(view.drawn[0].shape[1]), view.drawn[0].size
    for is_running in (False, True):
        kernel, reference = (np.cumsum(each) if is_running else each for each in counts)
        spread = np.sqrt((kernel + reference) * (1 - (kernel + reference) / (2 * total)) + 1)
        token = int(np.abs((kernel - reference) / spread).argmax() + least)
        words = f"{'at most ' if is_running else ''}{token}"
        if view.ranked_by:
            which = (
                f"one of the {token + 1:,} highest tokens"
                if is_running
                else f"the token of rank {token + 1:,}"
            )
            words = f"{which if token else 'the highest token'} by {view.ranked_by}"
        event = Event(view.between(every, -np.inf if is_running else token, token))
        yield _of_event(
            view, event, FREQUENCY, f"an element of {view.name} is {words}", len(kernel)
        )


def _centred(hits: np.ndarray) -> np.ndarray:
    return np.asarray(hits - hits.mean(0, np.float32))


def _repeats(view: View) -> Iterator[Suspect]:
    """Elements at any one distance that go together, in a call or from one call to the next."""
    from scipy import fft

    if not view.leads or not len(view.positions):
        return
    calls, size = view.hits[0].shape
    length = fft.next_fast_len(2 * size, real=True)
    spectra = [fft.rfft(_centred(hits), length) for hits in view.hits]
    pooled = view.pooled.astype(np.float32)
    weights = np.abs(fft.rfft(pooled * (1 - pooled), length)) ** 2
    variances = np.maximum(fft.irfft(weights, length), 1 / calls)
    pairs = [(x.conj(), x) for x in spectra]
    for lag in range(min(calls // 2, 3)):
        sums = [np.einsum("ij,ij->j", early[: calls - lag], late[lag:]) for early, late in pairs]
        found = fft.irfft(sums[0] - sums[1], length) / np.sqrt(2 * calls * variances)
        distances = np.r_[0 if lag else 1 : size, (1 - size) * bool(lag) : 0]
        if not len(distances):
            continue
        found = found[distances]
        # The reference's may go together too.
        found /= max(1, 1.5 * np.median(np.abs(found[:: len(found) // 4096 | 1])))
        # The least of the distances that stand out alike is the period.
        at = int((np.abs(found) >= 0.9 * np.abs(found).max()).argmax())
        distance, positions = int(distances[at]), view.positions
        if not _stands_out(found[at], 3 * len(distances)):
            continue
        if len(first := positions[np.isin(positions + distance, positions, kind="table")]):
            event = Event(view.cells(first), view.cells(first + distance), lag)
            words = f"{_pair(view, int(first[0]), distance, lag)} each {view.words}"
            yield Suspect(found[at], 3 * len(distances), CALLS if lag else DEPENDENCE, words, event)


def _same_tokens(view: View) -> Iterator[Suspect]:
    """As from noise that rows share, or from draws that were to be without replacement."""
    if not view.is_discrete or view.ranked_by:
        return
    size = view.drawn[0].shape[1]
    strides = [math.prod(view.shape[axis + 1 :]) for axis in range(len(view.shape))]
    distances = sorted(d for d in {*strides, *(2**n for n in range(12))} if d < size)
    for distance, lag in [*((d, 0) for d in distances), (0, 1)]:
        first = np.arange(size - distance)
        event = Event(view.cells(first), view.cells(first + distance), lag, True)
        words = f"{_pair(view, 0, distance, lag)} the two are equal"
        yield _of_event(view, event, CALLS if lag else DEPENDENCE, words, len(distances) + 1)


def _pair(view: View, first: int, distance: int, lag: int) -> str:
    when = ("", " in the next call", " two calls later")[lag]
    if not distance:
        return f"of an element of {view.name} and itself{when},"
    such_as = f"{view.element(first)} and {view.element(first + distance)}{when}"
    return f"of two elements {abs(distance):,} apart, such as {such_as},"


def _between_outputs(views: Sequence[View]) -> Iterator[Suspect]:
    """Elements of two outputs that go together on one side only, as a mask and its gradient."""
    results = [view for view in views if not view.name.startswith("grad")][:2]
    for one, other in ((a, b) for a in results for b in views if b.place > a.place):
        cause = BACKWARD if other.name.startswith("grad") else DEPENDENCE
        for first, second, flipped in _partners(one, other):
            sides = [
                (a.take(first, 1), b.take(second, 1) != flipped)
                for a, b in zip(one.hits, other.hits, strict=True)
            ]
            kernel, reference = (_shares(a & b) for a, b in sides)
            # Other frequencies alone would move the product too.
            together = [np.einsum("ij,ij->i", *map(_centred, side)) / len(first) for side in sides]
            spread = math.sqrt((together[0].var() + together[1].var()) / len(kernel)) + 1e-30
            if abs(together[0].mean() - together[1].mean()) < MARGIN * spread:
                continue
            event = Event(one.cells(first), other.cells(second, flipped))
            does = other.words if not flipped.all() else "goes the other way"
            words = (
                f"for pairs such as these, {one.element(first[0])} {one.words} and "
                f"{other.element(second[0])} {does}"
            )
            yield Suspect(float(scores(kernel, reference, len(first))), 4, cause, words, event)


def _partners(one: View, other: View) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Pairs of positions, and whether the second goes against the first."""
    if one.shape == other.shape and len(
        same := np.intersect1d(one.positions, other.positions, True)
    ):
        yield same, same, np.zeros(len(same), bool)
    first, second = (view.positions[: 4 * _MOST_PAIRED] for view in (one, other))
    second = second[:_MOST_PAIRED]
    calls = len(one.hits[1])
    if len(first) and len(second) and calls >= _MOST_PAIRED:
        a, b = (_centred(view.hits[1][:, own]) for view, own in ((one, first), (other, second)))
        a, b = (x / (np.linalg.norm(x, axis=0) + 1e-30) for x in (a, b))
        together = a.T @ b
        best = np.abs(together).argmax(0)
        strength = together[best, np.arange(len(second))]
        is_real = np.abs(strength) * calls**0.5 > math.sqrt(2 * math.log(len(first))) + 1.5
        if is_real.any():
            yield first[best][is_real], second[is_real], strength[is_real] < 0


_FIRST: tuple[Finder, ...] = (_unchanging, _out_of_range, _tokens, _overall, _repeats, _same_tokens)
_LATER: tuple[Finder, ...] = (_slices, _bands, _scattered)
