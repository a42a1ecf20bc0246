"""The process that runs a session's audits, one after another."""

import contextlib
import dataclasses
import os
import signal
import socket
import sys
import time

from ..results import Result
from ..run import channel
from ..run.server import close_servers
from ..run.transport import import_fresh_sources
from ..run.worker import die_with_parent, keep_freed_memory
from ..settings import Settings
from .job import Job
from .start import import_all, start_workers

_TO_WRITE_UP, _LEAST_TO_WRITE_UP, _MOST_TO_WRITE_UP = 0.08, 0.1, 5.0  # a share, and seconds


def fork_auditors(descriptor: int) -> None:
    """Imports all, and then forks an auditor for each socket that it is sent."""
    import_all()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # none is waited for
    requests = socket.socket(fileno=descriptor)
    with contextlib.suppress(OSError):
        while given := socket.recv_fds(requests, 1, 1)[1]:
            if not os.fork():
                requests.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                try:
                    _serve(given[0])
                finally:
                    close_servers()
                    os._exit(0)
            os.close(given[0])
    os._exit(0)  # to take torch down would keep the session waiting for a second


def _serve(descriptor: int) -> None:
    die_with_parent()
    keep_freed_memory()
    connection = socket.socket(fileno=descriptor)

    def tell(result: Result, is_final: bool = False) -> None:
        channel.send(connection, (Result.from_json(result.to_json()), is_final))

    with contextlib.suppress(EOFError, ConnectionError):
        channel.send(connection, os.getpid())
        message = channel.receive(connection)
        _enter(*message[1:])
        start_workers()
        from ..session.session import Session
        from .grading import audit
        from .known_problems import KnownProblems

        import_fresh_sources()
        problems = KnownProblems()
        with Session() as session:
            while True:
                with problems.for_one(message[0]):
                    job = _own(message[0], session.with_cache(message[0].settings))
                    result = audit(job, session=session, problems=problems, so_far=tell)
                    tell(result, is_final=True)
                message = channel.receive(connection)
                _enter(*message[1:])


def _enter(folder: str, path: list[str], variables: dict[str, str]) -> None:
    os.chdir(folder)
    sys.path[:] = path
    os.environ.update(variables)


def _own(job: Job, settings: Settings) -> Job:
    """It ends in time to be written up. No earlier solution's failures are replayed for it."""
    out = str(settings.reproducers) if settings.reproducers else None
    settings = dataclasses.replace(settings, out=out, state_dir=None, in_process=False)
    if settings.deadline is not None:
        share = _TO_WRITE_UP * (settings.deadline - time.monotonic())
        margin = min(max(share, _LEAST_TO_WRITE_UP), _MOST_TO_WRITE_UP)
        settings = dataclasses.replace(settings, deadline=settings.deadline - margin)
    return job._replace(settings=settings)
