"""Keeps a search to what its reference can do in time, where its cost was underestimated.

That is so where the work hangs on values, as in a loop over the distinct indices.
"""

import math

from ..inputs.case import Case
from ..inputs.domain import Domain, show_sizes

_RETREAT = 8  # times less than the case that took too long


class SlowReference:
    def __init__(self, domain: Domain, left_out: list[str]) -> None:
        self._domain, self._left_out, self._dearest = domain, left_out, math.inf

    @property
    def has_shown(self) -> bool:
        return self._dearest < math.inf

    def rules_out(self, case: Case) -> bool:
        return self._domain.cost(case.sizes) > self._dearest

    def excuses(self, case: Case) -> bool:
        """A timeout on a small case is a hang, which its user has to hear of."""
        cost, small = self._domain.cost(case.sizes), self._domain.thrifty.budget
        if cost > small:
            self._dearest = max(cost // _RETREAT, small)
            self._left_out.append(
                f"large cases, as the reference ran past spec_seconds at {show_sizes(case.sizes)}"
            )
        return cost > small
