"""A faulty kernel, its repaired twin, and arguments that tell them apart."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any


@dataclass(frozen=True)
class Entry:
    name: str  # unique, family.what
    operator: str | Callable[..., Any]  # a bundled operator's name, or the torch reference
    kernel: Callable[..., Any]  # the faulty one
    repaired: Callable[..., Any]  # the same dispatch without the mistake
    dtypes: tuple[str, ...]  # for a bundled operator: those to check; the fault shows in the first
    fault: str  # the mistake, and what must hold for it to show
    witness: Callable[[], tuple[Any, ...]]  # small arguments that show it, in the first dtype
    example: Callable[[], tuple[Any, ...]] | None = None  # for a torch reference


def twin(
    operator: str | Callable[..., Any],
    kernel: Callable[..., Any],
    fault: str,
    witness: Callable[[], tuple[Any, ...]],
    example: Callable[[], tuple[Any, ...]] | None = None,
    dtypes: tuple[str, ...] = ("float32",),
) -> Entry:
    """The entry of a kernel that `fixed=True` repairs, named after its module and itself."""
    name = f"{kernel.__module__.rpartition('.')[2]}.{kernel.__name__}"
    repaired = partial(kernel, fixed=True)
    return Entry(name, operator, kernel, repaired, dtypes, fault, witness, example)
