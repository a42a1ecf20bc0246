"""diffcheck run."""

import argparse

from ..errors import UsageError
from ..run.cores import all_cores
from .console import Work
from .launch import launch


def execute(arguments: argparse.Namespace) -> int:
    given = arguments.processes
    if given not in (None, "auto") and not given.isdecimal():
        raise UsageError(f"-n takes a number of processes or auto, not {given!r}")
    processes = given and max(all_cores() if given == "auto" else int(given), 1)
    if arguments.against is not None:
        from . import against

        return against.execute(arguments, processes)
    for flag in ("workloads", "memory", "fresh"):
        if getattr(arguments, flag):
            raise UsageError(f"--{flag} goes with --against")
    return launch(_prepare, arguments, processes or 1)


def _prepare(arguments: argparse.Namespace) -> Work:
    # Here, as only the process that runs checks needs numpy.
    from .checks import checks_for, selection_from
    from .targets import select, unselected

    implementations, broken = select(selection := selection_from(arguments))
    jobs = [(each, dtype, None) for each in implementations for dtype in each.dtypes]
    return Work(checks_for(jobs, arguments), broken, unselected(selection))
