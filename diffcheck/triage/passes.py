"""The triage pipeline: a failure of any size goes through these passes in their order.

One that a probe finds beside the domain, after a pass, is only narrowed and shrunk.
"""

import enum
from collections.abc import Callable, Collection
from typing import NamedTuple

from ..faults import WRONG_NUMBERS, Kind
from . import amplify, autotune, bisection, causes, confirm, dependence, huge_logits, shrink
from .inquiry import Finding, Inquiry
from .property_sizes import shrink_property


class Stage(enum.Enum):
    NARROW = enum.auto()  # before the failure is compared with those on record
    SHRINK = enum.auto()
    EXPLAIN = enum.auto()


class Pass(NamedTuple):
    stage: Stage
    run: Callable[[Inquiry], None]
    kinds: Collection[Kind] = tuple(Kind)
    is_a_cause: bool = False  # then it runs only while there is no hint
    large_too: bool = False  # it makes so few calls that a large case can afford them
    tells_rounding: bool = False


_NARROW, _SHRINK, _EXPLAIN = Stage
_VALUES = (Kind.VALUE, Kind.PRECISION)

PASSES = (
    Pass(_NARROW, bisection.bisect, large_too=True),
    Pass(_SHRINK, confirm.confirm, large_too=True),
    Pass(_SHRINK, shrink.shrink_repeatable),
    Pass(_SHRINK, shrink.shrink_stateful),
    Pass(_SHRINK, shrink.shrink_flaky),
    Pass(_EXPLAIN, autotune.blame_the_tuner),
    Pass(_EXPLAIN, causes.stray_read, WRONG_NUMBERS, is_a_cause=True, large_too=True),
    Pass(_EXPLAIN, causes.missing_store, WRONG_NUMBERS, is_a_cause=True),
    Pass(_EXPLAIN, causes.lookalike, [Kind.VALUE], is_a_cause=True),
    Pass(_EXPLAIN, huge_logits.fused_shift, WRONG_NUMBERS, is_a_cause=True),
    Pass(_EXPLAIN, causes.race, WRONG_NUMBERS, is_a_cause=True, large_too=True),
    Pass(_EXPLAIN, causes.rounding, [Kind.VALUE, Kind.LAW], is_a_cause=True, tells_rounding=True),
    Pass(_EXPLAIN, amplify.amplify, _VALUES),  # only now: rounding is told on the plainest case
    Pass(_EXPLAIN, causes.other_backend, [Kind.EXCEPTION, Kind.SHAPE], is_a_cause=True),
    Pass(_EXPLAIN, causes.undeclared_write, [Kind.INPUT_MUTATED], large_too=True),
    Pass(_EXPLAIN, causes.format_as_a_name, [Kind.VALUE], large_too=True),
    Pass(_EXPLAIN, dependence.find_dependence, set(Kind) - {Kind.TIMEOUT, Kind.PRECISION}),
    Pass(_EXPLAIN, autotune.find_passing_configs),
    Pass(_EXPLAIN, autotune.name_the_launch),
)
# A property knows the causes of its own faults.
PROPERTY_PASSES = (Pass(_SHRINK, shrink_property, large_too=True),)


def investigate(inquiry: Inquiry, *stages: Stage) -> Finding:
    finding = inquiry.finding
    passes = PROPERTY_PASSES if finding.shrunk.case.property_name else PASSES
    for each in (each for each in passes if each.stage in stages):
        if each.stage is Stage.EXPLAIN and inquiry.is_explained:
            break
        is_affordable = each.large_too or not inquiry.is_large
        if is_affordable and finding.kind in each.kinds and not (each.is_a_cause and finding.hints):
            each.run(inquiry)
        inquiry.may_be_rounding &= not each.tells_rounding
    return finding
