"""Tells a call that hangs from one that compiles, tunes, or waits for a core."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from . import limits

_STARVATION = 50  # a call that gets no core at all has this many times its limit
_STUCK_TUNING = 60.0  # seconds without a move, after which a tuner's kernel is hanging

_LIBRARY = r"(-packages|/triton|/torch|/jax)/.*"
_COMPILING = re.compile(
    rf"{_LIBRARY} in \w*(compile(?!d|_wrapper)|lower)"
    r"|/triton/(compiler/code_generator|backends/\w+/compiler|runtime/(build|cache))\.py"
    r"|/torch/_inductor/(?!output_code|runtime/|utils|compile_worker)|/torch/_dynamo/convert_frame"
    r"|/jax/_src/(compiler|compilation_cache|interpreters/mlir)\.py"
    r"|importlib\._bootstrap|cpp_extension|file_baton|/filelock/"
)
_TUNING = re.compile(rf"{_LIBRARY} in \w*(autotun|bench)")
_PERHAPS_COMPILING = re.compile(
    r" in _?(compile(?!_wrapper)|build|autotune|tune)(_\w+)?$"
    r"|/subprocess\.py|/jax/.* in trace_to_jaxpr",
    re.MULTILINE,
)
_COMPILERS = re.compile(r"ptxas|nvcc|cicc|cc1(plus)?|(hip|g)?cc|[cg]\+\+|clang.*|llc|ld(\..*)?|lld")


class Signs(NamedTuple):
    """Of a worker, with its threads and its child processes."""

    has_ended: bool = False
    memory: int = 0  # bytes, of the worker alone
    processor_seconds: float = 0.0
    is_ready: bool = False  # something would run now, given a core or its pages
    busy_children: tuple[str, ...] = ()
    awaits_a_lock: bool = False  # on a file

    @property
    def runs_a_compiler(self) -> bool:
        return any(map(_COMPILERS.fullmatch, self.busy_children))


def vital_signs(pid: int) -> Signs:
    """Only whether it has ended, and its memory. The rest takes a look at every process."""
    try:
        worker = psutil.Process(pid)
        return Signs(worker.status() == psutil.STATUS_ZOMBIE, worker.memory_info().rss)
    except (psutil.Error, FileNotFoundError, ProcessLookupError):
        return Signs(has_ended=True)


def signs_of(pid: int) -> Signs:
    try:
        worker = psutil.Process(pid)
        if worker.status() == psutil.STATUS_ZOMBIE:
            return Signs(has_ended=True)
        memory, seconds = worker.memory_info().rss, sum(worker.cpu_times()[:4])
        is_ready, children = _is_ready(worker), worker.children(recursive=True)
    except (psutil.Error, FileNotFoundError, ProcessLookupError):
        return Signs(has_ended=True)
    busy = []
    for child in children:
        with contextlib.suppress(psutil.Error, OSError):  # a compiler may end as it is looked at
            seconds += sum(child.cpu_times()[:4])
            if _is_ready(child):
                busy.append(child.name())
    is_ready |= bool(busy)
    return Signs(
        False, memory, seconds, is_ready, tuple(busy), not is_ready and _awaits_a_lock(pid)
    )


def _is_ready(process: psutil.Process) -> bool:
    if process.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP):
        return True
    for thread in Path(f"/proc/{process.pid}/task").glob("*/stat"):  # psutil lacks their states
        with contextlib.suppress(OSError):
            if thread.read_bytes().rpartition(b") ")[2].startswith((b"R", b"D")):
                return True
    return False


def _awaits_a_lock(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return re.search(rf"-> .* (READ|WRITE) {pid} ", Path("/proc/locks").read_text()) is not None
    return False


class Stopwatch:
    """The time that counts against one call's limit.

    Time spent waiting for a core does not count. Each sight of a compiler or a tuner sets it back
    to zero, until the call as a whole has used up the allowance for that work.
    """

    def __init__(self) -> None:
        self.counted = 0.0
        self._total = 0.0
        self._processor_seconds: float | None = None
        self._last_stacks: Sequence[str] = ()
        self._moved_at = 0.0

    def advance(self, seconds: float, signs: Signs) -> None:
        before, self._processor_seconds = self._processor_seconds, signs.processor_seconds
        if signs.is_ready:
            used = 0.0 if before is None else signs.processor_seconds - before
            seconds = min(seconds, max(used, seconds / _STARVATION))
        self.counted += seconds
        self._total += seconds

    def look(self, stacks: Sequence[str], signs: Signs) -> None:
        if stacks and stacks != self._last_stacks:
            self._last_stacks, self._moved_at = stacks, self._total
        if self._total < self._allowance("\n".join(stacks), signs):
            self.counted = 0.0

    def _allowance(self, frames: str, signs: Signs) -> float:
        if _COMPILING.search(frames) or signs.runs_a_compiler:
            return limits.COMPILE_SECONDS
        if _TUNING.search(frames):
            return min(limits.COMPILE_SECONDS, self._moved_at + _STUCK_TUNING)
        if _PERHAPS_COMPILING.search(frames) or signs.busy_children or signs.awaits_a_lock:
            return 4 * limits.COLD_SECONDS
        return 0.0
