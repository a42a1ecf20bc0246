"""What a shrunk failure is consistent with, from further runs."""

import copy
import dataclasses
import functools
import inspect
import itertools
from collections.abc import Callable

from ..dtypes import LOW_BIT_FLOATS, NIBBLES
from ..faults import WRONG_NUMBERS, Kind
from ..inputs.case import Case
from ..inputs.domain import show_sizes
from ..inputs.expansion import build_case
from ..inputs.sources import Plan
from ..oracle.diagnosis import looseness
from ..oracle.expectation import expect
from ..oracle.judge import judge
from .autotune.blame import launch_text, passing_tunings, tuning_hints, untuned_hints
from .dependence import dependence
from .huge_logits import fused_shift_hints
from .investigation import Finding, differs_widely
from .rounding import RoundingTest, is_explained
from .trial import Attempt, Trial, difference

_SHARP = 0.05  # the tolerance, as a share of the output, within which a lookalike must match
_POISON_TRIALS = 3  # a race may look like a stray read once
_RACE_CASES = 48


def explain(
    trial: Trial,
    finding: Finding,
    within: Callable[[Case], bool] = lambda _: True,
    convince: Callable[[Callable[[Attempt], bool]], None] = lambda admits: None,
) -> None:
    """`within` says which cases lie outside the regions of other, known faults."""
    if finding.flaky or finding.primers:
        return

    def passes(case: Case) -> bool:
        return _passing(trial, finding, case) is not None

    if hints := tuning_hints(trial, finding.original) or untuned_hints(finding.shrunk, passes):
        finding.hints += hints
        return
    if finding.kind in WRONG_NUMBERS:
        if _reads_outside(trial, finding.shrunk):
            finding.kind = Kind.OUT_OF_BOUNDS
            finding.hints.append(
                "it reads memory outside its inputs: the result changes with what lies beside "
                "them or between their elements"
            )
        elif unstored := _unstored(trial, finding):
            finding.hints.append(f"it leaves {unstored} as it was, where it has to store into it")
        elif not _name_lookalike(trial, finding):
            finding.hints += fused_shift_hints(trial, finding, passes)
    if finding.kind in WRONG_NUMBERS and not finding.hints:
        _name_race(trial, finding)
    if finding.kind in (Kind.VALUE, Kind.LAW) and not finding.hints:
        _name_precision(trial, finding, within)
    if finding.kind in (Kind.VALUE, Kind.PRECISION):
        # Only now, as rounding is best told on the plainest case.
        cause = finding.loosening
        convince(lambda attempt: cause is None or is_explained(trial, attempt, cause))
    finding.hints += [] if finding.hints else _other_backends(trial, finding)
    if finding.kind == Kind.INPUT_MUTATED and trial.operator.convention and finding.fault.output:
        faults = (attempt.fault for attempt in (finding.original, finding.shrunk))
        changed = [
            n for fault in faults if fault and fault.output for n in fault.output.split(", ")
        ]
        declared = trial.implementation.inplace.values()
        names = ", ".join(f'"{name}"' for name in dict.fromkeys([*declared, *changed]))
        finding.hints.append(f"if that is intended, declare inplace=[{names}]")
    elif finding.kind == Kind.INPUT_MUTATED and trial.operator.mutates:
        finding.hints.append("if the spec writes into it too, add it to the operator's mutates=")
    finding.hints += _formats_taken_for_names(finding)
    if finding.kind not in (Kind.TIMEOUT, Kind.PRECISION):
        finding.depends += dependence(trial, finding, functools.partial(_passing, trial, finding))
    finding.depends += passing_tunings(finding.shrunk, passes)
    finding.launch = launch_text(trial, finding.shrunk, finding.original)


def _formats_taken_for_names(finding: Finding) -> list[str]:
    arithmetic = finding.shrunk.expectation.arithmetic
    points = arithmetic.rounding_points.keys() - arithmetic.quantising.keys()
    return [
        f'rounded(x, "{name}") names a point; to quantise there, write rounded(x, to="{name}")'
        for name in sorted(points & {"int8", "uint8", *NIBBLES, *LOW_BIT_FLOATS})
        if finding.kind == Kind.VALUE
    ]


def _other_backends(trial: Trial, finding: Finding) -> list[str]:
    declared, case = trial.implementation, finding.shrunk.case
    if finding.kind not in (Kind.EXCEPTION, Kind.SHAPE) or declared.backend != "numpy":
        return []
    at_once = case.sizes == declared.domain.smallest(declared.domain.spaces[0])
    advice = 'it was given numpy arrays; if it takes those of {0}, declare backend="{0}"'
    return [advice.format(name) for name in declared.frameworks if at_once]


def _unstored(trial: Trial, finding: Finding) -> str | None:
    """The argument that the wrong output belongs in, if the first failing call left it alone."""
    attempt, declared = finding.original, trial.implementation
    names = [expected.name for expected in attempt.expectation.outputs]
    output = attempt.fault and attempt.fault.output
    if output not in names:
        return None
    place = names.index(str(output))
    name = output if output in attempt.case.arrays else declared.inplace.get(place)
    stored = name in attempt.case.arrays and not (declared.takes_out and name != output)
    return (
        name
        if stored and attempt.case.arrays[str(name)].tobytes() == attempt.outputs[place].tobytes()
        else None
    )


def _reads_outside(trial: Trial, attempt: Attempt) -> bool:
    def changes(poison: str) -> bool:
        case = dataclasses.replace(attempt.case, poison=poison)
        return difference(attempt, trial.call(case, attempt.expectation, False).outputs) is not None

    guarded = trial.implementation.adapter.has_views
    trials = (("zero", True), (attempt.case.poison, False)) * _POISON_TRIALS
    return guarded and all(changes(poison) == expected for poison, expected in trials)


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


def _name_precision(trial: Trial, finding: Finding, within: Callable[[Case], bool]) -> None:
    if (loosening := RoundingTest(trial, finding, within).cause()) is not None:
        finding.kind, finding.loosening = Kind.PRECISION, loosening
        finding.hints.append(f"consistent with {loosening.cause}")


def _passing(trial: Trial, finding: Finding, case: Case) -> Attempt | None:
    contract = finding.shrunk.expectation.contract
    if case.dtype != contract.dtype:
        contract = trial.contract_for(case)
    if not trial.operator.accepts(case):
        return None
    repeats = 4 if finding.fault.cause == "bits" else 1
    attempt = trial.attempt(case, contract, repeats=repeats, hurried=True)
    return attempt if attempt.passed else None
