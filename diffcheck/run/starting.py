"""Finds a function the process that it runs in: a kept worker, a new one, or this one."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from . import transport
from .caller_state import CallerState
from .pool import Role, current_pool
from .runner import Runner, WorkerRunner


def started(
    function: Any,
    home: transport.Home | None,
    adapter: Any,
    device: str,
    preload: Sequence[str],
    variables: Mapping[str, str],
    worker: Callable[..., WorkerRunner] | None = WorkerRunner,
    role: Role | None = None,
    identity: Callable[[transport.Packed], Hashable] = lambda packed: packed.identity,
) -> Runner:
    """In a worker, unless none is wanted, or the function cannot be sent to one.

    With a `role` that may be a kept worker. `identity` tells one function from another.
    """
    here = Runner(function, adapter, device)
    try:
        if worker is not None:
            packed = transport.pack(function, home)
            state = CallerState(function, packed.home)
            runner = worker(packed, adapter, device, preload, variables, state)
            if role is not None and (pool := current_pool.get()):
                runner = pool.like(runner, role, identity(packed))
            runner.start()
            return runner
    except transport.Unsendable as error:
        here.notes.append(
            "ran in this process, where nothing contains a crash or a hang, because it cannot be "
            f"sent to a worker ({error}). Define it at the top level of an importable file"
        )
    here.start()
    return here
