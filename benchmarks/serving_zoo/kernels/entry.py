"""One operator of the test set."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Entry:
    name: str
    reference: Callable[..., Any]
    correct: Callable[..., Any]
    faulty: Callable[..., Any]
    example: Callable[[], tuple[Any, ...]]
    build: Callable[..., tuple[Any, ...]]  # every parameter has a default
    witness: Callable[[], tuple[Any, ...]]
    fault: str
