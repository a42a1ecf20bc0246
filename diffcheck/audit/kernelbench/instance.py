"""A problem with some of its numbers changed."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from ...backends.convention import rebuilt
from ..problem import INPUT_COPIES, INTERMEDIATE_COPIES, OUTPUT_COPIES, WEIGHT_COPIES
from ..solutions.module import constructed
from ..weighing import bytes_in, cheaply, placed_on, tensors_in
from .size_parameters import Number, Source

_INPUT_SEED = 0
_MODEST = 2**26  # bytes that checking takes, up to which a model is run


class Sketch(NamedTuple):
    """All of an instance that is known without running its model."""

    args: tuple[Any, ...]
    inputs: tuple[Any, ...]
    kind: Any  # the class

    @property
    def shapes(self) -> list[list[int]]:
        return [list(tensor.shape) for tensor in tensors_in(self.inputs)]


class Weight(NamedTuple):
    """In bytes."""

    inputs: int
    parameters: int
    outputs: int
    largest: int
    ran: bool

    @property
    def to_check(self) -> int:
        held = INPUT_COPIES * self.inputs + OUTPUT_COPIES * self.outputs
        return held + WEIGHT_COPIES * self.parameters + INTERMEDIATE_COPIES * self.largest


@dataclasses.dataclass(frozen=True, eq=False)
class Instance:
    source: Source
    dtype: str | None
    room: int  # the most bytes that may be made to learn a shape
    changes: Mapping[str, Number] = dataclasses.field(default_factory=dict)
    keywords: Mapping[str, Number] = dataclasses.field(default_factory=dict)  # in place of defaults

    def __reduce__(self) -> tuple[Any, ...]:
        return Instance, (self.source, self.dtype, self.room, self.changes, self.keywords)

    def __getitem__(self, size_parameter: str) -> Number:
        return self.changes.get(size_parameter, self.source.size_parameters[size_parameter])

    def with_value(self, name: str, value: Number) -> "Instance":
        if name.startswith("="):
            return dataclasses.replace(self, keywords={**self.keywords, name[1:]: value})
        own = self.source.size_parameters
        changes = {k: v for k, v in {**self.changes, name: value}.items() if v != own[k]}
        return dataclasses.replace(self, changes=changes)

    @functools.cached_property
    def sketch(self) -> Sketch:
        def make() -> Sketch:
            names = self.source.run(self.changes)
            args = tuple(names["get_init_inputs"]() or ())
            torch.manual_seed(_INPUT_SEED)  # a size may be drawn too
            return Sketch(args, self._cast(names["get_inputs"]()), names["Model"])

        return cheaply(make, self.room // INPUT_COPIES)

    @functools.cached_property
    def weight(self) -> Weight:
        sketch, inputs = self.sketch, bytes_in(self.sketch.inputs)
        model = cheaply(lambda: self._model(sketch.kind, sketch.args), self.room // WEIGHT_COPIES)
        parameters = bytes_in([*model.parameters(), *model.buffers()])
        unknown = Weight(inputs, parameters, inputs, inputs, ran=False)
        try:
            with placed_on("meta") as mode:
                arguments = rebuilt(sketch.inputs, lambda _, x: _on_meta(x))
                outputs = bytes_in(model.to("meta")(*arguments))
        except Exception:  # these sizes are wrong, or it needs values
            return unknown
        return Weight(inputs, parameters, outputs, mode.largest, ran=True)

    def is_valid(self, needs_values: bool, runs: bool = False) -> bool:
        """Whether the reference gives a result. One that `runs` is asked, if that is cheap."""
        try:
            if not (self.weight.ran or needs_values) or not self.weight.outputs:
                return False
            if not (needs_values or runs) or self.weight.to_check > _MODEST:
                return True
            model, inputs = self.model(), self.inputs()
            with placed_on("cpu"):
                return bytes_in(model(*inputs)) > 0
        except Exception:
            return False

    def arguments(self) -> dict[str, Any]:
        """The constructor's, by name."""
        sketch = self.sketch
        bound = inspect.signature(sketch.kind).bind(*sketch.args, **self.keywords)
        bound.apply_defaults()
        return dict(bound.arguments)

    def init_inputs(self) -> tuple[Any, ...]:
        with placed_on("cpu"):
            torch.manual_seed(_INPUT_SEED)
            return self._cast(tuple(self.source.run(self.changes)["get_init_inputs"]() or ()))

    def model(self, training: bool = True) -> Any:
        args = self.init_inputs()
        with placed_on("cpu"):
            return self._model(self.source.run(self.changes)["Model"], args, training)

    def inputs(self) -> tuple[Any, ...]:
        with placed_on("cpu"):
            make = self.source.run(self.changes)["get_inputs"]
            torch.manual_seed(_INPUT_SEED)
            return self._cast(make())

    def _model(self, kind: Any, args: Any, training: bool = True) -> Any:
        return constructed(kind, args, self.keywords, self.dtype, training)

    def _cast(self, inputs: Any) -> tuple[Any, ...]:
        def cast(_: Any, x: Any) -> Any:
            is_float = isinstance(x, torch.Tensor) and x.is_floating_point()
            return x.to(getattr(torch, self.dtype)) if self.dtype and is_float else x

        return rebuilt(tuple(inputs) if isinstance(inputs, (list, tuple)) else (inputs,), cast)


def _on_meta(value: Any) -> Any:
    return torch.empty_like(value, device="meta") if isinstance(value, torch.Tensor) else value
