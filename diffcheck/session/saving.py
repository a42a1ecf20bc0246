"""Saves a failure's case, and its reproducer: a short script if one shows it, or the harness."""

import contextlib
import dataclasses
import hashlib
import os
from pathlib import Path
from typing import Any

from ..declare.implementation import Implementation
from ..errors import DiffcheckError
from ..executor.calls import describe_call
from ..executor.kernel_executor import KernelExecutor
from ..faults import Kind
from ..model.verdict import Demonstration
from ..oracle.expectation import Standalone
from ..reproducer.importing import plain_import
from ..reproducer.script import Script, scripts_for
from ..reproducer.writer import Evidence, Reproducer
from ..results import LOADER, Failure
from ..run.deadline import OutOfBudget
from ..run.runner import Unavailable
from ..run.trying_scripts import ScriptTrial, Shown
from ..store import case_file
from ..store.atomic import file_name, write_atomically
from ..store.past_failures import PastFailures
from ..triage.inquiry import Finding


def save(
    executor: KernelExecutor,
    finding: Finding,
    failure: Failure,
    folder: Path,
    past: PastFailures | None,
    may_call: bool,
) -> None:
    """Unless it `may_call` the kernel again, no short script can be tried."""
    declared, case, evidence = executor.kernel, finding.shrunk.case, _evidence(executor, finding)
    harness = Reproducer(declared, evidence, failure, folder)
    failure.needs_kernel = harness.needs_kernel
    may_call = may_call and not executor.loaded.sanitizer
    scripts = list(scripts_for(declared, evidence, failure)) if may_call else []
    saved = case_file.Saved(case, finding.primers, finding.kind, _origin(declared))
    arrays = harness.extra_arrays | (scripts[0].stored if scripts else {})
    home = declared.home and (os.path.relpath(declared.home.file), declared.home.attribute)
    identity = repr((home or declared.name, case.sizes, case.layouts, failure.message)).encode()
    digest = hashlib.sha1(identity, usedforsecurity=False).hexdigest()[:6]
    stem = file_name(case.operator, declared.name, case.dtype, finding.kind, digest)
    file, data, loader = (folder / f"{stem}{end}" for end in (".py", ".npz", LOADER))
    write_atomically(data, case_file.encode(saved, arrays))
    write_atomically(file, (long_source := harness.source()).encode())  # so Ctrl-C loses nothing
    failure.saved_case, failure.reproducer = str(data), str(file)
    if past is not None:
        past.add(saved)
    for script in scripts:
        if (shown := _tried(executor, finding, script, file)) and script.is_borne_out(shown):
            is_as_imported = shown.has_default_switches and not executor.loaded.runner.notes
            found = plain_import(declared) if is_as_imported and not script.needs_backend else None
            folders = harness.path_entries(found.folders if found else [])
            short = script.source(found, folders, harness.environment)
            if short is None or found is None:
                short = script.source(None, [], {})
                write_atomically(loader, long_source.encode())
            write_atomically(file, (short or long_source).encode())
            return


def _tried(executor: KernelExecutor, finding: Finding, script: Script, file: Path) -> Shown | None:
    if (source := script.source(None, [], {})) is None:
        return None
    if finding.fault.kind in (Kind.NON_FINITE, Kind.LAW):
        executor.restart()  # or memory that an earlier call poisoned could give the NaN
    trial = ScriptTrial(source, str(file.absolute()), script.needs_backend)
    with contextlib.suppress(DiffcheckError, Unavailable, OutOfBudget):
        shown: Shown | None = executor.call(finding.shrunk.case, driver=trial).outcome.shown
        return shown
    return None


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
