"""Settles a result whose reference selects, by replays under other choices. See ../choices.py."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from ..agreement import Expected, unjudged
from ..choices import Choices, Followed, Site, follow
from ..contract import Arithmetic
from .lanes import InDoubt
from .picking import USUAL_ALTERNATIVES
from .recording import Recording
from .sampling import CONFIRMING_PASSES, HURRIED_PASSES, PASSES, Sampler, wrongness

_MATERIAL = 8  # tolerances: a choice that moves an element further leaves it open
_MOST_ALTERNATIVES = 16


class Ties:
    """`sampler` is under the reference's own choices, and `under` makes one for others."""

    def __init__(
        self, sampler: Sampler, recording: Recording, under: Callable[[Choices], Sampler]
    ) -> None:
        self._sampler, self._recording, self._under = sampler, recording, under
        self._opened = False

    def settled(self, got: Sequence[np.ndarray] | None, hurried: bool) -> list[Expected]:
        sampler, arithmetic = self._sampler, self._sampler.arithmetic
        if got is None or not _may_tie(arithmetic):
            return sampler.settled(got, hurried)
        for passes in (HURRIED_PASSES, PASSES, CONFIRMING_PASSES)[: 2 if hurried else 3]:
            if (followed := self.followed(got, passes)) is None:
                # The reference's own result is admitted only once no tie can have moved it.
                settle = sampler.sampled_for if passes == HURRIED_PASSES else sampler.settled
                expected = settle(got, hurried)
            else:
                expected = followed.outputs
                arithmetic.met_a_tie, arithmetic.broke_a_tie = self._opened, followed.broke_a_tie
            if not wrongness(expected, got)[0]:
                break
        return expected

    def followed(self, got: Sequence[np.ndarray] | None, passes: int) -> Followed | None:
        if not _may_tie(self._sampler.arithmetic):
            return None
        contract = self._sampler.arithmetic.contract
        return follow(functools.partial(self._evaluate, passes), contract, got)

    def _evaluate(self, passes: int, choices: Choices) -> list[Expected]:
        sampler = self._under(choices)
        sampler.sample_up_to(passes)
        outputs = sampler.expected()
        # For each tie that is open, the length of its row and whether its run is a long one.
        ties = {
            (site.order.shape[1], _has_long_run(site, rows))
            for number, site in enumerate(choices.sites)
            if (rows := (site.doubt()[:, site.ranks] & choices.open_rows(number)).any(axis=1)).any()
        }
        lengths = {length for length, is_long in ties if is_long}
        self._opened = sampler.arithmetic.undecided
        count = USUAL_ALTERNATIVES if passes == HURRIED_PASSES else _MOST_ALTERNATIVES
        for alternative in range(count if ties and not self._opened else 0):
            try:
                others = sampler.exact(self._recording, alternative)
            except InDoubt:
                self._opened = True
                return [unjudged(expected) for expected in outputs]
            outputs = [
                self._admitting(*pair, lengths) for pair in zip(outputs, others, strict=True)
            ]
        return outputs

    def _admitting(self, expected: Expected, other: np.ndarray, lengths: set[int]) -> Expected:
        """The alternatives miss candidates of a long run, so there whole rows are left open."""
        value, other = expected.value.astype(np.float64), other.astype(np.float64)
        shift = np.where((other == value) | np.isnan(value), 0.0, np.abs(other - value))
        moved = ~(shift <= _MATERIAL * expected.tolerance) | (
            (shift > 0) & (expected.bounds is not None)
        )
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


def _has_long_run(site: Site, rows: np.ndarray) -> bool:
    """Whether more keys may take a chosen place than the usual alternatives put there."""
    groups = site.groups()[rows]
    is_chosen = groups <= groups[:, site.ranks[-1:]]
    return bool((is_chosen & (np.arange(groups.shape[1]) - groups >= USUAL_ALTERNATIVES)).any())


def _may_tie(arithmetic: Arithmetic) -> bool:
    return arithmetic.selects and not (arithmetic.undecided or arithmetic.contract.tolerance)
