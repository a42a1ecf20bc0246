"""What each of a problem's numbers does, and smaller or other instances that its model takes."""

import contextlib
import functools
import itertools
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
        nudged = {name: self._nudged(name) for name in own.source.size_parameters}
        self._changed = {name: other for name, other in nudged.items() if other}
        usual, sketches = self.base.sketch, {k: other.sketch for k, other in self._changed.items()}
        self.of_model = [k for k in sketches if repr(sketches[k].args) != repr(usual.args)]
        others = (name for name in sketches if name not in self.of_model)
        self.of_inputs = [name for name in others if sketches[name].shapes != usual.shapes]

    def _sketchable(self, instance: Instance) -> Instance:
        while True:
            try:
                instance.weight  # noqa: B018 (it raises now, if ever)
                return instance
            except TooLarge:
                name = max(self._sizes, key=instance.__getitem__, default=None)
                if name is None or instance[name] < 2:
                    raise
                instance = instance.with_value(name, instance[name] // 2)

    def _nudged(self, name: str) -> Instance | None:
        own = self.base[name]
        halved = [own // 2] if name in self._sizes else []
        for value in (*halved, *_other_values(own, 0)):
            with contextlib.suppress(Exception):
                if (other := self.base.with_value(name, value)).sketch:
                    return other
        return None

    def halved(
        self, instance: Instance, is_enough: Callable[[Instance], bool], *groups: Sequence[str]
    ) -> Instance:
        """Until it is small enough, or none can be: first the batch, and then the largest."""
        stuck: set[str] = set()
        for floor, group in itertools.product(_FLOORS, groups):
            while not is_enough(instance):
                sizes = (name for name in group if name in self._sizes and name not in stuck)
                free = [k for k in sizes if instance[k] // 2 >= (2 if _is_batch(k) else floor)]
                if not free:
                    break
                name = max(free, key=lambda k: (_is_batch(k), instance[k]))
                smaller = instance.with_value(name, instance[name] // 2)
                if smaller.is_valid(self.needs_values):
                    instance = smaller
                else:
                    stuck.add(name)
        return instance

    def largest(self, instance: Instance, room: int) -> Instance:
        """A size that was halved before the one that was to blame gets back what it can."""
        small = self.halved(
            instance, lambda i: i.weight.to_check <= room, self.of_inputs, self.of_model
        )
        for name in reversed(list(small.changes)):
            sizes = (instance[name] // 2**n for n in range(int(instance[name]).bit_length()))
            larger = (small.with_value(name, size) for size in sizes if size > small[name])
            valid = (other for other in larger if other.is_valid(self.needs_values))
            fitting = (other for other in valid if other.weight.to_check <= room)
            small = next(fitting, small)
        return small

    def arguments(self) -> dict[str, Number]:
        """The size parameters that reach the constructor. Those for its defaults start with "="."""
        given = list(self.base.arguments().items())[len(self.base.sketch.args) :]
        defaults = {f"={name}": value for name, value in given if isinstance(value, (int, float))}
        return {name: self.own[name] for name in self.of_model} | defaults

    def varied(self, instance: Instance, names: Sequence[str], turn: int) -> Instance:
        """With as many of these changed as the reference allows."""
        tries, own, waiting = 0, self.arguments(), list(names)
        most = max(2 * instance.weight.to_check, _LIGHT)
        for name in [*names, *names]:  # a change may be possible only after another
            if name not in waiting:
                continue
            for value in _other_values(own[name], turn):
                tries += 1
                other = instance.with_value(name, value)
                is_valid = tries <= _MOST_TRIES and other.is_valid(self.needs_values, runs=True)
                if is_valid and other.weight.to_check <= most:
                    instance = other
                    waiting.remove(name)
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

        moving = [name for name, other in self._changed.items() if size(other) != size(self.base)]
        if all(name in self.of_model for name in moving):
            return None
        name, *others = moving
        is_it = all(size(each) == [each[name]] for each in (self.base, self._changed[name]))
        return name if is_it and not others and name.isidentifier() else INFERRED


def _is_batch(name: str) -> bool:
    return "batch" in name.lower()


def _other_values(own: Number, turn: int) -> list[Number]:
    """In the first turn, small and odd sizes; in the second, sizes just past a tile."""
    if isinstance(own, bool):
        return [not own] if turn == 0 else []
    if isinstance(own, float):
        scaled = float(f"{own * (0.5, 3)[turn]:.6g}") if own else (0.25, -0.5)[turn]
        # A shortcut may hold below 1 only.
        return [1.5, scaled] if turn == 1 and 0 < own < 1 else [scaled]
    if own < _SETTING:
        nearby = ([own + 1, own - 1], [own - 1, own + 2])[turn]
        return [value for value in nearby if value >= min(own, 0)]
    sizes = ([5, 6, 12, 24, own // 2], [33, 36, 40, 48, 96, own // 4])[turn]
    return [size for size in sizes if size != own]
