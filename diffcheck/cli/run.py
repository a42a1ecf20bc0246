"""diffcheck run."""

import argparse

from ..errors import UsageError
from ..execution.cores import all_cores
from .launch import launch
from .session import Work


def execute(arguments: argparse.Namespace) -> int:
    if arguments.processes != "auto" and not arguments.processes.isdecimal():
        raise UsageError(f"-n takes a number of processes or auto, not {arguments.processes!r}")
    processes = all_cores() if arguments.processes == "auto" else int(arguments.processes)
    return launch(_prepare, arguments, max(processes, 1))


def _prepare(arguments: argparse.Namespace) -> Work:
    # Here, as only the process that runs checks needs numpy.
    from .checks import checks_for, selection_from
    from .targets import select, unselected

    implementations, broken = select(selection := selection_from(arguments))
    jobs = [(each, dtype, None) for each in implementations for dtype in each.dtypes]
    return Work(checks_for(jobs, arguments), broken, unselected(selection))
