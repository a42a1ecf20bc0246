"""Passes a result that has the very bits of the reference's own, with no replay.

No tolerance rejects the reference's own result, so the full oracle would pass it too. Any other
result goes to the full oracle, and so does a sample of all cases, which measures its sharpness.
"""

from collections.abc import Sequence

import numpy as np

from ..generate.case import Case
from ..oracle.agreement import Expected, as_held
from ..oracle.contract import OWN_TIES, Arithmetic, Contract
from ..oracle.expectation import Expectation
from ..run.traced_call import have_same_bits

_FIRST = 24  # cases, which are all judged in full
_SAMPLED = 8  # one in so many of the others is too
_MOST_CREDIT, _LONGEST_PAUSE = 8, 128


class Screen:
    def __init__(self, is_on_a_gpu: bool = False) -> None:
        # There the kernel's calls take longer than the replays, and a miss keeps them waiting.
        self._miss = _MOST_CREDIT if is_on_a_gpu else 1
        self._count = self._credit = 0  # by how far its passes have outweighed its misses of late
        self._pause, self._next_try = _SAMPLED // 2, _FIRST
        self._like: Expectation | None = None

    def is_worth_trying(self, contract: Contract) -> bool:
        """For the next drawn case. Without credit, tries get ever rarer."""
        self._count += 1
        if self._count <= self._next_try or not self._count % _SAMPLED:
            return False
        if not self._credit:
            self._next_try = self._count + self._pause
        # The reference's own order of equal keys need not be a stable one.
        return OWN_TIES not in contract.allow

    def learn(self, expectation: Expectation) -> None:
        """A full one tells the outputs' names and formats."""
        if expectation.outputs and not expectation.is_plain and expectation.screened is None:
            self._like = expectation

    def expectation(
        self, case: Case, contract: Contract, own: list[np.ndarray]
    ) -> Expectation | None:
        """None where only a replay can tell whether the case says anything."""
        like = self._like
        if like is None or len(own) != len(like.outputs):
            return None
        try:
            pairs = list(zip(like.outputs, as_held(like.outputs, own), strict=True))
        except ValueError:
            return None
        if not all(x.dtype == e.dtype and x.size and np.isfinite(x).all() for e, x in pairs):
            return None
        outputs = tuple(_exactly(expected, x) for expected, x in pairs)
        arithmetic = Arithmetic(contract)
        arithmetic.rounds = like.arithmetic.rounds  # so that a quantiser still gets its edge cases
        arithmetic.has_float8 = like.arithmetic.has_float8
        return Expectation(case, outputs, like.several, arithmetic, is_plain=True)

    def passes(self, expectation: Expectation, outputs: Sequence[np.ndarray]) -> bool:
        passes = have_same_bits([expected.value for expected in expectation.outputs], outputs)
        self._credit = min(max(self._credit + (1 if passes else -self._miss), 0), _MOST_CREDIT)
        if not self._credit:
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
            self._next_try = self._count + self._pause
        elif self._credit == _MOST_CREDIT:
            self._pause = _SAMPLED // 2
        return passes


def _exactly(like: Expected, value: np.ndarray) -> Expected:
    tolerance = np.broadcast_to(0.0, value.shape)
    return Expected(like.name, like.dtype, value, tolerance, like.largest, storage=like.storage)
