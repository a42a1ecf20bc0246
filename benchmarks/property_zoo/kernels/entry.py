"""One kernel of the zoo, with what is needed to check it and the right verdict."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Entry:
    name: str
    kind: str  # "batch", "second", "random", "library" or "drift"
    reference: Callable[..., Any]
    kernel: Callable[..., Any]
    example: Callable[[], Any]
    fault: str | None  # one plain sentence on what is wrong; None for a correct kernel
    options: Mapping[str, Any] = field(default_factory=dict)  # batch_invariant or grad_order
    old: Callable[..., Any] | None = None  # for drift: the kernel that it replaces


def maker(prefix: str, **options: Any) -> Callable[..., Entry]:
    """Of entries whose names start with `prefix`, the first word of which is their kind."""

    def entry(reference: Any, kernel: Any, example: Any, fault: str | None = None) -> Entry:
        name, kind = f"{prefix}_{kernel.__name__}", prefix.partition("_")[0]
        return Entry(name, kind, reference, kernel, example, fault, options)

    return entry
