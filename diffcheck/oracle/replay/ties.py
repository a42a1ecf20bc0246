"""Settles a result whose reference selects, by replays under other choices. See ../choices.py."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..agreement import Expected, unjudged
from ..choices import Choices, Followed, Site, follow
from ..contract import Arithmetic
from ..hidden_choices import refuting, suspect_row
from .picking import SAMPLED_ALTERNATIVES, USUAL_ALTERNATIVES
from .recording import Recording
from .sampling import CONFIRMING_PASSES, PASSES, PROVISIONAL_PASSES, Sampler, wrongness
from .values import InDoubt

_MATERIAL = 8  # tolerances: a choice that moves an element further leaves it open
_MOST_TURNS, _MOST_KEYS_TURNED = 256, 2**20


class Ties:
    """`sampler` is under the reference's own choices, and `under` makes one for others."""

    def __init__(
        self, sampler: Sampler, recording: Recording, under: Callable[[Choices], Sampler]
    ) -> None:
        self._sampler, self._recording, self._under = sampler, recording, under
        self._opened = False

    def settled(self, got: Sequence[np.ndarray] | None, provisional: bool) -> list[Expected]:
        sampler, arithmetic = self._sampler, self._sampler.arithmetic
        arithmetic.tried_each_way = False
        if got is None or not _may_tie(arithmetic):
            return sampler.settled(got, provisional)
        for passes in (PROVISIONAL_PASSES, PASSES, CONFIRMING_PASSES)[: 2 if provisional else 3]:
            if (followed := self.followed(got, passes)) is None:
                # The reference's own result is admitted only once no tie can have moved it.
                settle = sampler.sampled_for if passes == PROVISIONAL_PASSES else sampler.settled
                expected = settle(got, provisional)
            else:
                expected = followed.outputs
                arithmetic.met_a_tie, arithmetic.broke_a_tie = self._opened, followed.broke_a_tie
            count, ratio = wrongness(expected, got)
            if count and provisional and followed and not self._opened and ratio > _MATERIAL:
                break  # every choice is known, so further ones would change nothing
            if not count:
                ways = self._ways(followed, got, provisional) if followed and self._opened else []
                arithmetic.tried_each_way = bool(ways)
                return ways[0].outputs if ways else expected
        return expected

    def any_choice(self, got: Sequence[np.ndarray] | None) -> list[list[Expected]]:
        if (followed := self.followed(got, PASSES)) is None:
            return []
        ways = [] if got is None else self._ways(followed, got, True)
        return [way.any_choice for way in ways or [followed]]

    def _ways(
        self, followed: Followed, got: Sequence[np.ndarray], provisional: bool
    ) -> list[Followed]:
        """Each way of breaking some hidden tie, if none of them gives that result."""
        ways: list[Followed] = []
        if suspect := suspect_row(lambda c: self._under(c).expected(), followed.choices, got):
            for passes in (PROVISIONAL_PASSES, PASSES if provisional else CONFIRMING_PASSES):
                evaluate = functools.partial(self._evaluate, passes)
                if not (ways := refuting(suspect, evaluate, followed.choices, got)):
                    break
        return ways

    def followed(self, got: Sequence[np.ndarray] | None, passes: int) -> Followed | None:
        if not _may_tie(self._sampler.arithmetic):
            return None
        contract = self._sampler.arithmetic.contract
        return follow(functools.partial(self._evaluate, passes), contract, got)

    def _evaluate(self, passes: int, choices: Choices) -> list[Expected]:
        sampler = self._under(choices)
        sampler.sample_up_to(passes)
        outputs = sampler.expected()
        self._opened = sampler.arithmetic.undecided
        if self._opened:
            return outputs
        for alternative in _alternatives(choices, passes):
            try:
                others = sampler.exact(self._recording, alternative)
            except InDoubt:
                self._opened = True
                return [unjudged(expected) for expected in outputs]
            # Taken anew each time, as another choice here may have opened a later selection.
            ties = _open_ties(choices)
            lengths = {site.order.shape[1] for site, run in ties if run > USUAL_ALTERNATIVES}
            pairs = zip(outputs, others, strict=True)
            outputs = [self._admitting(*pair, lengths) for pair in pairs]
        return outputs

    def _admitting(self, expected: Expected, other: np.ndarray, lengths: set[int]) -> Expected:
        """The alternatives miss candidates of a long run, so there whole rows are left open."""
        value, other = expected.value.astype(np.float64), other.astype(np.float64)
        shift = np.where((other == value) | np.isnan(value), 0.0, np.abs(other - value))
        moved = ~(shift <= _MATERIAL * expected.tolerance)
        if expected.bounds is not None:
            moved = moved | (shift > 0)
        axes = {axis for axis, size in enumerate(value.shape) if size in lengths}
        axes |= {value.ndim - 1} if lengths and value.ndim > 1 else set()
        moved = moved.any(axis=tuple(axes), keepdims=True) | np.zeros(value.shape, bool)
        self._opened |= bool(moved.any())
        bounds = expected.bounds and (
            np.where(moved, -np.inf, expected.bounds[0]),
            np.where(moved, np.inf, expected.bounds[1]),
        )
        tolerance = np.where(moved, np.inf, np.fmax(expected.tolerance, 2 * shift))
        return expected._replace(tolerance=tolerance, bounds=bounds, in_bulk=False)


def _alternatives(choices: Choices, passes: int) -> Iterator[int]:
    """Before a kernel is blamed, each tied key has stood in each place, if that is cheap."""
    if any(_open_ties(choices)):
        is_provisional = passes == PROVISIONAL_PASSES
        yield from range(USUAL_ALTERNATIVES if is_provisional else SAMPLED_ALTERNATIVES)
    if passes == CONFIRMING_PASSES:
        turns = [
            min(run - USUAL_ALTERNATIVES, _MOST_TURNS, _MOST_KEYS_TURNED // site.keys.size)
            for site, run in _open_ties(choices)
        ]
        yield from range(SAMPLED_ALTERNATIVES, SAMPLED_ALTERNATIVES + max(turns, default=0))


def _open_ties(choices: Choices) -> Iterator[tuple[Site, int]]:
    """Each selection with one, and the most keys that may take one of its places."""
    for number, site in enumerate(choices.sites):
        if (rows := (site.doubt()[:, site.ranks] & choices.open_rows(number)).any(axis=1)).any():
            groups = site.groups()[rows]
            is_chosen = groups <= groups[:, site.ranks[-1:]]
            yield site, int((np.arange(groups.shape[1]) - groups)[is_chosen].max()) + 1


def _may_tie(arithmetic: Arithmetic) -> bool:
    return arithmetic.selects and not (arithmetic.undecided or arithmetic.contract.tolerance)
