"""What is assumed of an example's arguments: relations that are kept, and guesses to try beyond."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .arguments import Array, Sizes
from .space import SizeRule


@dataclass(frozen=True, eq=False)
class Relation:
    """Holds among the example's arguments, and is made to hold in every case."""

    words: str  # its key in `assume`, so free of the example's values
    target: str
    # Gives new values by name, and the same ones if it holds already. May raise OutsideDomain.
    enforce: Callable[[Mapping[str, Any], Sizes], Mapping[str, Any]]
    size_rules: tuple[SizeRule, ...] = ()


@dataclass(frozen=True, eq=False)
class Guess:
    """A habit of the example, which its kernel may or may not rely on, and the domain beyond it."""

    beyond: str  # what lies there, in words
    exclude: str  # the options that keep it out
    include: str  # the options that make a mismatch there a failure
    forms: Mapping[str, Array] = field(default_factory=dict)
    dims: Mapping[str, Any] = field(default_factory=dict)
    params: Mapping[str, list[Any]] = field(default_factory=dict)
    config: Mapping[str, list[Any]] = field(default_factory=dict)
    dropped: Relation | None = None
    of_set_aside: bool = False  # it is about the cases that the operator has set aside
    # A kernel that gives a result of the right shape there has shown that it means to take it.
    shown_by_shape: bool = False
