"""Writes a finding up as a Failure, with its saved case and reproducer."""

import dataclasses
import hashlib
import os
from pathlib import Path
from typing import Any

from ..declare.implementation import Implementation
from ..errors import UsageError
from ..executor.calls import describe_call
from ..executor.kernel_executor import KernelExecutor
from ..generate.case import Case
from ..limits import MOST_ELEMENTS
from ..model import Verdict
from ..model.events import Note
from ..model.verdict import Demonstration
from ..oracle.expectation import Standalone
from ..report.text import printable, title
from ..report.wording import input_lines
from ..reproducer.writer import Evidence, Reproducer
from ..results import Failure, Headline, Result
from ..store import case_file
from ..store.atomic import file_name, write_atomically
from ..store.past_failures import PastFailures
from ..triage.inquiry import Finding
from .locating import picture_of, where_wrong

_LISTED = 2**22  # elements of a case whose values are worth going through


def write_up(
    executor: KernelExecutor,
    finding: Finding,
    folder: Path | None,
    past: PastFailures | None,
    known: str | None = None,
) -> Failure:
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
        _save(executor, finding, failure, folder, past)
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


def headline(result: Result, message: str, shapes: Any) -> Headline:
    """Of a fault that is yet to be explained, and so may turn out to be of another kind."""
    at = ", ".join(f"{name}{shape}" for name, shape in shapes.items())
    return Headline(
        printable(f"found a fault in {title(result)}, at {at or 'its one size'}: {message}")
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


def _save(
    executor: KernelExecutor,
    finding: Finding,
    failure: Failure,
    folder: Path | None,
    past: PastFailures | None,
) -> None:
    declared, case = executor.kernel, finding.shrunk.case
    if folder is None or case.elements > MOST_ELEMENTS:
        return
    reproducer = Reproducer(declared, _evidence(executor, finding), failure, folder)
    failure.needs_kernel = reproducer.needs_kernel
    saved = case_file.Saved(case, finding.primers, finding.kind, _origin(declared))
    content = case_file.encode(saved, reproducer.extra_arrays)
    home = declared.home and (os.path.relpath(declared.home.file), declared.home.attribute)
    identity = repr((home or declared.name, case.sizes, case.layouts, failure.message)).encode()
    digest = hashlib.sha1(identity, usedforsecurity=False).hexdigest()[:6]
    stem = file_name(case.operator, declared.name, case.dtype, finding.kind, digest)
    write_atomically(folder / f"{stem}.npz", content)
    write_atomically(folder / f"{stem}.py", reproducer.source().encode())
    failure.saved_case, failure.reproducer = (
        str(folder / f"{stem}.{end}") for end in ("npz", "py")
    )
    if past is not None:
        past.add(saved)


def _evidence(executor: KernelExecutor, finding: Finding) -> Evidence:
    shrunk, oracle, loaded = finding.shrunk, executor.oracle, executor.loaded
    calls = [
        describe_call(executor, case, oracle.expect(case, executor.contract_for(case)))
        for case in map(executor.operator.completed, finding.primers)
    ]
    shown = shrunk.demonstration
    shown = shown or Demonstration(
        [*calls, describe_call(executor, shrunk.case, shrunk.expectation)]
    )
    has_values = shrunk.demonstration is None or shrunk.expectation.outputs
    return Evidence(
        shown.calls,
        shrunk.expectation,
        oracle.standalone(shrunk.expectation, shrunk.outputs) if has_values else Standalone(()),
        shrunk.outputs,
        finding.fault,
        loaded.variables,
        loaded.switches,
        round(loaded.timeouts.limit(1, cold=True, provisional=False), 1),
        shown.judge,
        [*finding.primers, shrunk.case] if shrunk.demonstration else None,
    )


def _origin(declared: Implementation) -> dict[str, Any]:
    """Enough to find the kernel again, and to judge it as before if it has no decorator."""
    options: dict[str, Any] = {
        "backend": declared.backend,
        "device": declared.device,
        "timeout": declared.timeout,
    }
    options |= {"deterministic": declared.deterministic, "inplace": list(declared.inplace.items())}
    options |= {"batch_invariant": declared.batch_invariant, "cuda_graph": declared.cuda_graph}
    options["max_abs"] = declared.options.get("max_abs")
    home = dataclasses.asdict(declared.home) if declared.home else None
    return {
        **({"inferred": True} if declared.operator.example else {}),
        "name": declared.name,
        "strategies": declared.domain.open_strategies(),
        "home": home and home | {"relative": os.path.relpath(home["file"])},
        "options": options | dataclasses.asdict(declared.precision),
    }
