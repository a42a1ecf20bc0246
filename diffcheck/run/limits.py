"""How long a call may take before it is a hang, and how much memory before it is a leak."""

import re
from collections import deque
from typing import Any

from ..faults import Fault, Kind
from .memory import host_memory

WARM_SECONDS = 5.0
COLD_SECONDS = 30.0  # a first call may load or build in ways that we cannot recognise
COMPILE_SECONDS = 600.0
SHRINKING_SECONDS = 0.3
_HEADROOM = 10  # times what earlier calls predict
_MOST_PREDICTED = 120.0
_OUT_OF_MEMORY = re.compile(r"MemoryError|out of memory|RESOURCE_EXHAUSTED|can't allocate memory")


def is_out_of_memory(fault: Fault) -> bool:
    was_stopped = (fault.kind, fault.cause) == (Kind.CRASH, "memory")
    return was_stopped or bool(_OUT_OF_MEMORY.search(fault.message))


def memory_limit(case_bytes: int) -> int:
    total = host_memory().total
    return int(min(max(total // 4, 2**31) + 64 * case_bytes, 0.8 * total))


def takes_too_much(used: int, case_bytes: int) -> bool:
    """Also if a large worker is about to take the last of the memory, and the caller with it."""
    total, free = host_memory()
    return used > memory_limit(case_bytes) or (used > total // 4 and free < total // 32)


def free_host_memory() -> int:
    return host_memory().free


def free_device_memory(loaded: object, adapter: Any, device: str) -> int | None:
    """A request to a worker."""
    try:
        return adapter.free_memory(device)
    except Exception:  # a kernel has broken the device, which its next call will show
        return None


class AdaptiveTimeout:
    """Learns a kernel's speed, so that a slow kernel on a large case is not taken for hung."""

    def __init__(self, timeout: float | None) -> None:
        self._timeout = timeout
        self.first_call: float | None = None
        self.has_hung = False
        self._recent: deque[tuple[int, float]] = deque(maxlen=256)

    def record(self, cost: int, seconds: float, cold: bool) -> None:
        if cold:
            self.first_call = seconds
        else:
            self._recent.append((max(cost, 1), seconds))

    def limit(self, cost: int, cold: bool, provisional: bool) -> float:
        """Seconds for one call. A provisional limit is for shrinking, whose result is confirmed."""
        # A kernel that builds something on its first call may do so again for a new shape.
        building = min(3 * (self.first_call or 0.0), _MOST_PREDICTED)
        predicted = min(self._predicted(cost), _MOST_PREDICTED)
        limit = self._timeout or max(WARM_SECONDS, predicted, building)
        # Until one has hung, a call that is merely slow must not pass for a hang.
        provisional &= self.has_hung
        if provisional:
            limit = min(limit, max(SHRINKING_SECONDS, predicted))
        if cold and self.first_call is None and not provisional:
            return max(limit, COLD_SECONDS)
        return limit + building if cold else limit

    def _predicted(self, cost: int) -> float:
        # Only calls of comparable size count, as those far smaller are all overhead.
        largest = min(max((size for size, _ in self._recent), default=1), cost)
        scaled = (
            t * max(cost / size, 1) for size, t in self._recent if largest / 64 <= size <= 4 * cost
        )
        return _HEADROOM * max(scaled, default=0.0)
