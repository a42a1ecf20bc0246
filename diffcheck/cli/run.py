"""diffcheck run."""

import argparse

from ..errors import UsageError
from .session import Job, Session, selection_from, settings_from
from .targets import select


def execute(arguments: argparse.Namespace) -> int:
    if arguments.processes != "auto" and not arguments.processes.isdigit():
        raise UsageError(f"-n takes a number of processes or auto, not {arguments.processes!r}")
    selection = selection_from(arguments)
    implementations, broken = select(selection)
    settings = settings_from(arguments)
    jobs: list[Job] = [(each, dtype, None) for each in implementations for dtype in each.dtypes]
    session = Session(len(jobs), broken)
    with session.showing_progress():
        if arguments.processes in ("0", "1") or len(jobs) < 2:
            session.run(jobs, settings)
        else:
            from .parallel import run_in_parallel

            run_in_parallel(selection, settings, arguments.processes, len(jobs), session.add)
    return session.finish(arguments)
