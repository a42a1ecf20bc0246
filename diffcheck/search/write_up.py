"""Writes a finding up as a Failure, with its saved case and reproducer."""

import dataclasses
import hashlib
import os
from pathlib import Path
from typing import Any

from ..declare.implementation import Implementation
from ..errors import UsageError
from ..inputs.case import Case
from ..oracle.expectation import expect
from ..reporting.wording import input_lines
from ..reproducer.writer import Evidence, Reproducer
from ..results import Failure
from ..settings import Settings
from ..storage import case_file
from ..storage.atomic import file_name, write_atomically
from ..storage.past_cases import past_failure_path
from .autotune.blame import tuning_lines
from .investigation import Finding
from .locating import picture_of, where_wrong
from .trial import Trial

_LISTED = 2**22  # elements of a case whose values are worth going through


def write_up(
    trial: Trial, finding: Finding, settings: Settings, notes: list[str], known: str | None = None
) -> Failure:
    case, fault, original = finding.shrunk.case, finding.fault, finding.original
    message = fault.message
    if finding.kind != fault.kind and finding.primers:
        message = (
            f"after {len(finding.primers)} earlier call(s), but not in a fresh process, {message}"
        )
    inputs = [f"first: {line}" for primer in finding.primers[:2] for line in input_lines(primer)]
    inputs += input_lines(case) if case.elements <= _LISTED else _shapes(case)
    shown = (("shrunk", finding.shrunk), ("as found", original))[
        : 1 + (original.case.sizes != case.sizes)
    ]
    failure = Failure(
        finding.kind,
        message,
        case.shapes,
        case.elements,
        fault.ratio,
        original_elements=original.case.elements,
        original_ratio=original.fault.ratio if original.fault else None,
        inputs=inputs + tuning_lines(case),
        where="; ".join(filter(None, (where_wrong(finding), finding.launch))) or None,
        depends=finding.depends,
        hints=finding.hints,
        detail=fault.detail,
        needs_kernel=trial.implementation.home is None,
        flaky=finding.flaky,
        minimal=finding.minimal,
        known=known,
        pictures=[picture for title, attempt in shown if (picture := picture_of(title, attempt))],
        case=case,
        trigger=finding.trigger,
    )
    try:
        _save(trial, finding, failure, settings)
    except UsageError as error:
        notes.append(f"the failure could not be saved: {error}")
    return failure


def _shapes(case: Case) -> list[str]:
    lines = [f"{name}: {a.dtype.name}{list(a.shape)}" for name, a in case.arrays.items()]
    return lines + input_lines(dataclasses.replace(case, arguments=case.scalars))


def _save(trial: Trial, finding: Finding, failure: Failure, settings: Settings) -> None:
    declared, case, folder = trial.implementation, finding.shrunk.case, settings.reproducers
    if folder is None or case.elements > case_file.MOST_ELEMENTS:
        return
    reproducer = Reproducer(declared, _evidence(trial, finding), failure, folder)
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
    if settings.state_dir is not None:
        label = "-".join([finding.kind, *finding.trigger])  # so that each fault keeps its own
        write_atomically(
            past_failure_path(declared, case.dtype, label, settings.state_dir), content
        )
        if not (ignore := Path(settings.state_dir) / ".gitignore").exists():
            write_atomically(ignore, b"/.gitignore\n/failures/\n/reproducers/\n")


def _evidence(trial: Trial, finding: Finding) -> Evidence:
    shrunk = finding.shrunk
    calls = [
        trial.describe_call(case, expect(trial.operator, case, trial.contract_for(case)))
        for case in map(trial.operator.completed, finding.primers)
    ]
    calls.append(trial.describe_call(shrunk.case, shrunk.expectation))
    hang = round(trial.pace.limit(1, cold=True, hurried=False), 1)
    return Evidence(
        calls,
        shrunk.case,
        shrunk.expectation,
        shrunk.outputs,
        finding.fault,
        trial.variables,
        trial.switches,
        hang,
    )


def _origin(declared: Implementation) -> dict[str, Any]:
    """Enough to find the kernel again, and to judge it as before if it has no decorator."""
    options: dict[str, Any] = {
        "backend": declared.backend,
        "device": declared.device,
        "timeout": declared.timeout,
    }
    options |= {"deterministic": declared.deterministic, "inplace": list(declared.inplace.items())}
    options["max_abs"] = declared.options.get("max_abs")
    home = dataclasses.asdict(declared.home) if declared.home else None
    return {
        **({"inferred": True} if declared.operator.example else {}),
        "name": declared.name,
        "home": home and home | {"relative": os.path.relpath(home["file"])},
        "options": options | dataclasses.asdict(declared.precision),
    }
