"""What a shrunk failure is consistent with. Each function is a triage pass that gives a hint."""

import dataclasses
import inspect
import time

from ..dtypes import LOW_BIT_FLOATS, NIBBLES
from ..faults import WRONG_NUMBERS, Kind
from ..generate.domain import show_sizes
from ..generate.expansion import build_case
from ..generate.sources import Plan
from ..model.problem import oracle_for
from ..model.verdict import difference
from ..oracle.diagnosis import looseness
from .confirm import differs_widely
from .inquiry import Inquiry
from .rounding import RoundingTest

_SHARP = 0.05  # the tolerance, as a share of the output, within which a lookalike must match
_POISON_TRIALS = 3  # a race may look like a stray read once
_RACE_CASES, _RACE_CALLS = 48, 6
_RACE_SHARE = 1 / 8  # of the time for explaining, as the test for rounding has yet to come


def stray_read(inquiry: Inquiry) -> None:
    executor, finding, shrunk = inquiry.executor, inquiry.finding, inquiry.finding.shrunk

    def changes(poison: str) -> bool:
        again = executor.run(dataclasses.replace(shrunk.case, poison=poison), shrunk.contract)
        if inquiry.is_large:  # the two excerpts need not be of the same elements
            return again.fault is None or again.fault.message != finding.fault.message
        return difference(shrunk.expectation, shrunk.outputs, again.outputs) is not None

    turns = 1 if inquiry.is_large else _POISON_TRIALS
    trials = (("zero", True), (shrunk.case.poison, False)) * turns
    if executor.kernel.adapter.has_views and all(changes(p) == wanted for p, wanted in trials):
        finding.kind = Kind.OUT_OF_BOUNDS
        finding.hints.append(
            "it reads memory outside its inputs: the result changes with what lies beside "
            "them or between their elements"
        )


def missing_store(inquiry: Inquiry) -> None:
    """The first failing call left alone the argument that the wrong output belongs in."""
    verdict, declared = inquiry.finding.original, inquiry.executor.kernel
    names = [expected.name for expected in verdict.expectation.outputs]
    output, arrays = verdict.fault and verdict.fault.output, verdict.case.arrays
    if output not in names:
        return
    place = names.index(str(output))
    name = output if output in arrays else declared.inplace.get(place)
    is_stored = name in arrays and not (declared.takes_out and name != output)
    if is_stored and arrays[str(name)].tobytes() == verdict.outputs[place].tobytes():
        inquiry.finding.hints.append(f"it leaves {name} as it was, where it has to store into it")


def lookalike(inquiry: Inquiry) -> None:
    executor, finding = inquiry.executor, inquiry.finding
    for spec in executor.operator.lookalikes:
        other = executor.operator.with_spec(spec)
        other.laws = []
        oracle, both = oracle_for(other), (finding.shrunk, finding.original)
        pairs = [(oracle.expect(each.case, executor.contract), each.outputs) for each in both]
        is_sharp = looseness(pairs[0][0], finding.fault.output, finding.fault.wrong) <= _SHARP
        if is_sharp and all(oracle.judge(*pair).fault is None for pair in pairs):
            finding.hints.append(inspect.getdoc(spec) or f"it computes {spec.__name__}")
            return


def race(inquiry: Inquiry) -> None:
    """On a small input the same warp may win a race every time, so other inputs are tried."""
    executor, finding, dtype = inquiry.executor, inquiry.finding, inquiry.contract.dtype
    if executor.operator.randomness:
        return
    if executor.kernel.device == "cpu" or executor.kernel.adapter.cases_per_shape > 1:
        return  # a race is unlikely there, and each new shape may cost a compilation
    started = time.monotonic()
    for _, recipe in Plan(inquiry.domain, dtype, 0)(_RACE_CASES):
        if time.monotonic() - started > _RACE_SHARE * (executor.stops_at - started):
            return
        case = build_case(inquiry.domain, dtype, recipe)
        if 0 in case.sizes.values() or inquiry.domain.is_large(case.sizes):
            continue
        if not (executor.operator.accepts(case) and executor.may_vary(case, _RACE_CALLS)):
            continue
        first = executor.run(case, provisional=True)
        for _ in range(_RACE_CALLS if first.outputs else 0):
            again = executor.run(first.case, provisional=True)
            faults = {each.fault.kind for each in (first, again) if each.fault}
            is_wrong = again.outputs and faults and faults <= set(WRONG_NUMBERS)
            if is_wrong and differs_widely(first, again):
                finding.kind = Kind.NONDETERMINISTIC
                finding.hints += [
                    f"a race, or a read of unset memory: at {show_sizes(case.sizes)}, calls on "
                    "one input give different results",
                    "diffcheck replay --sanitize shows the source line of a CUDA kernel's race",
                ]
                return


def rounding(inquiry: Inquiry) -> None:
    finding = inquiry.finding
    if (loosening := RoundingTest(inquiry.executor, finding, inquiry.within).cause()) is not None:
        finding.kind, finding.loosening = Kind.PRECISION, loosening
        finding.hints.append(f"consistent with {loosening.cause}")


def other_backend(inquiry: Inquiry) -> None:
    declared, domain = inquiry.executor.kernel, inquiry.domain
    at_once = inquiry.finding.shrunk.case.sizes == domain.smallest(domain.spaces[0])
    if at_once and declared.backend == "numpy":
        advice = 'it was given numpy arrays; if it takes those of {0}, declare backend="{0}"'
        inquiry.finding.hints += map(advice.format, declared.frameworks)


def undeclared_write(inquiry: Inquiry) -> None:
    executor, finding = inquiry.executor, inquiry.finding
    if executor.operator.convention and finding.fault.output:
        faults = (verdict.fault for verdict in (finding.original, finding.shrunk))
        changed = [n for each in faults if each and each.output for n in each.output.split(", ")]
        declared = executor.kernel.inplace.values()
        names = ", ".join(f'"{name}"' for name in dict.fromkeys([*declared, *changed]))
        finding.hints.append(f"if that is intended, declare inplace=[{names}]")
    elif executor.operator.mutates:
        finding.hints.append("if the spec writes into it too, add it to the operator's mutates=")


def format_as_a_name(inquiry: Inquiry) -> None:
    arithmetic = inquiry.finding.shrunk.expectation.arithmetic
    points = arithmetic.rounding_points.keys() - arithmetic.quantising.keys()
    inquiry.finding.hints += [
        f'rounded(x, "{name}") names a point; to quantise there, write rounded(x, to="{name}")'
        for name in sorted(points & {"int8", "uint8", *NIBBLES, *LOW_BIT_FLOATS})
    ]
