"""What to try first, by the kind of a failure or else by what its input needs."""

import re
from typing import NamedTuple

from ..faults import WRONG_NUMBERS, Kind, Trigger
from ..results import Failure


class Advice(NamedTuple):
    look: str
    declare: str = ""  # for input that the kernel need not take


_BY_KIND = {
    Kind.OUT_OF_BOUNDS: Advice(
        "check the mask, the offsets and the strides of each load and store"
    ),
    Kind.UNWRITTEN: Advice("check that the grid and the store's mask cover the whole output"),
    Kind.NONDETERMINISTIC: Advice("look for a missing barrier, or two blocks that write one place"),
    Kind.STATEFUL: Advice("look for a cache or a workspace that is kept from one call to the next"),
    Kind.TIMEOUT: Advice("look for a loop that never ends on this input"),
    Kind.CRASH: Advice("look for an access out of bounds, or a misaligned one"),
    Kind.DTYPE: Advice("cast the result to the expected type"),
    Kind.SHAPE: Advice("compare how the kernel and the reference shape their results"),
    Kind.EXCEPTION: Advice("handle this input", "what can, as the options dims, layouts or params"),
}
# The rarest first, as a fault that needs several is mostly about that one.
_BY_TRIGGER = {
    Trigger.LAYOUT: Advice(
        "the memory layout matters: use the input's strides, or make it contiguous first",
        'layouts=["contiguous"]',
    ),
    Trigger.EXTREME: Advice(
        "only extreme values fail: look for an overflow, an underflow or a difference that cancels",
        "the largest magnitude that can, as the option max_abs",
    ),
    Trigger.VALUES: Advice(
        "standard normal values pass: look for a difference that cancels, a tie, a zero or a sign"
    ),
    Trigger.SCALAR: Advice(
        "the scalar arguments matter: check how each is used",
        "the values that can, as the option params",
    ),
    Trigger.SHAPE: Advice(
        "the size matters: check the last tile (loop bound, mask, padding) and what tiles pass on",
        "the sizes that can, as the option dims",
    ),
}
_EDGE = re.compile(r"passes at \S+=([4-9]|\d\d+)")  # at 1 or 2, many a wrong formula is right
_SPECIAL = re.compile(r"=.*\b(nan|inf)\b")
_FINITE_ONLY = "the option max_abs, which leaves out NaN and infinities"
_LOST = Advice("look at how max, min, comparisons and masks treat NaN and infinity", _FINITE_ONLY)
_SPECIAL_INPUT = Advice("the input is not finite: look for inf - inf, or 0 * inf", _FINITE_ONLY)
_ANY_INPUT = Advice("compare its formula with the reference's, step by step on this input")


def what_to_try(failure: Failure, takes_options: bool) -> list[str]:
    """Nothing where a known cause says it better. An audit or a test `takes_options` elsewhere."""
    advice = _BY_KIND.get(failure.kind)
    if advice is None and failure.kind in WRONG_NUMBERS and not (failure.hints or failure.guess):
        has_an_edge = any(_EDGE.fullmatch(each) for each in failure.depends)
        triggers = [*failure.trigger, *([Trigger.SHAPE] if has_an_edge else [])]
        needed = (own for trigger, own in _BY_TRIGGER.items() if trigger in triggers)
        advice = next(needed, _ANY_INPUT)
        if advice is _BY_TRIGGER[Trigger.EXTREME] and any(map(_SPECIAL.search, failure.inputs)):
            advice = _LOST if has_lost_a_special(failure) else _SPECIAL_INPUT
    if advice is None or failure.guess or failure.known:
        return []
    backward = ["a gradient is wrong, so look in the backward"] if is_of_a_gradient(failure) else []
    way_out = f"if such input cannot occur, declare {advice.declare}"
    is_avoidable = takes_options and advice.declare and failure.trigger
    return [*backward, advice.look, *([way_out] if is_avoidable else [])]


def has_lost_a_special(failure: Failure) -> bool:
    return failure.message.endswith(("expected nan", "expected inf", "expected -inf"))


def is_of_a_gradient(failure: Failure) -> bool:
    return failure.message.startswith(("grad_", "grad2_"))
