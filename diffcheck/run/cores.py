"""How many cores one search may use."""

import os

from .gpus import visible_gpus

SHARING = "DIFFCHECK_PROCESSES"  # how many searches share the machine
_AUDITS_A_GPU = 16  # each has workers, which take turns on it
_MANY = 8  # searches, from which each wait for the GPU takes milliseconds


def all_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def sharing() -> int:
    """0 where this is the only search that we know of."""
    return int(os.environ.get(SHARING) or os.environ.get("PYTEST_XDIST_WORKER_COUNT", "0"))


def is_gpu_busy() -> bool:
    return sharing() >= _MANY


def audits_at_once() -> int:
    return min(all_cores(), _AUDITS_A_GPU * max(len(visible_gpus()), 1))


def own_cores() -> int:
    return max(all_cores() // max(sharing(), 1), 1)
