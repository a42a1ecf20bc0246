"""The process that runs a session's audits, one after another."""

import contextlib
import dataclasses
import os
import socket
import sys
import time

from ..results import Result
from ..run import channel
from ..run.cores import SHARING
from ..run.server import close_servers
from ..run.transport import import_fresh_sources
from ..run.worker import keep_freed_memory
from ..session.session import Session
from .job import Job, start_workers

_TO_WRITE_UP, _LEAST_TO_WRITE_UP, _MOST_TO_WRITE_UP = 0.08, 0.1, 5.0  # a share, and seconds


def serve(descriptor: int) -> None:
    keep_freed_memory()
    connection = socket.socket(fileno=descriptor)

    def tell(result: Result | None, is_final: bool = False) -> None:
        channel.send(connection, (result and Result.from_json(result.to_json()), is_final))

    with contextlib.suppress(EOFError, ConnectionError):
        message = channel.receive(connection)
        _enter(*message[1:])
        start_workers()
        from .grading import audit
        from .known_problems import KnownProblems

        import_fresh_sources()
        problems = KnownProblems()
        tell(None)
        with Session() as session:
            while True:
                with session.keeping(kernels=False), problems.for_one(message[0]):
                    job = _own(message[0], session)
                    result = audit(job, session=session, problems=problems, so_far=tell)
                    tell(result, is_final=True)
                message = channel.receive(connection)
                _enter(*message[1:])
    close_servers()
    os._exit(0)  # to take torch down would keep the session waiting for a second


def _enter(folder: str, path: list[str], processes: int) -> None:
    os.chdir(folder)
    sys.path[:] = path
    if processes > 1:
        os.environ[SHARING] = str(processes)


def _own(job: Job, session: Session) -> Job:
    """It ends in time to be written up. No earlier solution's failures are replayed for it."""
    settings = session.with_cache(job.settings)
    out = str(settings.reproducers) if settings.reproducers else None
    settings = dataclasses.replace(settings, out=out, state_dir=None, in_process=False)
    if settings.deadline is not None:
        share = _TO_WRITE_UP * (settings.deadline - time.monotonic())
        margin = min(max(share, _LEAST_TO_WRITE_UP), _MOST_TO_WRITE_UP)
        settings = dataclasses.replace(settings, deadline=settings.deadline - margin)
    return job._replace(settings=settings)
