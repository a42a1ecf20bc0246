"""Spreads numpy's work over this process's share of the cores."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from ...execution.server import SHARING

Item = TypeVar("Item")


def cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    sharing = int(os.environ.get(SHARING) or os.environ.get("PYTEST_XDIST_WORKER_COUNT") or 1)
    return max((usable or 1) // max(sharing, 1), 1)


def on_threads(work: Callable[[Item], None], items: Iterable[Item], threads: int) -> None:
    def quietly(item: Item) -> None:
        with np.errstate(all="ignore"):
            work(item)

    items = list(items)
    if threads == 1 or len(items) == 1:
        for item in items:
            quietly(item)
        return
    pool = ThreadPoolExecutor(threads)
    try:
        list(pool.map(quietly, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C does not wait for the rest
