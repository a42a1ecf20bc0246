"""Spreads numpy's work over this process's share of the cores."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")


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
