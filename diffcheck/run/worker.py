"""The worker process: loads one kernel and calls it on request."""

import contextlib
import ctypes
import faulthandler
import functools
import gc
import multiprocessing.connection
import os
import pickle
import resource
import signal
import socket
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Set
from typing import Any, NamedTuple, NoReturn

from ..errors import describe, users_line
from . import caller_state, channel, stacks, transport
from .files import files_read
from .guarded_call import LastResult
from .traced_call import TracedKernel
from .trying_scripts import default_switches

_IDLE_SECONDS = 1.0
_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Request(NamedTuple):
    """In place of a guarded call: `function` is given what was loaded, and then `arguments`."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    overlaps: bool = False  # from now on, requests may come before earlier ones are answered


class WarmUp(NamedTuple):
    """For a spare worker, which opens its device before it is known what it will run."""

    adapter: bytes
    device: str


_connection: list[socket.socket] = []  # in a worker, the one to its caller


def work(descriptor: int, log: int, inherited: Set[str]) -> NoReturn:
    """`inherited` names the environment variables that the server was started with."""
    try:
        _prepare(log)
        _serve(socket.socket(fileno=descriptor), inherited)
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
        os._exit(70)
    os._exit(0)


def _prepare(log: int) -> None:
    os.dup2(log, 1)
    os.dup2(log, 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A C stack would push the kernel's own line out of a crash report.
    no_c_stack: dict[str, Any] = {"c_stack": False} if sys.version_info >= (3, 14) else {}
    faulthandler.enable(all_threads=False, **no_c_stack)
    stacks.answer_signals(log)
    die_with_parent()
    keep_freed_memory()
    transport.in_worker = True


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def keep_freed_memory() -> None:
    """Stops glibc from giving each large temporary back, only to fault it in page by page again.

    It cannot be undone, so it is only for processes of our own.
    """
    with contextlib.suppress(AttributeError, OSError):
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**27)


def _serve(connection: socket.socket, inherited: Set[str]) -> None:
    _connection[:] = [connection]
    shipment = channel.receive(connection)
    if isinstance(shipment, WarmUp):
        _warm_up(connection, pickle.loads(shipment.adapter), shipment.device)
        shipment = channel.receive(connection)
    try:
        shipment.context.enter(inherited)
        adapter = pickle.loads(shipment.adapter)
        if reason := adapter.unavailable(shipment.device):
            channel.send(connection, ("unavailable", reason))
            return
        if shipment.notes_files:
            files_read()
        default_switches.update(adapter.switches())
        adapter.set_switches(shipment.switches)  # for what its file builds, and again to outlast it
        kernel = shipment.kernel.load()
        adapter.set_switches(shipment.switches)
    except transport.Unsendable as error:
        channel.send(connection, ("unsendable", str(error)))
        return
    except BaseException as error:
        channel.send(connection, ("broken", f"{describe(error)}{users_line(error)}"))
        return
    differing = caller_state.differing(shipment.fingerprints)
    channel.send(connection, ("ready", differing))
    if differing:
        caller_state.adopt(channel.receive(connection))
        kernel = shipment.kernel.load()
        channel.send(connection, caller_state.differing(shipment.fingerprints))
    warnings.simplefilter("ignore")
    _serve_calls(connection, kernel, adapter, shipment.device)


def _warm_up(connection: socket.socket, adapter: Any, device: str) -> None:
    """It opens the device. If it is left idle for a while, it goes on to load libraries."""
    is_wanted = functools.partial(multiprocessing.connection.wait, [connection])
    if adapter.unavailable(device) or is_wanted(_IDLE_SECONDS):
        return
    with contextlib.suppress(Exception):  # whoever needs a library will meet its error
        for _ in adapter.load_libraries(device):
            if is_wanted(0):
                return


def _serve_calls(connection: socket.socket, kernel: Any, adapter: Any, device: str) -> None:
    last, traced, overlapped = LastResult(), TracedKernel(kernel), None
    send: Callable[[Any], None] = functools.partial(channel.send, connection)
    receive: Callable[[], Any] = functools.partial(channel.receive, connection)
    while True:
        call = _unpickled(receive())
        if isinstance(call, transport.Shipment):  # in place of what it has loaded
            adapter.set_switches(call.switches)
            kernel = call.kernel.load()
            adapter.set_switches(call.switches)
            last, traced = LastResult(), TracedKernel(kernel)
            gc.collect()  # the earlier model may hold much of the device
            send(None)
            continue
        if isinstance(call, Request):
            if call.overlaps and overlapped is None:
                overlapped = channel.Overlapped(connection)
                send, receive = overlapped.send, overlapped.receive
            send(call.function(kernel, *call.arguments))
            continue
        try:
            outcome = traced.perform(adapter, device, call, last)
        except Exception as error:
            send(f"the backend's adapter raised {describe(error)}")
        else:
            send(outcome)


def _unpickled(message: Any) -> Any:
    return pickle.loads(message) if isinstance(message, bytes) else message


def requests() -> Iterator[Any]:
    """For a request that takes all later messages itself."""
    while True:
        yield _unpickled(channel.receive(_connection[0]))


def serve_within(answer: Any, loaded: Any) -> None:
    """For a request that has to stay inside some call, as `pytest.main`, while later ones come.

    It gives its `answer` now. Later requests get `loaded`, until one raises StopIteration. That one
    is answered by what the first returns.
    """
    while True:
        channel.send(_connection[0], answer)
        request: Request = next(requests())
        try:
            answer = request.function(loaded, *request.arguments)
        except StopIteration:
            return
