"""diffcheck run SOLUTION --against PROBLEM."""

import argparse
import dataclasses
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path

from ..audit import start
from ..audit.job import Job
from ..audit.journal import Journal
from ..audit.pairing import paired
from ..errors import UsageError
from ..results import Result, Status
from ..run.cores import SHARING, audits_at_once, sharing
from ..run.gpus import variables_for
from ..run.limits import free_host_memory
from ..settings import Settings
from .console import Check, Work
from .launch import launch, settings_from

_INTERRUPTED = 130


def execute(arguments: argparse.Namespace, processes: int | None) -> int:
    _require_sense(arguments)
    settings, solutions = settings_from(arguments), list(map(Path, arguments.targets))
    workloads = arguments.workloads and Path(arguments.workloads)
    pairing = paired(solutions, Path(arguments.against), workloads)
    dtypes = list(dict.fromkeys(d for text in arguments.dtype for d in text.split(","))) or [None]
    jobs = [(pair, dtype) for pair in pairing.pairs for dtype in dtypes]
    is_campaign = len(solutions) > 1 or solutions[0].is_dir()
    journal = _journal(arguments, settings, pairing.helpers) if is_campaign else None
    earlier = [journal.recalled(*job) if journal and not arguments.fresh else None for job in jobs]
    if count := sum(map(bool, earlier)):
        said = f"{count} of {len(jobs)} results are from an earlier run; --fresh starts again"
        print(said, file=sys.stderr)
    processes = min(processes or audits_at_once(), len(jobs) - count) or 1
    room = int((arguments.memory or 0) * 2**30) or free_host_memory() // max(processes, sharing())
    due = (job for job, known in zip(jobs, earlier, strict=True) if known is None)
    own = [Job(pair, settings, dtype, arguments.device, room) for pair, dtype in due]
    checks = [Check(job.unstarted(), functools.partial(_audit, job, journal)) for job in own]
    unchecked = pairing.unchecked(is_campaign)
    work = Work(checks, [result for result in earlier if result], unchecked)
    environment = dict(os.environ)
    if processes > 1:
        os.environ[SHARING] = str(processes)
    try:
        is_imported = bool(checks) and not settings.in_process and start.import_all()
        begin = functools.partial(_begin, arguments, is_imported)
        status = launch(lambda _: work, arguments, processes, begin)
    finally:
        os.environ.clear()
        os.environ.update(environment)
    if journal and status != _INTERRUPTED:
        journal.forget_errors(jobs)
    return status


def _journal(arguments: argparse.Namespace, settings: Settings, helpers: list[Path]) -> Journal:
    written = (arguments.json, arguments.html, settings.state_dir, settings.reproducers)
    pinned = sorted(Path(settings.cases).rglob("*")) if settings.cases else []
    return Journal(
        Path(str(settings.state_dir), "campaigns"),
        [*helpers, *pinned],
        (settings, arguments.device, arguments.memory),
        [Path(path) for path in written if path],
    )


def _require_sense(arguments: argparse.Namespace) -> None:
    if not arguments.targets:
        raise UsageError(
            "--against needs a solution, or a folder of them: "
            "diffcheck run SOLUTION --against PROBLEM"
        )
    for flag, given in (("op", arguments.op), ("sanitize", arguments.sanitizer)):
        if given:
            raise UsageError(f"--{flag} does not go with --against")
    if arguments.backend not in (None, "torch"):
        raise UsageError("--against takes torch problems, and so no other --backend")
    if arguments.memory is not None and not 0 < arguments.memory < float("inf"):
        raise UsageError(f"--memory takes a number of GiB above 0, not {arguments.memory}")


def _begin(arguments: argparse.Namespace, is_imported: bool, slot: int) -> None:
    os.environ.update(variables_for(slot, arguments.device))
    if is_imported:
        start.start_workers()


def _audit(job: Job, journal: Journal | None, progress: Callable[[str], None]) -> Result:
    # Here, as only the process that runs checks needs torch.
    from ..declare.implementation import parse_device
    from ..declare.requirements import missing_module
    from ..dtypes import float_name

    if reason := missing_module(["torch"]):
        return dataclasses.replace(job.unstarted(), status=Status.SKIPPED, reason=reason)
    from ..audit.grading import audit

    dtype, device = job.dtype and float_name(job.dtype), job.device and parse_device(job.device)
    run = functools.partial(audit, job._replace(dtype=dtype, device=device), progress)
    return journal.recorded(job.pair, job.dtype, run) if journal else run()
