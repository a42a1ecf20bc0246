"""Tests whether a solution's model keeps copies of its weights, by building it with others."""

import contextlib
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from .solutions.module import ModuleSolution
from .solutions.solution import same_bits
from .weighing import bytes_in, tensors_in

_OTHER_VALUE = 0.375
_MOST_BYTES = 2**28  # of weights


class _Overwriting(torch.overrides.TorchFunctionMode):
    """Numbers parameters as a constructor first uses them, and keeps some at another value."""

    def __init__(self, chosen: Collection[int]) -> None:
        super().__init__()
        self._chosen = chosen
        self.seen: dict[Any, int] = {}

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        used = [x for x in tensors_in([args, kwargs]) if isinstance(x, torch.nn.Parameter)]
        chosen = [x for x in used if self.seen.setdefault(x, len(self.seen)) in self._chosen]
        self._overwrite(chosen)
        result = func(*args, **(kwargs or {}))
        self._overwrite(chosen)  # the call may have initialised them
        return result

    def _overwrite(self, parameters: list[Any]) -> None:
        for parameter in parameters:
            parameter.detach().fill_(_OTHER_VALUE)


class CopyTest:
    def __init__(self, solution: ModuleSolution, arguments: Callable[[], Sequence[Any]]) -> None:
        self._solution, self._arguments = solution, arguments
        self._weights = dict(solution.target.named_parameters())
        self._expected: list[Any] | None = None
        self._numbers: dict[str, int] = {}
        self._dropped: dict[int, Any] = {}  # parameters that only the constructor has

    def __call__(self, names: Collection[str]) -> bool | None:
        """Whether it holds a copy of any of these parameters. None if that cannot be told."""
        with contextlib.suppress(Exception), torch.no_grad():
            if self._expected is None:
                self._expected = self._first_result()
            if self._expected:
                return not same_bits(self._result_after_loading(names), self._expected)
        return None

    def _first_result(self) -> list[Any]:
        """Nothing, unless a second model built in the same way gives the same bits."""
        if bytes_in(self._weights) > _MOST_BYTES:
            return []
        with _Overwriting(()) as mode:
            twin = self._solution.new_model()
        self._numbers = {name: mode.seen[x] for name, x in twin.named_parameters()}
        self._dropped = {n: x for x, n in mode.seen.items() if n not in self._numbers.values()}
        expected = self._called(self._solution.target)
        return expected if same_bits(self._called(twin), expected) else []

    def _result_after_loading(self, names: Collection[str]) -> list[Any]:
        chosen = {self._numbers[name] for name in names}
        for number, source in self._dropped.items():
            weights = (self._weights[name] for name in names)
            if any(torch.equal(source.to(weight), weight) for weight in weights):
                chosen.add(number)
        with _Overwriting(chosen):
            twin = self._solution.new_model()
        self._called(twin)  # a copy may be made on the first call
        twin.load_state_dict({name: self._weights[name] for name in names}, strict=False)
        return self._called(twin)

    def _called(self, model: Any) -> list[Any]:
        own, self._solution.target = self._solution.target, model
        try:
            return [x.clone() for x in tensors_in(self._solution.invoke(self._arguments()))]
        finally:
            self._solution.target = own
