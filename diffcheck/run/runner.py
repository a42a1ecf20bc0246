"""Runs calls in a worker process, which it watches and replaces when it dies."""

import contextlib
import dataclasses
import math
import os
import select
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import UsageError, signal_name
from ..faults import Fault, Kind
from . import channel, hangs, limits, stacks, transport
from .caller_state import CallerState
from .deadline import require_time, until
from .files import files_read
from .guarded_call import Call, LastResult, Outcome, failed
from .modules import Place
from .scout import Scout
from .server import Forked, server_for, worker_environment
from .spares import take_spare
from .traced_call import TracedKernel
from .worker import Request, WarmUp

Meanwhile = Callable[[], object] | None
Waiting = Callable[[Meanwhile], Outcome | None]

_POLL_SECONDS = 0.05
_LOOKS = 4  # at a call's stacks within its limit, and at least one a second
_GLANCES, _MOST_BETWEEN_GLANCES = 16, 0.5  # at its processes, within its limit; and seconds
_LIGHT_BYTES = 2**24  # of a case
_LOG_BYTES = 2**22
_MOST_NAMED = 6
_CARRIED = "checked with this process's {}, which a fresh import does not give"
_LEFT = (
    "checked without this process's {}, which a fresh import does not give and which cannot be "
    "sent to a worker; in_process=True would keep that"
)


class Unavailable(Exception):
    """The backend or device is missing. The message says what to install."""


class Runner:
    """Calls the kernel in this process, for debuggers. Nothing contains a crash or a hang."""

    has_changed_globals = False  # the caller's differ from those of a fresh import
    isolated = False

    def __init__(self, kernel: Callable[..., Any], adapter: Any, device: str) -> None:
        self.kernel, self.adapter, self.device = kernel, adapter, device
        self.calls = 0  # since the kernel was loaded
        self.binaries: set[str] = set()  # that Triton has launched since then
        self.refusals: set[str] = set()  # that a fresh worker has repeated
        self.notes: list[str] = []
        self._last, self._traced = LastResult(), TracedKernel(kernel)

    def start(self) -> None:
        if reason := self.adapter.unavailable(self.device):
            raise Unavailable(reason)

    def run(self, call: Call, seconds: Callable[[], float], meanwhile: Meanwhile = None) -> Outcome:
        """`meanwhile` is run while the kernel is, if they are in different processes."""
        outcome = self._traced.perform(self.adapter, self.device, call, self._last)
        self.calls += outcome.calls
        return outcome

    def begin(self, call: Call, seconds: Callable[[], float]) -> Waiting:
        """As `run`, but it returns what waits. That gives None if the call has yet to be made."""
        return lambda meanwhile: None

    def submit(self, request: Request, seconds: float, case_bytes: int) -> Callable[[], Any]:
        """Returns what gives the answer, or an Outcome if the worker died or had to be stopped.

        That has to be called before the next request.
        """
        return lambda: request.function(self.kernel, *request.arguments)

    def stop(self) -> None:
        """The next call finds a fresh worker."""

    def release(self) -> None:
        """As `stop`, but a session may keep the worker for a later check of the same code."""
        self.stop()

    def scout(self, compilers: int) -> Scout | None:
        """None if the kernel cannot be loaded twice. Whoever asks for one has to stop it."""
        return None

    def close(self) -> Fault | None:
        """Ends a check. Returns any fault that has come to light since the last call."""
        return None


@dataclasses.dataclass
class _Begun:
    seconds: Callable[[], float]
    bytes: int
    outcome: Outcome | None = None


class WorkerRunner(Runner):
    isolated = True

    def __init__(
        self,
        kernel: transport.Packed,
        adapter: Any,
        device: str,
        preload: Sequence[str],
        variables: Mapping[str, str],
        state: CallerState | None = None,
    ) -> None:
        self.calls, self.binaries, self.notes = 0, set(), []
        self.refusals, self._must_end = set(), False
        self._state = state or CallerState(None, None)
        self._preload, self._variables = preload, variables
        context = transport.Context.here(worker_environment(variables))
        pickled, switches = transport.by_value(adapter), adapter.switches()
        self._adapter = adapter
        self.shipment = transport.Shipment(
            context, pickled, device, kernel, switches, self._state.fingerprints
        )
        self.keep: Callable[[WorkerRunner], None] | None = None  # a pool's, for when it is released
        self._pid: int | None = None
        self._set_up_by: list[Any] = []
        self._begun: _Begun | None = None

    @property
    def surroundings(self) -> Hashable:
        return self.shipment.surroundings, tuple(self._preload)

    def load_as(self, other: "WorkerRunner") -> bool:
        """It takes on the other's function. If that fails, it is stopped."""
        self.shipment, self._state, self._set_up_by = other.shipment, other._state, [other.shipment]
        self.calls, self.binaries, self.refusals = 0, set(), set()
        if self._exchange(self.shipment, lambda: limits.COMPILE_SECONDS, 0) is not None:
            self.stop()
        return self._pid is not None

    def release(self) -> None:
        # A value that had to be sent may change in ways that its fingerprint does not show.
        if not (self.keep and self._pid) or len(self._set_up_by) > 1:
            return self.stop()
        if self.shipment.device != "cpu":
            self._ask(Request(limits.free_device_memory, (self._adapter, self.shipment.device)))
        return self.keep(self)

    def is_current(self) -> bool:
        return self._pid is not None and self._ask(Request(_is_current, ())) is True

    def _ask(self, request: Request) -> Any:
        with until(math.inf):
            return self.submit(request, limits.WARM_SECONDS, 0)()

    def scout(self, compilers: int) -> Scout | None:
        self.start()
        return Scout(self._server, self._set_up_by, compilers)

    def start(self) -> None:
        """Every use of the worker begins here."""
        self._await_begun()
        if self._pid is not None:
            return
        self._must_end = False
        self._pid, self._connection, self._log = self._spare() or Forked.by(self._launch)
        self._set_up_by = []
        state, said = self._set_up(dataclasses.replace(self.shipment, notes_files=bool(self.keep)))
        if state != "ready":
            self.stop()
            if state == "unavailable":
                raise Unavailable(said)
            if state == "unsendable" or self.shipment.kernel.home is None:
                raise transport.Unsendable(said)
            raise UsageError(f"the kernel cannot be loaded in a worker process: {said}")
        if said:
            self._carry(said)

    def _spare(self) -> Forked | None:
        device = self.shipment.device
        if not device.startswith("cuda") or self._adapter.requires != ("torch",):
            return None
        self._server = server_for(self._preload, self._variables)
        return take_spare(self._server, WarmUp(self.shipment.adapter, device), self._launch)

    def _set_up(self, message: Any) -> Any:
        self._set_up_by.append(message)
        reply = self._exchange(message, lambda: limits.COMPILE_SECONDS, 0)
        if isinstance(reply, Outcome) and reply.fault:
            raise UsageError(
                f"the kernel cannot be loaded in a worker process: it {reply.fault.message}"
            )
        return reply

    def _carry(self, differing: list[Place]) -> None:
        left = self._set_up(self._state.parcel(differing))
        carried = [place for place in differing if place not in left]
        self.has_changed_globals = bool(differing)
        self.notes = [
            text.format(", ".join(".".join(place) for place in places[:_MOST_NAMED]))
            for places, text in ((carried, _CARRIED), (left, _LEFT))
            if places
        ]

    def _launch(self, connection: int, log: int) -> int:
        try:
            self._server = server_for(self._preload, self._variables)
            return self._server.fork(connection, log)
        except OSError:  # it has died since it was last used
            self._server = server_for(self._preload, self._variables)
            return self._server.fork(connection, log)

    def _reap(self, pid: int) -> int:
        """To let go of a GPU takes a while. That matters for its memory, or its exit status."""
        return self._server.reap(pid, waits=self._must_end or self.shipment.device == "cpu")

    def run(self, call: Call, seconds: Callable[[], float], meanwhile: Meanwhile = None) -> Outcome:
        self.start()
        self._log.truncate(0)
        return self._outcome(self._exchange(sendable(call), seconds, _bytes_of(call), meanwhile))

    def begin(self, call: Call, seconds: Callable[[], float]) -> Waiting:
        self.start()
        self._send(sendable(call))
        begun = self._begun = _Begun(seconds, _bytes_of(call))

        def wait(meanwhile: Meanwhile) -> Outcome | None:
            if begun is self._begun:
                self._await_begun(meanwhile)
            return begun.outcome

        return wait

    def _await_begun(self, meanwhile: Meanwhile = None) -> None:
        begun, self._begun = self._begun, None
        if begun is None:
            return
        begun.outcome = self._outcome(self._exchange(None, begun.seconds, begun.bytes, meanwhile))
        if meanwhile is None and begun.outcome.fault:
            self.stop()  # another call goes first, and must not be blamed for what this has done

    def _outcome(self, reply: Outcome | str) -> Outcome:
        if isinstance(reply, str):
            self.stop()
            raise UsageError(reply)
        self.calls += reply.calls * (self._pid is not None)
        if reply.fault and reply.fault.kind == Kind.CRASH:
            self.stop()
        return reply

    def submit(
        self, request: Request, seconds: float | Callable[[], float], case_bytes: int
    ) -> Callable[[], Any]:
        """A function for `seconds` is called while the answer is awaited, and may raise."""
        limit = seconds if callable(seconds) else lambda: seconds
        self.start()
        message = request if _is_plain(request.arguments) else transport.by_value(request)
        self._send(message)
        asked = self._connection

        def answer() -> Any:
            self.start()  # Ctrl-C stops a worker, and what is written up after it needs another
            unsent = None if self._connection is asked else message
            return self._exchange(unsent, limit, case_bytes)

        return answer

    def _send(self, message: Any) -> None:
        self._log.truncate(0)
        try:
            channel.send(self._connection, message)
        except ConnectionError:
            pass  # waiting for the answer will tell how it died
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        self._finish()

    def _finish(self) -> int:
        pid, self._pid, self.calls, self.binaries = self._pid, None, 0, set()
        self._begun = None
        if pid is None:
            return 0
        with self._connection, self._log:
            return self._reap(pid)

    def _exchange(
        self,
        message: Any,
        seconds: Callable[[], float],
        case_bytes: int,
        meanwhile: Meanwhile = None,
    ) -> Any:
        self._must_end |= case_bytes > _LIGHT_BYTES
        try:
            if message is not None:
                channel.send(self._connection, message)
            if meanwhile is not None:
                meanwhile()
            return self._watch(seconds, case_bytes) or channel.receive(self._connection)
        except (EOFError, ConnectionError):
            printed, self._must_end = self.printed(2**16), True
            return _death(self._finish(), printed)
        except BaseException:
            self.stop()  # its answer to this call would be taken for the next one's
            raise

    def _watch(self, seconds: Callable[[], float], case_bytes: int) -> Outcome | None:
        """Waits for an answer. Returns an outcome instead if the worker had to be stopped."""
        stopwatch, last = hangs.Stopwatch(), time.monotonic()
        looked_at = 0.0
        while not self._has_answered(_POLL_SECONDS):
            require_time()
            assert self._pid is not None
            signs = hangs.vital_signs(self._pid)
            if signs.has_ended:
                raise EOFError  # a child of the kernel holds the socket open
            if limits.takes_too_much(signs.memory, case_bytes):
                self.stop()
                message = f"was stopped at {signs.memory / 2**30:.1f} GiB of memory"
                return failed(Kind.CRASH, message, "memory")
            if os.fstat(self._log.fileno()).st_size > _LOG_BYTES:
                self._log.truncate(0)
            now, limit = time.monotonic(), seconds()
            if now - last < min(limit / _GLANCES, _MOST_BETWEEN_GLANCES):
                continue
            stopwatch.advance(now - last, signs := hangs.signs_of(self._pid))
            last = now
            if stopwatch.counted < min(looked_at + min(limit / _LOOKS, 1), limit):
                continue
            threads = self._stacks(stacks.ASK, 0.2)
            if not threads and stopwatch.counted >= limit:
                threads = self._stacks(stacks.INSIST, 2)
            stopwatch.look(threads, signs)
            looked_at = stopwatch.counted
            if stopwatch.counted >= limit and not self._has_answered(0):
                self.stop()
                where = threads[0] if threads else ""
                return failed(Kind.TIMEOUT, f"did not return within {limit:.3g} s", "", where)
        return None

    def _has_answered(self, within: float) -> bool:
        poller = select.poll()
        poller.register(self._connection, select.POLLIN)
        return bool(poller.poll(1000 * within))

    def _stacks(self, asking: int, patience: float) -> list[str]:
        """Where the worker's threads are now. Empty if it does not answer in time."""
        log, deadline = self._log.fileno(), time.monotonic() + patience
        start = os.fstat(log).st_size
        self._signal(asking)
        while time.monotonic() < deadline and not self._has_answered(0.005):
            dump = os.pread(log, _LOG_BYTES, start).decode(errors="replace")
            if stacks.is_whole(dump):
                self._log.truncate(start)
                return stacks.threads_in(dump)
        return []

    def _signal(self, number: int) -> None:
        assert self._pid is not None
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._pid, number)

    def printed(self, most: int = 2000) -> str:
        size = os.fstat(self._log.fileno()).st_size
        return os.pread(self._log.fileno(), most, max(size - most, 0)).decode(errors="replace")


def sendable(call: Call) -> Call | bytes:
    is_plain = _is_plain([call.config, call.arguments, call.convention])
    return call if is_plain else transport.by_value(call)


def _bytes_of(call: Call) -> int:
    return sum(getattr(argument, "nbytes", 0) for argument in call.arguments.values())


def _is_current(loaded: object) -> bool:
    return files_read().are_unchanged()


def _is_plain(value: Any) -> bool:
    """Whether a worker can unpickle it without any of the user's code."""
    if type(value).__module__.partition(".")[0] not in ("builtins", "numpy", "diffcheck", "torch"):
        return False
    if isinstance(value, (tuple, list, dict)):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return not callable(value)


def _death(code: int, printed: str) -> Outcome:
    how = f"ended its process with status {code}"
    if code < 0:
        how = f"was killed by {signal_name(-code)}"
    printed = stacks.without_dumps(printed)
    kept = printed.partition("Extension modules:")[0].splitlines()
    detail = [line[:300] for line in kept if line and str(Path(__file__).parent) not in line]
    return failed(Kind.CRASH, how, "death", "\n".join(detail[-12:]))
