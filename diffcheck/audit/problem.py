"""What an audit needs of a problem, whatever its format."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import torch

from .solutions.solution import Solution

Inputs = Callable[[], Sequence[Any]]  # makes the arguments of one call, on the CPU

# The copies of each byte that the processes of one check hold between them.
INPUT_COPIES, OUTPUT_COPIES, INTERMEDIATE_COPIES, WEIGHT_COPIES = 10, 5, 3, 40


def memory_orders(inputs: Sequence[Any]) -> dict[int, list[int]]:
    return {
        position: list(x.dim_order())
        for position, x in enumerate(inputs)
        if isinstance(x, torch.Tensor) and x.layout == torch.strided and not x.is_contiguous()
    }


class Setup(Protocol):
    """A problem with its constructor's arguments, and its sizes, settled. It can be pickled."""

    @property
    def bytes(self) -> int:
        """That checking it takes."""

    @property
    def is_own(self) -> bool:
        """Whether `own_inputs` are as the problem has them."""

    def facts(self) -> dict[str, Any]:
        """For the report."""

    def notes(self, why_smaller: str) -> list[str]: ...

    def reference(self, solution: Solution | None = None) -> Any:
        """Called as that solution is, where the benchmark leaves a choice."""

    def casts(self) -> Sequence[Mapping[int, str]]:
        """The ways in which inputs may be converted for a call, by position. The first is usual."""

    def solution(self, file: Path, device: str) -> Solution: ...

    def example(self) -> Sequence[Any]:
        """A call of a modest size, from which the domain is inferred."""

    def own_inputs(self) -> Sequence[Inputs]: ...

    def options(self) -> Mapping[str, Any]:
        """What the problem says of its domain, as options of a check."""


class Problem(Protocol):
    def setups(self, room: int) -> Iterator[Setup]:
        """The largest that takes at most `room` bytes, and then ever smaller ones."""

    def variants(self, one_by_one: bool) -> Iterator[Setup]:
        """With other arguments for its constructor."""
