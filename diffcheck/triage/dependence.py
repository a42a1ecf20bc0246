"""What a failure depends on. Each line claims only what was run, judged, and seen to pass."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from ..faults import WRONG_NUMBERS
from ..generate.case import Case
from ..generate.choices import pool
from ..generate.expansion import with_values
from ..generate.variations import floats_of, redrawn
from ..model import Executor, Verdict
from ..oracle.bias import could_hide
from ..oracle.sharpness import sharpness_of
from ..shrinking.slicing import SELECTIONS, resized
from .inquiry import Finding, Inquiry
from .rounding import in_float32

_FRESH = 6  # other values at a smaller size, all of which must pass before the size is named


def find_dependence(inquiry: Inquiry) -> None:
    executor, finding = inquiry.executor, inquiry.finding

    def holds(cases: list[Case]) -> bool:
        valid = [case for case in cases if executor.operator.accepts(case)]
        first = inquiry.if_passing(valid[0]) if valid and valid[0] is cases[0] else None
        return first is not None and _tells(finding, first) and all(map(inquiry.passes, valid[1:]))

    neighbours = _neighbours(executor, finding)
    finding.depends += [f"passes {label}" for label, cases in neighbours if holds(cases)]


def _tells(finding: Finding, verdict: Verdict) -> bool:
    """Whether the pass is more than that of an output that nothing could fail."""
    if could_hide(finding.fault, verdict.expectation.outputs):
        return False
    if finding.fault.kind not in WRONG_NUMBERS or finding.fault.cause:  # a law needs no tolerance
        return True
    outputs = (e for e in verdict.expectation.outputs if e.name == finding.fault.output)
    return any(sharpness_of(expected).telling for expected in outputs)


def _neighbours(executor: Executor, finding: Finding) -> Iterator[tuple[str, list[Case]]]:
    domain, case, replace = executor.domain, finding.shrunk.case, dataclasses.replace
    for axis, size in case.sizes.items():
        # A cut may lose the one value that matters, so every way of cutting has to pass.
        cuts = (resized(domain, case, {axis: size - 1}, way, {}) for way in SELECTIONS if size > 1)
        smaller = [cut for cut in cuts if cut is not None and cut.sizes[axis]]
        if smaller:
            fresh = [redrawn(domain, smaller[0], seed) for seed in range(_FRESH)]
            yield f"at {axis}={smaller[0].sizes[axis]}", smaller + fresh
    if case.layouts and "contiguous" in domain.layouts:
        yield "when contiguous", [replace(case, layouts={})]
    if case.in_place:
        yield "out of place", [replace(case, in_place=False)]
    infinite = {name: a for name, a in floats_of(domain, case).items() if np.isinf(a).any()}
    if infinite:
        finite = {name: np.where(np.isinf(a), np.sign(a), a) for name, a in infinite.items()}
        yield "without the infinity in its input", [with_values(domain, case, finite)]
    for name, strategy in domain.scalars.items():
        other = next((v for v in pool(strategy) if v != case.arguments[name]), None)
        if other is not None and name not in domain.computed_scalars:
            arguments = {**case.arguments, name: other}
            yield f"with {name}={other!r}", [replace(case, arguments=arguments)]
    for name, strategy in domain.config.items():
        if (other := next((v for v in pool(strategy) if v != case.config[name]), None)) is not None:
            yield f"with {name}={other!r}", [replace(case, config={**case.config, name: other})]
    if (wider := in_float32(executor, case)) is not None:
        yield "in float32", [wider]
