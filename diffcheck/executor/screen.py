"""Passes a result that has the very bits of the reference's own, with no replay.

No tolerance rejects the reference's own result, so the full oracle would pass it too. Any other
result goes to the full oracle, and so does a sample of all cases, which measures its sharpness.
"""

from collections.abc import Sequence

import numpy as np

from ..generate.case import Case
from ..generate.layouts import bits
from ..oracle.agreement import Expected, as_held
from ..oracle.contract import OWN_TIES, Arithmetic, Contract
from ..oracle.expectation import Expectation

_FIRST = 24  # cases, which are all judged in full
_SAMPLED = 8  # one in so many of the others is too
_MOST_CREDIT = 8


class Screen:
    def __init__(self) -> None:
        self._count = self._credit = 0  # by how many its passes outnumber its misses of late
        self._like: Expectation | None = None

    def is_worth_trying(self, contract: Contract) -> bool:
        """For the next drawn case. A miss costs more than no try."""
        self._count += 1
        turn = self._count % _SAMPLED
        if self._count <= _FIRST or not turn or OWN_TIES in contract.allow:
            return False  # the reference's own order of equal keys need not be a stable one
        return self._credit > 0 or turn == 1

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
            self._credit = max(self._credit - 1, 0)
            return None
        outputs = tuple(_exactly(expected, x) for expected, x in pairs)
        arithmetic = Arithmetic(contract)
        arithmetic.rounds = like.arithmetic.rounds  # so that a quantiser still gets its edge cases
        arithmetic.has_float8 = like.arithmetic.has_float8
        return Expectation(case, outputs, like.several, arithmetic, is_plain=True)

    def passes(self, expectation: Expectation, outputs: Sequence[np.ndarray]) -> bool:
        own = [expected.value for expected in expectation.outputs]
        passes = len(own) == len(outputs) and all(
            a.dtype == b.dtype and np.array_equal(bits(a), bits(b))
            for a, b in zip(own, outputs, strict=True)
        )
        self._credit = min(max(self._credit + (1 if passes else -1), 0), _MOST_CREDIT)
        return passes


def _exactly(like: Expected, value: np.ndarray) -> Expected:
    tolerance = np.broadcast_to(0.0, value.shape)
    return Expected(like.name, like.dtype, value, tolerance, like.largest, storage=like.storage)
