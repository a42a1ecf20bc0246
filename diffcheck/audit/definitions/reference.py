"""A definition's reference as a function that refuses whatever the definition rules out."""

import functools
import inspect
import linecache
from collections.abc import Mapping
from typing import Any

import torch

from ...errors import UsageError, describe
from . import sampler
from .definition import Definition


class Reference:
    def __init__(
        self,
        definition: Definition,
        is_given_outputs: bool = False,
        returned: Mapping[str, str] | None = None,
    ) -> None:
        """The solution `is_given_outputs`, or has `returned` some of these types."""
        self._is_given_outputs, self._returned = is_given_outputs, returned or {}
        self._definition, self.__name__ = definition, definition.name
        self.readings = sampler.readings if definition.is_sampler else None
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(name, kind) for name in definition.interface.inputs]
        self.__signature__ = inspect.Signature(parameters)

    def __reduce__(self) -> tuple[Any, ...]:
        return Reference, (self._definition, self._is_given_outputs, self._returned)

    def function(self, name: str) -> Any:
        if not callable(self._names.get(name)):
            raise UsageError(f"{self._definition.file}: reference defines no function {name}")
        return self._names[name]

    @functools.cached_property
    def _names(self) -> dict[str, Any]:
        source, place = self._definition.reference, f"{self._definition.file} (reference)"
        linecache.cache[place] = (len(source), None, source.splitlines(True), place)
        names: dict[str, Any] = {"__name__": "audited_reference"}
        try:
            exec(compile(source, place, "exec"), names)
        except Exception as error:
            raise UsageError(
                f"{self._definition.file}: reference raised {describe(error)}"
            ) from None
        return names

    def __call__(self, *arguments: Any) -> dict[str, Any]:
        interface, run = self._definition.interface, self.function("run")
        names = interface.sizes_of(arguments) | dict(zip(interface.inputs, arguments, strict=True))
        for constraint in self._definition.constraints:
            if not eval(constraint.strip(), {"torch": torch, **names}):
                raise ValueError(f"the constraint {constraint} does not hold")
        if self._definition.is_sampler:
            name, (_, dtype) = next(iter(interface.outputs.items()))
            given = (names.get(each) for each in ("probs", "top_k", "top_p"))
            return {name: sampler.sample(*given).to(getattr(torch, dtype))}
        device = next((x.device for x in arguments if isinstance(x, torch.Tensor)), None)
        results = interface.results(run, arguments, interface.is_given_outputs(run), device)
        if self._is_given_outputs and interface.hidden:
            for name, shape in interface.output_shapes(arguments).items():
                if list(results[name].shape) != shape:
                    raise ValueError(f"no workload tells the shape of {name} for these inputs")
        kept = [name for name in results if name in self._returned or not self._returned]
        return interface.comparable({n: self._typed(n, torch.as_tensor(results[n])) for n in kept})

    def _typed(self, name: str, result: Any) -> Any:
        """Where the reference and its definition differ in a type, a solution may follow either."""
        declared = self._definition.interface.outputs[name][1]
        follows_it = self._returned.get(name, declared) == declared
        return result.to(getattr(torch, declared)) if follows_it else result
