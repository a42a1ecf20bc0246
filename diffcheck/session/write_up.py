"""Writes a finding up as a Failure, with its saved case and reproducer."""

import dataclasses
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..executor.kernel_executor import KernelExecutor
from ..faults import Fault
from ..generate.case import Case
from ..limits import CONVINCING, MOST_ELEMENTS
from ..model import Verdict
from ..model.events import Note
from ..report.plain import printable, title
from ..report.wording import input_lines
from ..results import Failure, Headline, Result
from ..store.past_failures import PastFailures
from ..triage.inquiry import Finding
from .locating import picture_of, where_wrong
from .saving import save

_MORE = "A full report follows."
_LISTED = 2**22  # elements of a case whose values are worth going through


def write_up(
    executor: KernelExecutor,
    finding: Finding,
    folder: Path | None,
    past: PastFailures | None,
    may_call: bool,
    known: str | None = None,
    is_built: bool = False,
) -> Failure:
    """Unless it `may_call` the kernel, its reproducer is the long harness."""
    case, fault, original = finding.shrunk.case, finding.fault, finding.original
    message = fault.message
    if finding.kind != fault.kind and finding.primers:
        message = (
            f"after {len(finding.primers)} earlier call(s), but not in a fresh process, {message}"
        )
    inputs = [f"first: {line}" for primer in finding.primers[:2] for line in input_lines(primer)]
    inputs += input_lines(case) if case.elements <= _LISTED else _shapes(case)
    shown = [("shrunk", finding.shrunk)]
    if original.case.sizes != case.sizes:
        shown.append(("as found", original))
    failure = Failure(
        finding.kind,
        message,
        case.shapes,
        case.elements,
        fault.ratio,
        original_elements=original.case.elements,
        original_ratio=original.fault.ratio if original.fault else None,
        inputs=inputs + _tuning_lines(case),
        where="; ".join(filter(None, (where_wrong(finding), finding.launch))) or None,
        depends=finding.depends,
        hints=finding.hints,
        detail=fault.detail,
        needs_kernel=executor.kernel.home is None,
        flaky=finding.flaky,
        minimal=finding.minimal,
        known=known,
        pictures=[picture for title, verdict in shown if (picture := picture_of(title, verdict))],
        case=case,
        trigger=finding.trigger,
    )
    if guess := finding.guess:
        failure.guess = {"needs": guess.beyond, "exclude": guess.exclude, "include": guess.include}
    if case.elements > MOST_ELEMENTS:
        source = f"at=[{dict(case.sizes)}] with this seed" if finding.at_sizes else "the example"
        failure.hints = [*failure.hints, f"it is too large to save; {source} reproduces it"]
    try:
        if folder is not None and case.elements <= MOST_ELEMENTS:
            save(executor, finding, failure, folder, past, may_call, is_built)
    except UsageError as error:
        executor.emit(Note(f"the failure could not be saved: {error}"))
    return failure


def as_it_stands(verdict: Verdict) -> Failure:
    """With no further run, and nothing saved."""
    case, fault = verdict.case, verdict.fault
    assert fault is not None
    sizes = case.shapes, case.elements
    return Failure(
        fault.kind, fault.message, *sizes, fault.ratio, inputs=_shapes(case), minimal=False
    )


def headline(result: Result, fault: Fault, shapes: Any) -> Headline:
    """Of a fault that is yet to be explained, and so may turn out to be of another kind."""
    message = fault.message
    if (fault.ratio or CONVINCING) < CONVINCING:  # a clearer input is yet to be looked for
        message = f"{fault.output or 'the result'} is outside its tolerance"
    at = ", ".join(f"{name} of shape {shape}" for name, shape in shapes.items())
    return Headline(
        printable(
            f"found a fault in {title(result)}, with {at or 'its one size'}: {message}. {_MORE}"
        )
    )


def _tuning_lines(case: Case) -> list[str]:
    return [
        f"autotune config of {name}: {configs[0]}"
        + (", at a key that is new to its tuner" if len(configs) > 1 else "")
        for name, configs in case.tuning.items()
    ]


def _shapes(case: Case) -> list[str]:
    lines = [f"{name}: {a.dtype.name}{list(a.shape)}" for name, a in case.arrays.items()]
    return lines + input_lines(dataclasses.replace(case, arguments=case.scalars))
