"""Shorthand for listing several kernels under one reference."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from .entry import Args, Entry


def require(condition: bool, message: str) -> None:
    """Refuse an input that a kernel does not support."""
    if not condition:
        raise ValueError(f"unsupported input: {message}")


@dataclass(frozen=True)
class Case:
    """A reference, its example builder, and the factory that makes its kernels."""

    stem: str
    reference: Any
    factory: Callable[[str], Any]
    example: Callable[..., Args]
    grad: bool | None = None

    def right(self, what: str, kernel: Any = None) -> Entry:
        """A correct kernel: the one given, or else the factory's with no fault."""
        kernel = self.factory("") if kernel is None else kernel
        # Modules carry state, so entries must not share one.
        reference = deepcopy(self.reference)
        return Entry(f"{self.stem}_{what}", reference, kernel, self.example, self.grad)

    def wrong(self, bug: str, fault: str, **witness: Any) -> Entry:
        """A faulty kernel; the keywords turn the example into the witness."""
        entry = self.right(bug, self.factory(bug))
        return replace(entry, fault=fault, witness=partial(self.example, **witness))

    def wrong_backward(self, bug: str, fault: str, **witness: Any) -> Entry:
        """A kernel with a correct forward pass and a faulty backward pass."""
        return replace(self.wrong(bug, fault, **witness), backward_only=True)

    def using(self, suffix: str, **example: Any) -> "Case":
        """The same reference with another example."""
        stem = f"{self.stem}_{suffix}"
        return replace(self, stem=stem, example=partial(self.example, **example))
