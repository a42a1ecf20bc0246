"""The record that describes one kernel and its label."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Args = tuple[Any, ...] | dict[str, Any]
Kernel = Callable[..., Any]


@dataclass(frozen=True)
class Entry:
    """A reference, a kernel and one innocent call. ``fault`` is None if the kernel is right."""

    name: str
    reference: Any
    kernel: Any
    example: Callable[[], Args]
    grad: bool | None = None
    fault: str | None = None
    backward_only: bool = False
    witness: Callable[[], Args] | None = None
