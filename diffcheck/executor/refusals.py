"""Decides whether a kernel that raised has failed, or has stated a limit."""

import re
from collections.abc import Callable

from ..declare.implementation import Implementation
from ..faults import Fault, Kind
from ..generate.arguments import dimension_of
from ..generate.case import Case
from ..model import Problem
from ..run.guarded_call import Outcome
from ..run.limits import is_out_of_memory
from ..store.capture import converted

_MAY_FILL_MEMORY = 2**13  # input elements
_MOST_RESTARTS = 6  # a fresh worker takes seconds on a GPU
_RANK_ERRORS = ("ValueError", "IndexError", "TypeError")  # as at `rows, n = x.shape`


class Refusals:
    """A limit is a refusal that is meant and that repeats, on a case that nobody promised."""

    def __init__(
        self,
        problem: Problem,
        declared: Implementation,
        restart: Callable[[], None],
        seen: set[str],
    ) -> None:
        """`seen` has the reasons that have been tried in a fresh worker."""
        self._problem, self._declared, self._restart = problem, declared, restart
        self._seen = seen
        self._intermittent: set[str] = set()

    def is_limit(
        self, fault: Fault, case: Case, again: Callable[[], Outcome], may_not_fit: bool = False
    ) -> bool:
        """`again` repeats the call. With `may_not_fit`, a refusal keeps the check from passing."""
        has_no_memory = (fault.kind, fault.cause) == (Kind.CRASH, "memory")
        if may_not_fit and is_out_of_memory(fault):
            return True
        if has_no_memory:
            # A kernel that is meant for 64 experts may take memory by the square of their number.
            return case.elements > _MAY_FILL_MEMORY and not self._is_owed(case)
        if fault.kind != Kind.EXCEPTION or self._is_owed(case):
            return False
        if is_out_of_memory(fault):
            return True  # other processes decide whether that repeats
        if fault.mistake and not (fault.cause in _RANK_ERRORS and self._has_unclaimed_rank(case)):
            return False
        return self._repeats(fault, again)

    def _repeats(self, fault: Fault, again: Callable[[], Outcome]) -> bool:
        reason = re.sub(r"\d+", "", fault.message)
        if reason in self._intermittent:
            return False
        if reason not in self._seen and len(self._seen) < _MOST_RESTARTS:
            self._seen.add(reason)
            self._restart()  # what earlier calls left behind may be the cause
        second = again().fault
        if second is None or second.cause != fault.cause:
            self._intermittent.add(reason)
        return reason not in self._intermittent

    def _has_unclaimed_rank(self, case: Case) -> bool:
        example = self._declared.operator.example
        if self._declared.domain.declared_ranks:
            return False
        if example is None:
            return any("." in axis for axis in case.sizes)
        return case.sizes.keys() != example.sizes.keys()

    def _is_owed(self, case: Case) -> bool:
        """Whether any exception is a fault. Nobody has declared what lies away from an example."""
        declared, example = self._declared, self._declared.operator.example
        if declared.exception_is_failure is not None:
            return declared.exception_is_failure
        is_at = case.sizes in self._problem.sizes_at
        if example is None:
            return is_at or not self._has_unclaimed_rank(case)
        domain = declared.domain
        sizes = [dimension_of(a) for a, n in case.sizes.items() if example.sizes.get(a) != n]
        changed = (name for name, own in case.scalars.items() if own != example.arguments[name])
        scalars = [name for name in changed if name not in domain.computed_scalars]
        listed = [is_at or name in domain.declared_dims for name in sizes]
        listed += [name in domain.declared_params for name in scalars]
        if case.layouts:
            listed.append(declared.declares_layouts)
        if listed or case.config:
            return all(listed)
        own = converted(declared.operator, example, case.dtype).arrays
        return all(array.tobytes() == own[name].tobytes() for name, array in case.arrays.items())
