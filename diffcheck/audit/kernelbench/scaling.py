"""What each of a problem's numbers does, and smaller or other instances that its model takes."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

import torch

from ...infer.survey import INFERRED
from ..weighing import TooLarge
from .instance import Instance
from .size_parameters import Number

_SETTING = 8  # a larger integer is mostly a size, and a smaller one a stride, a window or an axis
_FLOORS = (128, 16, 2)  # of a halved size; tiles divide the first
_MOST_TRIES = 60
_LIGHT = 2**28  # bytes that checking takes


class Scaling:
    def __init__(self, own: Instance) -> None:
        self.own = own
        self._sizes = [k for k, v in own.source.size_parameters.items() if type(v) is int and v > 1]
        self.base = self._sketchable(own)  # the instance on which each size parameter is tried
        self.needs_values = not self.base.weight.ran
        turned = {
            size_parameter: self._nudged(size_parameter)
            for size_parameter in own.source.size_parameters
        }
        self._turned = {size_parameter: other for size_parameter, other in turned.items() if other}
        usual = repr(self.base.sketch.args)
        self.of_model = [k for k, other in self._turned.items() if repr(other.sketch.args) != usual]
        self.of_inputs = [
            size_parameter
            for size_parameter, other in self._turned.items()
            if size_parameter not in self.of_model
            and other.sketch.shapes != self.base.sketch.shapes
        ]

    def _sketchable(self, instance: Instance) -> Instance:
        while True:
            try:
                instance.weight  # noqa: B018 (it raises now, if ever)
                return instance
            except TooLarge:
                size_parameter = max(self._sizes, key=instance.__getitem__, default=None)
                if size_parameter is None or instance[size_parameter] < 2:
                    raise
                instance = instance.turned(size_parameter, instance[size_parameter] // 2)

    def _nudged(self, size_parameter: str) -> Instance | None:
        own = self.base[size_parameter]
        halved = [own // 2] * (size_parameter in self._sizes)
        for value in (*halved, *_other_values(own, 0)):
            with contextlib.suppress(Exception):
                if (other := self.base.turned(size_parameter, value)).sketch:
                    return other
        return None

    def halved(
        self, instance: Instance, is_enough: Callable[[Instance], bool], *groups: Sequence[str]
    ) -> Instance:
        """Until it is small enough, or none can be: first the batch, and then the largest."""
        stuck: set[str] = set()
        for size_parameters, floor in (
            (size_parameters, floor) for floor in _FLOORS for size_parameters in groups
        ):
            while not is_enough(instance):
                sizes = (
                    size_parameter
                    for size_parameter in size_parameters
                    if size_parameter in self._sizes and size_parameter not in stuck
                )
                free = [k for k in sizes if instance[k] // 2 >= (2 if _is_batch(k) else floor)]
                if not free:
                    break
                size_parameter = max(
                    free,
                    key=lambda size_parameter: (
                        _is_batch(size_parameter),
                        instance[size_parameter],
                    ),
                )
                smaller = instance.turned(size_parameter, instance[size_parameter] // 2)
                if smaller.is_valid(self.needs_values):
                    instance = smaller
                else:
                    stuck.add(size_parameter)
        return instance

    def largest(self, instance: Instance, room: int) -> Instance:
        """A size that was halved before the one that was to blame gets back what it can."""
        small = self.halved(
            instance, lambda i: i.weight.to_check <= room, self.of_inputs, self.of_model
        )
        for size_parameter in reversed(list(small.changes)):
            sizes = (
                instance[size_parameter] // 2**n
                for n in range(int(instance[size_parameter]).bit_length())
            )
            larger = (
                small.turned(size_parameter, size) for size in sizes if size > small[size_parameter]
            )
            fitting = (
                i for i in larger if i.is_valid(self.needs_values) and i.weight.to_check <= room
            )
            small = next(fitting, small)
        return small

    def arguments(self) -> dict[str, Number]:
        """The size parameters that reach the constructor. Those for its defaults start with "="."""
        given = list(self.base.arguments().items())[len(self.base.sketch.args) :]
        defaults = {f"={name}": value for name, value in given if isinstance(value, (int, float))}
        return {
            size_parameter: self.own[size_parameter] for size_parameter in self.of_model
        } | defaults

    def varied(self, instance: Instance, size_parameters: Sequence[str], turn: int) -> Instance:
        """With as many of these changed as the reference allows."""
        tries, own, waiting = 0, self.arguments(), list(size_parameters)
        most = max(2 * instance.weight.to_check, _LIGHT)
        for size_parameter in [
            *size_parameters,
            *size_parameters,
        ]:  # a change may be possible only after another
            for value in (
                _other_values(own[size_parameter], turn) if size_parameter in waiting else ()
            ):
                tries += 1
                other = instance.turned(size_parameter, value)
                is_valid = tries <= _MOST_TRIES and other.is_valid(self.needs_values, runs=True)
                if is_valid and other.weight.to_check <= most:
                    instance = other
                    waiting.remove(size_parameter)
                    break
        return instance

    def shapes(self, instance: Instance) -> Iterator[tuple[int, str]]:
        """Each input's shape, with a size parameter's name where that alone sets an axis."""
        base = self.base.sketch.inputs
        for position, tensor in enumerate(instance.sketch.inputs):
            if isinstance(tensor, torch.Tensor) and tensor.ndim == base[position].ndim > 0:
                name = functools.partial(self._axis, position)
                yield position, " ".join(name(n) or str(s) for n, s in enumerate(tensor.shape))

    def _axis(self, position: int, axis: int) -> str | None:
        """None if it is fixed: a solution may rely on what its constructor was told."""

        def size(instance: Instance) -> list[int]:
            inputs = instance.sketch.inputs[position : position + 1]
            return [n for x in inputs for n in getattr(x, "shape", ())[axis : axis + 1]]

        moving = [
            size_parameter
            for size_parameter, other in self._turned.items()
            if size(other) != size(self.base)
        ]
        if all(size_parameter in self.of_model for size_parameter in moving):
            return None
        size_parameter, *others = moving
        is_it = all(
            size(each) == [each[size_parameter]]
            for each in (self.base, self._turned[size_parameter])
        )
        return (
            size_parameter if is_it and not others and size_parameter.isidentifier() else INFERRED
        )


def _is_batch(size_parameter: str) -> bool:
    return "batch" in size_parameter.lower()


def _other_values(own: Number, turn: int) -> list[Number]:
    """In the first turn, small and odd sizes; in the second, sizes just past a tile."""
    if isinstance(own, bool):
        return [not own] * (turn == 0)
    if isinstance(own, float):
        scaled = float(f"{own * (0.5, 3)[turn]:.6g}") if own else (0.25, -0.5)[turn]
        return [1.5] * (turn == 1 and 0 < own < 1) + [scaled]  # a shortcut may hold below 1 only
    if own < _SETTING:
        nearby = ([own + 1, own - 1], [own - 1, own + 2])[turn]
        return [value for value in nearby if value >= min(own, 0)]
    sizes = ([5, 6, 12, 24, own // 2], [33, 36, 40, 48, 96, own // 4])[turn]
    return [size for size in sizes if size != own]
