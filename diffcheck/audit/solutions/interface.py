"""A definition's axes, inputs and outputs at the time of a call. Reproducers carry a copy."""

import bisect
import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ...backends.convention import Misfit

Shaped = tuple[Sequence[str] | None, str]  # axes, or None for a Python scalar; and a type

_UNWRITTEN = 91  # in an integer output
_AXIS_SIZES = range(1, 2**31)


class Interface(NamedTuple):
    constants: Mapping[str, int]
    formulas: Mapping[str, str]  # of the axes that follow from others, each after those it needs
    inputs: Mapping[str, Shaped]
    outputs: Mapping[str, Shaped]
    hidden: Sequence[str] = ()  # free axes that are in no input's shape
    workloads: Sequence[Mapping[str, Any]] = ()  # the sizes and scalars of each, if any are hidden
    zeroed: bool = False  # outputs start as 0, and not poisoned
    unordered: bool = False  # the first output holds a set of indices in each row
    optional: Sequence[str] = ()  # the last outputs, which need not be returned

    def completed(self, given: Mapping[str, int]) -> dict[str, int]:
        """With all other axes that these settle. Raises ValueError if they contradict some."""
        sizes = {**given}
        for axis, rule in {**self.constants, **self.formulas}.items():
            try:
                size = eval(str(rule), {}, sizes)
            except NameError:
                continue
            except ZeroDivisionError:
                raise ValueError(f"{axis} is {rule}, which divides by 0") from None
            if size != int(size):
                raise ValueError(f"{axis} is {rule}, which is no whole number")
            if sizes.setdefault(axis, int(size)) != size:
                raise ValueError(f"{axis} is {sizes[axis]}, where the definition has {rule}")
        return sizes

    def sizes_of(self, arguments: Sequence[Any]) -> dict[str, int]:
        """Of the axes that the inputs' shapes settle."""
        sizes: dict[str, int] = {}
        for (axes, _), argument in zip(self.inputs.values(), arguments, strict=True):
            if not axes:
                continue
            for axis, size in zip(axes, argument.shape, strict=True):
                if sizes.setdefault(axis, size) != size:
                    raise ValueError(f"{axis} is both {sizes[axis]} and {size}")
        return self.completed(sizes)

    def output_shapes(self, arguments: Sequence[Any]) -> dict[str, list[int]]:
        sizes = self.sizes_of(arguments)
        if any(axis not in sizes for axes, _ in self.outputs.values() for axis in axes or ()):
            sizes = self._with_hidden(sizes, dict(zip(self.inputs, arguments, strict=True)))
        return {name: [sizes[a] for a in axes or ()] for name, (axes, _) in self.outputs.items()}

    def _with_hidden(self, seen: dict[str, int], inputs: Mapping[str, Any]) -> dict[str, int]:
        """Hidden axes are as in the nearest workload, unless the inputs need other sizes."""
        known = {name: x for name, x in inputs.items() if isinstance(x, (int, float))} | seen
        nearest = max(self.workloads, key=lambda w: sum(w.get(n) == x for n, x in known.items()))
        guess = {axis: nearest[axis] for axis in self.hidden}
        for axis in self.hidden:
            for name in (name for name in inputs if type(inputs[name]) is int):
                if all(workload.get(name) == workload[axis] for workload in self.workloads):
                    guess[axis] = inputs[name]
        guesses = [guess]
        for axis in self.hidden:
            for target in (name for name in self.formulas if name in seen):
                size = functools.partial(self._size_with, target, seen | guess, axis)
                place = bisect.bisect_left(_AXIS_SIZES, seen[target], key=size)
                guesses.append(guess | {axis: 1 + place})
        for each in guesses:
            with contextlib.suppress(ValueError):
                return self.completed(seen | each)
        raise ValueError(f"no size of {', '.join(self.hidden)} gives these inputs")

    def _size_with(self, target: str, given: Mapping[str, int], axis: str, size: int) -> Any:
        sizes = {**given, axis: size}
        for name, formula in self.formulas.items():
            with contextlib.suppress(ZeroDivisionError):
                sizes[name] = eval(formula, {}, sizes)
        return sizes[target]

    def is_given_outputs(self, function: Callable[..., Any]) -> bool:
        parameters = inspect.signature(function).parameters.values()
        needed = [p for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
        return len(needed) == len(self.inputs) + len(self.outputs)

    def results(
        self,
        function: Callable[..., Any],
        arguments: Sequence[Any],
        gives_outputs: bool,
        device: Any,
    ) -> dict[str, Any]:
        import torch

        if gives_outputs:
            outputs = self._new_outputs(arguments, device)
            function(*arguments, *outputs.values())
            return outputs
        result = function(*arguments)
        if isinstance(result, Mapping):
            result = [result[name] for name in self.outputs if name in result]
        if not isinstance(result, (tuple, list)):
            result = [] if result is None else [result]
        if not len(self.outputs) - len(self.optional) <= len(result) <= len(self.outputs):
            names = ", ".join(self.outputs)
            raise Misfit(f"returned {len(result)} results, where the definition has {names}")
        return {
            name: torch.tensor(part, dtype=getattr(torch, dtype), device=device)
            if isinstance(part, (int, float, list))
            else part
            for (name, (_, dtype)), part in zip(self.outputs.items(), result, strict=False)
        }

    def comparable(self, results: dict[str, Any]) -> dict[str, Any]:
        """In a set of indices, any negative number is padding."""
        name, first = next(iter(results.items()))
        if self.unordered and hasattr(first, "sort"):
            return results | {name: first.clamp(min=-1).sort(dim=-1).values}
        return results

    def _new_outputs(self, arguments: Sequence[Any], device: Any) -> dict[str, Any]:
        import torch

        outputs = {}
        for name, shape in self.output_shapes(arguments).items():
            # The guards poison a new float tensor, and watch its end.
            blank = torch.empty(shape, dtype=getattr(torch, self.outputs[name][1]), device=device)
            if self.zeroed:
                blank.zero_()
            elif not blank.is_floating_point():
                blank.fill_(_UNWRITTEN)
            outputs[name] = blank
        return outputs
