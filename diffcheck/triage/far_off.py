"""Settles a large result that is far from the plain one, on a small case if that shows it too.

To rule out rounding takes some twenty replays, which at a production size is minutes.
"""

import contextlib
from collections.abc import Callable

from ..errors import OutsideDomain, SpecError
from ..generate.affordable import affordable
from ..generate.case import Case
from ..model import AtSizes, Executor, Verdict
from ..oracle.screened.far_off import is_far_off
from .bisection import case_at
from .confirm import in_full


def settle_far_off(
    executor: Executor, large: Verdict, at_sizes: AtSizes | None, within: Callable[[Case], bool]
) -> Verdict:
    """A verdict that was judged in full: a small case's failure, or else the large case's own."""
    executor = executor.using(tuning=large.case.tuning)
    sizes = affordable(executor.domain, large.case.sizes)
    case = sizes and case_at(executor.domain, large.case, sizes, at_sizes)
    if case and within(case):
        with contextlib.suppress(SpecError):
            small = executor.run(case, large.contract, repeats=executor.least_repeats)
            if _is_plainly_wrong(executor, small):
                return small
    with contextlib.suppress(OutsideDomain):  # the run below will say so
        if (judged := in_full(executor, large)).fault is not None:
            return judged
    return executor.run(large.case, large.contract)  # its repeats have yet to be judged


def _is_plainly_wrong(executor: Executor, small: Verdict) -> bool:
    """A slighter error, such as TF32's, would hide the large case's fault."""
    is_wrong = small.fault is not None and small.gave_numbers
    return is_wrong and is_far_off(small.expectation, small.outputs, executor.operator.vanishing)
