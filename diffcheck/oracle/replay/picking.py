"""The indices that each selection of a replay gives. All samples share them."""

import numpy as np

from ..choices import Choices, Selecting, Site

PUSH = 3  # at a jump or a selection an error counts so many times, or samples miss a rare flip
_UNDERFLOW = 2.0**-100  # computed keys nearer than this are not told apart
USUAL_ALTERNATIVES = 3
SAMPLED_ALTERNATIVES = 16


class Picker:
    """For one replay. With an `alternative`, each tie that is open falls another way."""

    def __init__(self, choices: Choices, alternative: int | None = None) -> None:
        self._choices, self._alternative = choices, alternative
        self.turn = -1  # of the last selection

    def index(self, how: Selecting, keys: np.ndarray, own: np.ndarray) -> np.ndarray:
        self.turn += 1
        choices, number = self._choices, self.turn
        if number == len(choices.sites):
            choices.add(Site(how, keys, own, choices.contract))
        site = choices.sites[number]
        if not site.fits(how, keys):  # a loop or a branch has gone another way
            return own
        order = choices.order(number)
        if self._alternative is not None:
            now = site.comparable(keys, own)
            moved = (now != site.keys) & ~(np.abs(now - site.keys) <= site.reach)
            site.lose(moved.any(axis=1, keepdims=True))
            other = np.take_along_axis(site.order, _within(site.groups(), self._alternative), 1)
            order = np.where(choices.open_rows(number), other, order)
        return site.shaped(order).astype(own.dtype)

    def widen(self, number: int, how: Selecting, keys: np.ndarray) -> None:
        """By one sample of that selection's keys."""
        site = self._choices.sites[number]
        if site.fits(how, keys):
            sample = site.rows(keys).astype(np.float64) * (1 if how.descending else -1)
            same = (sample == site.keys) | (np.isnan(sample) & np.isinf(site.keys))
            site.widen(np.where(same, 0.0, PUSH * np.abs(sample - site.keys) + _UNDERFLOW))


def _within(groups: np.ndarray, alternative: int) -> np.ndarray:
    """Ranks, each moved within its group: reversed, turned by one either way, at random, and
    from `SAMPLED_ALTERNATIVES` on turned further and further."""
    ranks = np.broadcast_to(np.arange(groups.shape[1]), groups.shape)
    is_last = np.pad(groups[:, 1:] != groups[:, :-1], [(0, 0), (0, 1)], constant_values=True)
    if alternative < USUAL_ALTERNATIVES:
        second = (-ranks, ranks == groups, ~is_last)[alternative]
    elif alternative < SAMPLED_ALTERNATIVES:
        second = np.random.default_rng(alternative).random(groups.shape)
    else:
        second = ranks - groups < alternative - SAMPLED_ALTERNATIVES + 2
    if second.dtype == bool:  # one key, mostly in order already, sorts many times sooner than two
        return np.argsort(2 * groups + second, axis=1, kind="stable")
    return np.lexsort((second, groups))
