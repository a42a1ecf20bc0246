"""Saves a failure's case, and its reproducer: a short script if one shows it, or the harness."""

import contextlib
import dataclasses
import hashlib
import os
from pathlib import Path
from typing import Any

from ..declare.implementation import Implementation
from ..executor.calls import describe_call
from ..executor.kernel_executor import KernelExecutor
from ..faults import Kind
from ..model.verdict import Demonstration
from ..oracle.expectation import Standalone
from ..reproducer.importing import plain_import
from ..reproducer.literals import TooUnusual
from ..reproducer.script import Script, scripts_for
from ..reproducer.writer import Evidence, Reproducer
from ..results import LOADER, Failure
from ..run.deadline import OutOfBudget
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
    is_built: bool,
) -> None:
    """Unless it `may_call` the kernel again, no short script can be tried."""
    declared, case, evidence = executor.kernel, finding.shrunk.case, _evidence(executor, finding)
    harness = Reproducer(declared, evidence, failure, folder)
    failure.needs_kernel = harness.needs_kernel
    scripts: list[Script] = []
    if may_call and not executor.loaded.sanitizer:
        with _or_the_harness():
            scripts += scripts_for(declared, evidence, failure)
    origin = _origin(declared) | ({"built": True} if is_built else {})
    saved = case_file.Saved(case, finding.primers, finding.kind, origin)
    arrays = harness.extra_arrays | {k: x for each in scripts for k, x in each.stored.items()}
    home = declared.home and (os.path.relpath(declared.home.file), declared.home.attribute)
    identity = repr((home or declared.name, case.sizes, case.layouts, failure.message)).encode()
    digest = hashlib.sha1(identity, usedforsecurity=False).hexdigest()[:6]
    stem = file_name(case.operator, declared.name, case.dtype, finding.kind, digest)
    file, data, loader = (folder / f"{stem}{end}" for end in (".py", ".npz", LOADER))
    write_atomically(data, case_file.encode(saved, arrays))
    write_atomically(file, (long_source := harness.source()).encode())  # so Ctrl-C loses nothing
    # A builder's case is kept by its parameters.
    failure.saved_case, failure.reproducer = None if is_built else str(data), str(file)
    if past is not None:
        past.add(saved)
    loader.unlink(missing_ok=True)  # an earlier run's
    for script in scripts:
        with _or_the_harness():
            if (shown := _tried(executor, finding, script, file)) and script.is_borne_out(shown):
                short, needs_loader = _finished(script, shown, harness, declared, evidence)
                if needs_loader:
                    write_atomically(loader, long_source.encode())
                return write_atomically(file, short.encode())


def _or_the_harness() -> contextlib.AbstractContextManager[None]:
    """Nothing that goes wrong with a short script may cost the finding."""
    return contextlib.suppress(Exception, OutOfBudget)


def _finished(
    script: Script, shown: Shown, harness: Reproducer, declared: Implementation, evidence: Evidence
) -> tuple[str, bool]:
    """Its source, and whether that needs the loader."""
    is_as_imported = not (evidence.has_changed_globals or harness.needs_its_script)
    is_as_imported &= shown.has_default_switches and not script.needs_backend
    if found := plain_import(declared) if is_as_imported else None:
        with contextlib.suppress(TooUnusual):
            return script.source(
                found, harness.path_entries(found.folders), harness.environment
            ), False
    return script.source(None, [], {}), True


def _tried(executor: KernelExecutor, finding: Finding, script: Script, file: Path) -> Shown | None:
    source = script.source(None, [], {})
    if finding.fault.kind in (Kind.NON_FINITE, Kind.LAW):
        executor.restart()  # or memory that an earlier call poisoned could give the NaN
    trial = ScriptTrial(source, str(file.absolute()), script.needs_backend)
    shown: Shown | None = executor.call(finding.shrunk.case, driver=trial).outcome.shown
    return shown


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
        loaded.runner.has_changed_globals,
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
