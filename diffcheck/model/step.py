"""One case that a phase wants run."""

from collections.abc import Callable
from typing import NamedTuple

from ..generate.arguments import Sizes
from ..generate.case import Case
from ..generate.recipe import Recipe

AtSizes = Callable[[Sizes], Case | None]  # None where there is no valid case


class Step(NamedTuple):
    source: str
    build: Callable[[], Case]  # kept in place of the arrays, should the call have to be repeated
    recipe: Recipe | None = None
    repeats: int = 3
    pin: str = ""  # the file's name, for a pinned case
    at_sizes: AtSizes | None = None  # makes its like at other sizes, if its values do not matter

    @classmethod
    def of(cls, source: str, case: Case) -> "Step":
        return cls(source, lambda: case)
