"""diffcheck run SOLUTION --against PROBLEM."""

import argparse
import dataclasses
import functools
import sys
from collections.abc import Callable
from pathlib import Path

from ..audit.journal import Journal
from ..audit.pairing import Pair, name_of, paired
from ..errors import UsageError
from ..results import Result, Status
from ..run.cores import all_cores, sharing
from ..run.limits import free_host_memory
from ..settings import Settings
from .console import Check, Work
from .launch import launch, settings_from

_MOST_PROCESSES = 8  # by default: each has workers, which share one GPU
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
    processes = min(processes or min(all_cores(), _MOST_PROCESSES), len(jobs) - count) or 1
    room = int((arguments.memory or 0) * 2**30) or free_host_memory() // max(processes, sharing())
    run = functools.partial(_audit, arguments.device, settings, room, journal)
    checks = [
        Check(unstarted := _unstarted(*job, settings), functools.partial(run, *job, unstarted))
        for job, known in zip(jobs, earlier, strict=True)
        if known is None
    ]
    unchecked = [f"{file} (not a solution, and none refers to it)" for file in pairing.ignored]
    if is_campaign:
        unchecked += [f"{name_of(file)} (no solution)" for file in pairing.unsolved]
    work = Work(checks, [result for result in earlier if result], unchecked)
    status = launch(lambda _: work, arguments, processes)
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


def _unstarted(pair: Pair, dtype: str | None, settings: Settings) -> Result:
    files = {"solution": str(pair.solution), "problem": pair.problem and str(pair.problem)}
    names = pair.problem_name, pair.name, "torch", "cpu", dtype or "example"
    return Result(*names, Status.INCONCLUSIVE, "no case was run", seed=settings.seed, audit=files)


def _audit(
    device: str | None,
    settings: Settings,
    room: int,
    journal: Journal | None,
    pair: Pair,
    given_dtype: str | None,
    unstarted: Result,
    progress: Callable[[str], None],
) -> Result:
    # Here, as only the process that runs checks needs torch.
    from ..declare.implementation import parse_device
    from ..declare.requirements import missing_module
    from ..dtypes import float_name

    if reason := missing_module(["torch"]):
        return dataclasses.replace(unstarted, status=Status.SKIPPED, reason=reason)
    from ..audit.grading import audit

    dtype, device = given_dtype and float_name(given_dtype), device and parse_device(device)
    run = functools.partial(audit, pair, unstarted, settings, dtype, device, room, progress)
    return journal.recorded(pair, given_dtype, run) if journal else run()
