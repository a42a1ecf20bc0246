"""What a shrunk failure is consistent with, and what it depends on, from further runs."""

import copy
import dataclasses
import inspect
import itertools
from collections.abc import Iterator

import numpy as np

from ..dtypes import limits, widen
from ..faults import WRONG_NUMBERS, Kind
from ..inputs.case import Case
from ..inputs.choices import SeededChooser, pool
from ..inputs.domain import show_sizes
from ..inputs.expansion import build_case
from ..inputs.recipe import Frame, draw_recipe, frame_for, with_pattern
from ..inputs.sources import Plan
from ..oracle.diagnosis import Loosening, looseness, loosenings, share_of_tolerance
from ..oracle.expectation import Expectation, expect
from ..oracle.judge import judge
from ..shrinking.slicing import resized
from ..storage.capture import converted
from .investigation import Finding, differs_widely
from .trial import Attempt, Trial, difference

# A looser contract explains a failure only if it still says something: a tolerance within this
# share of the output. It may be blunter if the same values pass in float32.
_SHARP = 0.05
_BLUNT = 1.0
# A type narrower than the input explains only errors of about its own size.
_COMMENSURATE = 0.01
_RACE_CASES = 48


def explain(trial: Trial, finding: Finding) -> None:
    if finding.flaky or finding.primers:
        return
    if finding.kind in WRONG_NUMBERS:
        if _reads_outside(trial, finding.shrunk):
            finding.kind = Kind.OUT_OF_BOUNDS
            finding.hints.append(
                "it reads memory outside its inputs: the result changes with what lies beside "
                "them or between their elements"
            )
        elif not _name_lookalike(trial, finding):
            _name_precision(trial, finding)
    if finding.kind in WRONG_NUMBERS and not finding.hints:
        _name_race(trial, finding)
    finding.hints += [] if finding.hints else _ways_out(trial, finding)
    if finding.kind not in (Kind.TIMEOUT, Kind.PRECISION):
        for label, case in _neighbours(trial, finding.shrunk.case):
            if _passes(trial, finding, case):
                finding.depends.append(f"passes {label}")


def _ways_out(trial: Trial, finding: Finding) -> list[str]:
    """Where the declaration, and not the kernel, may be what needs a change."""
    declared, case = trial.implementation, finding.shrunk.case
    if finding.kind in (Kind.EXCEPTION, Kind.SHAPE) and declared.backend == "numpy":
        at_once = case.sizes == declared.domain.smallest(declared.domain.spaces[0])
        advice = 'it was given numpy arrays; if it takes those of {0}, declare backend="{0}"'
        return [advice.format(name) for name in declared.frameworks if at_once]
    forms = trial.operator.arrays
    plain = [a for n, a in case.arrays.items() if forms[n].role == "values" and not forms[n].unused]
    if finding.kind == Kind.NON_FINITE and any(np.isinf(widen(array)).any() for array in plain):
        return ["the input holds an infinity; if the kernel need not take one, declare max_abs"]
    return []


def _judged_under(trial: Trial, attempt: Attempt, loosening: Loosening) -> Expectation | None:
    """The looser expectation, if the attempt's outputs meet it."""
    if attempt.fault is None or attempt.fault.kind not in WRONG_NUMBERS:
        return None
    expectation = expect(trial.operator, attempt.case, loosening.contract)
    return (
        None if judge(trial.operator, attempt.case, expectation, attempt.outputs) else expectation
    )


def _reads_outside(trial: Trial, attempt: Attempt) -> bool:
    def changes(poison: str) -> bool:
        case = dataclasses.replace(attempt.case, poison=poison)
        return difference(attempt, trial.call(case, attempt.expectation, False).outputs) is not None

    guarded = trial.implementation.adapter.has_views
    return guarded and changes("zero") and not changes(attempt.case.poison)


def _name_race(trial: Trial, finding: Finding) -> None:
    """On a small input the same warp may win a race every time, so other inputs are tried."""
    declared, dtype = trial.implementation, finding.shrunk.case.dtype
    if declared.device == "cpu" or declared.adapter.cases_per_shape > 1:
        return  # a race is unlikely there, and each new shape may cost a compilation
    for _, recipe in itertools.islice(Plan(declared.domain, dtype, 0)(_RACE_CASES), _RACE_CASES):
        case = build_case(declared.domain, dtype, recipe)
        if 0 in case.sizes.values() or not trial.operator.accepts(case):
            continue
        first = trial.attempt(case, hurried=True)
        later = (
            trial.call(case, first.expectation, True) for _ in range(3 if first.outputs else 0)
        )
        for again in later:
            faults = {each.fault.kind for each in (first, again) if each.fault}
            if faults and faults <= set(WRONG_NUMBERS) and differs_widely(first, again):
                finding.kind = Kind.NONDETERMINISTIC
                finding.hints += [
                    f"a race, or a read of unset memory: at {show_sizes(case.sizes)}, calls on "
                    "one input give different results",
                    "diffcheck replay --sanitize shows the source line of a CUDA kernel's race",
                ]
                return


def _name_lookalike(trial: Trial, finding: Finding) -> bool:
    for spec in trial.operator.lookalikes if finding.kind == Kind.VALUE else ():
        other = copy.copy(trial.operator)
        other.spec, other.laws = spec, []
        pairs = [
            (a, expect(other, a.case, trial.contract)) for a in (finding.shrunk, finding.original)
        ]
        sharp = looseness(pairs[0][1], finding.fault.output, finding.fault.wrong) <= _SHARP
        if sharp and all(judge(other, a.case, e, a.outputs) is None for a, e in pairs):
            finding.hints.append(inspect.getdoc(spec) or f"it computes {spec.__name__}")
            return True
    return False


def _name_precision(trial: Trial, finding: Finding) -> None:
    attempts = (finding.shrunk, finding.original)
    for loosening in loosenings(finding.original.expectation.arithmetic):
        met = [_judged_under(trial, attempt, loosening) for attempt in attempts]
        looser = [(a, e) for a, e in zip(attempts, met, strict=True) if e is not None]
        if len(looser) < len(attempts):
            continue
        if loosening.narrower_than_input and (
            _is_trivial(finding.shrunk.case)
            or _passes(trial, finding, _ordinary(trial, finding.shrunk.case))
            or max(share_of_tolerance(e, a.outputs) for a, e in looser) < _COMMENSURATE
        ):
            return
        width = min(looseness(e, a.fault.output, a.fault.wrong) for a, e in looser if a.fault)
        wider = _in_float32(trial, finding.shrunk.case)
        only_when_narrow = wider is not None and _passes(trial, finding, wider)
        if finding.kind == Kind.VALUE and width <= (_BLUNT if only_when_narrow else _SHARP):
            finding.kind, finding.loosening = Kind.PRECISION, loosening
            finding.hints.append(f"consistent with {loosening.cause}")
            finding.hints.append(f"if that is intended, declare {loosening.option}")
            return
        if only_when_narrow:
            finding.hints[:] = [
                f"{loosening.cause} could explain it, though that bounds nothing here"
            ]


def _is_trivial(case: Case) -> bool:
    """Whether there is nothing in it for an accumulator to round."""
    floats = [widen(array) for array in case.arrays.values() if "float" in array.dtype.name]
    return all(array.size <= 1 and np.isin(array, (0, 1, -1)).all() for array in floats)


def _ordinary(trial: Trial, case: Case) -> Case:
    """A small case of ordinary values, on which any 16-bit arithmetic shows in a wider type."""
    domain, chooser = trial.implementation.domain, SeededChooser(0)
    space = domain.spaces[0]
    sizes = frame_for(chooser, domain, space, dict.fromkeys(space.axes, -4), []).sizes
    frame = Frame(sizes, case.scalars | domain.computed(sizes), case.config)
    recipe = with_pattern(domain, draw_recipe(chooser, domain, frame, sweep=True), "normal")
    return build_case(domain, case.dtype, recipe)


def _in_float32(trial: Trial, case: Case) -> Case | None:
    narrow = limits(case.dtype).unit > limits("float32").unit
    offered = "float32" in trial.implementation.dtypes
    return converted(trial.operator, case, "float32") if narrow and offered else None


def _passes(trial: Trial, finding: Finding, case: Case) -> bool:
    contract = finding.shrunk.expectation.contract
    if case.dtype != contract.dtype:
        contract = trial.contract_for(case)
    repeats = 4 if finding.fault.cause == "bits" else 1
    return (
        trial.operator.accepts(case)
        and trial.attempt(case, contract, repeats=repeats, hurried=True).passed
    )


def _neighbours(trial: Trial, case: Case) -> Iterator[tuple[str, Case]]:
    domain, replace = trial.implementation.domain, dataclasses.replace
    for axis, size in case.sizes.items():
        smaller = resized(domain, case, {axis: size - 1}, "head", {}) if size > 1 else None
        if smaller is not None and smaller.sizes[axis]:
            yield f"at {axis}={smaller.sizes[axis]}", smaller
    if case.layouts and "contiguous" in domain.layouts:
        yield "when contiguous", replace(case, layouts={})
    if case.in_place:
        yield "out of place", replace(case, in_place=False)
    for name, strategy in domain.scalars.items():
        other = next((v for v in pool(strategy) if v != case.arguments[name]), None)
        if other is not None and name not in domain.computed_scalars:
            yield f"with {name}={other!r}", replace(case, arguments={**case.arguments, name: other})
    for name, strategy in domain.config.items():
        if (other := next((v for v in pool(strategy) if v != case.config[name]), None)) is not None:
            yield f"with {name}={other!r}", replace(case, config={**case.config, name: other})
    if (wider := _in_float32(trial, case)) is not None:
        yield "in float32", wider
