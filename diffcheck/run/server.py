"""The fork server: a process with imports loaded and nothing computed, which workers fork from.

It is a plain subprocess, since multiprocessing would run a script without a __main__ guard again.
This file needs only the standard library, so that a server can be started before anything else.
"""

import atexit
import contextlib
import fcntl
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from . import channel, preloading
from .cores import own_cores, sharing
from .environment import library_settings
from .gpus import has_gpu

_NUMBER = struct.Struct("q")
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_MOST_SERVERS = 4


class Forked(NamedTuple):
    pid: int
    connection: socket.socket
    log: Any

    @classmethod
    def by(cls, launch: Callable[[int, int], int]) -> "Forked":
        """`launch` gets the descriptors of the worker's socket and its log, and gives its pid."""
        connection, theirs = channel.pair()
        log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115 (closed with the worker)
        fcntl.fcntl(log, fcntl.F_SETFL, os.O_APPEND)  # so that truncating it rewinds the worker
        with theirs:
            return cls(launch(theirs.fileno(), log.fileno()), connection, log)


class _Copy:
    """As much of a Popen as a server needs."""

    def __init__(self, descriptor: int) -> None:
        with warnings.catch_warnings(action="ignore"):  # of threads, which only wait
            self._pid = os.fork()
        if self._pid:
            return
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGINT, signal.SIGHUP):
                signal.signal(number, signal.SIG_DFL)
            os.closerange(3, descriptor)
            os.closerange(descriptor + 1, os.sysconf("SC_OPEN_MAX"))
            _servers.clear()
            # A dump of a worker's stacks is known to be whole by this frame.
            exec("serve(descriptor, [])")
        finally:
            os._exit(0)

    def terminate(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGTERM)

    def wait(self) -> None:
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self._pid, 0)


class Server:
    """With `from_here` it is a copy of this process, which must not have computed anything."""

    def __init__(
        self, preload: Sequence[str], variables: Mapping[str, str], from_here: bool = False
    ) -> None:
        self._connection, theirs = socket.socketpair()
        self._lock = threading.Lock()
        self._process: Any
        with theirs:
            if from_here:
                self._process = _Copy(theirs.fileno())
            else:
                # In a session of its own, Ctrl-C reaches only the search, which then cleans up.
                self._process = subprocess.Popen(
                    python_command(__name__, "serve", theirs.fileno(), list(preload)),
                    env=worker_environment(variables),
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
        self.healthy = True
        self.spares: dict[str, Forked] = {}  # by device

    def fork(self, connection: int, log: int) -> int:
        return self._ask(0, [connection, log])

    def reap(self, pid: int, waits: bool = True) -> int:
        """Kills a worker and all that it started. Returns its exit code, or minus its signal."""
        if self.healthy:
            with contextlib.suppress(OSError):
                return self._ask(pid if waits else -pid, [])
        return -signal.SIGKILL

    def _ask(self, pid: int, descriptors: list[int]) -> int:
        with self._lock:
            self.healthy = False  # stays so if Ctrl-C leaves the answer unread
            socket.send_fds(self._connection, [_NUMBER.pack(pid)], descriptors)
            answer = self._connection.recv(_NUMBER.size, socket.MSG_WAITALL)
            if len(answer) < _NUMBER.size:
                raise ConnectionError("the fork server has gone")
            self.healthy = True
            return int(_NUMBER.unpack(answer)[0])

    def stop_spares(self) -> None:
        while self.spares:
            pid, connection, log = self.spares.popitem()[1]
            with connection, log:
                self.reap(pid, waits=False)

    def close(self) -> None:
        self.stop_spares()
        self._connection.close()
        self.healthy = False
        self._process.terminate()
        self._process.wait()


_servers: dict[tuple[object, ...], Server] = {}


def with_triton(preload: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    """If this process uses it. Its import settles whether it interprets, so that has to be left."""
    interprets = "TRITON_INTERPRET" in variables or "TRITON_INTERPRET" in os.environ
    is_used = "torch" in preload and "triton" in sys.modules and has_gpu() and not interprets
    return [*preload, "triton"] if is_used and "triton" not in preload else list(preload)


def server_for(
    preload: Sequence[str], variables: Mapping[str, str], from_here: bool = False
) -> Server:
    preload = with_triton(preload, variables)
    # A framework reads some settings as it is imported.
    key = (os.getpid(), *preload, *sorted({**library_settings(), **variables}.items()))
    server = _servers.pop(key, None)
    if server is not None and not server.healthy:
        server.close()
    _servers[key] = server if server and server.healthy else Server(preload, variables, from_here)
    if len(_servers) > _MOST_SERVERS:
        _servers.pop(next(iter(_servers))).close()
    return _servers[key]


def stop_spares() -> None:
    for key, server in list(_servers.items()):
        if key[0] == os.getpid():
            server.stop_spares()


@atexit.register
def close_servers() -> None:
    for key, server in _servers.items():
        if key[0] == os.getpid():
            server.close()


def python_command(module: str, function: str, *arguments: object) -> list[str]:
    """A command that calls one of this package's functions, with the module path that we have."""
    code = (
        "import json, sys; sys.path[:], arguments = json.loads(sys.argv[1]); del sys.argv[1]; "
        f"from {module} import {function}; {function}(*arguments)"
    )
    return [sys.executable, "-P", "-c", code, json.dumps([list(map(str, sys.path)), arguments])]


def worker_environment(variables: Mapping[str, str]) -> dict[str, str]:
    # Spinning threads would take the cores from the oracle, which runs between calls.
    defaults = {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_THREAD_TIMEOUT": "4"}
    if sharing():
        defaults |= dict.fromkeys(_THREAD_LIMITS, str(own_cores()))
    return {**defaults, **os.environ, **variables}


def serve(descriptor: int, preload: list[str]) -> None:
    workers: set[int] = set()
    inherited = set(os.environ)

    def stop(*_: object) -> None:
        for pid in workers:
            _kill(pid)
        os._exit(0)

    signal.signal(signal.SIGTERM, stop)
    preloading.preload(preload)
    from . import worker

    dying: set[int] = set()
    connection = socket.socket(fileno=descriptor)
    with contextlib.suppress(OSError):
        while (request := socket.recv_fds(connection, _NUMBER.size, 2))[0]:
            (pid,), descriptors = _NUMBER.unpack(request[0]), request[1]
            dying = {each for each in dying if not os.waitpid(each, os.WNOHANG)[0]}
            if pid:
                workers.discard(abs(pid))
                dying.update([-pid] if pid < 0 else [])
                connection.sendall(_NUMBER.pack(_kill(abs(pid), waits=pid > 0)))
            elif pid := os.fork():
                workers.add(pid)
                for received in descriptors:
                    os.close(received)
                connection.sendall(_NUMBER.pack(pid))
            else:
                connection.close()
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                os.setpgid(0, 0)
                worker.work(descriptors[0], descriptors[1], inherited)
    stop()


def _kill(pid: int, waits: bool = True) -> int:
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(OSError):
            kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) if waits else -signal.SIGKILL
